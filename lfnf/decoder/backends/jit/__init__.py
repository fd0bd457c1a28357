"""The back end that renders with compiled kernels."""
