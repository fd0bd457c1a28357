"""The bit depth of a source: requested by the caller, declared by its files, or inferred."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import get_sample_dtype
from lfnf.errors import SourceError
from lfnf.sources.options import ReadRequest, format_option_name

MAX_SCANNED_SAMPLES = 1 << 30  # read to infer a depth
MIN_BLOCK_SAMPLES = 1 << 14  # so that the scan is also bounded for tiny blocks
AMBIGUOUS_IMAGE_BITS = 12  # a 16-bit image within this range is more likely 10 or 12-bit data
AMBIGUOUS_ARRAY_BITS = 14  # sensors produce up to this depth, and an array does not declare it


def get_storage_bits(dtype: np.dtype[Any]) -> int | None:
    """Return the width of an integer `dtype`, or None for floats, which fit any depth."""
    return None if dtype.kind == "f" else 8 * dtype.itemsize


def rescale_samples(samples: Array, bit_depth: int, new_depth: int) -> Array:
    """Return integer `samples` of `bit_depth` bits, scaled to the full range of `new_depth`."""
    if new_depth == bit_depth:
        return samples
    levels = np.rint(np.linspace(0, get_peak(new_depth), get_peak(bit_depth) + 1))
    return levels.astype(get_sample_dtype(new_depth))[samples]


def normalise_floats(samples: Array, float_max: float | None) -> Array:
    """Return `samples` with 0..`float_max` mapped to 0..1 and clipped, unless that is None."""
    return samples if float_max is None else np.clip(samples / np.float64(float_max), 0, 1)


def resolve_bit_depth(
    request: ReadRequest, storage_bits: int | None, declared_depth: int | None
) -> int | None:
    """Return the requested depth, else `declared_depth`; None if it must be inferred.

    A requested depth may be lower than the source's, as every view is checked against it. A higher
    one would only darken the samples. A `declared_depth` above `storage_bits` is stale.
    Raises `SourceError` if the requested depth is higher than the source's.
    """
    requested_depth = request.options.bit_depth
    if storage_bits is not None:
        request.options.reject_options("integer samples", "float_max")
        if declared_depth is not None and declared_depth > storage_bits:
            declared_depth = None
        max_depth = declared_depth or storage_bits
        if requested_depth is not None and requested_depth > max_depth:
            raise SourceError(
                f"{request.name or 'the source'} has {max_depth}-bit samples, "
                f"so {format_option_name('bit_depth')} cannot be {requested_depth}; omit it "
                "(in lfnf-score, --test-flags gives the test its own flags, and "
                '--test-flags "" gives it none)'
            )
    return requested_depth or declared_depth


def infer_bit_depth(dtype: np.dtype[Any], blocks: Iterable[Array], ambiguous_bits: int) -> int:
    """Return the depth of `dtype`. 16-bit `blocks` must have a sample above `ambiguous_bits`.

    Floats are stored at 16 bits. Raises `SourceError` if the samples do not determine the depth.
    """
    if dtype.kind == "f":
        return 16
    if dtype == np.uint8:
        return 8
    if (dtype.kind, dtype.itemsize) != ("u", 2):
        raise SourceError(
            f"samples of type {dtype} do not determine a bit depth; "
            f"give it with {format_option_name('bit_depth')}"
        )
    max_sample = scanned_count = 0
    for block in blocks:
        if (max_sample := max(max_sample, int(block.max()))) >> ambiguous_bits:
            return 16
        scanned_count += max(block.size, MIN_BLOCK_SAMPLES)
        if scanned_count > MAX_SCANNED_SAMPLES:
            break
    raise SourceError(
        f"the 16-bit samples reach only {max_sample}, "
        f"so they may be {max(max_sample.bit_length(), 8)}-bit data; "
        f"give their depth with {format_option_name('bit_depth')}"
    )
