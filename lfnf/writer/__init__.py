"""Serialising quantised tensors to a file. Does not import torch."""
