"""Predicting, from a pass over the views, the quantiser step that meets the target."""

import math
from dataclasses import dataclass

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered.colour import (
    Projection,
    project_errors,
)
from lfnf.encoder.layered.colour_problem import (
    ColourProblem,
    ColourSolution,
    dequantise_model,
)
from lfnf.encoder.layered.rate_model import CoefficientHistogram, solve_step
from lfnf.encoder.training.quality import predict_constraint_psnr

FLAT_REFIT_STEP_RATIO = 0.75  # of the step to the flat layer's; below it, that is fitted again
MAX_RANK_THRESHOLD_FACTOR = 0.5  # for a flat layer, if the others can have no more planes
MAX_STEP_RATIO = 3  # to the present step, either way; no prediction holds beyond it
CONVERGED_ERROR_FRACTION = 0.8  # of the error after the first iteration
UNSPANNED_ERROR_EXPONENT = 0.6  # the error outside the planes' span goes as this power of the step
RESIDUAL_BYTES_PER_SQUARED_STEP = 0.55  # to code the codable residual
# The error that the remaining relaxation leaves: before it begins, and after.
RELAXED_ERROR_FRACTIONS = (0.88, 0.97)


@dataclass(frozen=True)
class StepPrediction:
    """A pass over the views, and the step at which its updates should meet the target."""

    projection: Projection
    histogram: CoefficientHistogram
    step: float
    min_step: float
    codable_residual: float  # 0 unless it justifies a flat layer


def predict_step(
    problem: ColourProblem,
    solution: ColourSolution,
    chooses_weights: bool,
    progress: ProgressTracker,
) -> StepPrediction:
    """Project the errors, and predict the step that meets the target.

    A codable residual is taken as removed, since more iterations or a flat layer will code it.
    """
    settings, rate = problem.settings, solution.rate
    visibility = problem.get_fitted_visibility(solution)
    model = dequantise_model(problem, solution)
    projection = project_errors(
        settings.views, model, visibility, rate.step, progress, chooses_weights, solution.view_gains
    )
    histogram = CoefficientHistogram(projection.updates, visibility)
    psnr_db = predict_constraint_psnr(settings.views, projection.view_errors)
    total_error, residual = projection.total_error, projection.codable_residual
    threshold = settings.effort.flat_layer_threshold
    threshold *= MAX_RANK_THRESHOLD_FACTOR if problem.has_max_rank(solution) else 1
    if (
        not problem.can_fit_flat_layer(solution)
        or solution.flat_step * FLAT_REFIT_STEP_RATIO < rate.step
        or residual <= threshold * total_error
    ):
        residual = 0.0
    if solution.colours[model.fitted]:
        unspanned_error = total_error - residual - histogram.predict_error(rate.step)
    else:
        remaining = max(total_error - max(projection.spanned_error, residual), 0.1 * total_error)
        unspanned_error = CONVERGED_ERROR_FRACTION * remaining
    # In the first iteration, much of the residual is only what the layers have yet to learn.
    residual_bytes = 0.0
    if solution.iteration_count:
        residual_bytes = RESIDUAL_BYTES_PER_SQUARED_STEP * residual / rate.step**2

    schedule, count = settings.effort.relaxation_steps, solution.iteration_count
    error_scale = RELAXED_ERROR_FRACTIONS[any(schedule[:count])] if any(schedule[count:]) else 1

    def predict_file(step: float) -> tuple[float, float]:
        plane_bytes = rate.byte_correction * histogram.predict_bytes(step)
        quantisation_error = histogram.predict_error(step)
        other_error = unspanned_error * (step / rate.step) ** UNSPANNED_ERROR_EXPONENT
        error = max(other_error + quantisation_error, quantisation_error / 2) + 1e-20
        byte_count = rate.other_bytes + residual_bytes + plane_bytes
        return byte_count, psnr_db - 10 * math.log10(error_scale * error / total_error)

    min_step = max(settings.min_step, histogram.min_step)
    step = solve_step(settings.target, predict_file, min_step)
    step = max(min(step, MAX_STEP_RATIO * rate.step), rate.step / MAX_STEP_RATIO, min_step)
    return StepPrediction(projection, histogram, step, min_step, residual)
