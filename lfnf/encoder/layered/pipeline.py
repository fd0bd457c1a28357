"""The order of the layered model's stages, from the views to a file for each rate.

The rates share only the analysis of the source, so each file is the one that its rate gives alone.
"""

from dataclasses import dataclass, replace
from functools import partial

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered import initialisation, rate_model
from lfnf.encoder.layered.colour import select_leading_planes
from lfnf.encoder.layered.colour_iterations import (
    fit_head,
    run_colour_iteration,
    run_extra_iteration,
)
from lfnf.encoder.layered.colour_problem import (
    ColourProblem,
    ColourSolution,
    FitSettings,
    RateEstimate,
    create_colour_problem,
)
from lfnf.encoder.layered.disparity_estimation import DisparityEstimate, estimate_disparity
from lfnf.encoder.layered.geometry import GeometrySchedule, fit_geometry, resample_colour
from lfnf.encoder.layered.model import Layer, PlaneFrame
from lfnf.encoder.layered.noise import estimate_noise
from lfnf.encoder.layered.rate_model import REFERENCE_VIEW_COUNT
from lfnf.encoder.layered.rate_search import search_step
from lfnf.encoder.layered.serialisation import QuantisedGeometry, quantise_geometry
from lfnf.encoder.layered.stages import Stage, StageCheckpoint, run_stages
from lfnf.encoder.layered.step_prediction import predict_step
from lfnf.encoder.settings import EncoderSettings
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.rate_target import EncodeResult, create_target_error, create_targets
from lfnf.encoder.training.training_views import TrainingViews

MIN_GEOMETRY_FILE_BYTES = 1000  # geometry and its program do not fit in a smaller file
RAYS_PER_FINE_STEP = 4000  # of the light field; a small one needs fewer steps than the effort's
MIN_FINE_STEPS = 100
MAX_VIEW_RATIO = 1.9  # to a typical grid; the steps grow with it, as each samples few views
FINE_GEOMETRY_STEP_GAIN = 1.4  # in a hard scene, the fine steps allow a step this much coarser
GEOMETRY_STEP_RANGE = (0.65, 2.5)  # multiples of the initial step that geometry is fitted for
# Relative times, for progress: of an Adam step at half and at full size, and of one view.
COARSE_STEP_WEIGHT = 10
FINE_STEP_WEIGHT = 22
PROJECTION_WEIGHT = 13
DECODING_WEIGHT = 6


@dataclass(frozen=True)
class GeometryFit:
    """The state after a stage of the geometry fit."""

    frame: PlaneFrame
    layers: tuple[Layer, ...]
    disparity_scale: float  # from plane 0 of the flow to pixels per view
    rate: RateEstimate  # for the colour fit
    geometry_step: float  # the colour step that geometry is fitted for


def _create_flat_geometry(settings: FitSettings) -> GeometryFit:
    views = settings.views
    frame = PlaneFrame(views.view_size, (0, 0))
    step = max(rate_model.estimate_initial_step(settings.target, views), settings.min_step)
    layers = (initialisation.create_flat_layer(views, frame),)
    return GeometryFit(frame, layers, 1.0, RateEstimate(step), step)


def _calibrate_step(
    settings: FitSettings, fit: GeometryFit, progress: ProgressTracker
) -> GeometryFit:
    """Fit colour once before the fine steps.

    That gives the step, which weights the rate of geometry, and better proxy planes.
    """
    rate, max_bytes = fit.rate, settings.target.max_bytes
    if max_bytes is not None:
        rate = replace(rate, other_bytes=rate.other_bytes + max_bytes // 8)
    layers = tuple(resample_colour(layer, fit.frame, 1) for layer in fit.layers)
    geometry = QuantisedGeometry(fit.frame, layers, {}, fit.disparity_scale)  # never written
    problem = create_colour_problem(settings, geometry)
    prediction = predict_step(problem, ColourSolution(rate), True, progress)
    step, plane_count = prediction.step, settings.effort.proxy_plane_count
    layers = tuple(
        replace(layer, colour=select_leading_planes(settings.views, update, plane_count))
        for layer, update in zip(layers, prediction.projection.updates, strict=True)
    )
    if max_bytes is None and step < rate.step:
        step = min(FINE_GEOMETRY_STEP_GAIN * step, rate.step)
    low, high = (ratio * rate.step for ratio in GEOMETRY_STEP_RANGE)
    return replace(
        fit, layers=layers, rate=replace(rate, step=step), geometry_step=min(max(step, low), high)
    )


def _plan_geometry(
    settings: FitSettings, estimate: DisparityEstimate, adam_entry: tuple[Checkpoint, str]
) -> list[Stage[GeometryFit]]:
    views, effort = settings.views, settings.effort
    stages: list[Stage[GeometryFit]] = []

    def create_schedule(step_count: int, shrink: int) -> GeometrySchedule:
        seed = 16 * settings.seed + len(stages)
        has_fitted_colour = shrink == 1 and effort.calibrates_step
        return GeometrySchedule(step_count, shrink, seed, shrink == 1, has_fitted_colour)

    def refine_layers(
        schedule: GeometrySchedule, fit: GeometryFit, progress: ProgressTracker
    ) -> GeometryFit:
        layers = fit_geometry(
            views, fit.frame, fit.layers, fit.geometry_step, schedule, progress, adam_entry
        )
        return replace(fit, layers=layers)

    def create_layers(
        schedule: GeometrySchedule, fit: GeometryFit, progress: ProgressTracker
    ) -> GeometryFit:
        frame = initialisation.create_frame(views, estimate)
        layers = initialisation.initialise_layers(views, estimate, frame, effort.max_layer_count)
        scale = estimate.nearer_sign / estimate.radius
        fit = replace(fit, frame=frame, layers=layers, disparity_scale=scale)
        layers = refine_layers(schedule, fit, progress).layers
        plane_count = effort.shading_plane_count
        return replace(
            fit, layers=initialisation.add_shading_planes(layers, views, estimate, plane_count)
        )

    warmup = create_schedule(effort.warmup_steps, 2)
    stages.append(Stage(partial(create_layers, warmup), warmup.step_count, COARSE_STEP_WEIGHT))
    coarse = create_schedule(effort.coarse_steps, 2)
    stages.append(Stage(partial(refine_layers, coarse), coarse.step_count, COARSE_STEP_WEIGHT))
    if effort.calibrates_step:
        view_count = 2 * len(views.fitted_indices)
        stages.append(Stage(partial(_calibrate_step, settings), view_count, PROJECTION_WEIGHT))
    useful_steps = max(views.fitted_ray_count // RAYS_PER_FINE_STEP, MIN_FINE_STEPS)
    view_ratio = min(max(len(views.fitted_indices) / REFERENCE_VIEW_COUNT, 1), MAX_VIEW_RATIO)
    fine = create_schedule(min(round(effort.fine_steps * view_ratio), useful_steps), 1)
    stages.append(Stage(partial(refine_layers, fine), fine.step_count, FINE_STEP_WEIGHT))
    return stages


def _plan_colour(problem: ColourProblem) -> list[Stage[ColourSolution]]:
    effort, view_count = problem.settings.effort, len(problem.settings.views.fitted_indices)
    has_head = bool(effort.head_sizes) and problem.geometry.layers[0].flow is not None
    stages: list[Stage[ColourSolution]] = []
    for index, relaxation_steps in enumerate(effort.relaxation_steps):
        is_last = index == len(effort.relaxation_steps) - 1
        run_iteration = partial(
            run_colour_iteration,
            problem,
            relaxation_steps=relaxation_steps,
            can_choose_weights=index == 0 or (index % 2 == 1 and not is_last),
            updates_weights=not is_last,
        )
        pass_count = 2 if index == 0 else 1
        stages.append(Stage(run_iteration, pass_count * view_count, PROJECTION_WEIGHT))
        if has_head and not (is_last and index):
            head_weight = view_count * PROJECTION_WEIGHT // 2
            stages.append(Stage(lambda solution, _: fit_head(problem, solution), 1, head_weight))
    return stages


def _fit_colour(
    problem: ColourProblem,
    rate: RateEstimate,
    entry: StageCheckpoint[ColourSolution],
    progress: ProgressTracker,
) -> EncodeResult:
    """Run the effort's colour iterations, then more until the step converges, then the search."""
    stages, view_count = _plan_colour(problem), len(problem.settings.views.fitted_indices)
    final_weight = (PROJECTION_WEIGHT + 2 * DECODING_WEIGHT) * view_count
    weight = sum(stage.weight for stage in stages) + final_weight
    with progress.create_child(progress.remaining, weight) as colour_progress:
        solution = run_stages(stages, ColourSolution(rate), entry, colour_progress)
        while True:  # the number of iterations is unknown, so each takes half of the remainder
            with colour_progress.create_child(colour_progress.remaining // 2, view_count) as child:
                solution, prediction = run_extra_iteration(problem, solution, child)
            if prediction is not None:
                break
            entry.store_value(len(stages), solution)
        with colour_progress.create_child(colour_progress.remaining, 2 * view_count) as child:
            return search_step(problem, solution, prediction, child)


def _encode_model(
    settings: FitSettings,
    estimate: DisparityEstimate | None,
    checkpoint: Checkpoint,
    name: str,
    progress: ProgressTracker,
) -> EncodeResult:
    """Fit one model for one target. Without `estimate`, it is a single flat layer."""
    if result := checkpoint.load_entry(f"{name}/result", EncodeResult):
        return result
    geometry_entry = StageCheckpoint(checkpoint, f"{name}/geometry", GeometryFit)
    colour_entry = StageCheckpoint(checkpoint, f"{name}/colour", ColourSolution)
    stages = _plan_geometry(settings, estimate, (checkpoint, f"{name}/adam")) if estimate else []
    pass_count = len(settings.effort.relaxation_steps) + 4  # roughly, with the head and the search
    colour_weight = pass_count * PROJECTION_WEIGHT * len(settings.views.fitted_indices)
    weight = sum(stage.weight for stage in stages) + colour_weight

    with progress.create_child(progress.remaining, weight) as model_progress:
        fit = run_stages(stages, _create_flat_geometry(settings), geometry_entry, model_progress)
        geometry = quantise_geometry(
            settings.views, fit.frame, fit.layers, fit.geometry_step, fit.disparity_scale
        )
        problem = create_colour_problem(settings, geometry)
        result = _fit_colour(problem, fit.rate, colour_entry, model_progress)

    checkpoint.discard_entry(geometry_entry.name)
    checkpoint.discard_entry(colour_entry.name)
    checkpoint.store_entry(f"{name}/result", result, EncodeResult)
    return result


def encode_views(
    views: TrainingViews,
    settings: EncoderSettings,
    checkpoint: Checkpoint,
    progress: ProgressTracker,
) -> list[EncodeResult]:
    """Return a result for each rate value. Raises `TargetError` if a strict target is missed."""
    targets = create_targets(settings, views.shape)
    fits_geometry = {
        value: target.max_bytes is None or target.max_bytes >= MIN_GEOMETRY_FILE_BYTES
        for value, target in targets.items()
    }
    estimate = estimate_disparity(views) if any(fits_geometry.values()) else None
    noise_deviation = estimate_noise(views) if settings.rate_mode == "quality" else 0.0
    results: dict[float, EncodeResult] = {}
    for value, target in sorted(targets.items()):
        min_step = rate_model.compute_min_step(target, views, noise_deviation)
        fit_settings = FitSettings(views, target, settings.effort, settings.seed, min_step)
        # A flat model is the smallest, and can also reach any quality, so it is the fallback.
        estimates = (estimate, None) if estimate and fits_geometry[value] else (None,)
        attempts = []
        amount = progress.remaining // (len(targets) - len(results))
        with progress.create_child(amount, amount) as rate_progress:
            for each in estimates:
                name = f"{value:g}/{'warped' if each else 'flat'}"
                attempts.append(_encode_model(fit_settings, each, checkpoint, name, rate_progress))
                if attempts[-1].meets_target or noise_deviation:
                    break
        if target.is_strict and not attempts[-1].meets_target:
            raise create_target_error(settings.rate_mode, value, attempts, views.shape)
        results[value] = max(
            attempts, key=lambda r: (r.meets_target, r.measurement.constraint_psnr)
        )
    return [results[value] for value in settings.rate_values]
