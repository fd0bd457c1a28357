"""Codebooks, transforms and entropy coding: arrays to bytes and back."""
