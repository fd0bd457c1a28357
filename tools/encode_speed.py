"""Time lfnf-pack beside x265's slow preset at equal quality. Nothing is cached.

examples:
  python -m tools.encode_speed DATA/hci-origami DATA/mpi-car-half
  python -m tools.encode_speed DATA/hci-origami --efforts default --threads 1 2
"""

import argparse
import itertools
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import lfnf
from lfnf.cli.parser import CommandParser
from lfnf.encoder.settings import EFFORTS
from lfnf.encoder.training.rate_target import DB_PER_LOG_SIZE
from tools import anchors, packs


def run_benchmark(args: argparse.Namespace) -> None:
    """Print a row for each scene, effort and number of threads."""
    print(
        f"{'scene':24}{'effort':>8}{'threads':>8}{'bytes':>11}{'dB':>7}{'wall s':>8}{'CPU s':>8}"
        f"{'x265 s':>8}{'CPU ratio':>10}{'size':>7}{'peak MB':>9}"
    )
    for scene in args.scenes:
        with tempfile.TemporaryDirectory() as name:
            source = lfnf.read(scene)
            for index, (effort, threads) in enumerate(
                itertools.product(args.efforts, args.threads)
            ):
                pack = packs.measure_pack(
                    scene, ["--effort", effort], Path(name, str(index)), threads
                )
                if not index:
                    x265 = anchors.match_x265(scene, source, pack["psnr_ycbcr"], None, Path(name))
                excess_db = x265["psnr_ycbcr"] - pack["psnr_ycbcr"]
                size_ratio = pack["bytes"] / x265["bytes"] * math.exp(excess_db / DB_PER_LOG_SIZE)
                print(
                    f"{scene.name:24}{effort:>8}{pack['threads']:8}{pack['bytes']:11,}"
                    f"{pack['psnr_ycbcr']:7.2f}{pack['seconds']:8.1f}{pack['cpu_seconds']:8.1f}"
                    f"{x265['cpu_seconds']:8.1f}{pack['cpu_seconds'] / x265['cpu_seconds']:10.1f}"
                    f"{size_ratio - 1:+7.0%}{pack['peak_mb']:9.0f}",
                    flush=True,
                )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.encode_speed", *__doc__.split("examples:"))
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    parser.add_argument("--efforts", nargs="+", choices=list(EFFORTS), default=["fast", "default"])
    parser.add_argument("--threads", nargs="+", type=int, default=[None], help="default: all cores")
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
