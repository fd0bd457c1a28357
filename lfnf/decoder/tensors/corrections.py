"""The cached results of a plane tensor's filter, which do not depend on the view.

They are held in *blocks*, whose keys follow those of the tensor's tiles. A block starts empty, and
a back end computes its *cells* when a window first overlaps them. Threads need no lock for that:
they would store the same values, and each stores a cell's flag after its samples.
"""

import numpy as np

from lfnf.coding.plane_tensors import (
    CORRECTION_BLOCK_EDGE,
    CORRECTION_CELL_EDGE,
    FilteredPlaneTensor,
)
from lfnf.coding.wavelet import Window
from lfnf.common.array_types import Floats

CELLS_PER_EDGE = CORRECTION_BLOCK_EDGE // CORRECTION_CELL_EDGE


def create_block(tensor: FilteredPlaneTensor, tile_index: int) -> Floats:
    """Return an empty block: a flag for each cell, and then (outputs, height, width) samples."""
    (top, bottom), (left, right) = get_block_window(tensor, tile_index)
    sample_count = tensor.filter.outputs * (bottom - top) * (right - left)
    return np.zeros(CELLS_PER_EDGE**2 + sample_count, np.float32)


def get_block_window(tensor: FilteredPlaneTensor, tile_index: int) -> Window:
    """Return the samples of the planes that a block holds."""
    (top, left), edge = tensor.correction_tiling.get_tile_origin(tile_index), CORRECTION_BLOCK_EDGE
    return (top, min(top + edge, tensor.shape[1])), (left, min(left + edge, tensor.shape[2]))


def get_input_window(tensor: FilteredPlaneTensor, window: Window) -> Window:
    """Return the samples that the filter reads for all the cells that overlap `window`."""
    reach, edge = tensor.filter.reach, CORRECTION_CELL_EDGE
    y_span, x_span = (
        (max(start - start % edge - reach, 0), min(stop + -stop % edge + reach, size))
        for (start, stop), size in zip(window, tensor.shape[1:], strict=True)
    )
    return y_span, x_span
