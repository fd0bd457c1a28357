"""Tiled images, which hold a whole light field: lenslet images, view mosaics and quilts."""
