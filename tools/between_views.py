"""Pack every second row and column of views, and score the decoder on the held-out views.

Popping is the largest change between the frames of a slow sweep, over the median change.

examples:
  python -m tools.between_views DATA/hci-antinous DATA/stanford-tarot-9x9 DATA/mpi-car-half
"""

import argparse
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

import lfnf
from lfnf.cli.parser import CommandParser
from lfnf.metrics.psnr import measure_quality
from tools import packs

FRAMES_PER_VIEW = 8  # of the sweep, from one packed view to the next
SWEEP_LENGTH_VIEWS = 4  # the maximum distance that the sweep covers on each axis


def measure_popping(field: lfnf.LightField) -> float:
    """Return the largest RMS frame difference over the median, in a diagonal sweep of `field`."""
    last_position = np.subtract(field.shape[:2], 1)
    extent = np.minimum(last_position, SWEEP_LENGTH_VIEWS)
    frame_count = FRAMES_PER_VIEW * extent.max() + 1
    positions = np.linspace((last_position - extent) / 2, (last_position + extent) / 2, frame_count)
    frames = (field.view(*position, dtype=np.float32) for position in positions)
    changes = [np.sqrt(np.square(b - a).mean()) for a, b in pairwise(frames)]
    return float(max(changes) / np.median(changes))


def run_benchmark(args: argparse.Namespace) -> None:
    """Print one row for each of `args.scenes`."""
    print(f"{'scene':24}{'bytes':>10}{'packed dB':>11}{'held out':>10}{'worst':>8}{'popping':>9}")
    for scene in args.scenes:
        source, subsampled_path = lfnf.read(scene), args.out / f"{scene.stem}-every-second.npy"
        args.out.mkdir(parents=True, exist_ok=True)
        lfnf.write(source[::2, ::2], subsampled_path, force=True)
        flags = ["--psnr", f"{args.psnr:g}", "--bit-depth", str(source.bit_depth)]
        record = packs.measure_pack(subsampled_path, flags, args.out)
        with lfnf.open(record["path"]) as field:
            positions = np.ndindex(*(2 * size - 1 for size in field.shape[:2]))
            held_out = ((row, col) for row, col in positions if row % 2 or col % 2)
            pairs = ((source[row, col], field.view(row / 2, col / 2)) for row, col in held_out)
            quality = measure_quality(pairs, source.bit_depth)
            print(
                f"{scene.name:24}{record['bytes']:10,}{record['psnr_ycbcr']:11.2f}"
                f"{quality.psnr_ycbcr:10.2f}{quality.worst_view:8.2f}{measure_popping(field):9.2f}",
                flush=True,
            )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.between_views", *__doc__.split("examples:"))
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    parser.add_argument("--psnr", type=float, default=40, metavar="DB")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="the directory for the cache"
    )
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
