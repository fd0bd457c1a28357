"""A file as WebGL2 shaders and the tensors that they read, for the exported web page."""
