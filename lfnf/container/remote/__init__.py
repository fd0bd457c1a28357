"""Byte sources for URLs: HTTP range requests and fsspec object stores."""
