"""The parameters of the layered model, and the names of its tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from lfnf.writer.quantised_model import QuantisedFilter

# Pixels for each sample of a plane.
FLOW_SPACING = 4
COVERAGE_SPACING = 2
FEATURE_SPACING = 16
FEATURE_COUNT = 2  # of the head
# Together these double the resolution of colour, with a flat response and few spectral images up
# to 0.8 of the Nyquist frequency. The four taps alone cost up to a tenth more bytes.
COLOUR_TAPS = (156, 117, 50, 11)
COLOUR_PREFILTER = (600, -234, 79, -17)

# The layers share these two tensors.
FLOW_WEIGHTS = "flow.weights"
COVERAGE_WEIGHTS = "coverage.weights"
HEAD_FEATURES = "head.features"
HEAD_FEATURE_WEIGHTS = "head.feature_weights"
HEAD_INPUT_GAINS = "head.input_gains"


@dataclass(frozen=True)
class PlaneStack:
    """Planes, and the weights that mix them for each view."""

    planes: Tensor  # (rank, height, width)
    weights: Tensor  # (rank, channels, rows, cols)
    spacing: int = 1
    filter: QuantisedFilter | None = None
    corrections: Tensor | None = None  # of `filter`, which the leading planes include

    @property
    def basis(self) -> Tensor:
        """The weights as (views, channels, rank)."""
        return self.weights.flatten(2).permute(2, 1, 0)


@dataclass(frozen=True)
class LayerLayout:
    """What the program needs to know of a layer."""

    colour_spacing: int = 1
    flow_rank: int = 0  # 0 for a flat layer
    has_coverage: bool = False


@dataclass(frozen=True)
class Layer:
    """A layer without flow is *flat*: it lies in image space."""

    colour: PlaneStack
    flow: (
        PlaneStack | None
    )  # from a view's pixel to its position on the layer; plane 0 is disparity
    coverage: PlaneStack | None  # logits; a layer without coverage is added to what lies behind it

    @property
    def layout(self) -> LayerLayout:
        flow_rank = len(self.flow.planes) if self.flow else 0
        return LayerLayout(self.colour.spacing, flow_rank, self.coverage is not None)


@dataclass(frozen=True)
class PlaneFrame:
    """The area that planes cover: the view, and a margin for what other views see beside it."""

    view_size: tuple[int, int]
    reach: tuple[int, int]  # the largest displacement, in pixels

    @property
    def margin(self) -> tuple[int, int]:
        apron = len(COLOUR_TAPS) // 2 + len(COLOUR_PREFILTER) - 1 if any(self.reach) else 0
        return self.reach[0] + apron, self.reach[1] + apron

    def get_plane_shape(self, spacing: int) -> tuple[int, int]:
        height, width = (
            math.ceil((size - 1 + 2 * margin) / spacing) + 1
            for size, margin in zip(self.view_size, self.margin, strict=True)
        )
        return height, width


@dataclass(frozen=True)
class LayerNames:
    """The names of one layer's own tensors."""

    colour_planes: str
    colour_weights: str
    flow_planes: str
    coverage_planes: str


def get_layer_names(layer_index: int) -> LayerNames:
    roles = "colour.planes", "colour.weights", "flow.planes", "coverage.planes"
    return LayerNames(*(f"layer{layer_index}.{role}" for role in roles))


def get_dense_names(dense_index: int) -> tuple[str, str]:
    """Return the names of the matrix and the bias of one of the head's dense layers."""
    return f"head.dense{dense_index}.matrix", f"head.dense{dense_index}.bias"


def name_layer_tensors(layers: Sequence[Layer]) -> dict[str, Tensor]:
    """Return the tensors of `layers`, which run from back to front, by name."""
    tensors = {}
    for index, layer in enumerate(layers):
        names = get_layer_names(index)
        tensors[names.colour_planes] = layer.colour.planes
        tensors[names.colour_weights] = layer.colour.weights
        if layer.flow:
            tensors[names.flow_planes] = layer.flow.planes
            tensors[FLOW_WEIGHTS] = layer.flow.weights
        if layer.coverage:
            tensors[names.coverage_planes] = layer.coverage.planes
            tensors[COVERAGE_WEIGHTS] = layer.coverage.weights
    return tensors


@dataclass(frozen=True)
class HeadParameters:
    """The *head* is a small ReLU network that corrects the blend of the layers, ray by ray."""

    features: Tensor  # (n, height, width): planes that let it vary over the image
    feature_weights: Tensor
    input_gains: Tensor  # (inputs, 1, 1)
    matrices: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]

    def name_tensors(self) -> dict[str, Tensor]:
        tensors = {
            HEAD_FEATURES: self.features,
            HEAD_FEATURE_WEIGHTS: self.feature_weights,
            HEAD_INPUT_GAINS: self.input_gains,
        }
        for index, pair in enumerate(zip(self.matrices, self.biases, strict=True)):
            tensors.update(zip(get_dense_names(index), pair, strict=True))
        return tensors


@dataclass(frozen=True)
class LayeredModel:
    """Layers from back to front. A flat one may follow those with flow.

    The colour of only one of the two kinds is fitted at a time; the other kind is only rendered.
    """

    frame: PlaneFrame
    layers: tuple[Layer, ...]
    head: HeadParameters | None = None
    fitted: slice = field(default_factory=lambda: slice(None))  # of `layers`

    @property
    def fitted_layers(self) -> tuple[Layer, ...]:
        return self.layers[self.fitted]


def replace_items[T](items: Sequence[T], part: slice, new_items: Sequence[T]) -> tuple[T, ...]:
    """Return `items` with `new_items` in place of `part`."""
    result = list(items)
    result[part] = new_items
    return tuple(result)
