"""From a trained model to a file for each rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.network import bit_allocation
from lfnf.encoder.network.bit_allocation import Candidate
from lfnf.encoder.network.float_model import FloatModel
from lfnf.encoder.network.rendering import render_view
from lfnf.encoder.network.training import RAY_BATCH_SIZE, NetworkTrainer
from lfnf.encoder.network.weight_sharing import WeightSharing
from lfnf.encoder.settings import Effort, EncoderSettings, FuraSettings
from lfnf.encoder.training.rate_target import EncodeResult, create_target_error, create_targets
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.metrics.psnr import measure_view, pool_views

TARGET_STEP_COUNT = 5000  # a network too large to train this long is not chosen
MIN_STEP_COUNT = 100
EXPECTED_TRIALS_PER_TARGET = 2  # for progress
# The paper's schedule.
DEFAULT_EPOCHS = 45
FINE_TUNING_FRACTION = 5 / 45


def plan_steps(
    shape: Sequence[int], multiply_adds: int, fura: FuraSettings, effort: Effort
) -> tuple[int, int]:
    """Return the number of steps of training, and of each fine-tuning."""
    steps_per_epoch = math.prod(shape[:4]) / RAY_BATCH_SIZE
    if fura.epochs is None:
        budget = effort.network_multiply_adds / (multiply_adds * RAY_BATCH_SIZE)
        useful_steps = max(DEFAULT_EPOCHS * steps_per_epoch, TARGET_STEP_COUNT)
        training_steps = max(min(budget, useful_steps), MIN_STEP_COUNT)
    else:
        training_steps = fura.epochs * steps_per_epoch
    if fura.finetune_epochs is None:
        fine_tuning_steps = FINE_TUNING_FRACTION * training_steps
    else:
        fine_tuning_steps = fura.finetune_epochs * steps_per_epoch
    return math.ceil(training_steps), math.ceil(fine_tuning_steps)


def count_work(views: TrainingViews, settings: EncoderSettings, tuning_steps: int) -> int:
    """Return the expected advance of the progress in `encode_candidates`."""
    assert settings.fura is not None
    file_count = len(settings.fura.bits) or EXPECTED_TRIALS_PER_TARGET * len(settings.rate_values)
    return file_count * (tuning_steps + views.view_count)


def encode_candidates(
    sharing: WeightSharing, settings: EncoderSettings, tuning_steps: int, progress: ProgressTracker
) -> list[Candidate]:
    """Return a file for each number of bits that `settings` name, or else some near each rate."""
    assert settings.fura is not None
    layer_count = len(sharing.model.network.shared_indices)
    targets = list(create_targets(settings, sharing.views.shape).values())
    return [
        bit_allocation.encode_candidate(sharing, (bits,) * layer_count, tuning_steps, progress)
        for bits in settings.fura.bits
    ] or bit_allocation.search_allocations(sharing, targets, tuning_steps, progress)


def select_results(
    candidates: Sequence[Candidate], settings: EncoderSettings, shape: Sequence[int]
) -> list[EncodeResult]:
    """Return a result for each rate value. Raises `TargetError` if a strict target is missed."""
    results, rate_points = [], [candidate.rate_point for candidate in candidates]
    for value, target in create_targets(settings, shape).items():
        best = candidates[bit_allocation.select_rate_point(target, rate_points)]
        meets_target = target.compute_margin_db(*best.rate_point) >= 0
        results.append(
            EncodeResult(best.data, best.measurement, meets_target, tensor_bytes=best.tensor_bytes)
        )
        if target.is_strict and not meets_target:
            raise create_target_error(settings.rate_mode, value, results[-1:], shape)
    return results


def encode_model(
    trainer: NetworkTrainer, model: FloatModel, settings: EncoderSettings, progress: ProgressTracker
) -> list[EncodeResult]:
    """Compress a model that is already trained, and give its PSNR before that too."""
    assert settings.fura is not None
    views, scores = trainer.views, []
    tuning_steps = plan_steps(
        views.shape, model.network.multiply_adds, settings.fura, settings.effort
    )[1]
    work = views.view_count + count_work(views, settings, tuning_steps)
    with progress.create_child(progress.remaining, work) as child:
        for index in range(views.view_count):
            colours = render_view(model, views.view_size, *divmod(index, views.grid[1]))
            samples = np.floor(colours * views.peak + 0.5)
            scores.append(measure_view(views.store[index], samples, views.field.bit_depth))
            child.advance(1)
        candidates = encode_candidates(WeightSharing(trainer, model), settings, tuning_steps, child)
    results = select_results(candidates, settings, views.shape)
    return [replace(result, float_psnr=pool_views(scores).psnr) for result in results]
