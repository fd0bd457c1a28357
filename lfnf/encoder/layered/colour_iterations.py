"""The iterations of the colour fit, which also steer the quantiser step towards the target."""

import math
from dataclasses import replace

import numpy as np

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.allocator import trim_heap
from lfnf.encoder.layered.colour import Projection
from lfnf.encoder.layered.colour_problem import (
    ColourProblem,
    ColourSolution,
    RateEstimate,
    dequantise_model,
    encode_solution,
    quantise_solution,
)
from lfnf.encoder.layered.head import HeadTrainer
from lfnf.encoder.layered.model import get_layer_names
from lfnf.encoder.layered.relaxation import RelaxationPlan
from lfnf.encoder.layered.step_prediction import StepPrediction, predict_step
from lfnf.encoder.training.training_views import TrainingViews

MAX_EXTRA_ITERATIONS = 8
BYTES_PER_COEFFICIENT = 1.0  # of colour, in the whole file
# Weights are chosen again unless their step, over the present one, lies between these.
MIN_BASIS_STEP_RATIO = 0.6
MAX_BASIS_STEP_RATIO = 1.5
# If a view has more than the first multiple of the mean error, those above the second get a gain.
MAX_VIEW_ERROR_RATIO = 1.75
UNIT_GAIN_ERROR_RATIO = 1.25
MAX_VIEW_GAIN = 2.2
MAX_MEAN_EXTRA_WEIGHT = 0.1  # on the squared errors of all views; it bounds the cost in bytes


def _measure_bytes(problem: ColourProblem, solution: ColourSolution) -> tuple[int, int]:
    """Return the bytes of the fitted layers' planes, and those of the rest of the file."""
    encoded, indices = (
        encode_solution(problem, solution, is_draft=True),
        range(len(solution.colours)),
    )
    names = (get_layer_names(i).colour_planes for i in indices[problem.get_fitted_range(solution)])
    plane_bytes = sum(encoded.tensor_bytes[name] for name in names)
    return plane_bytes, len(encoded.data) - plane_bytes


def _apply_prediction(
    problem: ColourProblem,
    solution: ColourSolution,
    prediction: StepPrediction,
    updates_weights: bool,
    relaxation_steps: int,
) -> ColourSolution:
    """Quantise the projection's updates, at a step nearer to the target."""
    settings, step = problem.settings, prediction.step
    # A prediction overshoots while the weights change, unless relaxation offsets that.
    is_accurate = settings.target.max_bytes is None and any(settings.effort.relaxation_steps)
    is_damped = not is_accurate if solution.iteration_count else settings.effort.calibrates_step
    if updates_weights and is_damped and 0.45 < step / solution.rate.step < 2:
        step = math.sqrt(step * solution.rate.step)
    seed = settings.seed, solution.iteration_count
    plan = RelaxationPlan(relaxation_steps, 1, settings.effort.max_filter_width, seed)
    solution = replace(
        quantise_solution(problem, solution, prediction.projection, step, updates_weights, plan),
        rate=replace(solution.rate, step=step),
        iteration_count=solution.iteration_count + 1,
    )
    if settings.target.max_bytes is None:
        return solution
    plane_bytes, other_bytes = _measure_bytes(problem, solution)
    correction = (plane_bytes + 20) / (prediction.histogram.predict_bytes(step) + 20)
    return replace(solution, rate=RateEstimate(step, other_bytes, correction))


def _get_basis_step_ratio(problem: ColourProblem, solution: ColourSolution) -> float:
    """Return the weights' step over the present one; at most 1 if no plane can be added."""
    ratio = (solution.basis_step or 0) / solution.rate.step
    return min(ratio, 1) if problem.has_max_rank(solution) else ratio


def _choose_view_gains(views: TrainingViews, projection: Projection) -> tuple[float, ...]:
    """Return a gain for each view if some lie far below the mean, as the ends of a long row do."""
    errors = projection.view_errors[:, : views.component_count] @ views.transform.weights**2 + 1e-20
    if (ratios := errors / errors.mean()).max() <= MAX_VIEW_ERROR_RATIO:
        return ()
    extra_weights = (ratios / UNIT_GAIN_ERROR_RATIO).clip(1, MAX_VIEW_GAIN) ** 2 - 1
    extra_weights *= min(MAX_MEAN_EXTRA_WEIGHT / extra_weights.mean(), 1)
    gains = np.ones(views.view_count)
    gains[views.fitted_indices] = np.sqrt(1 + extra_weights)
    return tuple(gains.tolist())


def run_colour_iteration(
    problem: ColourProblem,
    solution: ColourSolution,
    progress: ProgressTracker,
    relaxation_steps: int,
    can_choose_weights: bool = True,
    updates_weights: bool = True,
) -> ColourSolution:
    """With `can_choose_weights`, new weights are chosen if the step has moved far from theirs."""
    suits_step = (
        MIN_BASIS_STEP_RATIO < _get_basis_step_ratio(problem, solution) < MAX_BASIS_STEP_RATIO
    )
    chooses_weights = can_choose_weights and not suits_step
    prediction = predict_step(problem, solution, chooses_weights, progress)
    has_planned_iterations = len(problem.settings.effort.relaxation_steps) > 1
    if (
        has_planned_iterations
        and solution.iteration_count == 1
        and (gains := _choose_view_gains(problem.settings.views, prediction.projection))
    ):
        del prediction  # its coefficients take as much memory as the planes
        solution, chooses_weights = replace(solution, view_gains=gains), True
        prediction = predict_step(problem, solution, chooses_weights, progress)
    if chooses_weights:
        solution = replace(
            solution, basis_step=solution.rate.step, basis_iteration=solution.iteration_count
        )
    return _apply_prediction(
        problem, solution, prediction, updates_weights or chooses_weights, relaxation_steps
    )


def fit_head(problem: ColourProblem, solution: ColourSolution) -> ColourSolution:
    """Train the head on the layers' error. The next iteration fits them to the head's error."""
    if solution.iteration_count > 1 and solution.head is None:
        return solution  # none saved bytes after the first iteration
    settings, model = problem.settings, dequantise_model(problem, solution)
    seed = settings.seed, solution.iteration_count
    trainer = HeadTrainer(settings.views, model, solution.rate.step, seed)
    if model.head is not None:
        return replace(solution, head=trainer.refine_head(model.head, settings.effort))
    file_bytes = BYTES_PER_COEFFICIENT * sum(len(c.planes.values) for c in solution.colours)
    return replace(solution, head=trainer.select_head(settings.effort, file_bytes))


def _select_fitted_layers(
    problem: ColourProblem, solution: ColourSolution, fits_flat_layer: bool
) -> ColourSolution:
    solution = replace(solution, fits_flat_layer=fits_flat_layer)
    if problem.settings.target.max_bytes is None:
        return solution
    other_bytes = _measure_bytes(problem, solution)[1]
    return replace(solution, rate=replace(solution.rate, other_bytes=other_bytes))


def _fit_flat_layer(
    problem: ColourProblem, solution: ColourSolution, is_stalled: bool, progress: ProgressTracker
) -> ColourSolution:
    """Fit a flat layer to the error of the others, at their step, so that a bit gains as much.

    From then on, the target is met by the step of whichever kind has more coefficients, or by that
    of the flat layer if the others have stalled.
    """
    step, flat = solution.rate.step, replace(solution, fits_flat_layer=True)
    projection = predict_step(problem, flat, True, progress).projection
    fitted = replace(
        quantise_solution(problem, flat, projection, step, True, RelaxationPlan(0)), flat_step=step
    )
    *counts, flat_count = (len(colour.planes.values) for colour in fitted.colours)
    if is_stalled or flat_count > sum(counts):
        return _select_fitted_layers(problem, replace(fitted, basis_step=step), True)
    if not flat_count:
        fitted = replace(fitted, colours=fitted.colours[:-1])
    return _select_fitted_layers(problem, fitted, False)


def run_extra_iteration(
    problem: ColourProblem, solution: ColourSolution, progress: ProgressTracker
) -> tuple[ColourSolution, StepPrediction | None]:
    """Return the solution and its prediction if the step has converged; else the next, and None."""
    step_count = problem.settings.effort.relaxation_steps[-1]
    if _get_basis_step_ratio(problem, solution) > MAX_BASIS_STEP_RATIO:
        solution = run_colour_iteration(problem, solution, progress, step_count)
    prediction = predict_step(problem, solution, False, progress)
    change = math.log(prediction.step / solution.rate.step)
    min_change, max_change = problem.settings.effort.step_change_range
    has_residual = prediction.codable_residual > 0
    is_converged = min_change < change < max_change and not has_residual
    if is_converged or solution.extra_iteration_count == MAX_EXTRA_ITERATIONS:
        return solution, prediction

    has_dropped = prediction.step < solution.rate.step / MAX_BASIS_STEP_RATIO
    solution = replace(
        solution,
        extra_iteration_count=solution.extra_iteration_count + 1,
        step_drop_count=solution.step_drop_count + has_dropped,
    )
    # A step that keeps falling has met an error that the warped layers cannot represent.
    is_stalled = problem.can_fit_flat_layer(solution) and solution.step_drop_count > 1
    has_stable_basis = solution.iteration_count - solution.basis_iteration >= 2
    fits_flat_layer = is_stalled or (has_residual and has_stable_basis and change < -min_change)
    solution = _apply_prediction(problem, solution, prediction, not fits_flat_layer, step_count)
    del prediction  # its coefficients take as much memory as the planes
    trim_heap()
    if fits_flat_layer:
        solution = _fit_flat_layer(problem, solution, is_stalled, progress)
    return solution, None
