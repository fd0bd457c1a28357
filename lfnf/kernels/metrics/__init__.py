"""The inner loops of the structural metrics."""
