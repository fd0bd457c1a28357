"""One proximal step of relaxed quantiser indices."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from lfnf.kernels.emitter.buffers import Float32Buffer
from lfnf.kernels.emitter.control import loop
from lfnf.kernels.emitter.values import call_intrinsic, clip, where
from lfnf.kernels.render.convolution import iterate_vectors

MAX_GRADIENT = 1.5
FULL_RATE_MAGNITUDE = 3  # beyond it, an increment costs bits in inverse proportion to the magnitude
_FUNCTIONS = SimpleNamespace(clip=clip, where=where, floor=lambda x: call_intrinsic("floor", x))


class RelaxationRecord[T](NamedTuple):
    learning_rate: T
    momentum: T
    rate_pull: T  # the movement towards zero, for each bit that an increment costs
    penalty: T  # the weight of `fraction * (1 - fraction)`, times the learning rate; below 0.5


def update_index(
    functions: Any,
    record: RelaxationRecord[Any],
    value: Any,
    velocity: Any,
    gradient: Any,
    first_bits: Any,
    next_bits: Any,
    visibility: Any,
) -> tuple[Any, Any]:
    """Return the new value and velocity. `functions` is torch, or its equivalent in a kernel.

    The bits are those that a magnitude costs to rise from 0 to 1, and from 1 to 2.
    """
    gradient = functions.clip(gradient, -MAX_GRADIENT, MAX_GRADIENT)
    moved = value + velocity * record.momentum - gradient * record.learning_rate
    magnitude, penalty = abs(moved), visibility * record.penalty
    whole = functions.floor(magnitude)
    decay = FULL_RATE_MAGNITUDE * (1 / functions.clip(magnitude, FULL_RATE_MAGNITUDE, 1e30))
    pull = functions.where(magnitude < 1, first_bits, next_bits * decay) * record.rate_pull
    fraction = (magnitude - whole - pull - penalty) * (1 / (1 - 2 * penalty))
    magnitude = whole + functions.clip(fraction, 0, 1)
    result = functions.where(moved < 0, -magnitude, magnitude)
    return result, result - value


def relax_indices(
    constants: Float32Buffer,
    values: Float32Buffer,
    velocities: Float32Buffer,
    gradients: Float32Buffer,
    first_bits: Float32Buffer,
    next_bits: Float32Buffer,
    visibility: Float32Buffer,
) -> None:
    """Apply `update_index` in place. `visibility` is one plane, and the others are stacks."""
    record = RelaxationRecord(*(constants[index] for index in range(len(RelaxationRecord._fields))))
    stacks = values, velocities, gradients, first_bits, next_bits
    for start in loop(0, values.length, visibility.length):
        for index, size in iterate_vectors(visibility.length):
            inputs = (
                *(each.load(start + index, size) for each in stacks),
                visibility.load(index, size),
            )
            values[start + index], velocities[start + index] = update_index(
                _FUNCTIONS, record, *inputs
            )
