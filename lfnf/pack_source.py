"""Opening the source of a pack: views, or those that a trained network renders."""

import json
import logging
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypeIs

from lfnf.common.extras import require_extra
from lfnf.container.limits import Limits
from lfnf.container.metadata import check_metadata
from lfnf.encoder import allocator
from lfnf.encoder.settings import FuraSettings
from lfnf.errors import ArgumentError, LimitError, MalformedError
from lfnf.pack_request import (
    PackRequest,
    PackSource,
    get_network_options,
    resolve_settings,
)
from lfnf.sources import Source
from lfnf.sources.options import validate_grid
from lfnf.sources.reading import read_within_limits

logger = logging.getLogger(__name__)

MAX_VIEW_PIXELS = 1 << 24  # the encoder allocates planes of the size of a view
MAX_METADATA_BYTES = 1 << 21  # of JSON; it must fit in a header that the default limits accept


def _is_shape(source: object) -> TypeIs[tuple[int, ...]]:
    return isinstance(source, tuple) and all(isinstance(size, Integral) for size in source)


def _open_rendered_source(request: PackRequest, source: PackSource, fura: FuraSettings) -> Source:
    """Return the views that the network itself renders. `source` is its path, or their shape."""
    with require_extra("encode", "reading a network"):
        from lfnf.encoder.importers import rendered_source
    size, grid = (
        request.size and validate_grid("size", request.size),
        request.read_options.get("grid"),
    )
    options = request.read_options, request.settings.device
    if _is_shape(source):
        if fura.network is None or len(source) not in (4, 5) or min(source) < 1 or size or grid:
            raise ArgumentError(
                f"a source that is a shape, here {source}, is (rows, cols, height, width) with "
                "optional channels; it needs network=, and takes neither grid nor size"
            )
        shape = tuple(map(int, source))
    elif fura.signet:
        opened = rendered_source.open_state_dict(Path(fura.signet), size, *options)
        _check_shape(opened.shape)
        return opened
    elif grid is None or size is None:
        raise ArgumentError(
            "a network does not say what it was trained on; give --grid ROWSxCOLS (grid=) and "
            "--size HEIGHTxWIDTH (size=), or pack the views with --network"
        )
    else:
        shape = *validate_grid("grid", grid), *size
    _check_shape(shape)
    return rendered_source.open_network(fura.network, shape, *options)


def open_source(request: PackRequest, source: PackSource) -> Source:
    """Open `source` with the read options and metadata of `request`, for `run_pack`.

    The `input_paths` of the result include the network's file, if there is one. Raises `LimitError`
    for a shape or metadata that the encoder cannot take, `ArgumentError` for an option that does
    not apply, and the exceptions of `lfnf.read`.
    """
    allocator.enable_huge_pages()
    allocator.shorten_spin_waits()
    fura = resolve_settings(request, source).fura or FuraSettings()
    if _is_shape(source) or get_network_options(source):
        opened = _open_rendered_source(request, source, fura)
    elif request.size is not None:
        raise ArgumentError("--size (size=) is for a network alone; --scale makes views smaller")
    else:
        opened = read_within_limits(source, _check_shape, **request.read_options)
    meta = _merge_metadata(opened.meta, request.meta)
    input_paths = [
        *opened.input_paths,
        *(Path(path).absolute() for path in fura.file_paths.values()),
    ]
    name = opened.name or "an array"  # `Source.name` is already redacted
    logger.debug("opened %s: shape %s, %d bits", name, opened.shape, opened.bit_depth)
    return Source(
        opened.shape, opened.bit_depth, opened.view, meta, opened.origin, input_paths, opened.name
    )


def _check_shape(shape: tuple[int, ...]) -> None:
    Limits().check_shape(shape)
    if (pixel_count := shape[2] * shape[3]) > MAX_VIEW_PIXELS:
        raise LimitError(
            f"a view has {pixel_count:,} pixels, and the encoder takes at most {MAX_VIEW_PIXELS:,}"
        )


def _merge_metadata(stored: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    try:
        meta = stored | dict(overrides)
        text = json.dumps(meta, allow_nan=False)
        check_metadata(text)
    except (TypeError, ValueError, RecursionError, MalformedError) as error:
        cause = str(error).removeprefix("malformed file: ")
        raise ArgumentError(f"the source's meta must be JSON: {cause}") from error
    if len(text) > MAX_METADATA_BYTES:
        raise LimitError(
            f"the metadata has {len(text):,} bytes; the maximum is {MAX_METADATA_BYTES:,}"
        )
    return meta
