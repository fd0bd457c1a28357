"""Tensors of wavelet planes, and their division into tiers, tiles and passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from lfnf.coding import wavelet
from lfnf.coding.codebooks import Uniform
from lfnf.coding.contexts import Coefficients, TileShape
from lfnf.coding.passes import PassPlan, check_passes
from lfnf.coding.plane_filters import PlaneFilter
from lfnf.common.array_types import Floats, Ints
from lfnf.errors import require

MAX_LEVELS = 12  # wavelet levels per tensor
MAX_RANK = 4096  # planes per tensor
MAX_TILE_SIZE = 1024  # samples along each axis
# The decoder caches a filter's results in blocks, which it computes by cells. Both are in samples.
CORRECTION_BLOCK_EDGE = 256
CORRECTION_CELL_EDGE = 16
RECONSTRUCTION_OFFSET = 0.4  # fraction of a magnitude's interval, while later passes are missing


@dataclass(frozen=True)
class Tier:
    """Consecutive levels that share a tiling. `tile` is in samples of the finest of them."""

    levels: int
    tile: tuple[int, int]


@dataclass(frozen=True)
class Tiling:
    """The tile grid of one tier, and its location in the tensor."""

    finest_level: int
    plane_size: tuple[int, int]  # height and width of a plane at `finest_level`
    tile_shape: TileShape
    first_tile: int  # tile indices continue from one tier to the next

    @cached_property
    def grid(self) -> tuple[int, int]:
        """The number of tile rows and of tile columns."""
        (height, width), (tile_height, tile_width) = self.plane_size, self.tile_shape.size
        return -(-height // tile_height), -(-width // tile_width)

    @property
    def tile_indices(self) -> range:
        return range(self.first_tile, self.first_tile + self.grid[0] * self.grid[1])

    def get_tile_origin(self, tile_index: int) -> tuple[int, int]:
        """Return the (y, x) of the tile's first sample, in samples of `finest_level`."""
        row, col = divmod(tile_index - self.first_tile, self.grid[1])
        return row * self.tile_shape.size[0], col * self.tile_shape.size[1]

    @property
    def levels(self) -> range:
        return range(self.finest_level, self.finest_level + self.tile_shape.levels)

    def get_support_window(self, supports: dict[int, wavelet.Window]) -> wavelet.Window | None:
        """Return the bounding window of this tier's levels in `supports`, or None if it has none.

        `supports` is from `wavelet.get_level_supports`. The result is in samples of `finest_level`.
        """
        tier_supports = [
            (level - self.finest_level, supports[level])
            for level in self.levels
            if level in supports
        ]
        if not tier_supports:
            return None
        y_span, x_span = (
            (
                min(support[axis][0] << shift for shift, support in tier_supports),
                max((support[axis][1] - 1) << shift for shift, support in tier_supports) + 1,
            )
            for axis in (0, 1)
        )
        return y_span, x_span

    def find_overlapping_tiles(self, window: wavelet.Window) -> Iterator[int]:
        """Yield the index of each tile that overlaps `window`, in samples of `finest_level`."""
        rows, cols = (
            range(start // size, (stop - 1) // size + 1)
            for (start, stop), size in zip(window, self.tile_shape.size, strict=True)
        )
        return (self.first_tile + row * self.grid[1] + col for row in rows for col in cols)


@dataclass(frozen=True)
class PlaneTensor:
    """The header's record of a tensor of wavelet planes."""

    shape: tuple[int, int, int]  # rank, height, width
    codebook: Uniform
    tiers: tuple[Tier, ...]  # finest first
    passes: tuple[PassPlan, ...]
    required: int  # the number of passes that a renderable prefix must hold

    def check(self, model_count: int) -> None:
        """Raise MalformedError unless the record is valid in a header of `model_count` models."""
        require(min(self.shape) >= 1 and self.shape[0] <= MAX_RANK, "planes number 1 to 4096")
        self.codebook.check(self.shape)
        level_counts = [tier.levels for tier in self.tiers]
        require(
            level_counts and min(level_counts) >= 1 and sum(level_counts) <= MAX_LEVELS,
            "levels number 1 to 12",
        )
        rule = "a tile is aligned and at most 1024"
        tile_sizes = [size for tier in self.tiers for size in tier.tile]
        require(1 <= min(tile_sizes) <= max(tile_sizes) <= MAX_TILE_SIZE, rule)
        for tiling in self.tilings:
            for tile_size, plane_size in zip(
                tiling.tile_shape.size, tiling.plane_size, strict=True
            ):
                is_aligned = tile_size == plane_size or (
                    tile_size < plane_size and tile_size % (1 << tiling.tile_shape.levels) == 0
                )
                require(is_aligned, rule)
        check_passes(self.passes, model_count)
        require(self.required <= len(self.passes), "required passes exist")

    @property
    def level_count(self) -> int:
        return sum(tier.levels for tier in self.tiers)

    @cached_property
    def tilings(self) -> list[Tiling]:
        """The tiling of each tier, finest first."""
        tilings: list[Tiling] = []
        for tier, level in zip(
            self.tiers, accumulate((t.levels for t in self.tiers), initial=0), strict=False
        ):
            size = wavelet.get_level_shape(self.shape, level)
            shape = TileShape(tier.tile, tier.levels, level + tier.levels == self.level_count)
            tilings.append(
                Tiling(level, size, shape, tilings[-1].tile_indices.stop if tilings else 0)
            )
        return tilings

    def get_tiling(self, tile_index: int) -> Tiling:
        """Return the tiling that has the tile `tile_index`."""
        return next(tiling for tiling in self.tilings if tile_index in tiling.tile_indices)

    @property
    def tile_count(self) -> int:
        return self.tilings[-1].tile_indices.stop

    def get_support_windows(
        self, window: wavelet.Window, level: int
    ) -> list[tuple[Tiling, wavelet.Window]]:
        """Return each tier that contributes to `window`, with the window of it that does.

        `window` is in samples of `level`, and each result in samples of its tier's finest level.
        """
        supports = wavelet.get_level_supports(self.shape, range(level, self.level_count), window)
        return [
            (tiling, support)
            for tiling in self.tilings
            if (support := tiling.get_support_window(supports))
        ]

    def dequantise(self, plane_indices: Ints, indices: Ints, pass_count: int) -> Floats:
        """Return the coefficients for `indices`, as decoded from the first `pass_count` passes.

        `plane_indices` gives the plane of each of `indices`. Both are 1-D.
        """
        divisor, steps = self.passes[pass_count - 1].divisor, self.codebook.get_steps(1)
        offsets = np.sign(indices) * (RECONSTRUCTION_OFFSET * (divisor - 1)) if divisor > 1 else 0
        plane_steps = steps[plane_indices] if len(steps) > 1 else steps[0]
        return ((indices * divisor + offsets) * plane_steps).astype(np.float32)


@dataclass(frozen=True)
class FilteredPlaneTensor(PlaneTensor):
    """Planes to the first of which `filter` adds its corrections."""

    filter: PlaneFilter
    parameters: int  # the index of the small tensor that holds the filter's

    def check(self, model_count: int) -> None:
        super().check(model_count)
        self.filter.check(self.shape[0])

    @cached_property
    def correction_tiling(self) -> Tiling:
        """The decoder's blocks of corrections, whose indices follow those of the tiles."""
        shape = TileShape((CORRECTION_BLOCK_EDGE, CORRECTION_BLOCK_EDGE), 0, False)
        return Tiling(0, self.shape[1:], shape, self.tile_count)


def split_into_tiles(
    tiling: Tiling, plane_indices: Ints, y: Ints, x: Ints, values: Ints
) -> Coefficients:
    """Return those of a tensor's non-zero coefficients that belong to the tier of `tiling`.

    The four arrays are 1-D, and `y` and `x` index the interleaved coefficient array. Tile indices
    in the result start at 0 for the tier's first tile.
    """
    coordinate_bits, stride = y | x, 1 << tiling.finest_level
    mask = coordinate_bits % stride == 0
    if not tiling.tile_shape.has_low_band:
        mask &= coordinate_bits % (stride << tiling.tile_shape.levels) != 0
    tile_height, tile_width = tiling.tile_shape.size
    row, y = np.divmod(y[mask] // stride, tile_height)
    col, x = np.divmod(x[mask] // stride, tile_width)
    return Coefficients(
        row * tiling.grid[1] + col, plane_indices[mask], y * tile_width + x, values[mask]
    )
