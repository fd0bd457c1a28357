"""Choosing the indices of a layer's leading planes together with their filter.

The indices are *relaxed* to real numbers, which descend the gradient of error plus rate. A penalty
on their fractions grows until they are integers again. At full strength it is the error that random
rounding would add. Meanwhile the filter learns from the rounded indices: from real ones, it would
learn to amplify fractions.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfnf.encoder.layered.back_projection import Visibility
from lfnf.encoder.layered.colour import ColourUpdate
from lfnf.encoder.layered.filter_training import OVERHEAD_BYTES, FilterTrainer
from lfnf.encoder.layered.rate_model import DEAD_ZONE_STEPS
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel
from lfnf.encoder.training.filter_loss import PlaneError, create_plane_error, differentiate_error
from lfnf.encoder.training.optimisation import require_finite
from lfnf.encoder.training.quantiser import RATE_LAMBDA, estimate_bit_increments, expand_indices
from lfnf.encoder.training.wavelet import apply_synthesis_adjoint, synthesise_planes
from lfnf.kernels.fitting.relaxation import RelaxationRecord, relax_indices, update_index
from lfnf.writer.quantised_model import QuantisedFilter, QuantisedPlanes

LEARNING_RATE = 0.28
MOMENTUM = 0.6
RATE_SCALE = 1.1  # the increments of bits omit some of an index's effect on others' contexts
RATE_UPDATE_PERIOD = 15  # in steps
FILTER_STEPS_PER_STEP = 4
ROUNDING_PERIOD = 3  # in steps, at which the filter gets new planes
INITIAL_FILTER_STEPS = 200
INITIAL_FILTER_LEARNING_RATE = 0.02
FILTER_LEARNING_RATE = 0.01
FILTER_QUANTISATION_FRACTION = 0.5  # of the steps, from which the filter is quantised
# By the non-zero indices that justify them: the hidden widths of a filter.
FILTER_WIDTHS = {1500: (6, 6), 6000: (8, 8), 12_000: (12, 12), 30_000: (24, 24)}
BYTES_PER_PARAMETER = 0.5
EXPECTED_SAVING_GAIN = 2.0  # by which a new filter's saving grows once the indices adapt to it
RESUMED_PENALTY = 0.7  # at which indices that are already integers start


@dataclass(frozen=True)
class RelaxationPlan:
    step_count: int
    lambda_scale: float = 1.0  # multiplies RATE_LAMBDA
    max_filter_width: int = 0  # 0 keeps the present filter, or none, as it is
    seed: tuple[int, ...] = ()
    resumes: bool = False  # whether it starts from the present indices, and not from the update


class _RelaxedIndices:
    def __init__(
        self, values: Tensor, visibility: Tensor, plan: RelaxationPlan, initial_penalty: float = 0
    ) -> None:
        self.values, self._velocities = values, torch.zeros_like(values)
        self._visibility, self._rate_lambda = visibility, plan.lambda_scale * RATE_LAMBDA
        self._penalties = np.linspace(initial_penalty, 1, plan.step_count + 1)[1:].tolist()

    def take_step(self, differentiate: PlaneError, step_index: int) -> None:
        if step_index % RATE_UPDATE_PERIOD == 0:
            self._increments = estimate_bit_increments(self.values)
        gradient = differentiate(synthesise_planes(self.values))[1]
        inputs = (
            apply_synthesis_adjoint(gradient, out=gradient),
            *self._increments,
            self._visibility,
        )
        record = RelaxationRecord(
            learning_rate=LEARNING_RATE,
            momentum=MOMENTUM,
            rate_pull=LEARNING_RATE / 2 * RATE_SCALE * self._rate_lambda,
            penalty=LEARNING_RATE / 2 * self._penalties[step_index],
        )
        state = self.values, self._velocities
        if has_kernels(gradient):
            run_kernel(relax_indices, np.array(record, np.float32), *state, *inputs)
        else:
            self.values, self._velocities = update_index(torch, record, *state, *inputs)


def _create_trainer(
    update: ColourUpdate, targets: Tensor, values: Tensor, plan: RelaxationPlan
) -> FilterTrainer | None:
    """Return a trainer for the filter of `update`, or for a new one if that justifies its bytes."""
    weights, rng = update.targets.weights, np.random.default_rng(plan.seed)
    if update.filter is not None:
        return FilterTrainer(update.filter, targets, weights, rng)
    indices = values.round() * (values.abs() > DEAD_ZONE_STEPS)
    count = int(indices.count_nonzero())
    options = [
        widths
        for min_count, widths in FILTER_WIDTHS.items()
        if count >= min_count and max(widths) <= plan.max_filter_width
    ]
    if not options:
        return None
    planes, trainer = synthesise_planes(indices), FilterTrainer(options[-1], targets, weights, rng)
    trainer.train_parameters(lambda _: planes, INITIAL_FILTER_STEPS, INITIAL_FILTER_LEARNING_RATE)
    saving = (
        differentiate_error(targets, weights, planes)[0] - trainer.differentiate_planes(planes)[0]
    )
    byte_count = BYTES_PER_PARAMETER * trainer.parameter_count + OVERHEAD_BYTES
    return trainer if EXPECTED_SAVING_GAIN * saving / (8 * RATE_LAMBDA) > byte_count else None


def _relax_with_trainer(indices: _RelaxedIndices, trainer: FilterTrainer, step_count: int) -> None:
    rounded = indices.values

    def get_planes(filter_step_index: int) -> Tensor:
        nonlocal rounded
        step_index, remainder = divmod(filter_step_index, FILTER_STEPS_PER_STEP)
        if not remainder:
            indices.take_step(trainer.differentiate_planes, step_index)
            if step_index % ROUNDING_PERIOD == 0:
                rounded = synthesise_planes(indices.values.round())
            if step_index == int(FILTER_QUANTISATION_FRACTION * step_count):
                trainer.choose_step(rounded)
        return rounded

    trainer.train_parameters(get_planes, FILTER_STEPS_PER_STEP * step_count, FILTER_LEARNING_RATE)


def optimise_indices(
    update: ColourUpdate,
    visibility: Visibility,
    step: float,
    plan: RelaxationPlan,
    earlier: QuantisedPlanes | None = None,
) -> tuple[Tensor, QuantisedFilter | None]:
    """Return the (n, h, w) indices of the planes of `update.targets`, and their filter if any.

    They start from `update`, or else from the `earlier` indices, which have the same `step`.
    """
    targets, plane_filter = update.targets.planes / step, update.filter
    if earlier is None:
        values, penalty = update.coefficients[: len(targets)] / step, 0.0
    else:
        values, penalty = expand_indices(earlier, len(targets), targets.device), RESUMED_PENALTY
    indices = _RelaxedIndices(values, visibility.by_coefficient, plan, penalty)
    if plan.max_filter_width and (trainer := _create_trainer(update, targets, values, plan)):
        _relax_with_trainer(indices, trainer, plan.step_count)
        plane_filter = trainer.create_filter(step)
    else:
        differentiate = create_plane_error(plane_filter, step, targets, update.targets.weights)
        for step_index in range(plan.step_count):
            indices.take_step(differentiate, step_index)
    require_finite(indices.values)
    return indices.values.round(), plane_filter
