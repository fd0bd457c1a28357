"""Reading and writing light fields as directories, tiled images and arrays; the demo scene."""

from lfnf.sources.reading import read
from lfnf.sources.source import Source
from lfnf.sources.writing import write

__all__ = ["Source", "read", "write"]
