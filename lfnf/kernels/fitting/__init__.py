"""The encoder's kernels, on dense stacks of planes, and the adjoints of the decoder's."""
