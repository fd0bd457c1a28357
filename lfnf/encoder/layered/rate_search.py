"""The final search for a step at which the real file, really decoded, meets its target."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered.colour_problem import (
    ColourProblem,
    ColourSolution,
    encode_solution,
    quantise_solution,
)
from lfnf.encoder.layered.rate_model import MAX_STEP
from lfnf.encoder.layered.relaxation import RelaxationPlan
from lfnf.encoder.layered.step_prediction import StepPrediction
from lfnf.encoder.training.quality import Measurement, measure_file, predict_constraint_psnr
from lfnf.encoder.training.rate_target import DB_PER_LOG_SIZE, EncodeResult, RateTarget

MAX_TRIAL_COUNT = 10
SUBSET_VIEW_COUNT = 12  # quality is searched on so few views before it is measured on all
SUBSET_SEARCH_COUNT = 2
SUBSET_ERROR_DB = 0.015
# The updates lie close to multiples of the present step, so any other step adds error. A change in
# log(step) within this range is therefore made in the quantiser's lambda.
LAMBDA_CHANGE_RANGE = (-0.15, 0.6)
LAMBDA_EXPONENT = 4.5  # lambda times a ratio to this power acts about as the step times the ratio
MAX_FIXED_WEIGHTS_CHANGE = 0.3  # in log(step); beyond it, the weights need new steps too
RELAXATION_STEPS = (24, 6)  # for another step, and for another lambda, from where they resume


def _find_step(
    target: RateTarget, measure_margin: Callable[[float], float], step: float, min_step: float
) -> float:
    """Return a step whose margin, in dB, is within the tolerance, starting from `step`.

    Failing that, return the closest that meets the target, or else the closest that does not.
    """
    default_slope = -DB_PER_LOG_SIZE if target.max_bytes is None else DB_PER_LOG_SIZE
    goal_db = target.tolerance_db / 2
    trials: list[tuple[float, float]] = []
    for _ in range(MAX_TRIAL_COUNT):
        trials.append((margin := measure_margin(step), step))
        if 0 <= margin <= target.tolerance_db:
            break
        above, below = [t for t in trials if t[0] > 0], [t for t in trials if t[0] < 0]
        if above and below:
            (high_margin, high_step), (low_margin, low_step) = above[-1], below[-1]
            fraction = np.clip((high_margin - goal_db) / (high_margin - low_margin), 0.1, 0.9)
            next_step = high_step * (low_step / high_step) ** fraction
        else:
            slope = default_slope
            if len(trials) > 1:
                measured_slope = (margin - trials[-2][0]) / math.log(step / trials[-2][1])
                slope *= np.clip(measured_slope / default_slope, 2.0 ** -len(trials), 2)
            next_step = step * math.exp(np.clip((goal_db - margin) / slope, -2, 2))
        previous_step, step = step, float(np.clip(next_step, min_step, MAX_STEP))
        if math.isclose(previous_step, step):
            break
    return min(trials, key=lambda trial: (trial[0] < 0, abs(trial[0])))[1]


def _quantise_at_step(
    problem: ColourProblem, solution: ColourSolution, prediction: StepPrediction, step: float
) -> ColourSolution:
    change, lambda_change = math.log(step / solution.rate.step), 0.0
    if step > prediction.min_step:
        lambda_change = min(max(change, LAMBDA_CHANGE_RANGE[0]), LAMBDA_CHANGE_RANGE[1])
    keeps_weights = abs(change - lambda_change) < MAX_FIXED_WEIGHTS_CHANGE
    resumes = change == lambda_change
    step_count = RELAXATION_STEPS[resumes] * any(problem.settings.effort.relaxation_steps)
    # A new relaxation gains more from a low lambda, which would leave a gap in the qualities.
    is_lambda_reset = step_count > 0 and change < lambda_change
    lambda_scale = 1 if is_lambda_reset else math.exp(LAMBDA_EXPONENT * lambda_change)
    return quantise_solution(
        problem,
        solution,
        prediction.projection,
        step=max(step / math.exp(lambda_change), prediction.min_step),
        updates_weights=not keeps_weights,
        plan=RelaxationPlan(step_count, lambda_scale, resumes=resumes),
    )


def search_step(
    problem: ColourProblem,
    solution: ColourSolution,
    prediction: StepPrediction,
    progress: ProgressTracker,
) -> EncodeResult:
    """Return the file that is closest to the target. `progress` counts decoded views."""
    views, target = problem.settings.views, problem.settings.target
    subset = views.select_view_subset(SUBSET_VIEW_COUNT)

    get_solution = lru_cache(2)(partial(_quantise_at_step, problem, solution, prediction))

    @cache
    def encode_file(step: float) -> bytes:
        return encode_solution(problem, get_solution(step)).data

    @cache
    def measure_all(data: bytes) -> Measurement:
        return measure_file(views, data, progress)

    @cache
    def measure_subset(step: float) -> float:
        data = encode_solution(problem, get_solution(step), is_draft=True).data
        return measure_file(views, data, progress, subset).constraint_psnr

    def measure_margin(step: float) -> float:
        data = encode_file(step)
        psnr_db = measure_all(data).constraint_psnr if target.max_bytes is None else 0
        return target.compute_margin_db(len(data), psnr_db)

    def estimate_margin(step: float) -> float:
        margin = target.compute_margin_db(0, measure_subset(step) + bias_db)
        return (margin - SUBSET_ERROR_DB) / (1 - 2 * SUBSET_ERROR_DB / target.tolerance_db)

    step, errors = prediction.step, prediction.projection.view_errors
    if target.max_bytes is None and len(views.fitted_indices) > 2 * SUBSET_VIEW_COUNT:
        subset_errors = errors[np.isin(views.fitted_indices, subset)]
        bias_db = predict_constraint_psnr(views, errors) - predict_constraint_psnr(
            views, subset_errors
        )
        for _ in range(SUBSET_SEARCH_COUNT):
            step = _find_step(target, estimate_margin, step, prediction.min_step)
            if 0 <= measure_margin(step) <= target.tolerance_db:
                break
            bias_db = measure_all(encode_file(step)).constraint_psnr - measure_subset(step)
    step = _find_step(target, measure_margin, step, prediction.min_step)
    data = encode_file(step)
    return EncodeResult(data, measure_all(data), meets_target=measure_margin(step) >= 0)
