"""The encoder: from a source to the bytes of a file. Only this package imports torch."""
