"""A plane filter's corrections and its error: by kernels on the CPU, and otherwise by autograd.

`records` and `parameters` are those of `kernels/render/convolution.py`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfnf.coding.plane_filters import ConvolutionParameters
from lfnf.common.array_types import Ints
from lfnf.encoder.training.cpu_kernels import has_kernels, run_kernel, split_between_threads
from lfnf.encoder.training.devices import upload_array, upload_floats
from lfnf.kernels.fitting.filters import BLOCK_SIZE, add_filter_gradients, filter_planes
from lfnf.kernels.render.convolution import create_filter_arguments
from lfnf.kernels.render.records import MAX_LANE_COUNT
from lfnf.writer.quantised_model import QuantisedFilter

MIN_BLOCK_WEIGHT = 0.02  # the filter is not evaluated in a block whose samples all have less

type PlaneError = Callable[[Tensor], tuple[Tensor, Tensor]]  # the error, and half its gradient


@contextmanager
def _use_exact_convolutions() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def _convolve(records: Ints, parameters: Tensor, x: Tensor) -> Tensor:
    """Return the corrections of (n, inputs, h, w) `x`, which are smaller by the reach."""
    for index, (inputs, outputs, radius) in enumerate(records.tolist()):
        edge = 2 * radius + 1
        weights, parameters = parameters.tensor_split([inputs * edge * edge * outputs])
        biases, parameters = parameters.tensor_split([outputs])
        weights = weights.view(inputs, edge, edge, outputs).permute(3, 0, 1, 2)
        x = F.conv2d(x.relu() if index else x, weights, biases)
    return x


def compute_corrections(plane_filter: QuantisedFilter, planes: Tensor) -> Tensor:
    """Return the (outputs, h, w) corrections that the decoder will add to (rank, h, w) `planes`."""
    layout = plane_filter.layout
    convolutions = layout.unpack_parameters(plane_filter.parameters.dequantise())
    (records, parameters), inputs = create_filter_arguments(convolutions), planes[: layout.inputs]
    if has_kernels(planes):
        out = torch.empty(layout.outputs, *planes.shape[1:])
        run_kernel(filter_planes, records, parameters, inputs, *planes.shape[1:], out)
        return out
    padded = F.pad(inputs[None], (layout.reach,) * 4, mode="replicate")
    with _use_exact_convolutions():
        return _convolve(records, upload_floats(parameters, planes.device), padded)[0]


def differentiate_error(targets: Tensor, weights: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted squared error of planes without a filter, and half its gradient."""
    difference = planes - targets
    gradient = difference * weights
    return difference.flatten() @ gradient.flatten(), gradient


class TorchFilterLoss:
    """The squared difference of filtered planes from `targets`, times the (h, w) `weights`.

    The filter corrects all the planes that it reads. Gradients are halved, and those of the planes
    omit the repetition of their edges.
    """

    def __init__(self, records: Ints, targets: Tensor, weights: Tensor) -> None:
        self._records, self._targets, self._weights = records, targets, weights
        maxima = F.max_pool2d(self._pad_to_blocks(weights[None]), BLOCK_SIZE)[0]
        is_ignored = maxima <= MIN_BLOCK_WEIGHT
        self.blocks = np.argwhere(~is_ignored.cpu().numpy())  # rows and columns
        mask = torch.kron(is_ignored.float(), weights.new_ones(BLOCK_SIZE))
        self._other_weights = weights * mask[: len(weights), : weights.shape[1]]

    def _pad_to_blocks(self, planes: Tensor, reach: int = 0, mode: str = "constant") -> Tensor:
        bottom, right = -np.array(planes.shape[1:]) % BLOCK_SIZE + reach
        return F.pad(planes, (reach, right, reach, bottom), mode=mode)

    def _differentiate(
        self, parameters: Tensor, planes: Tensor, blocks: Ints, of_planes: bool
    ) -> tuple[Tensor, Tensor]:
        reach, (height, width) = int(self._records[:, 2].sum()), BLOCK_SIZE
        rows, cols = upload_array(blocks, planes.device).T

        def select_blocks(padded: Tensor, margin: int = 0) -> Tensor:
            windows = padded.unfold(1, height + 2 * margin, height)
            return windows.unfold(2, width + 2 * margin, width)[:, rows, cols].transpose(0, 1)

        padded = self._pad_to_blocks(planes, reach, "replicate").requires_grad_(of_planes)
        parameters = parameters.detach().requires_grad_(not of_planes)
        with _use_exact_convolutions():
            inputs = select_blocks(padded, reach)
            filtered = inputs[..., reach:-reach, reach:-reach]
            filtered = filtered + _convolve(self._records, parameters, inputs)
            errors = filtered - select_blocks(self._pad_to_blocks(self._targets))
            error = (
                errors.square() * select_blocks(self._pad_to_blocks(self._weights[None]))
            ).sum()
            [gradient] = torch.autograd.grad(error / 2, padded if of_planes else parameters)
        if of_planes:
            gradient = gradient[:, reach:, reach:][:, : planes.shape[1], : planes.shape[2]]
        return error.detach(), gradient.contiguous()

    def differentiate_parameters(
        self, parameters: Tensor, planes: Tensor, blocks: Ints
    ) -> tuple[Tensor, Tensor]:
        """Return the error in some of `self.blocks`, and its gradient."""
        return self._differentiate(parameters, planes, blocks, of_planes=False)

    def differentiate_planes(self, parameters: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the error, and its gradient. Outside `self.blocks` there are no corrections."""
        error, gradient = differentiate_error(self._targets, self._other_weights, planes)
        block_error, block_gradient = self._differentiate(parameters, planes, self.blocks, True)
        return error + block_error, gradient.add_(block_gradient)


class KernelFilterLoss(TorchFilterLoss):
    def _differentiate(
        self, parameters: Tensor, planes: Tensor, blocks: Ints, of_planes: bool
    ) -> tuple[Tensor, Tensor]:
        def differentiate_part(part: slice) -> tuple[Tensor, Tensor]:
            errors = torch.zeros(MAX_LANE_COUNT)
            sums = torch.zeros(0 if of_planes else len(parameters), MAX_LANE_COUNT)
            gradient = torch.zeros(planes.shape if of_planes else (0,))
            run_kernel(
                add_filter_gradients,
                *(self._records, parameters, blocks[part].copy(), planes),
                *(self._targets, self._weights, planes.shape[2], errors, sums, gradient),
            )
            return errors.sum(), gradient if of_planes else sums.sum(1)

        work = len(blocks) * len(parameters) * BLOCK_SIZE[0]
        errors, gradients = zip(
            *split_between_threads(differentiate_part, len(blocks), work), strict=True
        )
        return reduce(Tensor.add_, errors), reduce(Tensor.add_, gradients)


def create_filter_loss(records: Ints, targets: Tensor, weights: Tensor) -> TorchFilterLoss:
    return (KernelFilterLoss if has_kernels(targets) else TorchFilterLoss)(
        records, targets, weights
    )


def create_plane_error(
    plane_filter: QuantisedFilter | None, unit: float, targets: Tensor, weights: Tensor
) -> PlaneError:
    """Return the error with a fixed filter, or none, of planes that are in multiples of `unit`."""
    if plane_filter is None:
        return partial(differentiate_error, targets, weights)
    convolutions = plane_filter.layout.unpack_parameters(plane_filter.parameters.dequantise())
    convolutions[0] = convolutions[0]._replace(weights=convolutions[0].weights * unit)
    convolutions[-1] = ConvolutionParameters(*(array / unit for array in convolutions[-1]))
    records, parameters = create_filter_arguments(convolutions)
    loss = create_filter_loss(records, targets, weights)
    return partial(loss.differentiate_planes, upload_floats(parameters, targets.device))
