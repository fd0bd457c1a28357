"""The layered model: warped planes, blended back to front, and a small residual network."""
