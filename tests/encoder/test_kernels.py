"""The encoder's kernels, against torch's own operations and gradients."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import lfnf
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.layered import geometry, initialisation, model, projectors, relaxation
from lfnf.encoder.layered.back_projection import back_project_views
from lfnf.encoder.layered.geometry_loss import GeometryTensors, KernelLoss, TorchLoss
from lfnf.encoder.layered.head_loss import RayPool
from lfnf.encoder.layered.matching import measure_mismatches
from lfnf.encoder.training import cpu_kernels, filter_loss, products, wavelet
from lfnf.encoder.training.optimisation import WaveletParameter
from lfnf.encoder.training.pixel_grids import PixelGrids
from lfnf.encoder.training.tone_mapping import ToneCurve, ToneMapping
from lfnf.encoder.training.training_views import load_views
from lfnf.kernels import calls
from lfnf.kernels.fitting.geometry import LossRecord
from tests import synthetic


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def assert_matches_torch(request, monkeypatch):
    """A function that compares the results of `compute` with and without the kernels."""
    monkeypatch.setattr(cpu_kernels, "MIN_TASK_ELEMENTS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)

    def compare_results(compute, atol):
        with mock.patch.object(calls, "call_kernel", wraps=calls.call_kernel) as call_kernel:
            actual = compute()
        assert call_kernel.called
        monkeypatch.setattr(calls, "find_library", lambda: None)
        torch.testing.assert_close(actual, compute(), rtol=0, atol=atol)

    return compare_results


def create_random_tensor(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape), dtype=torch.float32)


@pytest.mark.parametrize("size", [(2, 2), (3, 7), (37, 70), (17, 129)])
def test_wavelet_and_its_adjoint(assert_matches_torch, size):
    planes = create_random_tensor(4, *size)
    transforms = wavelet.analyse_planes, wavelet.synthesise_planes, wavelet.apply_synthesis_adjoint
    assert_matches_torch(lambda: [transform(planes) for transform in transforms], 2e-5)


@pytest.mark.parametrize("size", [(16, 24), (31, 53)])
def test_products_of_planes(assert_matches_torch, size):
    planes, others = create_random_tensor(7, *size), create_random_tensor(6, *size, seed=1)
    planes[:, :15] = 0
    matrix = create_random_tensor(6, 7)

    def compute_products():
        return (
            products.combine_planes(matrix, planes, torch.full_like(others, torch.nan)),
            products.combine_planes(matrix, planes, others.clone(), accumulates=True),
            products.compute_inner_products(planes, others),
        )

    assert_matches_torch(compute_products, 1e-4)


def test_rate_gradient(assert_matches_torch):
    planes = create_random_tensor(3, 21, 19)
    planes[1] = 0

    def compute_gradient():
        parameter = WaveletParameter(planes, 0.3, 2.0, 1.5)
        parameter.set_gradient(2 * planes, [0.1, 0.2, 0.3])
        return parameter.parameter.grad

    assert_matches_torch(compute_gradient, 2e-4)


def test_plane_sweep_mismatch(assert_matches_torch):
    images = create_random_tensor(4, 5, 13, 21)
    shifts = np.random.default_rng(0).uniform(-9, 9, (3, 3, 2))
    assert_matches_torch(lambda: list(measure_mismatches(images[0], images[1:], shifts)), 1e-4)


def create_random_views(channel_count=3, dtype=np.uint8, size=(19, 139)):
    shape = 2, 3, *size, channel_count
    samples = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    source = lfnf.Source(shape, 8 * samples.itemsize, lambda row, col: samples[row, col])
    return load_views(source, samples.reshape(-1, *shape[2:]), torch.device("cpu"))


def create_random_geometry(views, layer_count, colour_spacing=1):
    """Return a frame and tensors. Some of the flow exceeds the reach."""
    frame, count = model.PlaneFrame(views.view_size, (2, 3)), views.component_count
    return frame, GeometryTensors(
        create_random_tensor(layer_count, 3, *frame.get_plane_shape(colour_spacing)) / 4,
        create_random_tensor(layer_count, 2, *frame.get_plane_shape(model.FLOW_SPACING), seed=1),
        3 * create_random_tensor(layer_count - 1, 1, *frame.get_plane_shape(2), seed=2),
        create_random_tensor(layer_count, 3, count, *views.grid, seed=3),
        create_random_tensor(2, 2, *views.grid, seed=4),
    )


def create_random_head(views, frame, layer_count):
    widths = views.component_count + layer_count + 1, 8, 5, views.component_count
    return model.HeadParameters(
        features=create_random_tensor(2, *frame.get_plane_shape(model.FEATURE_SPACING)),
        feature_weights=torch.eye(2)[..., None, None],
        input_gains=create_random_tensor(widths[0], 1, 1),
        matrices=tuple(create_random_tensor(widths[n + 1], widths[n]) / 3 for n in range(3)),
        biases=tuple(create_random_tensor(width, seed=5) for width in widths[1:]),
    )


@pytest.mark.parametrize(
    ("channel_count", "dtype", "curve"),
    [(3, np.uint8, ToneCurve()), (4, np.uint16, ToneCurve(0.7, 2)), (1, np.uint8, ToneCurve(0.5))],
)
def test_components_of_pixel_grids(assert_matches_torch, channel_count, dtype, curve):
    views = create_random_views(channel_count, dtype)
    views = replace(views, transform=replace(views.transform, tone=ToneMapping(curve)))
    grids = PixelGrids(np.array([4, 1]), np.array([[1, 5], [0, 2]]), (4, 33), 4, 2)
    assert_matches_torch(lambda: grids.load_components(views), 1e-6)


def compute_loss_gradients(loss_type, views, frame, values, shrink, snap=0):
    loss, gradients = loss_type(views, frame), GeometryTensors(*map(torch.zeros_like, values))
    values = values._replace(colours=values.colours.clone())
    size = (17, 137) if shrink == 1 else (4, 34)
    grids = PixelGrids(np.array([5, 0]), np.array([[1, 0], [2, 1]]), size, shrink**2, shrink)
    loss.filter_colours(values.colours)
    loss.add_gradients(grids, LossRecord(0.2, 3.0, snap), values, gradients)
    loss.filter_colours(gradients.colours)
    return gradients


def assert_nearly_all_close(actual, expected, tolerance):
    """A ray on a kink of the interpolation may take the slope of either side."""
    for one, other in zip(actual, expected, strict=True):
        assert (one - other).abs().sum() <= tolerance * other.abs().sum()
        assert other.any() or not other.numel()


@pytest.mark.parametrize(("layer_count", "channel_count", "shrink"), [(3, 3, 1), (1, 1, 2)])
def test_geometry_loss_has_the_gradients_of_autograd(layer_count, channel_count, shrink):
    views = create_random_views(channel_count)
    arguments = views, *create_random_geometry(views, layer_count, shrink), shrink
    actual, expected = (compute_loss_gradients(x, *arguments) for x in (KernelLoss, TorchLoss))
    assert_nearly_all_close(actual, expected, 2e-3)


def test_skipping_hidden_layers_hardly_changes_the_gradients():
    views = create_random_views()
    frame, values = create_random_geometry(views, 2)
    values.coverages[..., :25] = 8
    values.coverages[..., 50:] = -8
    actual, expected = (
        compute_loss_gradients(KernelLoss, views, frame, values, 1, snap) for snap in (1e-3, 0)
    )
    assert_nearly_all_close(actual, expected, 1e-2)
    assert expected.colours[0, :, :, :30].any() and not actual.colours[0, :, :, :30].any()


@pytest.mark.parametrize("thread_count", [1, 2])
def test_geometry_fit_depends_on_neither_threads_nor_strides(monkeypatch, thread_count):
    monkeypatch.setattr(geometry, "MIN_GROUP_RAYS", 1)
    views = create_random_views()
    frame, values = create_random_geometry(views, 2)

    def fit_weights(values, thread_count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
        schedule, layers = geometry.GeometrySchedule(5, 1, 0), values.create_layers(1)
        fitted = geometry.fit_geometry(
            views, frame, layers, 0.1, schedule, ProgressTracker(0), None
        )
        return fitted[0].colour.weights, fitted[0].flow.weights

    strided = GeometryTensors(*(tensor.mT.contiguous().mT for tensor in values))
    actual, expected = fit_weights(strided, thread_count), fit_weights(values, 1)
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("layer_count", "flat_layer", "result"),
    [
        (3, None, "gradients"),
        (2, None, "densities"),
        (2, None, "head_inputs"),
        (1, "fitted", "gradients"),
        (2, "fixed", "gradients"),
    ],
)
def test_projection(assert_matches_torch, monkeypatch, layer_count, flat_layer, result):
    monkeypatch.setattr(projectors, "MIN_PROJECTED_OPACITY", 0)
    views = create_random_views()
    frame, values = create_random_geometry(views, layer_count)
    layers = values.create_layers(1)
    if flat_layer:
        layers += (
            replace(initialisation.create_flat_layer(views, frame), colour=layers[0].colour),
        )
    fitted = slice(layer_count, None) if flat_layer == "fitted" else slice(layer_count)
    layered = model.LayeredModel(
        frame, layers, create_random_head(views, frame, layer_count), fitted
    )

    def project_views():
        [batch] = back_project_views(views, layered, np.arange(1, 5), ProgressTracker(0), result)
        return getattr(batch, result), None if result == "densities" else batch.errors

    assert_matches_torch(project_views, 1e-3)


def test_head_error_and_its_gradients(assert_matches_torch):
    views = create_random_views()
    frame, values = create_random_geometry(views, 2)
    pool = RayPool(
        views, model.LayeredModel(frame, values.create_layers(1)), np.random.default_rng(0)
    )
    head = pool.normalise_head(create_random_head(views, frame, 2))

    def compute_error_and_gradients():
        error = pool.compute_error(head, slice(3, 7))
        gradients = pool.compute_gradients(head, slice(3, 7))
        return [value / views.fitted_ray_count for value in (error, *gradients)]

    assert_matches_torch(compute_error_and_gradients, 1e-4)


def test_corrections_of_a_filter(assert_matches_torch):
    plane_filter = synthetic.create_filter(np.random.default_rng(0))
    planes = create_random_tensor(4, 35, 71)
    assert_matches_torch(lambda: filter_loss.compute_corrections(plane_filter, planes), 1e-5)


@pytest.mark.parametrize("size", [(3, 5), (70, 133)])
def test_error_of_a_filter_and_its_gradients(assert_matches_torch, size):
    records = np.array([(2, 7, 1), (7, 5, 0), (5, 2, 1)])
    parameters = 0.2 * create_random_tensor(19 * 7 + 8 * 5 + 46 * 2)
    planes, targets = create_random_tensor(2, 2, *size, seed=1)
    weights = create_random_tensor(*size, seed=2).sigmoid()
    weights[32:64, 64:128] = 0.01

    def compute_gradients():
        loss = filter_loss.create_filter_loss(records, targets, weights)
        assert len(loss.blocks) == (1 if size[0] < 32 else 8)
        error, of_planes = loss.differentiate_planes(parameters, planes)
        _, of_parameters = loss.differentiate_parameters(parameters, planes, loss.blocks[-3:])
        return error / planes.numel(), of_planes, of_parameters / 100

    assert_matches_torch(compute_gradients, 1e-4)


def test_most_relaxed_indices_end_as_integers(assert_matches_torch):
    targets = 2 * create_random_tensor(2, 19, 23)

    planes = wavelet.synthesise_planes(targets)
    differentiate = filter_loss.create_plane_error(None, 1, planes, torch.ones(19, 23))

    def relax_indices():
        indices = relaxation._RelaxedIndices(
            targets.clone(), torch.ones(19, 23), relaxation.RelaxationPlan(40)
        )
        for step_index in range(40):
            indices.take_step(differentiate, step_index)
        assert (indices.values % 1 == 0).float().mean() > 0.8
        assert (indices.values - targets).abs().max() < 1.5
        return indices.values

    assert_matches_torch(relax_indices, 1e-3)
