"""A hypothesis strategy for valid files, and their comparison with the reference decoder."""

import math
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from lfnf.coding import wavelet
from lfnf.coding.codebooks import Uniform
from lfnf.coding.plane_filters import Convolution, PlaneFilter
from lfnf.coding.plane_tensors import Tier
from lfnf.coding.small_tensors import Transform
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.program import ops
from lfnf.program.graph import Program
from lfnf.writer import bitstream
from lfnf.writer.bitstream import PassDivisors
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.quantised_model import QuantisedFilter, QuantisedSmall
from tests import synthetic

FILTERS = [
    ((), ()),
    ((256, 128), ()),
    ((256, 128), (200, 28)),
    ((156, 117, 50, 11), (600, -234, 79, -17)),
    ((256, 156, 0, -36, 0, 8), (256,)),
    ((250, 157, 3, -40, 0, 15, 0, -4), (300, -30, 8)),
]


class RandomFileBuilder:
    """Draws operations and tensors. Values stay of the order of 1, so that float32 suffices."""

    def __init__(self, draw, overflow):
        """`overflow` makes displacements "infinite" or "nan". It may be None."""
        self.overflow = overflow
        self.draw, self.rng = draw, np.random.default_rng(draw(st.integers(0, 999)))
        self.shape = (
            self.draw_integer(1, 3),
            self.draw_integer(1, 3),
            self.draw_integer(1, 14),
            self.draw_integer(1, 40),
            self.draw_integer(1, 4),
        )
        self.ops, self.widths, self.tensors, self.tiers = [], [], [], {}
        self.hidden_indices = set()  # of values that only serve as a displacement

    def draw_integer(self, minimum, maximum):
        return self.draw(st.integers(minimum, maximum))

    def draw_choice(self, options):
        return self.draw(st.sampled_from(list(options)))

    def add_op(self, op, width):
        self.ops.append(op)
        self.widths.append(width)
        return len(self.ops) - 1

    def add_small_tensor(self, *shape, scale=1.0):
        values, variant = scale * self.rng.uniform(-1, 1, shape), self.draw_integer(0, 2)
        if variant == 0:
            codebook, indices = cluster_weights(values, self.draw_integer(1, 5), 2.0**-8)
            self.tensors.append(QuantisedSmall(indices, codebook))
        else:
            slice_count = shape[0] if self.draw_integer(0, 1) else 0
            codebook = Uniform(2.0**-5, tuple(self.rng.integers(4, size=slice_count).tolist()))
            indices = np.rint(values / codebook.get_steps(len(shape))).astype(np.int64)
            transform = Transform(variant == 2 and len(shape) > 1)
            self.tensors.append(
                QuantisedSmall(indices, codebook, transform, bool(self.draw_integer(0, 1)))
            )
        return len(self.tensors) - 1

    def add_table_tensor(self, *entry_shape, scale=1.0):
        return self.add_small_tensor(
            *entry_shape, *(self.draw_choice({1, size}) for size in self.shape[:2]), scale=scale
        )

    def add_plane_tensor(self):
        shape, tiers = (
            (
                self.draw_choice([1, 2, 3, 5, 9, 70]),
                self.draw_integer(1, 20),
                self.draw_integer(1, 44),
            ),
            [],
        )
        if is_long := self.draw_integer(0, 7) == 7:  # one tile of nearly the largest size
            size = self.draw_integer(1, 2), self.draw_integer(500, 1024)
            shape = (min(shape[0], 3), *self.draw(st.permutations(size)))
            tiers.append(Tier(self.draw_integer(1, 12), shape[1:]))
        for _ in range(0 if is_long else self.draw_integer(1, 3)):
            levels, size = (
                self.draw_integer(1, 2),
                wavelet.get_level_shape(shape, sum(t.levels for t in tiers)),
            )
            tiers.append(
                Tier(levels, tuple(min(self.draw_integer(2, 4) << levels, n) for n in size))
            )
        is_nonzero = self.rng.random(shape) < self.draw_choice([0, 0.05, 0.4]) / math.sqrt(shape[0])
        indices = np.rint(self.rng.laplace(size=shape) * 6 * is_nonzero).astype(np.int64)
        self.tensors.append(
            synthetic.create_plane_tensor(indices, sum(t.levels for t in tiers), 2.0**-5)
        )
        if self.draw_integer(0, 2) == 2:
            self.tensors[-1] = replace(self.tensors[-1], filter=self.draw_filter(shape[0]))
        self.tiers[id(self.tensors[-1])] = tuple(tiers)
        return len(self.tensors) - 1, shape[0]

    def draw_filter(self, rank):
        inputs = self.draw_integer(1, min(rank, 8))
        widths = [self.draw_integer(1, 7) for _ in range(self.draw_integer(0, 2))]
        convolutions = (
            Convolution(width, self.draw_integer(0, 2), 0.125, 0.25)
            for width in (*widths, self.draw_integer(1, inputs))
        )
        layout = PlaneFilter(inputs, tuple(convolutions))
        parameters = self.rng.uniform(-1, 1, layout.parameter_count)
        return QuantisedFilter(layout, synthetic.create_small_tensor(parameters, 2.0**-4))

    def add_dense(self, x, width):
        weight = self.add_small_tensor(width, self.widths[x], scale=1.5 / math.sqrt(self.widths[x]))
        return self.add_op(
            ops.Dense(x, weight, self.add_small_tensor(width) if self.draw_integer(0, 1) else None),
            width,
        )

    def get_last_indices(self, count):
        return [i for i in range(len(self.ops)) if i not in self.hidden_indices][-count:]

    def draw_value(self, width=None):
        """Return the index of an earlier value, through a dense layer if `width` differs."""
        x = self.draw_choice(self.get_last_indices(4)[::-1])
        return x if width in (None, self.widths[x]) else self.add_dense(x, width)

    def add_embed(self):
        axis, orders = self.draw_integer(0, 3), self.draw_choice([1, 2, 5, 19])
        self.add_op(ops.Embed(axis, orders, self.draw_choice([0.25, 0.5]), 2.0**-4, -0.5), orders)

    def add_table(self):
        self.add_op(ops.Table(self.add_table_tensor(width := self.draw_integer(1, 4))), width)

    def add_overflowing_displacement(self):
        """Return the index of a value of infinities. With "nan", of any floats."""
        if self.overflow == "nan" and self.draw_integer(0, 1):  # overflows within its planes
            (planes, rank), step = self.add_plane_tensor(), 2.0**64
            tiers = self.tiers[id(self.tensors[planes])]
            self.tensors[planes] = replace(self.tensors[planes], step=step)
            self.tiers[id(self.tensors[planes])] = tiers
            indices = self.rng.integers(-2, 3, (rank, 2, 1, 1))
            self.tensors.append(QuantisedSmall(indices, Uniform(step / self.draw_choice([1, 16]))))
            return self.add_op(ops.Sample(planes, planes + 1, None, (0, 0), (0, 0), 2, ()), 2)
        self.tensors.append(QuantisedSmall(self.rng.choice([-1, 1], (2, 1, 1)), Uniform(2.0**64)))
        index = factor = self.add_op(ops.Table(len(self.tensors) - 1), 2)
        for _ in range(2):
            index = self.add_op(ops.Multiply(index, factor), 2)
        if self.overflow == "nan":
            index = self.add_op(ops.Blend(index, index, factor), 2)
        return index

    def add_sample(self):
        displacement, width = None, self.draw_choice([1, 2, 2, 3, 4, 6])
        if self.overflow:
            first_index, displacement = len(self.ops), self.add_overflowing_displacement()
            self.hidden_indices.update(range(first_index, len(self.ops)))
        elif self.ops and self.draw_integer(0, 2):
            displacement = self.draw_value(2)
        (planes, rank), reach = (
            self.add_plane_tensor(),
            (self.draw_integer(0, 3), self.draw_integer(0, 3)),
        )
        origin_and_spacing = (
            (self.draw_integer(-4, 4), self.draw_integer(-4, 4)),
            self.draw_choice([1, 2, 3, 16]),
        )
        if max(size := self.tensors[planes].shape[1:]) >= 500:  # the rays see the far end
            origin_and_spacing = tuple(min(12 - length, 0) for length in size), 1
        weights = self.add_table_tensor(rank, width)
        self.add_op(
            ops.Sample(
                planes,
                weights,
                displacement,
                reach,
                *origin_and_spacing,
                *self.draw_choice(FILTERS),
            ),
            width,
        )

    def add_lookup(self):
        position, shape = self.draw_value(2), [self.draw_integer(1, 6) for _ in range(3)]
        self.add_op(ops.Lookup(self.add_small_tensor(*shape), position), shape[0])

    def add_activate(self):
        self.add_op(
            ops.Activate(x := self.draw_value(), self.draw_choice(ops.Function)), self.widths[x]
        )

    def add_layer_norm(self):
        width = self.widths[x := self.draw_value()]
        self.add_op(
            ops.LayerNorm(x, self.add_small_tensor(width), self.add_small_tensor(width), 0.25),
            width,
        )

    def add_arithmetic(self):
        width = self.widths[x := self.draw_value()]
        op_type, operand_count = self.draw_choice([(ops.Add, 1), (ops.Multiply, 1), (ops.Blend, 2)])
        inputs = [x, *(self.draw_value(self.draw_choice({1, width})) for _ in range(operand_count))]
        self.add_op(op_type(*self.draw(st.permutations(inputs))), width)

    def add_slice(self):
        first = self.draw_integer(0, self.widths[x := self.draw_value()] - 1)
        self.add_op(
            ops.Slice(x, first, count := self.draw_integer(1, self.widths[x] - first)), count
        )

    def add_concatenate(self):
        parts = tuple(self.draw_value() for _ in range(self.draw_integer(1, 3)))
        self.add_op(ops.Concatenate(parts), sum(self.widths[part] for part in parts))


@st.composite
def draw_file(draw, overflow=None):
    builder = RandomFileBuilder(draw, overflow)
    source_adders = [builder.add_sample, builder.add_sample, builder.add_embed, builder.add_table]
    consumer_adders = [
        builder.add_activate,
        builder.add_lookup,
        builder.add_layer_norm,
        builder.add_arithmetic,
        builder.add_slice,
        builder.add_concatenate,
    ]
    for index in range(builder.draw_integer(1, 7)):
        builder.draw_choice(source_adders + consumer_adders if index > 0 else source_adders)()
    last_indices = builder.get_last_indices(3)
    joined = builder.add_op(
        ops.Concatenate(tuple(last_indices)), sum(builder.widths[x] for x in last_indices)
    )
    builder.add_op(
        ops.Activate(builder.add_dense(joined, builder.shape[4]), ops.Function.SIGMOID),
        builder.shape[4],
    )
    program = Program(tuple(builder.ops), len(builder.ops) - 1, None)
    alpha, bit_depth = Alpha(1 - builder.shape[4] % 2), builder.draw_choice([1, 8, 8, 10, 16])
    header = Header(
        builder.shape, bit_depth, Transfer.UNKNOWN, alpha, None, program, (), (), (), ""
    )
    passes = PassDivisors(*(builder.draw_choice([(1,), (3, 1), (16, 4, 1)]) for _ in range(3)))
    return bitstream.write_bitstream(
        header, builder.tensors, passes, lambda tensor, _: builder.tiers[id(tensor)]
    )


def assert_field_matches(field, expected, rng):

    def assert_colours_match(actual, rays):
        np.testing.assert_allclose(actual.reshape(len(rays), -1), expected.colours(rays), atol=1e-3)

    view_position = synthetic.create_random_rays(rng, field.shape, 1)[0, :2]
    assert_colours_match(
        field.view(*view_position, dtype=np.float32),
        synthetic.get_view_rays(field.shape, *view_position),
    )
    for rays in (synthetic.create_random_rays(rng, field.shape, n, n % 2) for n in (2, 300, 301)):
        assert_colours_match(field.pixels(rays, dtype=np.float32), rays)
    tolerance = max(1, (2**field.bit_depth - 1) / 512)
    assert np.abs(field.pixels(rays) - expected.samples(rays).astype(int)).max() <= tolerance
