"""Lowering a program's operations to calls of strip kernels, in two forms.

Rays of one view read its table entries and its mixed planes. Rays anywhere between four captured
views read those of all four, and interpolate the results: both operations are linear in a table.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from lfnf.common.array_types import Array
from lfnf.container.header import Header
from lfnf.decoder.backends.jit.instructions import Call, InstructionRecorder, Rows
from lfnf.decoder.backends.jit.view_records import Corner, ViewRecords
from lfnf.decoder.tensors.tile_store import SmallTensors
from lfnf.kernels.render import arithmetic, sampling
from lfnf.kernels.render.records import MAX_CHANNELS, VIEW_OFFSET
from lfnf.program.evaluator import OpEvaluator
from lfnf.program.ops import Sample, SmallTensorIndex


class KernelLowering(OpEvaluator[Rows]):
    """Adds to `recorder` and `records`. `levels` gives each sample operation's wavelet level."""

    def __init__(
        self,
        header: Header,
        small_tensors: SmallTensors,
        recorder: InstructionRecorder,
        records: ViewRecords,
        levels: Mapping[Sample, int],
        is_between_views: bool,
    ) -> None:
        self._header, self._small_tensors, self._levels = header, small_tensors, levels
        self._recorder, self._records, self._is_between_views = recorder, records, is_between_views
        self._window_indices: dict[Sample, range] = {}
        self._clamped_values: dict[tuple[Rows, tuple[int, ...]], Rows] = {}
        self._affine_calls: dict[Rows, Call] = {}
        self._rectified_calls: list[tuple[Call, Call]] = []  # an affine call, and its ReLU
        self._fractions: list[Rows] = []
        if is_between_views:
            fractions = self.get_coordinates(0, 2) - self._load_scalars(VIEW_OFFSET, 2)
            self._fractions = [fractions.get_slice(axis, 1) for axis in (0, 1)]

    def _load_scalars(self, offset: int, width: int) -> Rows:
        out = self._recorder.allocate_rows(width)
        return self._recorder.record_call(
            arithmetic.broadcast_scalars, out, operand=offset, is_constant=False
        )

    def _interpolate_corners(
        self, tensor: SmallTensorIndex, evaluate: Callable[[Corner], Rows]
    ) -> Rows:
        """Return `evaluate` for the ray's view, where it is linear in the table `tensor`."""
        rows, cols = self._small_tensors[tensor].shape[-2:]

        def interpolate_axis(axis: int, size: int, evaluate_step: Callable[[int], Rows]) -> Rows:
            first = evaluate_step(0)
            if size == 1 or not self._is_between_views:
                return first
            return first + (evaluate_step(1) - first) * self._fractions[axis]

        return interpolate_axis(
            0, rows, lambda row: interpolate_axis(1, cols, lambda col: evaluate((row, col)))
        )

    def get_coordinates(self, first: int, count: int) -> Rows:
        if first < 2 and not self._is_between_views:
            return self._load_scalars(VIEW_OFFSET + first, count)
        return self._recorder.coordinates.get_slice(first, count)

    def create_constant(self, vector: ArrayLike) -> Rows:
        out = self._recorder.allocate_rows(np.size(vector))
        return self._recorder.record_call(
            arithmetic.broadcast_scalars, out, constants=vector, is_constant=True
        )

    def load_vector(self, tensor: SmallTensorIndex) -> Rows:
        return self.create_constant(self._small_tensors[tensor])

    def interpolate_table(self, tensor: SmallTensorIndex) -> Rows:
        width = math.prod(self._small_tensors[tensor].shape[:-2])
        return self._interpolate_corners(
            tensor,
            lambda corner: self._load_scalars(self._records.add_table(tensor, corner), width),
        )

    def interpolate_grid(self, tensor: SmallTensorIndex, position: Rows) -> Rows:
        grid = self._small_tensors[tensor]
        out = self._recorder.allocate_rows(len(grid))
        for first in range(0, out.width, MAX_CHANNELS):
            part = np.pad(grid[first : first + MAX_CHANNELS], ((0, 0), (1, 2), (1, 2)))
            samples = np.moveaxis(part, 0, 2).ravel()
            self._recorder.record_call(
                sampling.sample_grid,
                out.get_slice(first, len(part)),
                position,
                operand=part.shape[2],
                constants=np.pad(samples, (0, sampling.QUAD - 1)),
                channel_count=len(part),
            )
        return out

    def sample_planes(self, op: Sample, position: Rows) -> Rows:
        level, first_window = self._levels[op], len(self._records.windows)
        taps = () if level else op.filter_stages[1]
        # Bilinear samples lie within the range of their window, so that bounds a displacement.
        source = None if op.displacement is None else self._header.program.ops[op.displacement]
        is_bounded = isinstance(source, Sample) and not source.taps
        sources = self._window_indices[source] if is_bounded else range(0)  # type: ignore[index]

        def sample_corner(corner: Corner) -> Rows:
            out = self._recorder.allocate_rows(self._small_tensors[op.weights].shape[1])
            for first_channel in range(0, out.width, MAX_CHANNELS):
                window = self._records.add_window(op, level, first_channel, corner, sources)
                self._recorder.record_call(
                    sampling.sample_window,
                    out.get_slice(first_channel, window.channel_count),
                    position,
                    operand=window.state_offset,
                    constants=sampling.get_tap_knots(taps),
                    channel_count=window.channel_count,
                    kernel_edge=len(taps),
                )
            return out

        result = self._interpolate_corners(op.weights, sample_corner)
        self._window_indices[op] = range(first_window, len(self._records.windows))
        return result

    def _record_affine(self, x: Rows, matrix: Array, bias: Array | float) -> Rows:
        width, block_size = len(matrix), min(len(matrix), arithmetic.MAX_BLOCK_OUTPUTS)
        padded = np.zeros((width + -width % block_size, 1 + x.width), np.float32)
        padded[:width, 0], padded[:width, 1:] = bias, matrix
        blocks = padded.reshape(-1, block_size, 1 + x.width).mT
        out = self._recorder.record_call(
            arithmetic.apply_affine,
            self._recorder.allocate_rows(width, len(padded) - width),
            x,
            operand=x.width,
            constants=np.concatenate([np.float32([-np.inf]), blocks.ravel()]),
            block_size=block_size,
        )
        self._affine_calls[out] = self._recorder.calls[-1]
        return out

    def apply_matrix(self, x: Rows, matrix: Array) -> Rows:
        return self._record_affine(x, matrix, 0)

    def apply_affine(
        self, x: Rows, weight: SmallTensorIndex, bias: SmallTensorIndex | None
    ) -> Rows:
        offset = 0 if bias is None else self._small_tensors[bias]
        return self._record_affine(x, self._small_tensors[weight], offset)

    def apply_function(self, name: str, x: Rows) -> Rows:
        is_rectified = name == "Relu" and x in self._affine_calls
        spare_count = arithmetic.MAX_BLOCK_OUTPUTS - 1 if is_rectified else 0
        out = self._recorder.allocate_rows(x.width, spare_count)
        self._recorder.record_call(arithmetic.apply_function, out, x, name=name)
        if is_rectified:
            self._rectified_calls.append((self._affine_calls[x], self._recorder.calls[-1]))
        return out

    def fuse_rectifiers(self) -> None:
        """Merge each ReLU into the affine call before it, if nothing else reads that."""
        use_counts, fused_ids = self._recorder.count_uses(), set()
        for affine_call, relu_call in self._rectified_calls:
            if use_counts[affine_call.out.allocation] == 1:
                affine_call.out, affine_call.constants.array[0] = relu_call.out, 0
                fused_ids.add(id(relu_call))
        self._recorder.calls = [call for call in self._recorder.calls if id(call) not in fused_ids]

    def compute_mean(self, x: Rows) -> Rows:
        return self.apply_matrix(x, np.full((1, x.width), 1 / x.width))

    def clamp_elements(self, x: Rows, bounds: tuple[int, ...]) -> Rows:
        if (x, bounds) not in self._clamped_values:
            self._clamped_values[x, bounds] = self._recorder.record_call(
                arithmetic.clamp_elements,
                self._recorder.allocate_rows(x.width),
                x,
                constants=bounds,
            )
        return self._clamped_values[x, bounds]

    def slice_elements(self, x: Rows, first: int, count: int) -> Rows:
        return x.get_slice(first, count)

    def concatenate_values(self, parts: Sequence[Rows]) -> Rows:
        out, first = self._recorder.allocate_rows(sum(part.width for part in parts)), 0
        for part in parts:
            target = out.get_slice(first, part.width)
            self._recorder.record_call(arithmetic.apply_function, target, part, name="Identity")
            first += part.width
        return out
