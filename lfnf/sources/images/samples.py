"""The bit depth of an image's samples, and the removal of the scaling that stored them."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import get_sample_dtype, has_alpha
from lfnf.errors import SourceError
from lfnf.sources.bit_depth import (
    AMBIGUOUS_IMAGE_BITS,
    infer_bit_depth,
    normalise_floats,
    rescale_samples,
    resolve_bit_depth,
)
from lfnf.sources.images.decoding import ImageHeader
from lfnf.sources.options import ReadRequest

SampleConverter = Callable[[Array], Array]  # from decoded samples to those of a `Source`


@functools.cache
def _tabulate_scaled_values(bit_depth: int, storage_bits: int) -> Array:
    """Return which values result from PNG's scalings: linear, bit replication, or zero fill."""
    values, shift = np.arange(1 << storage_bits), storage_bits - bit_depth
    linear_values = rescale_samples(values >> shift, bit_depth, storage_bits)
    return (np.abs(values - linear_values) <= 1) | (values % (1 << shift) == 0)


def _is_scaled(samples: Array, bit_depth: int) -> bool:
    return bool(_tabulate_scaled_values(bit_depth, 8 * samples.itemsize)[samples].all())


def _remove_scaling(samples: Array, bit_depth: int) -> Array:
    if not _is_scaled(samples, bit_depth):
        raise SourceError(f"the samples use more than the {bit_depth} bits that the file declares")
    return (samples >> (8 * samples.itemsize - bit_depth)).astype(get_sample_dtype(bit_depth))


def _normalise_colours(samples: Array, float_max: float) -> Array:
    result = normalise_floats(samples, float_max)
    if has_alpha(samples.shape[2]):  # an image's alpha is within 0..1, whatever its exposure
        result[..., -1] = samples[..., -1]
    return result


def resolve_image_depth(
    header: ImageHeader,
    sidecar_depth: int | None,
    request: ReadRequest,
    get_samples: Callable[[], Array],
    get_blocks: Callable[[], Iterable[Array]],
) -> tuple[int, SampleConverter]:
    """Return the bit depth of the images that `header` stands for, and their converter.

    A depth from an sBIT chunk or a sidecar counts only if the samples agree with it: they are
    either scaled to the full range, or unscaled as lfnf 1.0.0 wrote them. `get_samples` returns
    the image of `header`, and `get_blocks` the samples of all the images. Raises `SourceError` if
    the depth is ambiguous or contradicts `request`.
    """
    storage_bits, declared_depth = header.storage_bits, header.bit_depth or sidecar_depth
    convert: SampleConverter = np.asarray
    if header.bit_depth == 16 and sidecar_depth != 16:
        declared_depth = None  # many programs give any 16-bit data this maxval
    claimed_depth = header.significant_bits or declared_depth or 16
    if header.bit_depth is None and storage_bits in (8, 16) and claimed_depth < storage_bits:
        is_in_range = get_samples().max() <= get_peak(claimed_depth)
        may_be_scaled = header.significant_bits or not is_in_range
        if may_be_scaled and _is_scaled(get_samples(), claimed_depth):
            declared_depth = claimed_depth
            convert = functools.partial(_remove_scaling, bit_depth=claimed_depth)
        else:
            declared_depth = claimed_depth if is_in_range else None
    bit_depth = resolve_bit_depth(request, storage_bits, declared_depth)
    if float_max := request.options.float_max:
        convert = functools.partial(_normalise_colours, float_max=float_max)
    if bit_depth is None:
        bit_depth = infer_bit_depth(get_samples().dtype, get_blocks(), AMBIGUOUS_IMAGE_BITS)
    return bit_depth, convert
