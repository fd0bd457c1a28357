"""The viewer: a page for exploring a light field, from a local web server or as one file."""
