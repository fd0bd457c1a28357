"""Back ends, which do the arithmetic of rendering behind one protocol."""

BACKEND_NAMES = ("auto", "jit", "onnx")
