"""Files of random tensors, with their expected pixels computed independently of the package."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, signal
from scipy.special import eval_gegenbauer, expit

from lfnf.coding.codebooks import Uniform
from lfnf.coding.plane_filters import Convolution, PlaneFilter
from lfnf.container.header import Alpha, Header, Rig, Transfer
from lfnf.program import ops
from lfnf.program.graph import Program
from lfnf.writer.pass_selection import write_file
from lfnf.writer.quantised_model import QuantisedFilter, QuantisedPlanes, QuantisedSmall

LIFTING_WEIGHTS = (-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971)
LIFTING_GAIN = 1.149604398860241
TAPS = (156, 117, 50, 11)  # in 1/256, from the centre outwards
PREFILTER = (520, -160, 28)  # in the same form


def synthesise_one_level(line):
    """One level of CDF 9/7 synthesis along axis 0, by lifting, as JPEG 2000 defines it."""
    if len(line) == 1:
        return line / np.sqrt(2)
    x = line.copy()
    x[0::2] /= LIFTING_GAIN
    x[1::2] *= LIFTING_GAIN
    for parity, weight in zip((0, 1, 0, 1), LIFTING_WEIGHTS[::-1], strict=True):
        mirrored = np.concatenate([x[1:2], x, x[-2:-1]])
        x[parity::2] -= weight * (mirrored[:-2] + mirrored[2:])[parity::2]
    return x


def synthesise_by_lifting(coefficients, levels):
    planes = np.moveaxis(coefficients, 0, -1).astype(float)
    for level in reversed(range(levels)):
        samples = planes[:: 1 << level, :: 1 << level]
        samples[...] = synthesise_one_level(synthesise_one_level(samples).swapaxes(0, 1)).swapaxes(
            0, 1
        )
    return np.moveaxis(planes, -1, 0)


def create_filter(rng):
    """Return a filter that reads three planes and corrects two, through four hidden channels."""
    layout = PlaneFilter(3, (Convolution(4, 1, 0.25, 2.0**-6), Convolution(2, 1, 2.0**-4, 2.0**-9)))
    return QuantisedFilter(
        layout, create_small_tensor(rng.uniform(-1, 1, layout.parameter_count), 0.125)
    )


def apply_filter(planes, plane_filter):
    if plane_filter is None:
        return planes
    x = np.pad(planes[:3], ((0, 0), (2, 2), (2, 2)), "edge")
    convolutions = plane_filter.layout.unpack_parameters(plane_filter.parameters.dequantise())
    for index, (weights, biases) in enumerate(convolutions):
        x = x.clip(0) if index else x
        x = np.array([signal.correlate(x, w, "valid")[0] for w in np.moveaxis(weights, 3, 0)])
        x += biases[:, None, None]
    planes[:2] += x
    return planes


def create_small_tensor(values, step=2.0**-12):
    return QuantisedSmall(np.round(np.asarray(values) / step).astype(np.int64), Uniform(step))


def create_plane_tensor(indices, levels, step, is_required=False):
    coordinates = np.nonzero(indices)
    return QuantisedPlanes(
        indices.shape, levels, step, is_required, *coordinates, indices[coordinates]
    )


def get_dense_indices(tensor):
    indices = np.zeros(tensor.shape)
    indices[tensor.plane_indices, tensor.y, tensor.x] = tensor.values
    return indices


@dataclass
class SyntheticFile:
    shape: tuple
    program: Program
    tensors: list
    bit_depth: int = 8
    rig: Rig | None = None

    @cached_property
    def data(self):
        alpha = Alpha.NONE if self.shape[4] % 2 else Alpha.STRAIGHT
        header = Header(
            self.shape,
            self.bit_depth,
            Transfer.UNKNOWN,
            alpha,
            self.rig,
            self.program,
            (),
            (),
            (),
            "",
        )
        return write_file(header, self.tensors)

    @cached_property
    def arrays(self):
        return [
            apply_filter(
                synthesise_by_lifting(get_dense_indices(t) * t.step, t.level_count), t.filter
            )
            if isinstance(t, QuantisedPlanes)
            else t.indices * t.codebook.step
            for t in self.tensors
        ]

    def _interpolate_table(self, tensor_index, rays):
        table = self.arrays[tensor_index]
        entries = table.reshape(-1, *table.shape[-2:])
        interpolated = [
            ndimage.map_coordinates(entry, rays[:, :2].T, order=1, mode="nearest")
            for entry in entries
        ]
        return np.array(interpolated).T.reshape(len(rays), *table.shape[:-2])

    def _sample_planes(self, op, values, rays):
        positions = rays[:, 2:]
        if op.displacement is not None:
            positions = positions + np.clip(
                values[op.displacement], np.negative(op.reach), op.reach
            )
        positions, planes = (positions - op.origin) / op.spacing, self.arrays[op.planes]
        if op.prefilter:
            kernel = np.array(op.prefilter[:0:-1] + op.prefilter) / 256
            planes = signal.convolve(planes, np.outer(kernel, kernel)[None])
            positions = positions + len(op.prefilter) - 1
        if op.taps:
            kernel = np.array(op.taps[:0:-1] + op.taps) / 256
            planes = signal.upfirdn(kernel, signal.upfirdn(kernel, planes, 2, axis=1), 2, axis=2)
            positions = 2 * positions + len(op.taps) - 1
        samples = [
            ndimage.map_coordinates(plane, positions.T, order=1, mode="grid-constant")
            for plane in planes
        ]
        return np.einsum("rn,nrc->nc", np.array(samples), self._interpolate_table(op.weights, rays))

    def _evaluate_op(self, op, values, rays):
        match op:
            case ops.Sample():
                return self._sample_planes(op, values, rays)
            case ops.Table(table):
                return self._interpolate_table(table, rays).reshape(len(rays), -1)
            case ops.Embed(axis, orders, alpha, scale, offset):
                return eval_gegenbauer(
                    np.arange(1, orders + 1), alpha, rays[:, [axis]] * scale + offset
                )
            case ops.Dense(x, weight, bias):
                return values[x] @ self.arrays[weight].T + (
                    0 if bias is None else self.arrays[bias]
                )
            case ops.Activate(x, function):
                return (expit, lambda a: np.maximum(a, 0), np.sin)[function](values[x])
            case ops.LayerNorm(x, gain, bias, epsilon):
                normalised = (values[x] - values[x].mean(1)[:, None]) / np.sqrt(
                    values[x].var(1) + epsilon
                )[:, None]
                return normalised * self.arrays[gain] + self.arrays[bias]
            case ops.Add(a, b):
                return values[a] + values[b]
            case ops.Multiply(a, b):
                return values[a] * values[b]
            case ops.Blend(back, front, coverage):
                return values[back] * (1 - values[coverage]) + values[front] * values[coverage]
            case ops.Slice(x, first, count):
                return values[x][:, first : first + count]
            case ops.Concatenate(parts):
                return np.concatenate([values[part] for part in parts], 1)

    def compute_expected(self, rays, output=None):
        """Return the float colours of (n, 4) `rays`, or the value of operation `output`."""
        values = []
        for op in self.program.ops:
            values.append(self._evaluate_op(op, values, np.asarray(rays, float)))
        return np.clip(values[self.program.colour], 0, 1) if output is None else values[output]


def create_random_rays(rng, shape, count, is_integer=False):
    return (
        rng.integers(shape[:4], size=(count, 4))
        if is_integer
        else rng.random((count, 4)) * np.subtract(shape[:4], 1)
    )


def get_view_rays(shape, row, col):
    y, x = np.indices(shape[2:4]).reshape(2, -1)
    return np.stack([np.full(len(y), row), np.full(len(y), col), y, x], 1)


def create_random_indices(rng, shape, levels, density):
    """Return clustered indices that are larger at coarser levels, like real coefficients."""
    activity = ndimage.gaussian_filter(rng.standard_normal(shape[1:]), 6)
    scale = np.ones(shape[1:])
    for level in range(1, levels + 1):
        scale[:: 1 << level, :: 1 << level] = 2.0**level
    is_nonzero = rng.random(shape) < density * scale * 2 * (activity > 0)
    return np.round(rng.laplace(size=shape) * 2 * scale * is_nonzero).astype(np.int64)


def create_layered_file(rng, shape, density, bit_depth=8):
    """Return a file of two layers. Some rays fall outside its planes, which have no margin."""
    rows, cols, height, width, channels = shape
    row, col = np.indices((rows, cols)) - (np.array([rows, cols]) - 1).reshape(2, 1, 1) / 2
    quarter_shape, half_shape = ((1, height // n + 1, width // n + 1) for n in (4, 2))
    tensors = [
        create_plane_tensor(
            create_random_indices(rng, quarter_shape, 3, 0.1), 3, 0.125, is_required=True
        ),
        create_small_tensor([[row, col]]),
        create_plane_tensor(create_random_indices(rng, (9, height, width), 5, density), 5, 2.0**-7),
        create_small_tensor(rng.standard_normal((9, channels, rows, cols))),
        create_plane_tensor(
            create_random_indices(rng, half_shape, 4, 0.05), 4, 0.25, is_required=True
        ),
        create_small_tensor(np.ones((1, 1, 1, 1))),
        create_plane_tensor(create_random_indices(rng, (3, height, width), 5, density), 5, 2.0**-7),
        create_small_tensor(rng.standard_normal((3, channels, 1, cols))),
        create_small_tensor(np.eye(channels)),
        create_small_tensor(np.full(channels, 0.5)),
        create_small_tensor([row, col]),
    ]
    tensors[2] = replace(tensors[2], filter=create_filter(np.random.default_rng(0)))
    operations = (
        ops.Sample(0, 1, None, (0, 0), (0, 0), 4, ()),
        ops.Sample(0, 1, 0, (3, 5), (0, 0), 4, ()),
        ops.Sample(2, 3, 1, (3, 5), (0, 0), 1, TAPS, PREFILTER),
        ops.Sample(4, 5, 1, (4, 4), (-1, 1), 2, ()),
        ops.Activate(3, ops.Function.SIGMOID),
        ops.Sample(6, 7, None, (0, 0), (1, -1), 1, (256, 156, 0, -36, 0, 8)),
        ops.Blend(2, 5, 4),
        ops.Dense(6, 8, 9),
        ops.Sample(0, 5, 1, (3, 5), (0, 0), 4, ()),
    )
    return SyntheticFile(shape, Program(operations, 7, 8), tensors, bit_depth, Rig(10, (-3.0, 3.0)))


def create_network_file(rng, shape):
    """Return a file with no planes, and every operation that `create_layered_file` omits."""
    rows, cols = shape[:2]
    operations = (
        *(ops.Embed(axis, 3, 0.5, 2.0**-4, -0.5) for axis in range(4)),
        ops.Table(0),
        ops.Concatenate((0, 1, 2, 3, 4)),
        ops.Dense(5, 1, 2),
        ops.Activate(6, ops.Function.SIN),
        ops.LayerNorm(7, 3, 2, 2.0**-10),
        ops.Add(7, 8),
        ops.Activate(9, ops.Function.RELU),
        ops.Slice(10, 1, shape[4]),
        ops.Table(4),
        ops.Multiply(11, 12),
    )
    sizes = (2, rows, cols), (8, 14), (8,), (8,)
    tensors = [create_small_tensor(rng.standard_normal(size)) for size in sizes] + [
        create_small_tensor([[[0.25]]])
    ]
    return SyntheticFile(shape, Program(operations, 13, None), tensors)
