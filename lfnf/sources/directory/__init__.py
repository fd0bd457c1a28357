"""Light fields stored as a directory, or a zip archive, with one image per view."""
