"""Choosing a file's passes, so that a prefix is nearly as good as a file of that size."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lfnf.common.array_types import Ints
from lfnf.container.byte_sources import MemorySource
from lfnf.container.file_index import FileIndex
from lfnf.container.header import Header
from lfnf.container.limits import Limits
from lfnf.container.reader import BlockReader
from lfnf.writer import tiling
from lfnf.writer.bitstream import PassDivisors, write_bitstream
from lfnf.writer.quantised_model import QuantisedPlanes, QuantisedSmall, QuantisedTensor
from lfnf.writer.tiling import PREVIEW_TIER_PLANS, TIER_PLANS

MIN_PROGRESSIVE_NONZEROS = 90_000  # a smaller file, under about 80 kB, has a single pass
MIN_PREVIEW_TIER_NONZEROS = 250_000  # a larger file, over about 200 kB, has PREVIEW_TIER_PLANS
MIN_THUMBNAIL_NONZEROS = 1_000_000  # a larger file starts with one more, coarser pass
PREVIEW_FRACTION = 0.25  # of the file; the *preview* pass ends just before it
GEOMETRY_FRACTIONS = (0.01, 0.15)  # of the non-zeros; above each, geometry's first pass is coarser
TABLE_FRACTION = 0.005  # of the non-zeros; above it, the weights of colour have two passes too
TABLE_DIVISOR_RATIO = 2  # to the preview's divisor; such tables cost the preview under 0.05 dB
PREVIEW_DIVISORS = range(2, 17)
MAX_TRIAL_COUNT = 3


def _collect_magnitudes(
    tensors: Sequence[QuantisedTensor], tensor_type: type, is_required: bool
) -> Ints:
    """Return the magnitudes of the non-zero indices of the matching tensors."""
    nonzeros = (
        tensor.values
        if isinstance(tensor, QuantisedPlanes)
        else tensor.indices[tensor.indices != 0]
        for tensor in tensors
        if isinstance(tensor, tensor_type) and tensor.is_required == is_required
    )
    return np.abs(np.concatenate([np.zeros(0, np.int64), *nonzeros]))


def _estimate_first_pass_bytes(magnitudes: Ints, divisor: int) -> float:
    quotients = magnitudes[magnitudes >= divisor] // divisor
    return float(0.9 * len(quotients) + np.log2(quotients).sum() / 4)


def _get_divisors(first_divisor: int) -> tuple[int, ...]:
    return (first_divisor, 1) if first_divisor > 1 else (1,)


def read_back_index(data: bytes) -> FileIndex:
    """Return the index of a file that has just been written."""
    return BlockReader(MemorySource(data), Limits(), partial=False).file_index


def _find_preview_end(file_index: FileIndex) -> int:
    """Return the offset at which the last pass but one of colour ends."""
    header, extents = file_index.header, file_index.block_extents
    slots = (
        header.get_slot(index, tile, len(tensor.passes) - 2)
        for index, tensor in header.plane_tensors.items()
        if not tensor.required
        for tile in range(tensor.tile_count)
    )
    stops = (extents[slot].stop for slot in slots if slot in extents)
    return max(stops, default=file_index.required_bytes)


def write_file(header: Header, tensors: Sequence[QuantisedTensor]) -> bytes:
    """Choose the passes, and return the file. `header` lacks its tensors, codes and models."""
    colour, geometry = (_collect_magnitudes(tensors, QuantisedPlanes, r) for r in (False, True))
    if (nonzero_count := len(colour) + len(geometry)) < MIN_PROGRESSIVE_NONZEROS:
        return write_bitstream(header, tensors, PassDivisors())
    geometry_divisor = 1 + sum(len(geometry) > f * nonzero_count for f in GEOMETRY_FRACTIONS)
    tables, others = (_collect_magnitudes(tensors, QuantisedSmall, r) for r in (False, True))
    fixed_bytes = _estimate_first_pass_bytes(geometry, geometry_divisor)
    fixed_bytes += _estimate_first_pass_bytes(others, 1)
    total_bytes = sum(_estimate_first_pass_bytes(m, 1) for m in (colour, geometry, tables, others))

    def get_table_divisor(divisor: int) -> int:
        return TABLE_DIVISOR_RATIO * divisor if len(tables) > TABLE_FRACTION * nonzero_count else 1

    def estimate_preview_fraction(divisor: int) -> float:
        colour_bytes = _estimate_first_pass_bytes(colour, divisor)
        table_bytes = _estimate_first_pass_bytes(tables, get_table_divisor(divisor))
        return (fixed_bytes + colour_bytes + table_bytes) / total_bytes

    fractions = {divisor: estimate_preview_fraction(divisor) for divisor in PREVIEW_DIVISORS}
    files: dict[int, bytes] = {}
    plans = PREVIEW_TIER_PLANS if nonzero_count > MIN_PREVIEW_TIER_NONZEROS else TIER_PLANS
    choose_tiers, correction = partial(tiling.choose_tiers, plans=plans), 1.0
    # A preview that is too long leaves whole tiles missing, so real sizes correct the estimates.
    for _ in range(MAX_TRIAL_COUNT):
        fitting = (d for d in PREVIEW_DIVISORS if fractions[d] * correction <= PREVIEW_FRACTION)
        if (divisor := next(fitting, PREVIEW_DIVISORS[-1])) in files:
            break
        thumbnail = (4 * divisor,) if len(colour) > MIN_THUMBNAIL_NONZEROS else ()
        passes = PassDivisors(
            colour=(*thumbnail, divisor, 1),
            geometry=_get_divisors(geometry_divisor),
            tables=_get_divisors(get_table_divisor(divisor)),
        )
        data = files[divisor] = write_bitstream(header, tensors, passes, choose_tiers)
        correction = _find_preview_end(read_back_index(data)) / len(data) / fractions[divisor]
    return files[divisor]
