"""Generates the conformance vectors: `python -m tools.vectors`."""
