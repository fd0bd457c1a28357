"""Comparing codecs and metrics: CSV tables, Bjøntegaard deltas, correlations and plots."""
