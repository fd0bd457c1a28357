"""Redraw figures 6 to 10 of the FuRA paper on a crop of 5x5 views.

examples:
  python -m tools.fura_figures DATA/hci-origami --crop 220:284,170:266
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from tqdm import tqdm

import lfnf
from lfnf.cli.parser import CommandParser
from lfnf.cli.source_flags import parse_ranges
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.fura import search
from lfnf.encoder.fura.architecture import Architecture, create_embeddings
from lfnf.encoder.network import bit_allocation, compression
from lfnf.encoder.network.training import NetworkTrainer
from lfnf.encoder.network.weight_sharing import CODEBOOK_BITS, LayerBits, WeightSharing
from lfnf.encoder.settings import EFFORTS, FuraSettings, Point
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.training_views import TrainingViews, load_views
from tools import anchors

HISTOGRAM_TENSOR_INDEX = 4  # figure 7 shows the second layer's weight matrix
HISTOGRAM_BITS = 4  # of that matrix's codebook
LAYERED_PSNR_DB = (30, 34, 38, 42)  # the targets of the layered model's curve
NetworkRecord = dict[str, Any]  # one network's measurements, as fura.json stores them
Curves = dict[str, list[tuple[float, float]]]  # (bytes, PSNR-YCbCr in dB) points, by codec


def _compute_fixed_length_bytes(sharing: WeightSharing, data: bytes, bits: int) -> int:
    """Return the file's size if its indices were not Huffman-coded."""
    tensors = [lfnf.open(data).info().tensors[i] for i in sharing.model.network.shared_indices]
    return len(data) + sum(math.ceil(math.prod(t.shape) * bits / 8) - t.bytes for t in tensors)


def measure_network(
    views: TrainingViews, width: int, depth: int, epochs: float, directory: Path
) -> NetworkRecord:
    """Train a network of `width` and `depth` on `views`, and encode it at each codebook size."""
    progress = ProgressTracker(0)
    architecture = Architecture(views.shape, create_embeddings(views.shape), width, depth)
    steps, tuning_steps = compression.plan_steps(
        views.shape,
        architecture.training_multiply_adds,
        FuraSettings(epochs=epochs),
        EFFORTS["default"],
    )
    trainer = NetworkTrainer(views, 0, Checkpoint(directory / "checkpoint", "", views.device))
    model = architecture.create_model(architecture.create_initial_tensors(0), views.device)
    sharing = WeightSharing(trainer, trainer.train_model(model, steps, progress))

    def encode_point(bits: LayerBits, step_count: int) -> tuple[Point, bytes]:
        candidate = bit_allocation.encode_candidate(sharing, bits, step_count, progress)
        return search.create_point(architecture, candidate), candidate.data

    files = []
    for bits in CODEBOOK_BITS:
        tuned, data = encode_point((bits,) * (depth + 1), tuning_steps)
        untuned, _ = encode_point((bits,) * (depth + 1), 0)
        fixed_length_bytes = _compute_fixed_length_bytes(sharing, data, bits)
        files.append(asdict(tuned) | {"untuned": untuned.psnr_ycbcr, "fixed": fixed_length_bytes})
    # The bits per layer with the largest estimated gain over uniform bits at the same file size.
    estimates = {
        bits: bit_allocation.estimate_rate_point(sharing, bits)
        for bits in bit_allocation.list_allocations(sharing)
    }
    uniform_curve = np.array([estimates[(bits,) * (depth + 1)] for bits in CODEBOOK_BITS]).T
    best_bits = max(
        estimates,
        key=lambda bits: estimates[bits][1] - np.interp(estimates[bits][0], *uniform_curve),
    )
    matrix = sharing.cluster_matrix(HISTOGRAM_TENSOR_INDEX, HISTOGRAM_BITS)
    return {
        "name": f"width {width}, depth {depth}",
        "files": files,
        "per_layer": asdict(encode_point(best_bits, tuning_steps)[0]),
        "weights": sharing.model.tensors[HISTOGRAM_TENSOR_INDEX].ravel().tolist(),
        "shared": matrix.centroids[matrix.indices].ravel().tolist(),
    }


def measure_other_codecs(source: lfnf.Source, directory: Path) -> Curves:
    """Return the curves of x265 and the layered model on `source`, with files in `directory`."""
    lfnf.write(source, scene := directory / "crop.npy")
    curves = {}
    for codec in ("x265", "x265-intra"):
        points = [
            anchors.measure_anchor(scene, source, codec, setting, directory)
            for setting in anchors.SETTINGS[codec]
        ]
        curves[codec] = [(point["bytes"], point["psnr_ycbcr"]) for point in points]
    packed = lfnf.pack(source, directory / "layered.lfnf", psnr=LAYERED_PSNR_DB)
    return curves | {"layered": [(point.bytes, point.psnr_ycbcr) for point in packed]}


def _get_rate_points(record: NetworkRecord) -> list[tuple[float, float]]:
    return [(file["bytes"], file["psnr_ycbcr"]) for file in record["files"]]


def draw_figures(
    networks: list[NetworkRecord], curves: Curves, pixel_count: int, path: Path
) -> None:
    """Draw the six panels to the image at `path`. `pixel_count` is that of all views, for bpp."""
    figure = Figure(figsize=(13, 7.4), layout="constrained")
    size_axes, weight_axes, centroid_axes, bits_axes, hull_axes, codec_axes = figure.subplots(
        2, 3
    ).ravel()
    for width in sorted({record["files"][0]["width"] for record in networks}):
        files = [record["files"][-1] for record in networks if record["files"][0]["width"] == width]
        size_axes.plot(
            *zip(*((file["depth"], file["psnr_ycbcr"]) for file in files), strict=True),
            "o-",
            label=f"width {width}",
        )
    size_axes.set(title="6: quality by width and depth, at 9 bits", xlabel="depth")
    for axes, key, title in (
        (weight_axes, "weights", "7a: the second layer"),
        (centroid_axes, "shared", f"7b: at {HISTOGRAM_BITS} bits"),
    ):
        axes.hist(networks[-1][key], 120)
        axes.set(title=title, xlabel="weight")
    for key, label in (("psnr_ycbcr", "fine-tuned"), ("untuned", "k-means alone")):
        bits_axes.plot(
            CODEBOOK_BITS, [file[key] for file in networks[-1]["files"]], "o-", label=label
        )
    bits_axes.set(title=f"8: quality by bits ({networks[-1]['name']})", xlabel="bits")

    def plot_rate_curve(axes: Any, points: Any, style: str, label: str) -> None:
        byte_counts, psnrs = np.array(points).T
        axes.plot(8 * byte_counts / pixel_count, psnrs, style, label=label, ms=4)
        axes.set(xlabel="bpp", xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")

    for record in networks:
        plot_rate_curve(hull_axes, _get_rate_points(record), ".-", record["name"])
    plot_rate_curve(hull_axes, curves["fura"], "k--", "hull")
    hull_axes.set_title("9: the convex hull")
    for name, points in curves.items():
        plot_rate_curve(codec_axes, points, "o-", name)
    codec_axes.set_title("10: beside other codecs")
    for axes in (size_axes, bits_axes, hull_axes, codec_axes):
        axes.set_ylabel("PSNR-YCbCr, dB")
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=80)


def run_benchmark(args: argparse.Namespace) -> None:
    """Write fura.png and fura.json to `args.out`, and print each coding tool's gain."""
    source = lfnf.read(args.scene, views=(5, 5), crop=args.crop)
    samples = np.asarray(source).reshape(-1, *source.shape[2:])
    views = load_views(source, samples, torch.device("cpu"))
    with tempfile.TemporaryDirectory() as directory:
        curves = measure_other_codecs(source, Path(directory))
        networks = [
            measure_network(views, width, depth, args.epochs, Path(directory))
            for width, depth in tqdm(list(product(args.widths, args.depths)), "Training")
        ]
    keys = list(Point.__annotations__)
    points = [
        Point(*(file[key] for key in keys)) for record in networks for file in record["files"]
    ]
    curves["fura"] = [(point.bytes, point.psnr_ycbcr) for point in search.compute_hull(points)]
    args.out.mkdir(parents=True, exist_ok=True)
    draw_figures(networks, curves, math.prod(source.shape[:4]), args.out / "fura.png")
    (args.out / "fura.json").write_text(json.dumps({"networks": networks, "curves": curves}))

    print(f"Means over {len(networks)} networks\nbits  fine-tuning, dB  Huffman coding, bytes")
    for bits, files in zip(
        CODEBOOK_BITS, zip(*(record["files"] for record in networks), strict=True), strict=True
    ):
        tuning_gain_db = np.mean([file["psnr_ycbcr"] - file["untuned"] for file in files])
        size_change = np.mean([file["bytes"] / file["fixed"] - 1 for file in files])
        print(f"{bits:4}{tuning_gain_db:+17.2f}{size_change:+23.1%}")
    for record in networks:
        per_layer, uniform_points = record["per_layer"], _get_rate_points(record)
        gain = per_layer["psnr_ycbcr"] - np.interp(
            per_layer["bytes"], *np.transpose(uniform_points)
        )
        print(
            f"{record['name']}: bits {per_layer['bits']} gain {gain:+.2f} dB "
            "over uniform bits at equal size"
        )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.fura_figures", *__doc__.split("examples:"))
    parser.add_argument("scene", type=Path, metavar="SCENE")
    parser.add_argument(
        "--crop", type=parse_ranges, default="0:64,0:96", metavar="TOP:BOTTOM,LEFT:RIGHT"
    )
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 32, 64])
    parser.add_argument("--depths", type=int, nargs="+", default=[2, 5], help="at least 2")
    parser.add_argument("--epochs", type=float, default=45)
    parser.add_argument("--out", type=Path, default=Path("results"))
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
