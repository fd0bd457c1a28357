"""Ray programs: the operations, their evaluation and their validation."""
