"""The filter of a plane tensor: a convolutional network that corrects its leading planes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lfnf.common.array_types import Floats
from lfnf.errors import require

MAX_INPUTS = 8
MAX_CONVOLUTIONS = 8
MAX_OUTPUTS = 64
MAX_RADIUS = 2
MAX_PARAMETERS = 1 << 12  # which also bounds the multiply-adds for a sample


@dataclass(frozen=True)
class Convolution:
    """The gains multiply the stored parameters, which can then share one quantiser step."""

    outputs: int
    radius: int
    weight_gain: float
    bias_gain: float


class ConvolutionParameters(NamedTuple):
    weights: Floats  # (inputs, taps in y, taps in x, outputs)
    biases: Floats


@dataclass(frozen=True)
class PlaneFilter:
    """A ReLU separates the convolutions.

    The first has no stored weight for the centre. Its weights sum to zero for each input and
    output, so that it responds only to detail.
    """

    inputs: int  # the number of leading planes that it reads
    convolutions: tuple[Convolution, ...]

    @property
    def outputs(self) -> int:
        """The number of leading planes that it corrects."""
        return self.convolutions[-1].outputs

    @property
    def reach(self) -> int:
        """The distance, in samples, up to which an output depends on the inputs."""
        return sum(convolution.radius for convolution in self.convolutions)

    def iterate_shapes(self) -> Iterator[tuple[int, int, int]]:
        """Yield the (inputs, taps, outputs) of each convolution's stored weights."""
        input_count = self.inputs
        for index, convolution in enumerate(self.convolutions):
            yield input_count, (2 * convolution.radius + 1) ** 2 - (index == 0), convolution.outputs
            input_count = convolution.outputs

    @property
    def parameter_count(self) -> int:
        return sum((inputs * taps + 1) * outputs for inputs, taps, outputs in self.iterate_shapes())

    def check(self, rank: int) -> None:
        """Raise MalformedError unless the filter is valid for a tensor of `rank` planes."""
        require(1 <= len(self.convolutions) <= MAX_CONVOLUTIONS, "convolutions number 1 to 8")
        require(
            all(
                1 <= c.outputs <= MAX_OUTPUTS and c.radius <= MAX_RADIUS for c in self.convolutions
            ),
            "a convolution has 1 to 64 outputs and a radius up to 2",
        )
        require(
            self.outputs <= self.inputs <= min(rank, MAX_INPUTS),
            "a filter reads at most 8 planes, and corrects no others",
        )

    @np.errstate(all="ignore")  # a valid file may overflow
    def unpack_parameters(self, values: Floats) -> list[ConvolutionParameters]:
        """Return each convolution's weights and biases, from the `parameter_count` `values`."""
        unpacked: list[ConvolutionParameters] = []
        for convolution, shape in zip(self.convolutions, self.iterate_shapes(), strict=True):
            (inputs, taps, outputs), edge = shape, 2 * convolution.radius + 1
            weights, biases, values = np.split(values, np.cumsum([inputs * taps, 1]) * outputs)
            weights = weights.reshape(shape) * np.float32(convolution.weight_gain)
            if not unpacked:
                weights = np.insert(weights, taps // 2, -weights.sum(1), 1)
            weights = weights.reshape(inputs, edge, edge, outputs)
            unpacked.append(
                ConvolutionParameters(weights, biases * np.float32(convolution.bias_gain))
            )
        return unpacked
