"""Paths that are either on disk or within a zip archive."""

import zipfile
from pathlib import Path

Entry = Path | zipfile.Path


def get_byte_count(entry: Entry) -> int:
    """Return the uncompressed size of the file `entry`."""
    if isinstance(entry, Path):
        return entry.stat().st_size
    return entry.root.getinfo(entry.at).file_size


def list_visible_entries(directory: Entry) -> list[Entry]:
    """Return the entries of `directory` in name order, without hidden files and macOS metadata."""
    entries: list[Entry] = [
        entry for entry in directory.iterdir() if not entry.name.startswith((".", "__MACOSX"))
    ]
    return sorted(entries, key=lambda entry: entry.name)
