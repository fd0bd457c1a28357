"""Render a 17x17x1024x1024 scene and one with a tenth of its pixels, and time packing them.

examples:
  python -m tools.full_size                 writes results/full-size.npy for tools.decode_speed
"""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from lfnf.cli.parser import CommandParser
from lfnf.common import files
from lfnf.sources.arrays.npy import write_npy
from lfnf.sources.demo import DemoScene
from tools import packs

PACK_FLAGS = ["--effort", "default", "--bpp", "0.028"]  # just over 1 MB at full size
GRID = (17, 17)  # rows and columns of views
EDGE_LENGTHS = {"tenth-size": 324, "full-size": 1024}  # of a square view, in pixels


def render_scene(name: str, output_directory: Path) -> Path:
    """Return the path of the scene `name` in `output_directory`; render it if it is missing."""
    path, edge_length = output_directory / f"{name}.npy", EDGE_LENGTHS[name]
    if not path.exists():
        source = DemoScene(
            GRID, (edge_length, edge_length), disparity=3 * edge_length / 1024, noise=0.004, grain=2
        ).create_source()
        output_directory.mkdir(parents=True, exist_ok=True)
        with files.create_file(path, force=False) as temporary_path:
            write_npy(temporary_path, source.shape, source.dtype, source.iterate_views())
    return path


def run_benchmark(args: argparse.Namespace) -> None:
    """Print the size, the PSNR, the time and the peak memory of each scene's pack."""
    print(
        f"{'scene':12}{'Mpixels':>9}{'bytes':>11}{'dB':>7}"
        f"{'seconds':>9}{'s/Mpixel':>10}{'peak MB':>9}"
    )
    for name in args.only or EDGE_LENGTHS:
        record = packs.measure_pack(render_scene(name, args.out), PACK_FLAGS, args.out)
        megapixels = math.prod(GRID) * EDGE_LENGTHS[name] ** 2 / 1e6
        print(
            f"{name:12}{megapixels:9.1f}{record['bytes']:11,}{record['psnr_ycbcr']:7.2f}"
            f"{record['seconds']:9.0f}{record['seconds'] / megapixels:10.2f}"
            f"{record['peak_mb']:9.0f}",
            flush=True,
        )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.full_size", *__doc__.split("examples:"))
    parser.add_argument("--only", nargs="+", choices=list(EDGE_LENGTHS))
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="a directory with 1 GB free"
    )
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
