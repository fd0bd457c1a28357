"""Every build of the kernels, against the vectors and the reference decoder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lfnf
from lfnf import errors
from lfnf.coding.plane_tensors import Tier
from lfnf.conformance import cases
from lfnf.conformance.decoders import INPUT_NAME, BuiltInDecoder
from lfnf.conformance.evaluation import passes_case
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.kernels import compiler
from lfnf.kernels.emitter.functions import emit_module
from lfnf.kernels.entropy.records import get_row_index
from lfnf.kernels.entropy.tiles import decode_tile
from lfnf.kernels.fitting import geometry, planes, projection
from lfnf.kernels.metrics import filters, hysteresis, stencils
from lfnf.kernels.render import arithmetic, drivers, sampling, views
from lfnf.kernels.render.functions import FUNCTIONS
from lfnf.kernels.render.pixels import pack_pixels
from lfnf.program.graph import Program
from lfnf.program.ops import Sample
from lfnf.writer.bitstream import PassDivisors, write_bitstream
from lfnf.writer.quantised_model import QuantisedPlanes
from spec import plain
from tests import synthetic
from tests.generated import assert_field_matches, draw_file
from tools.vectors.drafts import EditableFile

ELF_MACHINE_AARCH64 = 183
few_examples = settings(max_examples=settings().max_examples // 6)


def test_build_passes_every_vector(build, tmp_path):
    for case in cases.load_vector_cases():
        if not case.name.startswith("level-2-"):  # these have slow headers and no new kernel
            (tmp_path / INPUT_NAME).write_bytes(case.data)
            output = BuiltInDecoder("jit").decode_file(tmp_path, case.request)
            assert passes_case(case, output), case.name


@few_examples
@given(st.sampled_from([None, "infinite"]).flatmap(draw_file))
def test_generated_files_match_the_reference_decoder(build, data):
    field = lfnf.open(data, threads=1, backend="jit")
    assert_field_matches(field, plain.decode(data), np.random.default_rng(0))


@few_examples
@given(draw_file("nan"))
def test_nan_displacements_stay_within_bounds(build, data):
    field = lfnf.open(data, threads=1, backend="jit")
    rays = synthetic.create_random_rays(np.random.default_rng(0), field.shape, 300)
    for pixels in (
        field.view(0, 0, dtype=np.float32),
        field.view(0, 0, shrink=3, dtype=np.float32),
        field.pixels(rays, dtype=np.float32),
        field.pixels(rays[:2], dtype=np.float32),
    ):
        assert 0 <= pixels.min() <= pixels.max() <= 1


@few_examples
@given(draw_file(), st.randoms(use_true_random=False))
def test_entropy_kernel_agrees_with_the_reference_decoder_on_damaged_blocks(data, random):
    file = EditableFile.from_bytes(data)
    tile_slots = {s for index in file.header.plane_tensors for s in file.header.get_slots(index)}
    chunks = [chunk for chunk in file.chunks if chunk.slot in tile_slots]
    for chunk in random.sample(chunks, min(len(chunks), 6)):
        block = bytearray(chunk.data)
        block[random.randrange(len(block))] ^= 1 << random.randrange(8)
        damaged_data = bytes(file.replace_block(chunk.slot, bytes(block)))
        field = lfnf.open(damaged_data, threads=1, backend="jit")
        try:
            expected = plain.decode(damaged_data)
        except plain.Invalid:
            with pytest.raises(errors.MalformedError):
                field.verify()
        else:
            rays = synthetic.get_view_rays(field.shape, 0, 0)
            actual = field.pixels(rays, dtype=np.float32)
            np.testing.assert_allclose(actual, expected.colours(rays), atol=2e-3)


@pytest.mark.parametrize("divisors", [(1,), (64, 2, 1)])
@pytest.mark.parametrize("shape", [(3, 1024, 1024), (4096, 1024, 5), (4096, 3, 1024)])
def test_entropy_kernel_decodes_every_field_up_to_its_cap(shape, divisors):
    rng, level_count = np.random.default_rng(0), 12
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * np.subtract(shape, 1)
    plane, y, x = np.unique([*corners, *rng.integers(shape, size=(300, 3))], axis=0).T
    values = rng.choice([-1, 1], len(y)) << rng.integers(25, size=len(y))
    tensors = [
        QuantisedPlanes(shape, level_count, 1.0, False, plane, y, x, values),
        synthetic.create_small_tensor(np.ones((shape[0], 1, 1, 1)), 1),
    ]
    program = Program((Sample(0, 1, None, (0, 0), (0, 0), 1, ()),), 0, None)
    header = Header((1, 1, 1, 1, 1), 8, Transfer.UNKNOWN, Alpha.NONE, None, program, (), (), (), "")
    tiers = (Tier(level_count, shape[1:]),)
    data = write_bitstream(header, tensors, PassDivisors(divisors), lambda *_: tiers)
    field, key = lfnf.open(data, backend="jit"), (0, 0, len(divisors) - 1)
    tile = field._get_colour_renderer(field.dtype).tile_store.load_tiles([key])[key].array
    decoded = [
        (
            tile[index] >> 16,
            row << level,
            (tile[index] & 0xFFFF) << level,
            tile.view("f4")[index + 1],
        )
        for level in range(level_count)
        for row in range(-(-shape[1] >> level))
        for index in range(*tile[get_row_index(shape[1], level) + row :][:2], 2)
    ]
    assert sorted(decoded) == sorted(zip(plane, y, x, values, strict=True))


def test_library_compiles_for_aarch64():
    target = compiler.Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4)
    plain_kernels = decode_tile, views.prepare_view, drivers.render_lattice
    kernels = [
        *((kernel, {}) for kernel in plain_kernels),
        (drivers.render_ray_groups, {}),
        (arithmetic.clamp_elements, {}),
        (planes.analyse_planes, {"kind": "adjoint"}),
        (geometry.add_loss_gradients, {"component_count": 3}),
        (projection.project_view, {}),
        (filters.correlate_planes, {}),
        (hysteresis.extend_edges, {}),
        (stencils.evaluate_stencil, {"stencil": stencils.find_ridges, "input_count": 2}),
        (sampling.sample_grid, {"channel_count": 3}),
        (arithmetic.apply_operator, {"name": "mul"}),
        (arithmetic.broadcast_scalars, {"is_constant": False}),
        *((arithmetic.apply_function, {"name": name}) for name in FUNCTIONS),
        *((arithmetic.apply_affine, {"block_size": size}) for size in (1, 4)),
        *(
            (pack_pixels, {"channel_count": 3, "dtype": dtype})
            for dtype in ("uint8", "uint16", "float32")
        ),
        *((sampling.sample_window, {"channel_count": 3, "kernel_edge": n}) for n in (0, 4)),
    ]
    cross_compiler = compiler.Compiler(target)
    for kernel, options in kernels:
        code = cross_compiler.compile_module(emit_module(kernel, options, 4, is_checked=False))
        assert (code[:4], int.from_bytes(code[18:20], "little")) == (
            b"\x7fELF",
            ELF_MACHINE_AARCH64,
        )
