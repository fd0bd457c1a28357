"""The kernels of instructions that do not read planes."""

import operator
from collections.abc import Callable, Sequence

from lfnf.kernels.emitter.buffers import Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import Variable, loop
from lfnf.kernels.emitter.values import Value, clip, create_constant, maximum
from lfnf.kernels.render.functions import FUNCTIONS
from lfnf.kernels.render.strips import Strip

MAX_BLOCK_OUTPUTS = 4  # rows of a matrix that are multiplied together


def apply_operator(
    record: Int64Buffer, workspace: Float32Buffer, ray_count: Value, *, name: str
) -> None:
    """Combine `a` and `b` by the function `name` of the module `operator`."""
    strip = Strip(record, workspace, ray_count)
    for element in loop(0, strip.instruction.width):
        out, a, b = strip.get_out(element), strip.get_a(element), strip.get_b(element)
        for ray in strip.iterate_unrolled():
            out[ray] = getattr(operator, name)(a.load(ray), b.load(ray))


def apply_function(
    record: Int64Buffer, workspace: Float32Buffer, ray_count: Value, *, name: str
) -> None:
    """Apply one of FUNCTIONS to `a`."""
    strip = Strip(record, workspace, ray_count)
    for element in loop(0, strip.instruction.width):
        out, a = strip.get_out(element), strip.get_a(element)
        for ray in strip.iterate_vectors():
            out[ray] = FUNCTIONS[name](a.load(ray))


def clamp_elements(record: Int64Buffer, workspace: Float32Buffer, ray_count: Value) -> None:
    """Clamp each element of `a` to plus or minus its constant."""
    strip = Strip(record, workspace, ray_count)
    for element in loop(0, strip.instruction.width):
        out, a, bound = strip.get_out(element), strip.get_a(element), strip.constants[element]
        low, high = (-bound).broadcast(get_lane_count()), bound.broadcast(get_lane_count())
        for ray in strip.iterate_unrolled():
            out[ray] = clip(a.load(ray), low, high)


def broadcast_scalars(
    record: Int64Buffer, workspace: Float32Buffer, ray_count: Value, *, is_constant: bool
) -> None:
    """Give every ray the constants, or else the per-view scalars at the offset `operand`."""
    strip = Strip(record, workspace, ray_count)
    scalars = strip.constants if is_constant else workspace + strip.instruction.operand
    for element in loop(0, strip.instruction.width):
        out, vector = strip.get_out(element), scalars[element].broadcast(get_lane_count())
        for ray in strip.iterate_unrolled():
            out[ray] = vector


def multiply_rows(
    get_input: Callable[[Value], Float32Buffer],
    get_output: Callable[[Value], Float32Buffer],
    get_weight: Callable[[Value, int], Value],
    biases: Sequence[Value],
    floor: Value,
    input_count: Value,
    ray_count: Value,
) -> None:
    """Emit a block of an affine map, with an output for each of `biases`, of at least `floor`.

    `get_weight` takes an input and an output. `ray_count` is a multiple of four vectors.
    """
    lane_count, block_size = get_lane_count(), len(biases)
    # Enough independent sums to hide the latency of a multiply-add, within 16 or 32 registers.
    offsets = range(0, (4 if block_size < 4 or lane_count == 16 else 2) * lane_count, lane_count)
    for ray in loop(0, ray_count, offsets.stop):
        totals = [[Variable(bias.broadcast(lane_count)) for _ in offsets] for bias in biases]
        for element in loop(0, input_count):
            weights = [get_weight(element, output) for output in range(block_size)]
            for index, offset in enumerate(offsets):
                inputs = get_input(element).load(ray + offset)
                for output_totals, weight in zip(totals, weights, strict=True):
                    output_totals[index].value += inputs * weight
        for output, output_totals in enumerate(totals):
            for offset, total in zip(offsets, output_totals, strict=True):
                get_output(create_constant(output))[ray + offset] = maximum(floor, total.value)


def apply_affine(
    record: Int64Buffer, workspace: Float32Buffer, ray_count: Value, *, block_size: int
) -> None:
    """Multiply the `operand` rows of `a` by a matrix, and add a bias.

    The first constant is a lower bound on the result, which makes a following ReLU free. Then each
    block of `block_size` outputs has its biases, followed by its weights for each input.
    """
    strip = Strip(record, workspace, ray_count)
    input_count, floor = strip.instruction.operand, strip.constants[0].broadcast(get_lane_count())

    def apply_block(first_output: Value) -> None:
        block = strip.constants + (1 + first_output * (input_count + 1))
        multiply_rows(
            strip.get_a,
            lambda output: strip.get_out(first_output + output),
            lambda element, output: block[(element + 1) * block_size + output],
            [block[output] for output in range(block_size)],
            floor,
            input_count,
            ray_count,
        )

    for first_output in loop(0, strip.instruction.width, block_size):
        apply_block(first_output)
