"""Matrix products with stacks of planes. Each argument is contiguous."""

import torch
from torch import Tensor

from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel, split_between_threads
from lfnf.kernels.fitting import products
from lfnf.kernels.fitting.products import CHUNK_LENGTH
from lfnf.kernels.render.records import MAX_LANE_COUNT


def _get_columns(chunks: slice, area: int) -> tuple[int, int]:
    """The last of the whole chunks takes the remaining columns too."""
    stop = area if chunks.stop == area // CHUNK_LENGTH else chunks.stop * CHUNK_LENGTH
    return chunks.start * CHUNK_LENGTH, stop


def combine_planes(
    matrix: Tensor, planes: Tensor, out: Tensor, accumulates: bool = False
) -> Tensor:
    """Store or add in `out`, and return, the product of an (m, n) `matrix` with n `planes`."""
    rows, out_rows = planes.view(matrix.shape[1], -1), out.view(len(matrix), -1)
    if not has_kernels(rows) or (area := rows.shape[1]) < CHUNK_LENGTH:
        out_rows.addmm_(matrix, rows, beta=accumulates)
        return out
    arguments = matrix.contiguous(), rows, out_rows, area

    def combine_part(chunks: slice) -> None:
        columns = _get_columns(chunks, area)
        run_kernel(products.combine_rows, *arguments, *columns, accumulates=accumulates)

    split_between_threads(combine_part, area // CHUNK_LENGTH, rows.numel())
    return out


def compute_inner_products(planes: Tensor, others: Tensor) -> Tensor:
    """Return the (m, n) products of m `planes` with (n, h, w) `others`."""
    rows = planes.view(-1, area := others.shape[1:].numel())
    if not has_kernels(rows) or area < CHUNK_LENGTH:
        return rows @ others.flatten(1).T

    def multiply_part(chunks: slice) -> Tensor:
        sums = torch.zeros(len(rows), len(others), MAX_LANE_COUNT)
        run_kernel(
            products.add_inner_products, rows, others, sums, area, *_get_columns(chunks, area)
        )
        return sums.sum(2)

    first, *rest = split_between_threads(multiply_part, area // CHUNK_LENGTH, others.numel())
    return sum(rest, first)
