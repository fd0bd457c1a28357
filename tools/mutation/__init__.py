"""Measures the conformance vectors by mutation: `python -m tools.mutation`."""
