"""Time each command and each Python call on a scene, to find any that is disproportionately slow.

The scene is packed at the fast effort, unless it is given with a file that is already packed.

examples:
  python -m tools.interfaces DATA/stanford-knights-jpeg
  python -m tools.interfaces scene/ --file scene.lfnf
"""

import argparse
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lfnf
from lfnf.cli.parser import CommandParser
from tools import packs

RAY_COUNT = 100_000  # in the largest calls of `pixels`
Case = tuple[str, Callable[[], Any]]  # a label, and the function to time


def _build_command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"lfnf.cli.{name}", *map(str, arguments)]


def generate_command_cases(scene: Path, file: Path, output_directory: Path) -> Iterator[Case]:
    """Yield a case for each command, on `scene` or its packed `file`. Each is a subprocess."""
    decoder_command = shlex.join(_build_command("unpack", "{input}", "-o", "{output}"))
    commands = {
        "pack --dry-run": _build_command("pack", scene, "--dry-run"),
        "info": _build_command("info", file),
        "info --verify": _build_command("info", file, "--verify"),
        "score": _build_command("score", scene, file),
        "conform FILE": _build_command("conform", file, "--decoder", decoder_command),
    }
    for output in ("a.png", "b.png --refocus 0", "c.png --epi-v 0,0", "d.onnx", "e.npy", "f/"):
        name, *flags = output.split()
        commands[f"unpack -o {output}"] = _build_command(
            "unpack", file, "-o", f"{output_directory}/{name}", *flags
        )
    for name, command in commands.items():
        yield f"lfnf-{name}", partial(packs.measure_command, command)


def generate_python_cases(scene: Path, file: Path, output_directory: Path) -> Iterator[Case]:
    """Yield a case for each Python call. Each opens `file` anew, so its caches are empty."""
    with lfnf.open(file) as field:
        rng, last_index = np.random.default_rng(0), np.subtract(field.shape[:4], 1)
        has_disparity = field.disparity_range is not None
    integer_rays = rng.integers(last_index + 1, size=(RAY_COUNT, 4))
    fractional_rays = rng.random((RAY_COUNT, 4)) * last_index
    methods = {
        "pixel": lambda lf: lf[tuple(integer_rays[0])],
        "100 pixels, one by one": lambda lf: [lf[tuple(ray)] for ray in integer_rays[:100]],
        "1,000 pixels": lambda lf: lf.pixels(integer_rays[:1000]),
        f"{RAY_COUNT:,} pixels": lambda lf: lf.pixels(integer_rays),
        f"{RAY_COUNT:,} rays between views": lambda lf: lf.pixels(fractional_rays),
        "32x32 pixels of every view": lambda lf: lf[:, :, -32:, -32:],
        "one pixel of every view": lambda lf: lf[:, :, 0, 0],
        "view": lambda lf: lf[0, 0],
        "view between, shrink=4": lambda lf: lf.view(*fractional_rays[0, :2], shrink=4),
        "every 8th pixel of a view": lambda lf: lf[0, 0, ::8, ::8],
        "horizontal EPI": lambda lf: lf.epi(y=last_index[2] // 2),
        "vertical EPI": lambda lf: lf.epi(x=last_index[3] // 2),
        "refocus, 7 views, shrink=2": lambda lf: lf.refocus(0, views=7, shrink=2),
        **({"disparity": lambda lf: lf.disparity(0, 0)} if has_disparity else {}),
        "prefetch": lambda lf: lf.prefetch(),
        "to_onnx('rays')": lambda lf: lf.to_onnx("rays"),
    }

    def open_and_call(method: Callable[[lfnf.LightField], Any]) -> None:
        with lfnf.open(file) as field:
            method(field)

    def decode_incrementally() -> None:
        decoder = lfnf.IncrementalDecoder()
        with file.open("rb") as stream:
            while chunk := stream.read(file.stat().st_size // 8 + 1):
                if decoder.feed(chunk):
                    decoder.light_field[0, 0]

    yield from ((name, partial(open_and_call, method)) for name, method in methods.items())
    yield "a view after each eighth is fed", decode_incrementally
    yield "lfnf.write of the source, .h5", lambda: lfnf.write(scene, output_directory / "source.h5")


def run_benchmark(args: argparse.Namespace) -> None:
    """Print the time of each case, and the peak memory of each command."""
    file = args.file
    if file is None:
        record = packs.measure_pack(args.scene, ["--effort", "fast"], args.out)
        print(
            f"{'lfnf-pack --effort fast':36}{record['seconds']:9.3f} s{record['peak_mb']:7.0f} MB"
        )
        file = record["path"]
    with lfnf.open(file) as field:
        print(f"{field}, {field.file_size:,} bytes", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        cases = list(generate_python_cases(args.scene, file, Path(directory)))
        if not args.python:
            cases += generate_command_cases(args.scene, file, Path(directory))
        for label, run_case in cases:
            start_time = time.perf_counter()
            result = run_case()
            memory = f"{result['peak_mb']:7.0f} MB" if result else ""
            print(f"{label:36}{time.perf_counter() - start_time:9.3f} s{memory}", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.interfaces", *__doc__.split("examples:"))
    parser.add_argument("scene", type=Path, metavar="SCENE")
    parser.add_argument("--file", type=Path, help="the scene's .lfnf file")
    parser.add_argument("--python", action="store_true", help="time only the Python calls")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="the directory for the cache"
    )
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
