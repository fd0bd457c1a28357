"""Training and quantising the filter of a layer's leading planes. Planes are in quantiser steps."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from lfnf.coding.plane_filters import Convolution, PlaneFilter
from lfnf.common.array_types import Ints
from lfnf.encoder.training.devices import upload_floats
from lfnf.encoder.training.filter_loss import create_filter_loss
from lfnf.encoder.training.optimisation import get_trapezoid_factor, require_finite
from lfnf.encoder.training.quantiser import RATE_LAMBDA
from lfnf.encoder.training.soap import SoapOptimiser
from lfnf.kernels.render.convolution import create_filter_arguments
from lfnf.writer.quantised_model import QuantisedFilter, quantise_uniform

# So that one learning rate, and one quantiser step, suit all the parameters.
INPUT_GAIN = 0.5
OUTPUT_GAIN = 0.3
INITIAL_OUTPUT_SCALE = 0.1
BATCH_BLOCK_COUNT = 6
PROBE_BLOCK_COUNT = 32  # on which the step of the parameters is chosen
PARAMETER_STEPS = tuple(2 ** (-n / 2) for n in range(4, 14))
REMAINING_ERROR_FRACTION = 0.5  # of the parameters' quantisation error, once they have adapted
OVERHEAD_BYTES = 50  # to describe the filter, and to index its parameters


def create_layout(plane_count: int, widths: Sequence[int], step: float = 1.0) -> PlaneFilter:
    """Return a filter with these hidden `widths`, for planes whose quantiser has `step`."""
    first = Convolution(widths[0], 1, float(np.float32(INPUT_GAIN / step)), 1.0)
    last = Convolution(plane_count, 1, *[float(np.float32(OUTPUT_GAIN * step))] * 2)
    return PlaneFilter(
        plane_count, (first, *(Convolution(n, 0, 1.0, 1.0) for n in widths[1:]), last)
    )


def estimate_bytes(indices: Ints) -> float:
    """Return about the size of parameters that are quantised to `indices`."""
    counts = np.unique(indices, return_counts=True)[1]
    return OVERHEAD_BYTES + float(-counts @ np.log2(counts / counts.sum())) / 8


class FilterTrainer:
    """Fits a filter so that planes come nearer to `targets`, where the (h, w) `weights` count.

    The centre of the first convolution is a parameter too, and its mean is removed. That converges
    much faster than the stored form.
    """

    def __init__(
        self,
        initial: QuantisedFilter | Sequence[int],
        targets: Tensor,
        weights: Tensor,
        rng: np.random.Generator,
    ) -> None:
        """`initial` is an earlier filter, or the hidden widths of a new one."""
        if isinstance(initial, QuantisedFilter):
            self._widths = [each.outputs for each in initial.layout.convolutions[:-1]]
        else:
            self._widths = list(initial)
        layout, self._rng = create_layout(len(targets), self._widths), rng
        count = self.parameter_count = layout.parameter_count
        device = targets.device
        records, gains = create_filter_arguments(
            layout.unpack_parameters(np.ones(count, np.float32))
        )
        self._is_stored, self._first_shape = gains > 0, (len(targets), 9, self._widths[0])
        self._gains = upload_floats(np.where(self._is_stored, gains, INPUT_GAIN), device)
        self._loss = create_filter_loss(records, targets, weights)
        self._step: float | None = None  # once it is set, the filter is evaluated as it is stored
        sizes = [(inputs * (2 * radius + 1) ** 2, outputs) for inputs, outputs, radius in records]
        parts = np.split(np.arange(len(gains)), np.cumsum([(n + 1) * m for n, m in sizes])[:-1])
        self._matrices = [part.reshape(-1, m) for part, (_, m) in zip(parts, sizes, strict=True)]
        if isinstance(initial, QuantisedFilter):
            convolutions = layout.unpack_parameters(initial.parameters.dequantise())
            self._values = (
                upload_floats(create_filter_arguments(convolutions)[1], device) / self._gains
            )
            return
        values = [rng.uniform(-1, 1, (n + 1) * m) / math.sqrt(n) for n, m in sizes]
        values[-1] *= INITIAL_OUTPUT_SCALE
        self._values = upload_floats(np.concatenate(values), device)

    def _get_first_weights(self, values: Tensor) -> Tensor:
        return values[: math.prod(self._first_shape)].view(self._first_shape)

    def _remove_means(self, values: Tensor) -> Tensor:
        weights = self._get_first_weights(values)
        weights -= weights.mean(1, keepdim=True)
        return values

    def _quantise_values(self, step: float | None) -> Tensor:
        values = self._remove_means(self._values.clone())
        if step is not None:
            weights = self._get_first_weights(values.div_(step).round_().mul_(step))
            weights[:, 4] -= weights.sum(1)
        return values

    def _get_parameters(self) -> Tensor:
        return self._quantise_values(self._step) * self._gains

    def differentiate_planes(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the error with the present filter, and half its gradient."""
        return self._loss.differentiate_planes(self._get_parameters(), planes)

    def _choose_blocks(self, count: int) -> Ints:
        return self._rng.permutation(self._loss.blocks)[:count]

    def train_parameters(
        self, get_planes: Callable[[int], Tensor], step_count: int, learning_rate: float
    ) -> None:
        """Take Adam steps, each on the planes that `get_planes` gives for its index."""

        optimiser = SoapOptimiser(self._values, self._matrices)
        for step_index in range(step_count):
            planes, blocks = get_planes(step_index), self._choose_blocks(BATCH_BLOCK_COUNT)
            gradient = self._loss.differentiate_parameters(self._get_parameters(), planes, blocks)[
                1
            ]
            rate = learning_rate * get_trapezoid_factor(step_index, step_count)
            optimiser.take_step(self._remove_means(gradient * self._gains), rate)
        require_finite(self._values)

    def _get_indices(self, step: float) -> Ints:
        stored = self._quantise_values(step).cpu().numpy()[self._is_stored]
        return np.rint(stored / step).astype(np.int64)

    def choose_step(self, planes: Tensor) -> None:
        """Quantise the parameters from now on, with the step that minimises bytes plus error."""
        blocks = self._choose_blocks(PROBE_BLOCK_COUNT)
        scale = REMAINING_ERROR_FRACTION * len(self._loss.blocks) / len(blocks) / (8 * RATE_LAMBDA)

        def compute_cost(step: float) -> float:
            parameters = self._quantise_values(step) * self._gains
            error = self._loss.differentiate_parameters(parameters, planes, blocks)[0]
            return scale * float(error) + estimate_bytes(self._get_indices(step))

        self._step = min(PARAMETER_STEPS, key=compute_cost)

    def create_filter(self, plane_step: float) -> QuantisedFilter:
        """Return the stored form, for planes whose quantiser has `plane_step`."""
        assert self._step is not None
        layout = create_layout(self._first_shape[0], self._widths, plane_step)
        return QuantisedFilter(
            layout, quantise_uniform(self._get_indices(self._step) * self._step, self._step)
        )
