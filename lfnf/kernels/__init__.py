"""Vector kernels, emitted from Python and compiled by LLVM. No kernel depends on a file."""
