"""The layer that kernels are written in. Running a kernel's function emits its LLVM IR."""
