"""lfnf-compare: Bjøntegaard deltas between codecs, and metrics' correlation with observers."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from lfnf.cli import compare_output
from lfnf.cli.parser import CommandParser
from lfnf.cli.streams import escape_control_characters, print_error
from lfnf.common import files
from lfnf.common.validation import check_choice
from lfnf.compare import columns, outputs, plots, subjective
from lfnf.compare.cells import DECIMAL_MARKS, normalise_label
from lfnf.compare.csv_reader import CsvOptions, read_table
from lfnf.compare.csv_writer import CSV_SUFFIXES, encode_table
from lfnf.compare.curves import RATE_COLUMNS, collect_curves, list_codecs, select_comparable_scenes
from lfnf.compare.deltas import Delta, check_deltas, compute_deltas, describe_short_overlaps
from lfnf.compare.tables import Table, list_shared_columns
from lfnf.errors import ArgumentError, SourceError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES = """
    lfnf-compare x265.csv lfnf.csv --plot curves.png
    lfnf-compare x265.csv av1.csv lfnf.csv --metrics psnr_y,gmsd.epi_h --csv deltas.csv
    lfnf-compare anchors.csv lfnf.csv --anchor av1 --scenes origami
    lfnf-compare tests.csv --subjective mos.csv --test-name "{distortion}-{level}"
"""
DEFAULT_METRIC = "psnr_ycbcr"


def add_csv_flags(parser: argparse.ArgumentParser) -> None:
    """Add --decimal and --encoding, which the errors of `read_table` and `Table` name."""
    add = parser.add_argument_group("for a CSV file that is ambiguous").add_argument
    add("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: Unicode)")


def _create_parser() -> CommandParser:
    description = "Compare codecs by BD-rate and BD-quality, or metrics with subjective scores."
    parser = CommandParser("lfnf-compare", description, EXAMPLES)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE.csv", help="from lfnf-score --csv, or your own")
    add(
        "--metrics",
        type=lambda text: text.split(","),
        metavar="LIST",
        help="all, or comma-separated columns such as psnr_y, gmsd (on views and EPIs) and "
        f"gmsd.epi_h.p95 (default: {DEFAULT_METRIC}; with --subjective, all)",
    )
    add("--plot", metavar="OUT.png", help="write a plot as .png, .svg or .pdf")
    add("--csv", metavar="OUT.csv", help="write the results as a table")
    add("--json", action="store_true", help="print JSON")
    add("--force", action="store_true", help="replace the outputs if they exist")
    add = parser.add_argument_group("to compare codecs").add_argument
    add(
        "--anchor",
        type=normalise_label,
        metavar="CODEC",
        help="the codec to compare with (default: the first)",
    )
    add(
        "--scenes",
        type=normalise_label,
        nargs="+",
        default=[],
        metavar="NAME",
        help="compare only these scenes",
    )
    add(
        "--rate",
        type=columns.normalise_column_name,
        metavar="COLUMN",
        help="the column of the rate (default: bytes, or else bpp)",
    )
    add = parser.add_argument_group("to compare metrics with observers").add_argument
    add("--subjective", metavar="SCORES.csv", help="a score for each test")
    add(
        "--score",
        type=columns.normalise_column_name,
        metavar="COLUMN",
        help=f"its column of scores (default: one of {', '.join(subjective.SCORE_COLUMNS)})",
    )
    add("--test-name", metavar="TEMPLATE", help="a row's test, from its {columns}")
    add_csv_flags(parser)
    return parser


def _check_arguments(args: argparse.Namespace) -> None:
    if not args.tables and args.subjective is None:
        raise ArgumentError("give the CSV files to compare, or --subjective (see --help)")
    if args.subjective is None:
        if args.score or args.test_name:
            raise ArgumentError("--score and --test-name require --subjective")
    elif args.anchor or args.scenes or args.rate:
        raise ArgumentError("--anchor, --scenes and --rate do not apply to --subjective")
    for index, path in enumerate(args.tables):
        if path in args.tables[:index]:
            raise ArgumentError(f"{path} is given twice")
    files.check_suffix(args.csv or "", CSV_SUFFIXES, "--csv")
    input_paths = filter(None, [*args.tables, args.subjective])
    outputs.check_outputs(filter(None, [args.csv, args.plot]), input_paths, args.force)
    if args.plot:
        plots.check_plot_path(args.plot)


def _report_results(
    args: argparse.Namespace,
    results: Sequence[Delta] | Sequence[subjective.Correlation],
    lines: Sequence[str],
    create_figure: Callable[[], Figure],
) -> None:
    records = [asdict(result) for result in results]
    contents = {args.plot: plots.encode_figure(create_figure(), args.plot)} if args.plot else {}
    if args.csv:
        contents[args.csv] = encode_table(list(records[0]), records)
    outputs.write_outputs(contents, args.force)
    print(json.dumps(records) if args.json else "\n".join(map(escape_control_characters, lines)))


def _select_rate_column(tables: Sequence[Table], expected_columns: Sequence[str]) -> str:
    shared_columns = list_shared_columns(tables)
    for column in expected_columns:
        if column in shared_columns:
            return column
    bytes_path, bpp_path = (
        next(table.path for table in tables if column in table.columns) for column in RATE_COLUMNS
    )
    raise SourceError(f"{bytes_path} has bytes and {bpp_path} has bpp; all files need the same one")


def _select_metrics(args: argparse.Namespace, tables: Sequence[Table], default: str) -> list[str]:
    """Return the columns of --metrics, or else of `default`, or else of all known metrics."""
    shared_columns = list_shared_columns(tables)
    if args.metrics:
        return columns.select_columns(args.metrics, shared_columns)
    if default in shared_columns:
        return [default]
    if metrics := columns.list_metric_columns(shared_columns):
        return metrics
    if not args.tables:
        raise SourceError(
            f"{args.subjective} has no known metric; also give the TABLE.csv of its tests, "
            "from lfnf-score --csv, or --metrics with one of its columns"
        )
    raise SourceError(
        f"no known metric is in every one of {', '.join(args.tables)}; --metrics names any column"
    )


def _compare_codecs(args: argparse.Namespace, options: CsvOptions) -> None:
    rate_columns = [args.rate] if args.rate else RATE_COLUMNS
    tables = [read_table(path, rate_columns, "--rate", options) for path in args.tables]
    rate_column = _select_rate_column(tables, rate_columns)
    metrics = _select_metrics(args, tables, DEFAULT_METRIC)
    curves = collect_curves(tables, rate_column, metrics, args.scenes)
    codecs = list_codecs(curves)
    check_choice("--anchor", anchor := args.anchor or codecs[0], codecs)
    curves = select_comparable_scenes(curves, anchor)
    deltas = [
        delta
        for metric in metrics
        for codec in codecs
        if codec != anchor
        for delta in compute_deltas(curves, anchor, codec, metric)
    ]
    if any(delta.bd_rate is not None for delta in deltas):
        create_figure = partial(plots.plot_curves, curves, rate_column, metrics)
        _report_results(args, deltas, compare_output.format_deltas(deltas), create_figure)
        for warning in describe_short_overlaps(deltas):
            print_error(f"lfnf-compare: warning: {warning}")
    check_deltas(deltas)


def _compare_with_observers(args: argparse.Namespace, options: CsvOptions) -> None:
    expected_columns = [args.score] if args.score else subjective.SCORE_COLUMNS
    score_table = read_table(args.subjective, expected_columns, "--score", options)
    score_column, *others = (name for name in score_table.columns if name in expected_columns)
    if others:
        raise SourceError(
            f"{score_table.path} has both {score_column} and {others[0]}; --score selects one"
        )
    key_columns = dict.fromkeys(
        ["test", *subjective.list_key_columns(score_table, score_column, [])]
    )
    tables = [read_table(path, key_columns, None, options) for path in args.tables]
    metrics = _select_metrics(args, tables or [score_table], "all")
    conditions = subjective.join_conditions(
        score_table, score_column, tables, metrics, args.test_name
    )
    correlations = [subjective.compute_correlation(conditions, metric) for metric in metrics]
    lines = compare_output.format_correlations(correlations)
    _report_results(
        args, correlations, lines, partial(plots.plot_conditions, conditions, score_column)
    )
    if rows := conditions.unmatched_rows:
        print_error(
            f"lfnf-compare: warning: no metrics for {len(rows)} of the {len(score_table.rows)} "
            f"scores, which are omitted; the first is {rows[0].location}"
        )


def _run_comparison(args: argparse.Namespace) -> None:
    _check_arguments(args)
    options = CsvOptions(args.encoding, args.decimal)
    if args.subjective is None:
        _compare_codecs(args, options)
    else:
        _compare_with_observers(args, options)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or `sys.argv`, and return its exit status."""
    return _create_parser().run_command(_run_comparison, argv)


if __name__ == "__main__":
    sys.exit(main())
