"""Pack scenes at several qualities, and report BD-rates against video codecs, also in PSNR-Y.

examples:
  python -m tools.rate_distortion DATA                     the scenes named in DATA/anchors.csv
  python -m tools.rate_distortion DATA --scenes a b.npy c:1x48 --measure x265 av1
  python -m tools.rate_distortion DATA --anchors mine.csv --effort fast --psnr 36 39 42 45
"""

import argparse
import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import lfnf
from lfnf.cli import compare, compare_output
from lfnf.cli.parser import CommandParser, create_pair_parser
from lfnf.cli.streams import escape_control_characters
from lfnf.common import files
from lfnf.common.threads import get_default_thread_count
from lfnf.compare import deltas, outputs, plots
from lfnf.compare.csv_reader import CsvOptions, read_table
from lfnf.compare.csv_writer import encode_table
from lfnf.compare.curves import Curves, Point, list_codecs
from lfnf.encoder.settings import EFFORTS
from tools import anchors, packs

Record = dict[str, Any]
LABEL_COLUMNS = ("scene", "codec", "setting")
NUMBER_COLUMNS = ("bytes", "bpp", "psnr_ycbcr", "psnr_y", "worst_view", "seconds", "threads")
BD_RATE_METRICS = {"bd_rate": "psnr_ycbcr", "bd_rate_y": "psnr_y"}  # by column of bd-rate.csv
OUTPUT_NAMES = ("points.csv", "bd-rate.csv", "rate-distortion.png", "rate-distortion-y.png")
DEFAULT_PSNR_DB = 42.0  # the target of the default quality


@dataclass(frozen=True)
class PackJob:
    scene: str
    path: Path
    psnr: float
    flags: list[str]


def read_anchors(path: Path, options: CsvOptions) -> list[Record]:
    """Return the rows of the CSV file at `path`. Raises `LfnfError` if it is malformed."""
    table = read_table(path, ["bytes"], None, options)
    for column in ("scene", "codec", "psnr_ycbcr"):
        if column not in table.columns:
            raise lfnf.LfnfError(f"{path} has no column named {column}")
    columns = {name: table.get_labels(name) for name in ("scene", "codec")}
    columns |= {name: table.parse_numbers(name) for name in NUMBER_COLUMNS if name in table.columns}
    records = []
    for index, row in enumerate(table.rows):
        record = {name: values[index] for name, values in columns.items()}
        if not (record["bytes"] > 0 and record["psnr_ycbcr"] > 0):
            raise lfnf.LfnfError(f"{row.location}: bytes and psnr_ycbcr must be above 0")
        records.append({**row.cells, **record, "location": row.location})
    return records


def select_psnr_targets(anchor_records: Sequence[Record]) -> list[float]:
    """Return four PSNRs that span x265's, or the first codec's. The default replaces one."""
    codecs = [record["codec"] for record in anchor_records]
    codec = "x265" if "x265" in codecs else codecs[0]
    psnrs = [record["psnr_ycbcr"] for record in anchor_records if record["codec"] == codec]
    targets = np.linspace(min(psnrs), max(psnrs), 4).round(1)
    if targets[0] <= DEFAULT_PSNR_DB <= targets[-1]:
        targets[np.abs(targets - DEFAULT_PSNR_DB).argmin()] = DEFAULT_PSNR_DB
    return targets.tolist()


def group_records(records: Sequence[Record], scenes: Sequence[str]) -> Curves:
    """Return the curves of `scenes`, which are all that `records` have."""
    curves: Curves = {scene: {} for scene in scenes}
    for record in records:
        location = record.get("location") or f"{record['codec']} at {record['setting']}"
        qualities = {metric: record.get(metric, math.nan) for metric in BD_RATE_METRICS.values()}
        points = curves[record["scene"]].setdefault(record["codec"], [])
        points.append(Point(location, record["bytes"], qualities))
    return curves


def compare_with_anchors(curves: Curves) -> tuple[list[Record], list[deltas.Delta]]:
    """Return the rows of bd-rate.csv, and the deltas that they come from.

    An anchor may lack PSNR-Y, and scenes. Its mean then says how many scenes it covers.
    """
    rows, all_deltas = {}, []
    for anchor in (codec for codec in list_codecs(curves) if codec != "lfnf"):
        points = [point for by_codec in curves.values() for point in by_codec.get(anchor, ())]
        scene_count = sum(anchor in by_codec for by_codec in curves.values())
        mean_label = "mean" if scene_count == len(curves) else f"mean of {scene_count}"
        for column, metric in BD_RATE_METRICS.items():
            if all(math.isnan(point.qualities[metric]) for point in points):
                continue
            for delta in deltas.compute_deltas(
                curves, anchor, "lfnf", metric, min_overlap=deltas.MIN_OVERLAP_DB
            ):
                labels = {"scene": delta.scene or mean_label, "against": anchor}
                rows.setdefault((anchor, delta.scene), labels)[column] = delta.bd_rate
                all_deltas.append(delta)
    return list(rows.values()), all_deltas


def report_results(records: Sequence[Record], scenes: Sequence[str], directory: Path) -> None:
    """Write `OUTPUT_NAMES` and print the BD-rates. Then raise `LfnfError` if one is undefined."""
    curves = group_records(records, scenes)
    rows, all_deltas = compare_with_anchors(curves)
    figures = (plots.plot_curves(curves, "bytes", [metric]) for metric in BD_RATE_METRICS.values())
    contents = [
        encode_table([*LABEL_COLUMNS, *NUMBER_COLUMNS], records),
        encode_table(["scene", "against", *BD_RATE_METRICS], rows),
        *map(plots.encode_figure, figures, OUTPUT_NAMES[2:], strict=True),
    ]
    paths = [directory / name for name in OUTPUT_NAMES]
    outputs.write_outputs(dict(zip(paths, contents, strict=True)), force=True)
    table = [["scene", "against", "BD-rate", "in Y"]]
    for row in rows:
        rates = (compare_output.format_number(row.get(key), "+.1f", "%") for key in BD_RATE_METRICS)
        table.append([row["scene"], row["against"], *rates])
    print(*map(escape_control_characters, compare_output.align_columns(table, 2)), sep="\n")
    if any(len(by_codec["lfnf"]) > 1 for by_codec in curves.values()):  # else none was asked for
        deltas.check_deltas(all_deltas)


def run_benchmark(args: argparse.Namespace) -> None:
    """Measure each scene, write the tables and the plots to `args.out`, and print BD-rates."""
    table_path, records = args.anchors or args.data / "anchors.csv", []
    if args.anchors or table_path.exists():
        records = read_anchors(table_path, CsvOptions(args.encoding, args.decimal))
    records = [record for record in records if record["codec"] not in ("lfnf", *args.measure)]
    names = args.scenes or list(dict.fromkeys(record["scene"] for record in records))
    if not names:
        raise lfnf.LfnfError(f"{table_path} names no scene; give --scenes")
    with files.translate_write_errors(args.out):
        args.out.mkdir(parents=True, exist_ok=True)
    outputs.check_outputs([args.out / name for name in OUTPUT_NAMES], [table_path], force=True)
    plots.check_plot_path(OUTPUT_NAMES[-1])
    scenes, jobs = [], []
    for name, _, grid in (name.partition(":") for name in names):
        path = args.data / name
        path = path if path.exists() else args.data / f"{name}.npy"
        scenes.append(scene := name.removesuffix(".npy"))
        source = lfnf.read(
            path,
            grid=create_pair_parser(int, "x")(grid) if grid else None,
            bit_depth=args.bit_depth,
        )
        for codec in args.measure:
            for setting in anchors.SETTINGS[codec]:
                record = anchors.measure_anchor(path, source, codec, setting, args.out)
                records.append({"scene": scene, "codec": codec, "setting": setting, **record})
        anchor_records = [record for record in records if record["scene"] == scene]
        if not anchor_records and not args.psnr:
            raise lfnf.LfnfError(f"no anchors for {scene}; give --anchors, --measure or --psnr")
        flags = ["--effort", args.effort]
        if grid:
            flags += ["--grid", grid]
        if args.bit_depth:
            flags += ["--bit-depth", str(args.bit_depth)]
        psnr_targets = args.psnr or select_psnr_targets(anchor_records)
        jobs += [PackJob(scene, path, psnr, flags) for psnr in psnr_targets]

    def run_job(job: PackJob) -> Record:
        thread_count = max(get_default_thread_count() // args.jobs, 1)
        flags = [*job.flags, "--psnr", f"{job.psnr:g}"]
        record = packs.measure_pack(job.path, flags, args.out, thread_count)
        return {"scene": job.scene, "codec": "lfnf", "setting": job.psnr, **record}

    pool = ThreadPoolExecutor(args.jobs)
    try:
        records += tqdm(pool.map(run_job, jobs), "Packing", len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    report_results([record for record in records if record["scene"] in scenes], scenes, args.out)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the tool with `argv`, by default the process's arguments; return its exit status."""
    parser = CommandParser("tools.rate_distortion", *__doc__.split("examples:"))
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="the directory that holds the scenes"
    )
    parser.add_argument(
        "--scenes", nargs="+", metavar="NAME[:ROWSxCOLS]", help="directories or .npy files in DATA"
    )
    parser.add_argument("--anchors", type=Path, metavar="CSV", help="default: DATA/anchors.csv")
    parser.add_argument(
        "--measure", nargs="+", default=[], choices=list(anchors.SETTINGS), help="run these codecs"
    )
    parser.add_argument(
        "--psnr", nargs="+", type=float, metavar="DB", help="default: four, across the anchors"
    )
    parser.add_argument("--effort", choices=list(EFFORTS), default="default")
    parser.add_argument("--bit-depth", type=int, metavar="N")
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="concurrent packs, which share the cores"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="the directory for all results"
    )
    compare.add_csv_flags(parser)
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
