"""Metadata stored with the samples: lfnf's own sidecar, and the HCI benchmark's camera file."""

import configparser
import json
import math
import re
from dataclasses import asdict, dataclass, field, fields
from functools import partial
from typing import Any

from lfnf.common.indexing import get_sample_dtype
from lfnf.common.validation import check_choice
from lfnf.errors import SourceError
from lfnf.sources.entries import Entry
from lfnf.sources.images.decoding import ImageHeader
from lfnf.sources.options import (
    READ_LAYOUTS,
    Grid,
    validate_grid,
    validate_optional,
)
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.source import Meta

SIDECAR_NAME = "lightfield.json"  # lfnf's sidecar in a directory of views
HCI_PARAMETERS_NAME = "parameters.cfg"  # the camera file of the HCI 2016 benchmark
MAX_TEXT_BYTES = 1 << 24  # read from either file
_WRITTEN_VIEW_NAMES = {  # by layout
    "folder": re.compile(r"view_\d{2,}_\d{2,}\.png"),
    "pleno": re.compile(r"\d{3}_\d{3}\.p[pg]m"),
}


@dataclass(frozen=True)
class Sidecar:
    """The properties of a light field that the format written by `lfnf.write` cannot express.

    It is stored as JSON, with these field names as keys: in a file beside the views, in an HDF5
    attribute, in a PNG text chunk, or in a TIFF description.
    """

    bit_depth: int | None = None
    meta: Meta = field(default_factory=dict)
    layout: str | None = None
    grid: Grid | None = None

    def format_json(self) -> str:
        """Return the fields that are set, as ASCII JSON."""
        return json.dumps({name: value for name, value in asdict(self).items() if value})


_SIDECAR_KEYS = {key.name for key in fields(Sidecar)}


def _validate_sidecar(document: dict[str, Any], path: Entry) -> Sidecar:
    """Raise `SourceError`, which names `path` and the key, for an invalid value."""
    bit_depth, layout, meta = map(document.get, ("bit_depth", "layout", "meta"))
    try:
        if bit_depth is not None and (isinstance(bit_depth, bool) or bit_depth not in range(1, 17)):
            raise ValueError(f"bit_depth must be an integer from 1 to 16, not {bit_depth!r}")
        if not isinstance(meta, dict | None):
            raise ValueError(f"meta must be an object, not {meta!r}")
        try:
            json.dumps(meta, allow_nan=False)
        except ValueError as error:
            raise ValueError("the numbers in meta must be finite") from error
        if layout is not None:
            check_choice("layout", layout, READ_LAYOUTS)
        grid = validate_optional(document.get("grid"), partial(validate_grid, "grid"))
    except ValueError as error:
        raise SourceError(f"the lfnf metadata in {path} is invalid: {error}") from error
    return Sidecar(bit_depth and int(bit_depth), meta or {}, layout, grid)


def _load_json(text: str | bytes, path: Entry) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise SourceError(f"the metadata in {path} is not JSON: {error}") from error
    return document if isinstance(document, dict) else {}


def parse_sidecar(text: str | bytes | None, path: Entry) -> Sidecar:
    """Return the sidecar in the JSON `text`, or an empty one if there is no text.

    Raises `SourceError`, which names `path`, if it is invalid.
    """
    return _validate_sidecar(_load_json(text or "{}", path), path)


def _read_document(path: Entry) -> dict[str, Any]:
    with translate_read_errors(path), path.open("rb") as file:
        return _load_json(file.read(MAX_TEXT_BYTES), path)


def read_sidecar(path: Entry) -> Sidecar:
    """Return the sidecar in the file `path`, or an empty one if the file has other keys too.

    Raises `SourceError` if it is invalid.
    """
    document = _read_document(path)
    return _validate_sidecar(document, path) if document.keys() <= _SIDECAR_KEYS else Sidecar()


def read_series_sidecar(path: Entry, view: ImageHeader) -> Sidecar:
    """Return what the sidecar at `path` says of the series of `view`.

    A directory has one sidecar but may hold several series. Its depth and metadata describe the
    one with the file names that `lfnf.write` uses, in a sample format that it would use for that
    depth. Raises `SourceError` if the file is lfnf's and is invalid.
    """
    layouts = [
        layout for layout, names in _WRITTEN_VIEW_NAMES.items() if names.fullmatch(view.path.name)
    ]
    try:
        document = _read_document(path)
    except SourceError:
        if layouts:
            raise
        return Sidecar()  # another program's, in a dialect of JSON
    if not (document.keys() <= _SIDECAR_KEYS or (layouts and "bit_depth" in document)):
        return Sidecar()
    sidecar = _validate_sidecar(document, path)
    if sidecar.layout not in (None, *layouts, "folder"):
        return Sidecar()
    view_depth = view.bit_depth or view.significant_bits
    has_declared_depth = sidecar.bit_depth is None or (
        view_depth == sidecar.bit_depth
        if view_depth
        else view.storage_bits == 8 * get_sample_dtype(sidecar.bit_depth).itemsize
    )
    return sidecar if layouts and has_declared_depth else Sidecar(grid=sidecar.grid)


def _parse_finite_number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else value


def read_hci_parameters(path: Entry) -> tuple[Meta, Grid | None]:
    """Return the numeric parameters in the parameters.cfg at `path`, and its grid if it has one.

    Text values are omitted, as they may name people or paths. Raises `SourceError` if the file or
    its grid is invalid.
    """
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=("#", ";")
    )
    try:
        with translate_read_errors(path), path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_TEXT_BYTES)
        parser.read_string(text)
    except configparser.Error as error:
        [(line_number, _), *_] = getattr(error, "errors", [(getattr(error, "lineno", 1), "")])
        raise SourceError(
            f"line {line_number} of {path} is not UTF-8 text with a [section] or a name = value"
        ) from error
    raw_values = {name: text for section in parser.values() for name, text in section.items()}
    camera = {
        name: value
        for name, text in raw_values.items()
        if (value := _parse_finite_number(text)) is not None
    }
    if "num_cams_x" not in raw_values and "num_cams_y" not in raw_values:
        return camera, None
    rows, cols = camera.get("num_cams_y"), camera.get("num_cams_x")
    if not (isinstance(rows, int) and isinstance(cols, int) and min(rows, cols) >= 1):
        raise SourceError(
            f"num_cams_x and num_cams_y in {path} must be positive integers, "
            f"not {raw_values.get('num_cams_x')!r} and {raw_values.get('num_cams_y')!r}"
        )
    return camera, (rows, cols)
