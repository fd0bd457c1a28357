"""The bytes of a file: records, index, limits and byte sources."""
