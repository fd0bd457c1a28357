"""Light fields stored as arrays."""
