"""Entropy decoding of a tile. It reads untrusted bytes, so every build checks every access."""
