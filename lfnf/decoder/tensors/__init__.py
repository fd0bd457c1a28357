"""Fetching, decoding and caching tensors, and the windows of their planes."""
