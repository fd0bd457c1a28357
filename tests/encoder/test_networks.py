"""Packing a user's network. The reference is always the module, as torch runs it."""

import math
import zipfile

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from torch import nn

import lfnf
from lfnf import errors
from lfnf.cli import pack as pack_command
from lfnf.encoder.importers.user_network import import_network

SHAPE = 3, 4, 9, 11
RAYS = torch.tensor(np.indices(SHAPE).reshape(4, -1).T, dtype=torch.float32)
CPU = torch.device("cpu")


class Network(nn.Module):
    """Applies `function(self, x)` to normalised rays, and then a linear layer."""

    def __init__(self, function, **members):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.first, self.last = function, nn.Linear(4, 12), nn.LazyLinear(3)
        self.planes = nn.Parameter(torch.randn(2, 5, 4, 6))
        for name, member in members.items():
            setattr(self, name, member)
        self.eval()(RAYS[:7])

    def forward(self, rays):
        x = rays / torch.tensor(SHAPE) * 2.4 - 1.1
        return self.last(self.function(self, x)) / 4 + 0.5


def apply_functions(self, x):
    z = 3 * self.first(x)
    functions = (
        F.relu,
        F.leaky_relu,
        torch.sin,
        torch.cos,
        torch.sigmoid,
        torch.tanh,
        F.silu,
        F.gelu,
    )
    extras = F.gelu(z, approximate="tanh"), F.softplus(z, 2), z.abs(), z.clamp(-1, 2), z**3 / 50
    return torch.cat([*(function(z) for function in functions), *extras], 1)


def encode_positions(self, x):
    phases = x[..., None] * 2.0 ** torch.arange(5) * math.pi
    interleaved = torch.zeros(len(x), 4, 10)
    interleaved[..., 0::2], interleaved[..., 1::2] = phases.sin(), phases.cos()
    x = x.clone()
    x[:, :2] *= 3
    stacked = torch.stack([x.sin(), 1 - x], -1).flatten(1)
    return torch.cat([interleaved.flatten(1), stacked, torch.ones_like(x[:, :1])], -1)


def apply_normalisations(self, x):
    z = self.body(self.first(x))
    first, second = (z + self.first(x)).chunk(2, 1)
    return torch.cat([first * second - x[:, 1:2], z.mean(1, keepdim=True), z.flip(1)], 1)


def sample_planes(self, x):
    grid = torch.stack([x[:, [3, 0]], self.first(x)[:, :2] * 2])[:, None]
    samples = [
        F.grid_sample(self.planes, grid, padding_mode=mode, align_corners=is_aligned)
        for mode, is_aligned in (("zeros", False), ("border", True))
    ]
    return (samples[0].prod(0) + samples[1].sum(0))[:, 0].T


def create_body():
    norm = nn.BatchNorm1d(12)
    norm(3 * torch.randn(9, 12) + 2)
    return nn.Sequential(norm, nn.ReLU(inplace=True), nn.Dropout(), nn.LayerNorm(12))


@pytest.mark.parametrize(
    "function", [apply_functions, encode_positions, apply_normalisations, sample_planes]
)
def test_decoded_file_equals_the_module(tmp_path, function):
    module = Network(function, body=create_body()).train()
    packed = lfnf.pack(
        SHAPE, tmp_path / "net.lfnf", network=module, bits=9, finetune_epochs=0, bit_depth=12
    )
    assert module.training
    rays = torch.cat([RAYS, RAYS * 0.77])
    expected = module.eval()(rays).detach().clamp(0, 1).numpy() * 4095
    assert expected.std(0).min() > 40
    for backend in "jit", "onnx":
        with lfnf.open(packed.path, backend=backend) as field:
            np.testing.assert_allclose(
                np.asarray(field).reshape(-1, 3), expected[: len(RAYS)], atol=16
            )
            np.testing.assert_allclose(field.pixels(rays.numpy()), expected, atol=16)
    assert packed.float_psnr > 90 > packed.psnr > 55
    assert 0 < packed.tensor_bytes["last.matrix"] < sum(packed.tensor_bytes.values()) < packed.bytes


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Mish(), r"mish in body\.1 \(Mish\) is not supported"),
        (nn.Softmax(1), r"softmax in body\.1 \(Softmax\)"),
        (nn.BatchNorm1d(12, track_running_stats=False), r"body\.1 .*statistics of a batch"),
    ],
)
def test_unsupported_layer_is_named_with_its_path(layer, message):
    module = Network(lambda self, x: self.body(self.first(x)), body=nn.Sequential(nn.ReLU(), layer))
    with pytest.raises(errors.SourceError, match=message):
        import_network(module, SHAPE, CPU)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda self, x: x - x.mean(0), "combines different rays"),
        (lambda self, x: x.long().float(), "to integers"),
        (lambda self, x: x / (x + 9), "must be constant"),
        (lambda self, x: x + torch.arange(len(x))[:, None] / 7, "differs from the network by"),
        (lambda self, x: torch.sin(1e7 * self.first(x)), "stable in float32"),
    ],
)
def test_network_with_no_exact_program_leaves_no_file(tmp_path, function, message):
    with pytest.raises(errors.SourceError, match=message):
        lfnf.pack(SHAPE, tmp_path / "net.lfnf", network=Network(function))
    assert not list(tmp_path.iterdir())


def test_rates_are_met_by_bits_and_frequencies_stay_precise(tmp_path):
    body = nn.Sequential(nn.Linear(12, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
    module = Network(lambda self, x: 4 * self.body(torch.sin(200 * self.first(x))), body=body)
    options = {"network": module, "finetune_epochs": 20, "force": True}
    coarse, fine = lfnf.pack(SHAPE, tmp_path / "net.lfnf", psnr=[38, 50], **options)
    assert 38 <= coarse.psnr < 50 <= fine.psnr
    assert lfnf.pack(SHAPE, tmp_path / "net.lfnf", bpp=fine.bpp - 1, **options).bpp < fine.bpp
    assert (
        coarse.tensor_bytes["first.matrix"] / 48 > 2 * coarse.tensor_bytes["body.2.matrix"] / 4096
    )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    module, path = Network(sample_planes), tmp_path_factory.mktemp("archive") / "model.pt2"
    dynamic_shapes = ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(module, (RAYS[:5],), dynamic_shapes=dynamic_shapes), path)
    return module, path


def test_command_packs_an_archive_against_views(archive, tmp_path, capsys):
    views = (archive[0](RAYS).detach().clamp(0, 1) * 255).round().byte().view(*SHAPE, 3).numpy()
    np.save(tmp_path / "views.npy", views)
    flags = ["--network", str(archive[1]), "--bits", "8", "--finetune-epochs", "0", "--no-check"]
    assert (
        pack_command.main([str(tmp_path / "views.npy"), "-o", str(tmp_path / "net.lfnf"), *flags])
        == 0
    )
    assert (
        "before quantisation: PSNR" in (output := capsys.readouterr().out)
        and "last.matrix: " in output
    )
    np.testing.assert_allclose(np.asarray(lfnf.open(tmp_path / "net.lfnf")), views, atol=2)
    with pytest.raises(errors.SourceError, match=r"and not \(7, 1\)"):
        lfnf.pack(views[..., :1], tmp_path / "grey.lfnf", network=archive[1], check=False)
    with pytest.raises(errors.ArgumentError, match="--size"):
        lfnf.pack(archive[1], tmp_path / "alone.lfnf")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"use_pickle": false', b'"use_pickle": true', "pickled"),
        (
            b"torch.ops.aten.lift_fresh_copy.default",
            b"torch.ops.aten.from_file.default",
            "from_file",
        ),
        (b"torch.ops.aten.linear.default", b"os.getcwd", "operation os in"),
        (b'"nodes"', b'"other"', "cannot run"),
    ],
)
def test_edited_archive_is_refused(archive, tmp_path, old, new, message):
    with (
        zipfile.ZipFile(archive[1]) as source,
        zipfile.ZipFile(tmp_path / "bad.pt2", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(errors.SourceError, match=message):
        import_network(str(tmp_path / "bad.pt2"), SHAPE, CPU)


ONNX_MODEL = """
<ir_version: 9, opset_import: ["" : 20]>
network (float[n, 4] rays) => (float[n, 3] colours)
<float[4] scale = {0.5, 0.3, 0.2, 0.1}, int64[2] axes = {0, 2}, int64[2] sizes = {2, -1},
 float[1, 2, 2, 3] planes = {1, 2, -1, 0, 3, 1, 2, -2, 1, 0, 1, 3},
 float[3, 4] matrix = {1, 2, -1, 0, -3, 1, 2, -2, 1, 0, 1, -3}, float[3] bias = {-1, 0, 1},
 float threshold = {20}>
{
    x = Mul(rays, scale)
    views, pixels = Split <axis = 1, num_outputs = 2> (x)
    grid = Unsqueeze(pixels, axes)
    samples = GridSample(planes, grid)
    rows = Reshape(samples, sizes)
    features = Transpose(rows)
    soft = Softplus(views)
    is_large = Greater(views, threshold)
    positive = Where(is_large, views, soft)
    sines = FUNCTION(positive)
    joined = Concat <axis = 1> (features, sines)
    logits = Gemm <transB = 1> (joined, matrix, bias)
    colours = Sigmoid(logits)
}
"""


def test_onnx_model_decodes_as_the_reference_evaluator_runs_it(tmp_path):
    onnx.save(
        model := onnx.parser.parse_model(ONNX_MODEL.replace("FUNCTION", "Sin")),
        path := tmp_path / "model.onnx",
    )
    packed = lfnf.pack(
        path, tmp_path / "net.lfnf", grid=SHAPE[:2], size=SHAPE[2:], bits=8, finetune_epochs=0
    )
    [expected] = ReferenceEvaluator(model).run(None, {"rays": RAYS[::13].numpy()})
    np.testing.assert_allclose(
        np.asarray(lfnf.open(packed.path)).reshape(-1, 3)[::13], 255 * expected, atol=1
    )
    onnx.save(onnx.parser.parse_model(ONNX_MODEL.replace("FUNCTION", "Atan")), path)
    with pytest.raises(errors.SourceError, match="Atan"):
        import_network(str(path), SHAPE, CPU)
