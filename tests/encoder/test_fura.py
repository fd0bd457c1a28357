import numpy as np
import pytest
import torch
from scipy.special import eval_gegenbauer
from torch import nn

import lfnf
from lfnf import errors
from lfnf.encoder.fura import search
from lfnf.encoder.fura.architecture import RayEvaluator
from lfnf.encoder.network import bit_allocation, training
from lfnf.encoder.settings import Point
from lfnf.encoder.training import checkpoint
from lfnf.sources.demo import DemoScene

SCENE = np.asarray(DemoScene((2, 3), (16, 20), disparity=0.5, grain=0).create_source())
SMALL = {"model": "fura", "width": 12, "depth": 2, "epochs": 150, "force": True}


@pytest.fixture
def pack(tmp_path):
    return lambda **options: lfnf.pack(SCENE, tmp_path / "out.lfnf", **SMALL | options)


def test_a_sweep_trains_each_network_once_and_selects_among_all(pack, monkeypatch):
    trainings, train_model = [], training.NetworkTrainer.train_model
    monkeypatch.setattr(
        training.NetworkTrainer,
        "train_model",
        lambda *args: trainings.append(1) or train_model(*args),
    )
    small, large = pack(width=[6, 12], bits=[3, 6], bpp=[12, 40])
    assert len(trainings) == 2
    assert small.bpp <= 12 < large.bpp <= 40
    assert 20 < small.psnr_ycbcr < large.psnr_ycbcr == large.hull[-1].psnr_ycbcr


def test_hull_drops_dominated_points():
    points = [Point(0, 0, (), *pair) for pair in ((1, 10), (2, 11), (3, 20), (4, 19), (5, 21))]
    assert [point.bytes for point in search.compute_hull(points)] == [1, 3, 5]


def test_fine_tuning_and_huffman_codes_both_gain(pack):
    untuned, tuned = (pack(bits=3, finetune_epochs=epochs) for epochs in (0, 100))
    assert tuned.psnr_ycbcr > untuned.psnr_ycbcr + 0.3
    first = lfnf.open(tuned.path).info().tensors[0]
    assert (first.shape, first.codebook) == ((12, 512), "k-means, 8 centroids")
    assert first.bytes < 12 * 512 * 3 / 8


def test_bits_are_chosen_to_meet_a_rate(pack):
    assert 16 < pack(bpp=18).bpp <= 18
    assert pack(psnr=25).psnr_ycbcr >= 25
    with pytest.raises(errors.TargetError, match="the maximum is"):
        pack(psnr=70)


def test_interrupted_training_resumes_to_the_same_bytes(pack, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    options = {"epochs": 40, "bits": 5, "finetune_epochs": 0}
    pack(**options)
    uninterrupted, steps, run = (tmp_path / "out.lfnf").read_bytes(), [], RayEvaluator.__call__

    def stop_once(self, tensors, rays):
        steps.extend([1] * (len(rays) == training.RAY_BATCH_SIZE))
        if len(steps) == 30:
            raise KeyboardInterrupt
        return run(self, tensors, rays)

    monkeypatch.setattr(RayEvaluator, "__call__", stop_once)
    with pytest.raises(KeyboardInterrupt):
        pack(**options)
    pack(**options)
    assert len(steps) == 38 + 1
    assert (tmp_path / "out.lfnf").read_bytes() == uninterrupted


class Sine(nn.Module):
    def __init__(self, inputs, width, is_residual):
        super().__init__()
        self.linear, self.residual = nn.Linear(inputs, width), is_residual and inputs == width
        nn.init.uniform_(self.linear.weight, -0.05 / inputs**0.5, 0.05 / inputs**0.5)

    def forward(self, x):
        return torch.sin(30 * self.linear(x)) + (x if self.residual else 0)


def create_signet(cached, span=0.5, alpha=0.5, divisors=(17, 10), is_residual=True):
    """A state dict with SIGNET's keys, and a function that renders any such."""
    torch.manual_seed(0)
    layers = [nn.Sequential(Sine(n, 16, is_residual), nn.LayerNorm(16)) for n in [512] + [16] * 8]
    model = nn.ModuleDict(
        {f"encoding_{i + 1}": m for i, m in enumerate([*layers, nn.Linear(16, 3)])}
    )
    nn.init.constant_(model["encoding_10"].bias, 0.5)
    model["encoding_10"].weight.data *= 0.3
    sizes, state = (3, 3, 10, 10), model.state_dict()
    positions = [
        np.linspace(-span, span, n) if cached else np.arange(n) / divisor
        for n, divisor in zip(sizes, np.repeat(divisors, 2), strict=True)
    ]
    tables = [
        torch.tensor(eval_gegenbauer(np.arange(1, orders + 1), alpha, at[:, None])).float()
        for at, orders in zip(positions, (16, 16, 240, 240), strict=True)
    ]
    caches = {"uv_embedd.cache_geg": tables[0], "xy_embedd.cache_geg": tables[2]}

    row, col, y, x = np.indices(sizes).reshape(4, -1)
    embedded = torch.cat([t[i] for t, i in zip(tables, (col, row, y, x), strict=True)], 1)
    target = torch.tensor(np.stack([x + 3 * row, y + 3 * col, 15 - x - 3 * col], 1) / 15).float()
    layers, optimiser = nn.Sequential(*model.values()), torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(80):
        optimiser.zero_grad()
        (layers(embedded) - target).square().mean().backward()
        optimiser.step()
    state = {key: value.clone() for key, value in state.items()}

    def render(tensors=None):
        model.load_state_dict(state if tensors is None else dict(zip(state, tensors, strict=True)))
        return 255 * layers(embedded).detach().clamp(0, 1).numpy().reshape(*sizes, 3)

    return state | (caches if cached else {}), render


@pytest.mark.parametrize("cached", [True, False])
def test_a_signet_state_dict_decodes_as_torch_runs_it(tmp_path, monkeypatch, cached):
    (state, render), stored, write = create_signet(cached), [], bit_allocation.write_model
    monkeypatch.setattr(
        bit_allocation,
        "write_model",
        lambda model: stored.append(model.tensors.values()) or write(model),
    )
    torch.save(state, path := tmp_path / "model.pth")
    shape = {} if cached else {"grid": (3, 3), "size": (10, 10)}
    result = lfnf.pack(path, tmp_path / "out.lfnf", bits=9, finetune_epochs=0, **shape)
    decoded = np.asarray(field := lfnf.open(result.path))
    assert np.abs(decoded - render()).mean() < 2 < decoded.std() / 4

    gains = [30, 30, 1, 1] * 9 + [1, 1]
    quantised = render(
        [torch.tensor(t.dequantise() / g) for t, g in zip(stored[0], gains, strict=True)]
    )
    np.testing.assert_allclose(decoded, quantised, atol=0.6)
    np.testing.assert_allclose(field.pixels([[2, 1, 9, 4]])[0], quantised[2, 1, 9, 4], atol=0.6)


@pytest.mark.parametrize(
    "options",
    [
        {"cached": True, "span": 1, "alpha": 0.3},
        {"cached": False, "is_residual": False},
        {"cached": False, "divisors": (3, 1024)},
    ],
)
def test_the_views_select_the_form_of_a_signet(tmp_path, options):
    state, render = create_signet(**options)
    torch.save(state, path := tmp_path / "model.pth")
    views, flags = (
        render().round().astype(np.uint8),
        {"signet": path, "check": False, "finetune_epochs": 0},
    )
    assert lfnf.pack(views, tmp_path / "out.lfnf", bits=9, **flags).float_psnr > 60
    with pytest.raises(errors.SourceError, match="matches these views to only"):
        lfnf.pack(views[::-1, :, ::-1], tmp_path / "other.lfnf", **flags)


def test_a_state_dict_alone_is_not_residual_if_that_is_clearly_smoother(tmp_path):
    state, render = create_signet(cached=False, is_residual=False)
    torch.save(state, path := tmp_path / "model.pth")
    result = lfnf.pack(
        path, tmp_path / "out.lfnf", bits=9, finetune_epochs=0, grid=(3, 3), size=(10, 10)
    )
    np.testing.assert_allclose(np.asarray(lfnf.open(result.path)), render(), atol=3)


def test_a_state_dict_is_rejected_if_unsafe_or_ambiguous(tmp_path):
    state, path = create_signet(cached=False)[0], tmp_path / "model.pth"
    cases = [
        (nn.Linear(2, 2), "plain state dict"),
        (state, "--size"),
        (state | {"uv_embedd.cache_geg": torch.rand(3, 16)}, "not of Gegenbauer"),
        (state | {"encoding_4.0.linear.weight": torch.zeros(16, 528)}, "encoding_4"),
    ]
    for content, cause in cases:
        torch.save(content, path)
        with pytest.raises(lfnf.LfnfError, match=cause):
            lfnf.pack(path, tmp_path / "out.lfnf")
