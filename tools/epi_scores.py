"""Score the conditions that the observers of the MPI light field archive rated, or time scoring.

The CSV file has the columns scene, distortion, level and jod, and the scenes are beside it. Each
condition is rebuilt from its scene. The table is for lfnf-compare --subjective. --time needs piq.

examples:
  python -m tools.epi_scores DATA/mpi-jod.csv --metrics all
  python -m tools.epi_scores DATA/hci-origami --time scene.lfnf
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import lfnf
from lfnf import metrics
from lfnf.cli import compare
from lfnf.cli.parser import CommandParser
from lfnf.common import files
from lfnf.compare import outputs
from lfnf.compare.csv_reader import CsvOptions, read_table
from lfnf.compare.score_table import create_score_record, encode_score_table
from lfnf.metrics.registry import DEFAULT_METRICS

DISTORTIONS = ("NN", "LINEAR")  # the nearest retained view, or a blend of the two around it
TIMING_REPETITIONS = 15  # of which the median is reported


def rebuild_condition(reference: lfnf.Source, distortion: str, level: int) -> lfnf.Source:
    """Return `reference` with every `level + 1`-th column and the last, and the rest filled in."""

    def load_view(row: int, col: int) -> np.ndarray:
        previous_col = col - col % (level + 1)
        next_col = min(previous_col + level + 1, reference.shape[1] - 1)
        weight = (col - previous_col) / max(next_col - previous_col, 1)
        if distortion == "NN":
            return reference.view(row, next_col if weight > 0.5 else previous_col)
        first, second = (reference.view(row, index) for index in (previous_col, next_col))
        return np.rint(first * np.float32(1 - weight) + second * np.float32(weight)).astype(
            first.dtype
        )

    return reference.derive(reference.shape, load_view, f"{distortion} at level {level}")


def score_conditions(args: argparse.Namespace) -> Path:
    """Score each condition in the CSV file `args.path`, and return the path of their table."""
    table = read_table(args.path, ["jod"], None, CsvOptions(args.encoding, args.decimal))
    for column in ("scene", "distortion", "level"):
        if column not in table.columns:
            raise lfnf.LfnfError(f"{args.path} has no column named {column}")
    conditions = list(zip(table.rows, table.parse_numbers("level"), strict=True))
    for row, level in conditions:
        if row.cells["distortion"] not in DISTORTIONS or not (level >= 0 and level.is_integer()):
            raise lfnf.LfnfError(
                f"{row.location}: distortion must be {' or '.join(DISTORTIONS)}, "
                "and level an integer from 0"
            )
    with files.translate_write_errors(args.out):
        args.out.mkdir(parents=True, exist_ok=True)
    outputs.check_outputs([output_path := args.out / "conditions.csv"], [args.path], force=True)

    @functools.lru_cache(1)
    def load_scene(scene: str) -> lfnf.Source:
        source = lfnf.read(args.path.parent / scene)
        return lfnf.read(np.asarray(source), bit_depth=source.bit_depth, check=False)

    records = []
    for row, level in tqdm(conditions, "Scoring", disable=None):
        reference = load_scene(scene := row.cells["scene"])
        test = rebuild_condition(reference, row.cells["distortion"], int(level))
        scores = lfnf.score(reference, test, metrics=args.metrics, occluded=args.occluded)
        labels = {"scene": scene, "distortion": row.cells["distortion"], "level": level}
        records.append(create_score_record(labels, scores))
    outputs.write_outputs({output_path: encode_score_table(records)}, force=True)
    return output_path


def _time_call(function: Callable[..., Any], *args: Any) -> float:
    """Return the duration of the call in seconds."""
    start_time = time.perf_counter()
    function(*args)
    return time.perf_counter() - start_time


def time_scoring(scene: Path, test: Path) -> None:
    """Print the time to score `test` against `scene`, and that of GMSD in lfnf and in piq."""
    import piq
    import torch

    print(f"lfnf.score, from the files: {_time_call(lfnf.score, scene, test):.1f} s")
    fields = lfnf.read(scene), lfnf.read(test)
    reference_luma, test_luma = (
        metrics.luma(field[len(field) // 2], field.bit_depth, np.float32) for field in fields
    )
    tensors = [
        torch.tensor(planes[:, None]).clamp(0, 255) for planes in (reference_luma, test_luma)
    ]
    calls = {
        "lfnf": lambda: list(map(metrics.gmsd, reference_luma, test_luma, strict=False)),
        "piq, one by one": lambda: [
            piq.gmsd(a[None], b[None], data_range=255) for a, b in zip(*tensors, strict=True)
        ],
        "piq, in a batch": lambda: piq.gmsd(*tensors, reduction="none", data_range=255),
    }
    for name, call in calls.items():
        seconds = np.median([_time_call(call) for _ in range(TIMING_REPETITIONS)])
        print(f"GMSD of a view, {name}: {1000 * seconds / len(reference_luma):.2f} ms")


def run_tool(args: argparse.Namespace) -> None:
    if args.time:
        time_scoring(args.path, args.time)
    else:
        print(f"Wrote {score_conditions(args)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser("tools.epi_scores", *__doc__.split("examples:"))
    parser.add_argument("path", type=Path, metavar="CSV", help="or with --time, a scene")
    parser.add_argument(
        "--metrics", default=DEFAULT_METRICS, metavar="LIST", help="as for lfnf-score"
    )
    parser.add_argument("--occluded", action="store_true", help="as for lfnf-score")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="the directory for conditions.csv"
    )
    compare.add_csv_flags(parser)
    parser.add_argument(
        "--time", type=Path, metavar="TEST", help="time the scoring of TEST instead"
    )
    return parser.run_command(run_tool, argv)


if __name__ == "__main__":
    sys.exit(main())
