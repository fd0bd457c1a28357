"""The inputs and the state of the colour fit, and the file that they give."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from lfnf.encoder.layered.back_projection import Visibility, measure_visibility
from lfnf.encoder.layered.colour import (
    Projection,
)
from lfnf.encoder.layered.colour_quantisation import QuantisedColour, quantise_updates
from lfnf.encoder.layered.head import QuantisedHead
from lfnf.encoder.layered.initialisation import create_flat_layer, inpaint_planes
from lfnf.encoder.layered.model import Layer, LayeredModel, replace_items
from lfnf.encoder.layered.relaxation import RelaxationPlan
from lfnf.encoder.layered.serialisation import QuantisedGeometry, create_quantised_model
from lfnf.encoder.layered.weight_selection import get_max_rank
from lfnf.encoder.settings import Effort
from lfnf.encoder.training.rate_target import RateTarget
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.writer.model_file import EncodedFile, write_model


@dataclass(frozen=True)
class FitSettings:
    """The inputs of the fit for one target."""

    views: TrainingViews
    target: RateTarget
    effort: Effort
    seed: int
    min_step: float


@dataclass(frozen=True)
class ColourProblem:
    """What all colour iterations on one geometry share."""

    settings: FitSettings
    geometry: QuantisedGeometry
    visibility: tuple[Visibility, ...]
    initial_layers: tuple[Layer, ...]

    @cached_property
    def flat_layer(self) -> Layer:
        return create_flat_layer(self.settings.views, self.geometry.frame)

    @cached_property
    def _flat_visibility(self) -> tuple[Visibility, ...]:
        return measure_visibility(self.settings.views, self.geometry.frame, [self.flat_layer])

    def get_fitted_range(self, solution: ColourSolution) -> slice:
        count = len(self.initial_layers)
        return slice(count, count + 1) if solution.fits_flat_layer else slice(0, count)

    def get_fitted_visibility(self, solution: ColourSolution) -> tuple[Visibility, ...]:
        return self._flat_visibility if solution.fits_flat_layer else self.visibility

    def has_max_rank(self, solution: ColourSolution) -> bool:
        """Return whether a fitted layer has as many planes as memory allows."""
        ranks = (c.planes.shape[0] for c in solution.colours[self.get_fitted_range(solution)])
        return max(ranks, default=0) >= get_max_rank(self.geometry.frame, self.initial_layers)

    def can_fit_flat_layer(self, solution: ColourSolution) -> bool:
        return self.initial_layers[0].flow is not None and not solution.fits_flat_layer


@dataclass(frozen=True)
class RateEstimate:
    step: float  # of the colour quantiser
    other_bytes: int = 500  # of all but the colour planes that are being fitted
    byte_correction: float = 1.0  # their real bytes over `CoefficientHistogram.predict_bytes`


@dataclass(frozen=True)
class ColourSolution:
    """The state after a colour iteration."""

    rate: RateEstimate
    colours: tuple[QuantisedColour, ...] = ()  # of each layer; empty before the first iteration
    head: QuantisedHead | None = None
    fits_flat_layer: bool = False  # whether an added flat layer is fitted, in place of the others
    flat_step: float = math.inf  # at which such a layer was last fitted
    view_gains: tuple[float, ...] = ()  # on the error of each view; empty if they are all 1
    iteration_count: int = 0
    basis_step: float | None = None  # for which the number of planes was last chosen
    basis_iteration: int = 0  # and when
    extra_iteration_count: int = 0  # beyond those of the effort
    step_drop_count: int = 0  # extra iterations that predicted a much finer step


def create_colour_problem(settings: FitSettings, geometry: QuantisedGeometry) -> ColourProblem:
    visibility = measure_visibility(settings.views, geometry.frame, geometry.layers)
    layers = []
    for layer, visible in zip(geometry.layers, visibility, strict=True):
        # Texels that no view shows are made smooth, which costs fewest bits.
        planes = inpaint_planes(layer.colour.planes, (10 * visible.by_texel).clamp(max=1) ** 2)
        layers.append(replace(layer, colour=replace(layer.colour, planes=planes)))
    return ColourProblem(settings, geometry, visibility, tuple(layers))


def dequantise_model(problem: ColourProblem, solution: ColourSolution) -> LayeredModel:
    device, fitted = problem.settings.views.device, problem.get_fitted_range(solution)
    layers = [*problem.initial_layers, problem.flat_layer][
        : max(fitted.stop, len(solution.colours))
    ]
    for index, colour in enumerate(solution.colours):
        layers[index] = replace(layers[index], colour=colour.dequantise_stack(device))
    head = solution.head.dequantise_parameters(device) if solution.head else None
    return LayeredModel(problem.geometry.frame, tuple(layers), head, fitted)


def encode_solution(
    problem: ColourProblem, solution: ColourSolution, is_draft: bool = False
) -> EncodedFile:
    model = create_quantised_model(
        problem.settings.views,
        problem.geometry,
        problem.visibility,
        solution.colours,
        solution.head,
    )
    return write_model(model, is_draft)


def quantise_solution(
    problem: ColourProblem,
    solution: ColourSolution,
    projection: Projection,
    step: float,
    updates_weights: bool,
    plan: RelaxationPlan,
) -> ColourSolution:
    """Return `solution` with the projection's updates as the colours of the fitted layers."""
    fitted, visibility = problem.get_fitted_range(solution), problem.get_fitted_visibility(solution)
    fixed_weights = None if updates_weights else solution.colours[fitted]
    views = problem.settings.views
    colours = quantise_updates(views, projection.updates, visibility, step, fixed_weights, plan)
    return replace(solution, colours=replace_items(solution.colours, fitted, colours))
