"""Training and compression of any ray program whose tensors are decoded whole."""
