"""The Adam loop that all fits use, its schedules, and planes whose bits are part of the loss."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.training import wavelet
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel, split_between_threads
from lfnf.encoder.training.devices import upload_floats
from lfnf.errors import LfnfError
from lfnf.kernels.fitting.rates import add_rate_gradient

TRAPEZOID_WARMUP_STEPS = 10
TRAPEZOID_PLATEAU_FRACTION = 0.6  # of the steps, before the rate falls
COSINE_WARMUP_STEPS = 50

type ParameterGroup = dict[str, Any]  # "params", the peak learning rate "lr", and optionally "eps"
type Schedule = Callable[[int, int], float]  # from (step_index, step_count) to a factor of "lr"


@dataclass(frozen=True)
class _AdamState:
    completed_steps: int
    parameters: list[Tensor]
    states: list[list[Tensor]]  # of each parameter: both moments, and the number of its updates


def get_trapezoid_factor(step_index: int, step_count: int) -> float:
    decay = 0.02 + (1 - step_index / step_count) / (1 - TRAPEZOID_PLATEAU_FRACTION)
    return min((step_index + 1) / TRAPEZOID_WARMUP_STEPS, 1, decay)


def get_cosine_factor(step_index: int, step_count: int) -> float:
    warmup = min((step_index + 1) / COSINE_WARMUP_STEPS, 1)
    return warmup * (1 + math.cos(math.pi * step_index / step_count)) / 2


def require_finite(*values: float | Tensor) -> None:
    """Raise `LfnfError` if any element of `values` is infinite or NaN."""
    if not all(torch.as_tensor(value).isfinite().all() for value in values):
        raise LfnfError("the fit diverged; try another --seed")


@torch.no_grad()
def _update_group(
    group: ParameterGroup,
    states: dict[Tensor, list[Tensor]],
    rate_factor: float,
    betas: tuple[float, float],
) -> None:
    """Take one step. `torch.optim.Adam` would import torch's compiler, which takes seconds."""
    if not (parameters := [each for each in group["params"] if each.grad is not None]):
        return
    firsts, seconds, counts = map(list, zip(*(states[p] for p in parameters), strict=True))
    adam(
        parameters,
        [parameter.grad for parameter in parameters],
        firsts,
        seconds,
        [],
        counts,
        fused=True,
        amsgrad=False,
        beta1=betas[0],
        beta2=betas[1],
        lr=group["lr"] * rate_factor,
        weight_decay=0,
        eps=group.get("eps", 1e-8),
        maximize=False,
    )


def run_adam(
    groups: list[ParameterGroup],
    compute_gradients: Callable[[int], None],
    step_count: int,
    schedule: Schedule,
    betas: tuple[float, float],
    progress: ProgressTracker,
    checkpoint_entry: tuple[Checkpoint, str] | None = None,
    save_period: int = 1,
) -> None:
    """Update the parameters of `groups` in place. `progress` advances by one for each step.

    `compute_gradients(step_index)` sets their gradients. With `checkpoint_entry` the loop resumes
    at any multiple of `save_period`, where that function must depend only on `step_index` and the
    parameters. A parameter without a gradient is not updated.
    """
    if not step_count:
        return
    parameters = [parameter for group in groups for parameter in group["params"]]
    initial_states = [
        [torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())] for p in parameters
    ]
    checkpoint, entry_name = checkpoint_entry or (None, "")
    first_step = 0
    if checkpoint and (saved := checkpoint.load_entry(entry_name, _AdamState)):
        first_step, initial_states = saved.completed_steps, saved.states
        for parameter, saved_parameter in zip(parameters, saved.parameters, strict=True):
            parameter.detach().copy_(saved_parameter)
        progress.advance(first_step)
    states = dict(zip(parameters, initial_states, strict=True))
    for step_index in range(first_step, step_count):
        for parameter in parameters:
            parameter.grad = None
        compute_gradients(step_index)
        for group in groups:
            _update_group(group, states, schedule(step_index, step_count), betas)
        if checkpoint and checkpoint.is_save_due and (step_index + 1) % save_period == 0:
            values = [parameter.detach() for parameter in parameters]
            checkpoint.store_entry(
                entry_name, _AdamState(step_index + 1, values, initial_states), _AdamState
            )
        progress.advance(1)
    if checkpoint:
        checkpoint.discard_entry(entry_name)
    require_finite(*parameters)


class WaveletParameter:
    """Planes that are learned as wavelet coefficients, so all scales move at once and have a rate.

    A coefficient c, in units of `step`, is charged `bits_per_octave * log2(1 + |c|)` bits. Each
    level learns `level_gain` times as fast as the next finer one.
    """

    def __init__(
        self, planes: Tensor, step: float, bits_per_octave: float, level_gain: float
    ) -> None:
        self._step = step
        self._bits_per_octave = bits_per_octave
        self._gain = planes.new_ones(planes.shape[1:])
        for level in range(1, wavelet.get_level_count(planes.shape) + 1):
            self._gain[:: 1 << level, :: 1 << level] = level_gain**level
        self._scaled_step = step / self._gain
        self.parameter = wavelet.analyse_planes(planes) / self._gain

    def synthesise_planes(self, out: Tensor, is_quantised: bool = False) -> None:
        torch.mul(self.parameter, self._gain, out=out)
        if is_quantised:
            out.div_(self._step).round_().mul_(self._step)
        wavelet.synthesise_planes(out, out=out)

    def set_gradient(self, gradient: Tensor, rate_lambdas: Iterable[float]) -> None:
        """Turn the planes' `gradient` into the parameter's, in place, and add each plane's rate's.

        Quantisation passes the gradient through.
        """
        lambdas = np.fromiter(rate_lambdas, float, len(gradient))
        scales = upload_floats(lambdas * self._bits_per_octave / math.log(2), gradient.device)
        self.parameter.grad = wavelet.apply_synthesis_adjoint(gradient, out=gradient)
        if not has_kernels(parameter := self.parameter):
            rates = parameter.sign().mul_(scales.view(-1, 1, 1))
            gradient.mul_(self._gain).addcdiv_(rates, parameter.abs().add_(self._scaled_step))
            return

        def add_rates(part: slice) -> None:
            stacks = gradient[part], parameter[part], scales[part]
            run_kernel(add_rate_gradient, *stacks, self._gain, self._scaled_step)

        split_between_threads(add_rates, len(parameter), parameter.numel())
