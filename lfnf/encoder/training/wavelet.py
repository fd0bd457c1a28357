"""The torch form of the plane transform and of upsampling."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from lfnf.coding import wavelet
from lfnf.coding.wavelet import AxisFilter
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel, split_between_threads
from lfnf.kernels.emitter.functions import Kernel
from lfnf.kernels.fitting import planes as plane_kernels

# The planes that are processed together. On the CPU, their temporaries stay in its cache.
_BATCH_FLOATS = {"cpu": 1 << 20, "cuda": 1 << 26}
# Outputs for each matrix product, and the most outputs that are not split. A GPU pays by the call.
_BLOCK_SIZES = {"cpu": (32, 96), "cuda": (1024, 1536)}

type _SizedFilter = tuple[AxisFilter, int]  # with the length of its input


class _FilterBlock(NamedTuple):
    outputs: slice
    inputs: slice
    matrix: Tensor


@lru_cache(maxsize=256)
def _build_blocks(
    axis_filter: AxisFilter, input_size: int, is_adjoint: bool, device: torch.device
) -> list[_FilterBlock]:
    """Return the filter as a band of small matrices, so that applying it gathers nothing."""
    outputs = np.arange(*axis_filter.output_range)
    block_index, row = np.divmod(outputs, len(axis_filter.matrix))
    entries = np.broadcast_arrays(
        outputs[:, None] - outputs[0], axis_filter.input_indices[block_index]
    )
    band = csr_array(
        (axis_filter.matrix[row].ravel(), tuple(axis.ravel() for axis in entries)),
        (len(outputs), input_size),
    )
    band = band.T.tocsr() if is_adjoint else band
    band.eliminate_zeros()
    (block_size, max_unsplit_size), output_count = _BLOCK_SIZES[device.type], band.shape[0]
    if output_count <= max_unsplit_size:
        block_size = output_count
    blocks = []
    for start in range(0, output_count, block_size):
        rows = band[start : start + block_size]
        inputs = slice(*(rows.indices.min(), rows.indices.max() + 1) if rows.nnz else (0, 1))
        matrix = torch.as_tensor(rows.toarray()[:, inputs].copy(), device=device)
        blocks.append(_FilterBlock(slice(start, start + len(matrix)), inputs, matrix))
    return blocks


def _filter_horizontally(planes: Tensor, blocks: list[_FilterBlock]) -> Tensor:
    lines = planes.contiguous().flatten(0, 1)
    result = lines.new_empty(len(lines), blocks[-1].outputs.stop)
    for outputs, inputs, matrix in blocks:
        torch.mm(lines[:, inputs], matrix.T, out=result[:, outputs])
    return result.unflatten(0, planes.shape[:2])


def _filter_vertically(planes: Tensor, blocks: list[_FilterBlock]) -> Tensor:
    planes = planes.contiguous()
    result = planes.new_empty(len(planes), blocks[-1].outputs.stop, planes.shape[2])
    for outputs, inputs, matrix in blocks:
        torch.bmm(matrix.expand(len(planes), -1, -1), planes[:, inputs], out=result[:, outputs])
    return result


def _apply_filters(planes: Tensor, filters: Sequence[_SizedFilter], is_adjoint: bool) -> Tensor:
    vertical, horizontal = (_build_blocks(*axis, is_adjoint, planes.device) for axis in filters)
    if is_adjoint:  # the horizontal pass is slower, so it runs on the smaller array either way
        return _filter_horizontally(_filter_vertically(planes, vertical), horizontal)
    return _filter_vertically(_filter_horizontally(planes, horizontal), vertical)


class _SeparableFilter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, *filters: AxisFilter) -> Tensor:
        ctx.filters = list(zip(filters, planes.shape[1:], strict=True))
        return _apply_filters(planes, ctx.filters, is_adjoint=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _apply_filters(gradient, ctx.filters, is_adjoint=True), None, None


class _TorchFilters:
    def apply_separable(
        self, planes: Tensor, vertical_filter: AxisFilter, horizontal_filter: AxisFilter
    ) -> Tensor:
        return _SeparableFilter.apply(planes, vertical_filter, horizontal_filter)

    def interleave_bands(self, low_band: Tensor, detail_bands: Tensor) -> Tensor:
        merged = detail_bands.clone()
        merged[:, ::2, ::2] = low_band
        return merged


TORCH_FILTERS = _TorchFilters()


def split_planes(planes: Tensor) -> tuple[Tensor, ...]:
    """Return (n, h, w) `planes` in batches, for steps that need temporaries."""
    batch_size = _BATCH_FLOATS[planes.device.type] // planes.shape[1:].numel()
    return planes.split(max(batch_size, torch.get_num_threads()))


def get_level_count(shape: Sequence[int]) -> int:
    """Return the wavelet levels that leave about 8 coefficients a side in the coarsest band."""
    return min(max((max(shape[-2:]) - 1).bit_length() - 3, 1), 7)


def _transform_planes(
    planes: Tensor,
    out: Tensor | None,
    transform_by_torch: Callable[[Tensor, int], Tensor],
    kernel: Kernel,
    **options: Hashable,
) -> Tensor:
    """The kernels take no level of a single line."""
    source, level_count = planes.contiguous(), get_level_count(planes.shape)
    target = torch.empty_like(source) if out is None else out
    if has_kernels(source) and min(wavelet.get_level_shape(source.shape, level_count - 1)) > 1:
        sizes = *source.shape[1:], level_count
        split_between_threads(
            lambda part: run_kernel(kernel, source[part], target[part], *sizes, **options),
            len(source),
            source.numel(),
        )
        return target
    for batch, out_batch in zip(split_planes(source), split_planes(target), strict=True):
        out_batch.copy_(transform_by_torch(batch, level_count))
    return target


def analyse_planes(planes: Tensor, out: Tensor | None = None) -> Tensor:
    """Return the wavelet coefficients of (n, h, w) planes, interleaved in the same shape.

    In all three transforms, `out` is contiguous, and may be the input. They have no gradient.
    """
    by_torch = partial(wavelet.analyse_planes, TORCH_FILTERS)
    return _transform_planes(planes, out, by_torch, plane_kernels.analyse_planes, kind="analysis")


def synthesise_planes(coefficients: Tensor, out: Tensor | None = None) -> Tensor:
    """Invert `analyse_planes`."""
    by_torch = partial(wavelet.synthesise_planes, TORCH_FILTERS)
    return _transform_planes(coefficients, out, by_torch, plane_kernels.synthesise_planes)


def _apply_adjoint_levels(gradient: Tensor, level_count: int) -> Tensor:
    filters = [(wavelet.get_axis_filter(True, size), size) for size in gradient.shape[1:]]
    bands = _apply_filters(gradient, filters, is_adjoint=True)
    if level_count > 1:
        bands[:, ::2, ::2] = _apply_adjoint_levels(bands[:, ::2, ::2], level_count - 1)
    return bands


def apply_synthesis_adjoint(gradient: Tensor, out: Tensor | None = None) -> Tensor:
    """Apply the adjoint of `synthesise_planes`."""
    kernel = plane_kernels.analyse_planes
    return _transform_planes(gradient, out, _apply_adjoint_levels, kernel, kind="adjoint")
