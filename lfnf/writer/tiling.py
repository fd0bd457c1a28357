"""Choosing the tiles of a plane tensor."""

import math
from collections.abc import Sequence

import numpy as np

from lfnf.coding import wavelet
from lfnf.coding.plane_tensors import MAX_LEVELS, MAX_TILE_SIZE, Tier
from lfnf.writer.quantised_model import QuantisedPlanes

# For each tier, its number of levels and its minimum tile size. A pixel needs about 20x20 samples
# of every coarse level, so each of those is a tier with small tiles.
TIER_PLANS = ((3, 96), (1, 24), *[(1, 16)] * MAX_LEVELS)
# With these, a view at a quarter of the size reads no tile of the first tier. They cost 0.2%.
PREVIEW_TIER_PLANS = ((2, 112), (2, 40), *[(1, 16)] * MAX_LEVELS)
# The non-zeros that justify a tile, which costs about 25 bytes for each pass, at the reference
# view size. The larger the view, the more a tile saves a reader of part of it.
REFERENCE_TILE_NONZEROS = 4000
REFERENCE_VIEW_PIXELS = 1 << 18
MIN_TILE_NONZEROS = 700


def choose_tiers(
    tensor: QuantisedPlanes, view_pixels: int, plans: Sequence[tuple[int, int]] = TIER_PLANS
) -> tuple[Tier, ...]:
    """Return tiers whose tiles are as small as their overhead allows."""
    tiers: list[Tier] = []
    level, position_bits = 0, tensor.y | tensor.x
    view_fraction = min(REFERENCE_VIEW_PIXELS / view_pixels, 1)
    tile_nonzeros = max(REFERENCE_TILE_NONZEROS * view_fraction, MIN_TILE_NONZEROS)
    while level < tensor.level_count:
        shape = wavelet.get_level_shape(tensor.shape, level)
        level_count, min_tile_size = plans[len(tiers)]
        tile_count = max(np.count_nonzero(position_bits % (1 << level) == 0) // tile_nonzeros, 1)
        tile_size = max(math.sqrt(shape[0] * shape[1] / tile_count), min_tile_size)
        counts = [
            max(round(n / tile_size), math.ceil(n / (MAX_TILE_SIZE / 2 + 128))) for n in shape
        ]
        if counts == [1, 1] or level_count > tensor.level_count - level:
            level_count = tensor.level_count - level
        height, width = (
            min(math.ceil(size / count / (1 << level_count)) << level_count, size)
            for size, count in zip(shape, counts, strict=True)
        )
        tiers.append(Tier(level_count, (height, width)))
        level += level_count
    return tuple(tiers)
