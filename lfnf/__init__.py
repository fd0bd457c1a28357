"""Neural light fields: a small file from which any pixel or view decodes independently.

Each public name is imported on first use, so that a program loads only the libraries it needs.
"""

import importlib
import logging
import os
from typing import TYPE_CHECKING

from lfnf import errors as errors
from lfnf.errors import LfnfError

# ONNX Runtime sends telemetry by default (see its Privacy.md), and reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "Cache",
    "IncrementalDecoder",
    "LfnfError",
    "LightField",
    "Limits",
    "Packed",
    "Scores",
    "Source",
    "open",
    "pack",
    "read",
    "score",
    "write",
]

_MODULES_BY_NAME = {
    "Cache": "lfnf.decoder.cache",
    "IncrementalDecoder": "lfnf.decoder.incremental",
    "LightField": "lfnf.decoder.light_field",
    "Limits": "lfnf.container.limits",
    "Packed": "lfnf.packing",
    "Scores": "lfnf.metrics.scores",
    "Source": "lfnf.sources",
    "open": "lfnf.decoder.light_field",
    "pack": "lfnf.packing",
    "read": "lfnf.sources",
    "score": "lfnf.scoring",
    "write": "lfnf.sources",
}


def _read_version() -> str:
    from importlib import metadata

    try:
        return metadata.version(__name__)
    except metadata.PackageNotFoundError:  # a source tree that is not installed
        return "0+unknown"


if TYPE_CHECKING:
    from lfnf import metrics as metrics
    from lfnf.container.limits import Limits
    from lfnf.decoder.cache import Cache
    from lfnf.decoder.incremental import IncrementalDecoder
    from lfnf.decoder.light_field import LightField, open
    from lfnf.metrics.scores import Scores
    from lfnf.packing import Packed, pack
    from lfnf.scoring import score
    from lfnf.sources import Source, read, write

    __version__: str
else:  # hidden from type checkers, which would otherwise accept any attribute

    def __getattr__(name: str) -> object:
        if name in _MODULES_BY_NAME:
            value = getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)
        elif name == "metrics":
            value = importlib.import_module("lfnf.metrics")
        elif name == "__version__":
            value = _read_version()
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "metrics", "__version__"})
