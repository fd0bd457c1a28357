"""Entropy coding of one pass over a batch of tiles: coefficients to blocks and back.

A pass codes each coefficient's magnitude divided by the pass's divisor. Coefficients that become
non-zero are coded in the streams of their context classes; those that were non-zero after an
earlier pass get one more digit. A block holds the number of planes in use, then those streams, then
the digits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lfnf.coding import run_length
from lfnf.coding.contexts import (
    SCORE_BUCKET_COUNT,
    Coefficients,
    ContextScan,
    ScanStep,
    TileShape,
    get_group_starts,
    get_score_buckets,
)
from lfnf.coding.huffman import Code
from lfnf.coding.rules import BlockRule
from lfnf.coding.run_length import SparseStream, Symbols
from lfnf.coding.scan_order import STREAM_SPAN, ScanOrder
from lfnf.common.array_types import Ints
from lfnf.errors import require

MAX_CLASSES = SCORE_BUCKET_COUNT  # each class has at least one score bucket
_BATCH_CELL_COUNT = 1_500_000  # enough to amortise numpy's overhead, few enough for the CPU cache
_MAX_SEGMENT_COUNT = 1 << 16  # ScanOrder indexes segments with 16 bits


@dataclass(frozen=True)
class Model:
    """Context classes and their Huffman codes."""

    thresholds: tuple[int, ...]  # the first score bucket of each class after class 0
    codes: tuple[Code, ...]  # one per class, then one for digits

    def check(self) -> None:
        """Raise MalformedError unless the thresholds and the codes are valid."""
        is_ascending = (np.diff([0, *self.thresholds, SCORE_BUCKET_COUNT]) > 0).all()
        require(is_ascending, "class thresholds rise from 1 to at most 31")
        require(len(self.codes) == len(self.thresholds) + 2, "a model has a code for each stream")
        for code in self.codes:
            code.check()

    @property
    def empty_block(self) -> bytes:
        """The block that an index stands for by omitting it: no planes, and empty streams."""
        return bytes(2 + len(self.codes))

    @cached_property
    def class_table(self) -> NDArray[np.uint8]:
        """The lookup table from a 16-bit score to its class."""
        return create_class_table(self.thresholds)


def create_class_table(thresholds: Sequence[int]) -> NDArray[np.uint8]:
    """Return the lookup table from a 16-bit score to its class under `thresholds`."""
    first_scores = run_length.BUCKET_STARTS[[0, *thresholds, SCORE_BUCKET_COUNT]]
    return np.arange(len(thresholds) + 1, dtype=np.uint8).repeat(np.diff(first_scores))


def _get_sort_keys(coefficients: Coefficients) -> Ints:
    """Return one unique integer per coefficient, ordered by tile, position and plane."""
    return (
        (coefficients.tile_indices << 48)
        | (coefficients.positions << 16)
        | coefficients.plane_indices
    )


def _sort_in_digit_order(coefficients: Coefficients) -> Coefficients:
    return coefficients[np.argsort(_get_sort_keys(coefficients))]


def _replace_values(coefficients: Coefficients, values: Ints) -> Coefficients:
    return Coefficients(
        coefficients.tile_indices, coefficients.plane_indices, coefficients.positions, values
    )


def get_batch_size(shape: TileShape, plane_count: int) -> int:
    """Return how many tiles of `shape`, each of `plane_count` planes, to code in one batch."""
    group_count = len(get_group_starts(plane_count)) - 1
    cached_tile_count = _BATCH_CELL_COUNT // (shape.size[0] * shape.size[1] * group_count)
    return max(min(cached_tile_count, _MAX_SEGMENT_COUNT // (MAX_CLASSES * group_count)), 1)


class PassEncoder:
    """Converts the coefficients of one pass over a batch of tiles to symbols.

    The values of `coefficients` are already divided by this pass's divisor. `ratio` is the previous
    pass's divisor over this one's, or None in the first pass.
    """

    def __init__(
        self, shape: TileShape, tile_count: int, coefficients: Coefficients, ratio: int | None
    ) -> None:
        coefficients = coefficients[coefficients.values != 0]
        is_earlier = (
            np.abs(coefficients.values) >= ratio
            if ratio
            else np.zeros(len(coefficients.values), bool)
        )
        self._is_refinement = ratio is not None
        self.shape, self.tile_count, self.new_coefficients = (
            shape,
            tile_count,
            coefficients[~is_earlier],
        )
        earlier = _sort_in_digit_order(coefficients[is_earlier])
        self.digits = np.abs(earlier.values) % (ratio or 1)
        self.earlier = _replace_values(earlier, np.abs(earlier.values) - self.digits)
        self.in_use = np.zeros(tile_count, np.int64)
        np.maximum.at(
            self.in_use, self.new_coefficients.tile_indices, self.new_coefficients.plane_indices + 1
        )
        self.plane_count = _round_up_plane_count(self.in_use)

    def _create_scan(self) -> ContextScan:
        return ContextScan(
            self.shape,
            self.tile_count,
            self.plane_count,
            self.earlier if self._is_refinement else None,
        )

    def _iterate_steps(self, scan: ContextScan) -> Iterator[tuple[ScanStep, Coefficients, Ints]]:
        """Yield each step with its new coefficients and their cells, then update the contexts."""
        for step, coefficients in zip(scan, scan.split_by_step(self.new_coefficients), strict=True):
            cell_indices = step.get_cell_indices(coefficients)
            yield step, coefficients, cell_indices
            step.update_contexts(coefficients, cell_indices)

    def compute_histogram(self) -> Ints:
        """Return coefficient counts by (score bucket, 0 for a zero or 1 + magnitude bucket)."""
        column_count = run_length.MAGNITUDE_BUCKET_COUNT + 1
        counts = np.zeros((SCORE_BUCKET_COUNT, column_count), np.int64)
        for step, coefficients, cell_indices in self._iterate_steps(self._create_scan()):
            buckets = get_score_buckets()[step.scores]
            plane_counts = np.broadcast_to(
                step.scan.count_planes_in_use(self.in_use)[..., None], buckets.shape
            )
            counts[:, 0] += np.bincount(
                buckets.ravel(), plane_counts.ravel(), SCORE_BUCKET_COUNT
            ).astype(int)
            np.add.at(
                counts,
                (
                    buckets.ravel()[cell_indices],
                    run_length.get_bucket(np.abs(coefficients.values) - 1) + 1,
                ),
                1,
            )
        counts[:, 0] -= counts[:, 1:].sum(1)
        return counts

    def encode_symbols(self, thresholds: Sequence[int]) -> list[list[Symbols]]:
        """Return each tile's streams: one per class under `thresholds`, then one of digits."""
        class_count, scan = len(thresholds) + 1, self._create_scan()
        order, step_positions, values = (
            ScanOrder(scan, create_class_table(thresholds), class_count, self.in_use),
            [],
            [],
        )
        for step, coefficients, cell_indices in self._iterate_steps(scan):
            order.enter_step(step)
            step_positions.append(order.get_stream_positions(coefficients, cell_indices))
            values.append(coefficients.values)
        sort_order = np.argsort(positions := np.concatenate(step_positions))
        positions, sorted_values = positions[sort_order], np.concatenate(values)[sort_order]
        stream_starts = np.searchsorted(
            positions, np.arange(1, self.tile_count * class_count) * STREAM_SPAN
        )
        streams = zip(
            np.split(positions % STREAM_SPAN, stream_starts),
            np.split(sorted_values, stream_starts),
            strict=True,
        )
        runs = [Symbols.from_runs(SparseStream(*stream)) for stream in streams]
        return [
            [
                *runs[tile * class_count :][:class_count],
                Symbols.from_literals(self.digits[self.earlier.tile_indices == tile]),
            ]
            for tile in range(self.tile_count)
        ]


def _round_up_plane_count(in_use: Ints) -> int:
    """Return the largest of `in_use`, rounded up to the end of its group of planes."""
    starts = get_group_starts(2 * int(in_use.max()) + 2)
    return int(starts[np.searchsorted(starts, max(int(in_use.max()), 1))])


def write_block(in_use: int, streams: Sequence[Symbols], model: Model) -> bytes:
    """Return the block of one tile that codes `in_use` planes, from `encode_symbols`' streams."""
    return in_use.to_bytes(2, "big") + run_length.write_block(streams, model.codes)


def read_pass(
    shape: TileShape,
    plane_counts: Ints,
    blocks: Sequence[bytes],
    model: Model,
    earlier: Coefficients,
    ratio: int | None,
) -> Coefficients:
    """Decode one more pass of a batch of tiles, and return all their non-zero coefficients.

    `blocks` and `plane_counts` give each tile's block and the rank of its tensor. `earlier` is the
    result of the previous pass, and `ratio` is that pass's divisor over this one's, or None in the
    first pass. The result is in units of this pass's divisor. Raises MalformedError.
    """
    class_count = len(model.thresholds) + 1
    in_use = np.array([int.from_bytes(block[:2], "big") for block in blocks])
    require((in_use <= plane_counts).all(), BlockRule.PLANES_IN_USE)
    parsed_blocks = [run_length.read_block(block[2:], model.codes) for block in blocks]
    stream_indices, positions, values = run_length.read_runs(parsed_blocks, class_count)
    require(positions.max(initial=0) < STREAM_SPAN, BlockRule.RUN_END)
    is_below_ratio = ratio is None or np.abs(values).max(initial=0) < ratio
    require(is_below_ratio, BlockRule.NEW_MAGNITUDE)
    ratio = ratio or 1
    positions += stream_indices * STREAM_SPAN

    earlier = _sort_in_digit_order(earlier)
    tile_digits = [block.symbols[-1] for block in parsed_blocks]
    expected_counts = np.bincount(earlier.tile_indices, minlength=len(blocks)).tolist()
    require(
        list(map(len, tile_digits)) == expected_counts,
        BlockRule.DIGIT_COUNT,
    )
    digits = np.concatenate(tile_digits)
    require(digits.max(initial=0) < ratio, BlockRule.DIGIT)
    scaled_values = earlier.values * ratio
    require(
        np.abs(scaled_values).max(initial=0) <= run_length.MAX_MAGNITUDE,
        BlockRule.MAGNITUDE,
    )

    scan = ContextScan(
        shape,
        len(blocks),
        _round_up_plane_count(in_use),
        _replace_values(earlier, scaled_values) if ratio > 1 else None,
    )
    order, new_coefficients, remaining_count = (
        ScanOrder(scan, model.class_table, class_count, in_use),
        [],
        len(values),
    )
    for step in scan:
        if not remaining_count:
            break
        order.enter_step(step)
        if located := order.locate_coefficients(positions, values):
            step.update_contexts(*located)
            new_coefficients.append(located[0])
            remaining_count -= len(located[1])
    require(not remaining_count, BlockRule.RUN_END)
    coefficients = Coefficients.concatenate(
        [
            _replace_values(
                earlier, np.where(scaled_values < 0, scaled_values - digits, scaled_values + digits)
            ),
            *new_coefficients,
        ]
    )
    require(coefficients.positions.min(initial=0) >= 0, BlockRule.POSITION)
    require(np.diff(np.sort(_get_sort_keys(coefficients))).all(), BlockRule.UNIQUENESS)
    return coefficients
