"""Time the decoder beside libavcodec on an x265 file of equal quality, and measure block overhead.

Each scene is packed at 42 dB, unless it is given with a file that is already packed.

examples:
  python -m tools.decode_speed DATA/hci-antinous DATA/lytro-2067
  python -m tools.decode_speed results/full-size.npy --file big.lfnf
  python -m tools.decode_speed DATA/hci-origami --prefix
  python -m tools.decode_speed --signet
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

import lfnf
from lfnf.cli.parser import CommandParser
from lfnf.coding import plane_tensors, small_tensors
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.byte_sources import MemorySource
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.container.reader import BlockReader
from lfnf.decoder.backends.onnx.tile_decoder import ArrayTileDecoder, load_coefficients
from lfnf.decoder.cache import Cache, CachePartition
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.encoder.fura.architecture import Architecture, create_embeddings
from lfnf.writer import bitstream
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.pass_selection import write_file
from lfnf.writer.quantised_model import QuantisedFilter, QuantisedPlanes, QuantisedSmall
from tools import anchors, packs

ROUND_COUNT = 5
FIRST_VIEW_SCRIPT = "import sys, lfnf; lfnf.open(sys.argv[1], backend=sys.argv[2]).view(0, 0)"
# Prints the growth of resident memory, beside the cache, for each further open file.
OPEN_FILES_SCRIPT = """
import sys, lfnf, psutil
def open_and_browse():
    field = lfnf.open(sys.argv[1], backend=sys.argv[2])
    field.view(0, 0.5), field.view(0, 0, shrink=4), field[0, 0, 9, 9], field.epi(y=0)
    return field
fields = [open_and_browse() for _ in range(3)]
start_bytes = psutil.Process().memory_info().rss
fields = [fields, *(open_and_browse() for _ in range(12))]
cached_bytes = sum(field.bytes_cached for field in fields[1:])
print((psutil.Process().memory_info().rss - start_bytes - cached_bytes) / 12e6)
"""


Measurements = dict[str, float]  # by row label, which includes the unit


def measure_median_ms(function: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    """Return the median time of calling `function` on each of `inputs`."""
    durations = []
    for value in inputs:
        start_time = time.perf_counter()
        function(value)
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations))


def _measure_x265_view_ms(path: Path) -> float:
    """Return the mean time that libavcodec takes to decode up to a frame of the stream."""
    start_time = time.perf_counter()
    latencies = [time.perf_counter() - start_time for _ in anchors.decode_frames(path)]
    return 1000 * float(np.mean(latencies))


def measure_views(path: Path, backend: str, x265_path: Path | None) -> Measurements:
    """Time views in rounds that alternate with x265, so that both meet the same machine load."""
    field, serial_field = (lfnf.open(path, backend=backend, threads=n) for n in (None, 1))
    field.prefetch(), serial_field.prefetch()
    rng, rounds = np.random.default_rng(0), []

    def open_and_render(view: list[int]) -> None:
        with lfnf.open(path, backend=backend) as new_field:
            new_field.view(*view)

    for _ in range(ROUND_COUNT):
        views = rng.integers(field.shape[:2], size=(15, 2)).tolist()
        rounds.append(
            {
                "view ms": measure_median_ms(lambda view: field.view(*view), views),
                "view, one thread ms": measure_median_ms(lambda v: serial_field.view(*v), views),
                "open and view ms": measure_median_ms(open_and_render, views[:3]),
            }
            | ({"x265 view ms": _measure_x265_view_ms(x265_path)} if x265_path else {})
        )
    results = {label: float(np.median([each[label] for each in rounds])) for label in rounds[0]}
    if x265_path:
        results["x265 over view"] = results["x265 view ms"] / results["view ms"]
        results["x265 over open and view"] = results["x265 view ms"] / results["open and view ms"]
    return results


def measure_first_requests(path: Path, backend: str) -> Measurements:
    """Time requests on a file that has just been opened, and count the bytes that they read."""
    shape, fractions = lfnf.open(path).shape, list[float]()
    rays = np.random.default_rng(0).integers(shape[:4], size=(1000, 4))
    requests: dict[str, tuple[Callable[[lfnf.LightField, Any], object], Sequence[Any]]] = {
        "pixel": (lambda field, ray: field[tuple(ray)], rays[:60].tolist()),
        "1,000 pixels": (lambda field, rays: field.pixels(rays), [rays] * 3),
        "quarter-size view": (lambda field, ray: field.view(*ray[:2], shrink=4), rays[:3]),
    }
    results = {}

    def open_and_read(request: Callable[[lfnf.LightField, Any], object], argument: Any) -> None:
        with lfnf.open(path, backend=backend) as field:
            request(field, argument)
            fractions.append(field.bytes_read / field.file_size)

    for name, (request, arguments) in requests.items():
        fractions.clear()
        results[f"open and {name} ms"] = measure_median_ms(
            partial(open_and_read, request), arguments
        )
        results[f"{name} bytes %"] = 100 * float(np.percentile(fractions, 95))
    return results


def measure_cached_requests(path: Path, backend: str) -> Measurements:
    """Time the other requests on a file whose blocks are cached."""
    field, rng = lfnf.open(path, backend=backend), np.random.default_rng(0)
    rays = rng.integers(field.shape[:4], size=(10**6, 4))
    fractional_rays = rng.random((10**6, 4)) * np.subtract(field.shape[:4], 1)
    keys = [tuple(ray) for ray in rays[:500].tolist()]
    field.view(0, 0)
    requests: dict[str, Callable[[Any], object]] = {
        "float32 view ms": lambda key: field.view(*key[:2], dtype=np.float32),
        "64x64 region ms": lambda key: field[*key[:2], key[2] : key[2] + 64, key[3] : key[3] + 64],
        "horizontal EPI ms": lambda key: field.epi(row=key[0], y=key[2]),
        "vertical EPI ms": lambda key: field.epi(col=key[1], x=key[3]),
    }
    return {
        "pixel us": 1000 * measure_median_ms(field.__getitem__, keys),
        **{label: measure_median_ms(request, keys[:15]) for label, request in requests.items()},
        "million pixels ms": measure_median_ms(field.pixels, [rays]),
        "million rays between views ms": measure_median_ms(field.pixels, [fractional_rays]),
        "refocus ms": measure_median_ms(field.refocus, [0.5]),
    }


def measure_processes(path: Path, backend: str) -> Measurements:
    """Time new processes, and measure the memory of an open file."""

    def run_python(arguments: list[Any], **environment: str) -> str:
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    first_view = ["-c", FIRST_VIEW_SCRIPT, path, backend]
    with tempfile.TemporaryDirectory() as directory:
        unpack = ["-m", "lfnf.cli.unpack", path, "--view", "0,0", "--backend", backend]
        unpack += ["--force", "-o", f"{directory}/view.png"]
        return {
            "process and view ms": measure_median_ms(run_python, [first_view] * 5),
            "the same, no object cache ms": measure_median_ms(
                lambda index: run_python(first_view, XDG_CACHE_HOME=f"{directory}/{index}"),
                range(3),
            ),
            "unpack --view ms": measure_median_ms(run_python, [unpack] * 3),
            "MB per open file": float(run_python(["-c", OPEN_FILES_SCRIPT, path, backend])),
        }


def measure_signet_speed(output_directory: Path) -> Measurements:
    """Time an untrained network of SIGNET's size, whose speed does not depend on its weights."""
    shape, rng, tensors = (17, 17, 1024, 1024, 3), np.random.default_rng(0), []
    network = Architecture(shape, create_embeddings(shape), 512, 9)
    for spec, weights in zip(network.tensor_specs, network.create_initial_tensors(0), strict=True):
        codebook, indices = cluster_weights(
            weights.numpy(), 6 if spec.is_shared else 3, 2.0**-16, 5
        )
        tensors.append(QuantisedSmall(indices, codebook))
    header = Header(shape, 8, Transfer.UNKNOWN, Alpha.NONE, None, network.program, (), (), (), "")
    (path := output_directory / "signet-size.lfnf").write_bytes(write_file(header, tensors))
    pixel_keys = list(map(tuple, rng.integers(shape[:4], size=(200, 4)).tolist()))
    results = {"bytes": path.stat().st_size}
    results["open and pixel ms"] = measure_median_ms(
        lambda key: lfnf.open(path)[key], pixel_keys[:3]
    )
    with lfnf.open(path) as field:
        results["pixel us"] = 1000 * measure_median_ms(field.__getitem__, pixel_keys)
        results["view ms"] = measure_median_ms(field.__getitem__, [np.s_[8, 8, :512, :512]])
    return results


def block_overhead(data: bytes) -> float:
    """Return the file's excess size, in percent, over one tile and one pass for each tensor."""
    reader = BlockReader(MemorySource(data), lfnf.Limits(), partial=False)
    header, tensors = reader.header, []
    tile_store = TileStore(
        reader, CachePartition(Cache(0)), ArrayTileDecoder(header, WorkerPool(1))
    )
    for tensor_index, tensor in enumerate(header.tensors):
        if isinstance(tensor, plane_tensors.PlaneTensor):
            *coordinates, values = load_coefficients(tile_store, tensor_index)
            indices = np.rint(values / tensor.codebook.step).astype(np.int64)
            tensors.append(
                QuantisedPlanes(
                    tensor.shape,
                    tensor.level_count,
                    tensor.codebook.step,
                    bool(tensor.required),
                    *coordinates,
                    indices,
                )
            )
        else:
            blocks = list(reader.read_blocks(header.get_slots(tensor_index)).values())
            indices = small_tensors.read_indices(tensor, header.codes, blocks)
            tensors.append(QuantisedSmall(indices, tensor.codebook, tensor.transform))

    for index, tensor in header.filtered_tensors.items():
        plane_filter = QuantisedFilter(tensor.filter, tensors[tensor.parameters])
        tensors[index] = replace(tensors[index], filter=plane_filter)
    del tensors[
        len(tensors) - len(header.filtered_tensors) :
    ]  # the writer appends their parameters

    def choose_single_tile(tensor: QuantisedPlanes, _: int) -> tuple[plane_tensors.Tier]:
        return (plane_tensors.Tier(tensor.level_count, tensor.shape[1:]),)

    divisors = bitstream.PassDivisors()
    untiled_data = bitstream.write_bitstream(header, tensors, divisors, choose_single_tile)
    return 100 * (len(data) / len(untiled_data) - 1)


def measure_scene(
    scene: Path, path: Path | None, crf: float | None, arguments: argparse.Namespace
) -> Measurements:
    """Return every measurement of `scene`, which is packed first if `path` is None."""
    if path is None:
        path = packs.measure_pack(scene, ["--effort", "default", "--psnr", "42"], arguments.out)[
            "path"
        ]
    data, source = path.read_bytes(), lfnf.read(scene)
    with lfnf.open(data) as field:
        results = {"bytes": len(data), "dB": packs.measure_field(source, field).psnr_ycbcr}
        results["model.onnx over file"] = len(field.to_onnx()) / len(data)
        summary = field.info()
    results["blocks and order %"] = block_overhead(data)
    if summary.required_bytes <= len(data) // 4:
        prefix_field = lfnf.open(data[: len(data) // 4], partial=True)
        results["first quarter dB"] = packs.measure_field(source, prefix_field).psnr_ycbcr
    if arguments.prefix:
        record = packs.measure_pack(scene, ["--bpp", f"{summary.bpp / 4:.5g}"], arguments.out)
        results["packed to a quarter dB"] = record["psnr_ycbcr"]
    x265_path = None
    if not arguments.alone:
        record = anchors.match_x265(scene, source, results["dB"], crf, arguments.out)
        results |= {"x265 bytes": record["bytes"], "x265 dB": record["psnr_ycbcr"]}
        x265_path = record["path"]
    results |= measure_views(path, arguments.backend, x265_path)
    for measure_requests in (measure_first_requests, measure_cached_requests, measure_processes):
        results |= measure_requests(path, arguments.backend)
    return results


def run_benchmark(arguments: argparse.Namespace) -> None:
    """Measure each scene, write decode-speed.json and print a table."""
    jobs = zip_longest(arguments.scenes, arguments.file, arguments.crf)
    columns = {
        scene.stem: measure_scene(scene, path, crf, arguments)
        for scene, path, crf in islice(jobs, len(arguments.scenes))
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.signet:
        columns["SIGNET size"] = measure_signet_speed(arguments.out)
    (arguments.out / "decode-speed.json").write_text(json.dumps(columns, indent=1))
    print(f"{'':32}" + "".join(f"{name[:11]:>12}" for name in columns))
    for label in dict.fromkeys(label for column in columns.values() for label in column):
        cells = (f"{column.get(label, math.nan):12,.1f}" for column in columns.values())
        print(f"{label:32}" + "".join(cells))


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser("tools.decode_speed", *__doc__.split("examples:"))
    parser.add_argument("scenes", nargs="*", type=Path, metavar="SCENE")
    parser.add_argument("--signet", action="store_true", help="add a network of SIGNET's size")
    parser.add_argument("--file", type=Path, nargs="+", default=[], help="each scene's .lfnf file")
    parser.add_argument("--crf", type=float, nargs="+", default=[], help="x265's, to save a search")
    parser.add_argument("--prefix", action="store_true", help="also pack to a quarter of the size")
    parser.add_argument("--alone", action="store_true", help="omit x265")
    parser.add_backend()
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the cache")
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
