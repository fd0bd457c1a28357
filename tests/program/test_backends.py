"""Every evaluator of the operations, against the independent implementation in `synthetic`."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import lfnf
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.program import ops
from lfnf.program.graph import Program
from tests import synthetic

CASES = {
    "layers": lambda rng: synthetic.create_layered_file(rng, (3, 4, 37, 50, 3), 0.05),
    "12-bit grey row": lambda rng: synthetic.create_layered_file(
        rng, (1, 5, 20, 17, 1), 0.05, bit_depth=12
    ),
    "one pixel": lambda rng: synthetic.create_layered_file(rng, (1, 1, 1, 1, 4), 1.0),
    "network": lambda rng: synthetic.create_network_file(rng, (3, 2, 9, 14, 3)),
}


@pytest.fixture(scope="module", params=CASES)
def synthetic_file(request):
    return CASES[request.param](np.random.default_rng(3))


def test_grid_and_intermediate_views_match_expected(synthetic_file, backend):
    field = lfnf.open(synthetic_file.data, backend=backend)
    for row, col in [
        (0, 0),
        np.subtract(synthetic_file.shape[:2], 1),
        np.subtract(synthetic_file.shape[:2], 1) * [0.3, 0.85],
    ]:
        expected = synthetic_file.compute_expected(
            synthetic.get_view_rays(synthetic_file.shape, row, col)
        ).reshape(synthetic_file.shape[2:])
        np.testing.assert_allclose(field.view(row, col, dtype=np.float32), expected, atol=1e-4)
        np.testing.assert_allclose(
            field.view(row, col), expected * (2**synthetic_file.bit_depth - 1), atol=0.7
        )


@pytest.mark.parametrize("is_integer", [True, False])
@pytest.mark.parametrize("ray_count", [3000, 3])
def test_scattered_rays_match_expected(synthetic_file, is_integer, ray_count, backend):
    rays = synthetic.create_random_rays(
        np.random.default_rng(0), synthetic_file.shape, ray_count, is_integer
    )
    actual = lfnf.open(synthetic_file.data, backend=backend).pixels(rays, dtype=np.float32)
    np.testing.assert_allclose(
        actual,
        synthetic_file.compute_expected(rays),
        atol=1e-3 if synthetic_file.bit_depth == 8 else 1e-4,
    )


def test_torch_evaluator_matches_expected(synthetic_file):
    view = np.subtract(synthetic_file.shape[:2], 1)
    positions = torch.tensor(np.indices(synthetic_file.shape[2:4]), dtype=torch.float32)[None]
    evaluator = TorchEvaluator(
        [torch.tensor(a, dtype=torch.float32) for a in synthetic_file.arrays],
        torch.tensor(view[None]),
        positions,
    )
    actual = (
        synthetic_file.program.evaluate(evaluator, colour := synthetic_file.program.colour)[colour][
            0
        ]
        .flatten(1)
        .T.clamp(0, 1)
    )
    np.testing.assert_allclose(
        actual,
        synthetic_file.compute_expected(synthetic.get_view_rays(synthetic_file.shape, *view)),
        atol=1e-4,
    )


def test_exported_onnx_models_match_expected(synthetic_file):
    field, peak = lfnf.open(synthetic_file.data), 2**synthetic_file.bit_depth - 1
    rays = synthetic.create_random_rays(np.random.default_rng(0), synthetic_file.shape, 200).astype(
        np.float32
    )
    [pixels] = onnxruntime.InferenceSession(field.to_onnx("rays")).run(None, {"rays": rays})
    np.testing.assert_allclose(pixels, synthetic_file.compute_expected(rays) * peak, atol=0.7)
    [view] = onnxruntime.InferenceSession(field.to_onnx()).run(None, {"view": rays[0, :2]})
    expected = synthetic_file.compute_expected(
        synthetic.get_view_rays(synthetic_file.shape, *rays[0, :2])
    ).reshape(synthetic_file.shape[2:])
    np.testing.assert_allclose(view, expected * peak, atol=0.7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0.5, -1e37])
def test_overflowing_program_renders_in_range_without_warnings(alpha, backend):
    synthetic_file = synthetic.create_layered_file(
        np.random.default_rng(3), (2, 2, 40, 50, 3), 0.05
    )
    synthetic_file.tensors[0] = replace(synthetic_file.tensors[0], step=1e19)
    synthetic_file.tensors[1] = synthetic.create_small_tensor(1e25 * np.ones((1, 2, 2, 2)), 1e19)
    extra_ops = ops.Embed(3, 40, alpha, 1, 0), ops.Slice(9, 39, 1), ops.Add(7, 10)
    synthetic_file.program = Program(
        (*synthetic_file.program.ops, *extra_ops), 7 if alpha > 0 else 11, 8
    )
    field, rays = (
        lfnf.open(synthetic_file.data, backend=backend),
        synthetic.create_random_rays(np.random.default_rng(0), synthetic_file.shape, 3000),
    )
    for render, arguments in (
        (field.view, (0.5, 1)),
        (field.pixels, (rays,)),
        (field.refocus, (1,)),
    ):
        actual = render(*arguments, dtype=np.float32)
        assert 0 <= actual.min() <= actual.max() <= 1
