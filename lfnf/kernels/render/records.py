"""The plan of a render: int64 records that Python writes once for a file, and kernels read.

An offset counts the floats of the workspace. That holds per-view scalars and window states, then
the rows of the values, then the planes of each window. A *row* is one element of a value for each
ray of a *strip*.
"""

from typing import NamedTuple

MAX_STRIP_RAYS = 128  # so that the rows of a small program stay in the level 1 cache
STRIP_UNIT_VECTORS = 4  # a strip is a multiple of this many vector registers
MAX_CHANNELS = 4  # of one window; a wider sample has several
MAX_LANE_COUNT = 16  # of any target
COORDINATE_COUNT = 4  # of a ray. They are the first rows
COORDINATE_ROW_STEP = 2  # a spare row follows each, as they are filled in whole vectors
VIEW_OFFSET = 0  # of the row and the col for which tables are interpolated


class PlanHeader[T](NamedTuple):
    """The first record. A `start` is the index in the plan of an array of records."""

    prepare_view_address: T
    add_corrections_address: T  # 0 if no window has a filter
    is_between_views: T  # whether rays lie anywhere between four views, not in a single one
    table_start: T
    table_count: T
    level_start: T
    window_start: T
    window_count: T
    instruction_start: T
    instruction_count: T
    row_offset: T
    row_stride: T  # also the number of rays in a full strip
    plane_offset: T
    pixel_offset: T  # where the instructions leave a strip's interleaved pixels
    pixel_bytes: T


class TableRecord[T](NamedTuple):
    """A float32 table of (rows, cols, entry_length), and then one vector of padding."""

    address: T
    rows: T
    cols: T
    entry_length: T
    row_step: T  # 0 or 1, added to the view's row
    col_step: T
    out_offset: T


class LevelRecord[T](NamedTuple):
    """One wavelet level of a plane tensor. Sizes count the samples of that level."""

    height: T
    width: T
    tile_height: T
    tile_width: T
    tile_cols: T
    first_slot: T  # a tile is identified by the slot of the last block to use
    slot_step: T
    row_index: T  # of the level's first row in a packed tile


class FilterRecord[T](NamedTuple):
    """The filter of a plane tensor."""

    convolutions_address: T  # of a `ConvolutionRecord` for each
    convolutions_length: T
    parameters_address: T
    parameters_length: T
    reach: T
    output_count: T
    rank: T
    level_count: T
    first_slot: T  # of its blocks of corrections


class WindowRecord[T](NamedTuple):
    """The planes that one sample operation reads."""

    first_level: T  # the index of the finest level; the coarser ones follow it
    level_count: T
    channel_count: T
    weight_offset: T  # of the view's (rank, MAX_CHANNELS) weights, which are padded with zeros
    state_offset: T  # of its `WindowState`
    origin_y: T
    origin_x: T
    spacing: T
    reach_y: T
    reach_x: T
    kernel_edge: T  # the samples that a ray reads along each axis
    prefilter_address: T  # of MAX_PREFILTER_TAPS floats, or 0 for none
    filter_address: T  # of a `FilterRecord`, or 0 for none
    source_start: T  # the earlier windows whose ranges bound the displacement
    source_count: T
    is_source: T


class WindowState[T](NamedTuple):
    """Synthesised planes, with their channels interleaved."""

    offset: T  # of the first sample that a ray at (`top`, `left`) reads
    row_stride: T
    top: T  # in pixels
    left: T
    height: T  # in intervals between samples; positions are clamped to less than this
    width: T
    spacing: T


class Bounds[T](NamedTuple):
    """An inclusive range of pixels or of displacements."""

    min_y: T
    max_y: T
    min_x: T
    max_x: T


class Instruction[T](NamedTuple):
    """A call of a strip kernel. `out`, `a` and `b` are the offsets of first rows."""

    kernel_address: T
    width: T  # the rows of `out`
    out: T
    out_stride: T
    a: T
    a_stride: T  # 0 broadcasts one row
    b: T
    b_stride: T
    operand: T  # its meaning depends on the kernel
    constants_address: T  # float32
    constants_length: T
