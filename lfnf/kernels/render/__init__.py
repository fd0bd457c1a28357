"""Rendering rays from packed tiles, as a plan directs.

Every index is bounded by construction, and the checked build verifies that. Only positions and
displacements come from a file's floats; they are clamped first, in a way that also removes NaN.
"""
