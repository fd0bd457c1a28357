"""lfnf-score: compare light fields with a reference."""

import argparse
import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import lfnf
from lfnf.cli import score_inputs, source_flags
from lfnf.cli.parser import CheckFailedError, CommandParser, show_progress_bar
from lfnf.cli.score_inputs import TestInput
from lfnf.cli.score_output import check_report_path, write_report
from lfnf.cli.streams import escape_control_characters, print_error
from lfnf.common import files
from lfnf.common.urls import redact_url
from lfnf.compare import outputs
from lfnf.compare.csv_writer import CSV_SUFFIXES
from lfnf.compare.score_table import Rate, create_score_record, describe_rate, encode_score_table
from lfnf.errors import ArgumentError, name_errors
from lfnf.metrics.registry import DEFAULT_METRICS, METRICS
from lfnf.metrics.scores import (
    POOLING_METHODS,
    SLICE_AXES,
    Scores,
    format_score,
)
from lfnf.scoring import parse_metric_names

EXAMPLES = """
    lfnf-score scene/ scene.lfnf
    lfnf-score scene/ decoded/ --metrics all --report report.html
    lfnf-score scene/ scene.lfnf --min psnr=40 --max gmsd.epi_h.worst=0.05 --json
    lfnf-score scene/ scene-*.lfnf --csv lfnf.csv
    lfnf-score scene/ crf*.hevc --test-flags="--order serpentine --matrix bt709-full" --csv x265.csv
    lfnf-score scene/ decoded-*/ --bitstreams coded-*.bin --csv mine.csv
    lfnf-score pgx/ decoded.npy --matrix bt709-full --test-flags="--bit-depth 10"
"""


@dataclass(frozen=True)
class Threshold:
    """The value of one --min or --max flag."""

    metric_name: str
    slice_type: str
    pooling_method: str
    limit: float


def _parse_threshold(text: str) -> Threshold:
    name, _, limit = text.partition("=")
    segments = name.split(".")
    defaults = ["", "views", "mean"]
    metric_name, slice_type, method, *extra_segments = segments + defaults[len(segments) :]
    is_known = metric_name in METRICS and slice_type in SLICE_AXES and method in POOLING_METHODS
    if is_known and not extra_segments:
        with suppress(ValueError):
            return Threshold(metric_name, slice_type, method, float(limit))
    raise argparse.ArgumentTypeError(
        f"expected METRIC[.{'|'.join(SLICE_AXES)}[.{'|'.join(POOLING_METHODS)}]]=NUMBER, "
        f"not {text!r}"
    )


def _describe_failures(
    scores: Scores, thresholds: Sequence[Threshold], is_minimum: bool
) -> Iterator[str]:
    """Yield a message for each threshold that is not met. An undefined score meets none."""
    for threshold in thresholds:
        metric_name, slice_type = threshold.metric_name, threshold.slice_type
        method, limit = threshold.pooling_method, threshold.limit
        profile = scores[metric_name].get(slice_type)
        score = math.nan if profile is None else getattr(profile, method)
        if not (score >= limit if is_minimum else score <= limit):
            yield (
                f"{metric_name}.{slice_type}.{method} is {format_score(metric_name, score)}, "
                f"not {'at least' if is_minimum else 'at most'} {limit:g}"
            )


def _create_parser() -> CommandParser:
    parser = CommandParser("lfnf-score", "Score light fields against a reference.", EXAMPLES)
    add = parser.add_argument
    add("reference", metavar="REFERENCE")
    add(
        "tests",
        nargs="+",
        metavar="TEST",
        help="a .lfnf file, a video or decoded views; the source flags apply to the last two",
    )
    add(
        "--metrics",
        default=DEFAULT_METRICS,
        metavar="LIST",
        help=f"all, or a comma-separated list of {', '.join(METRICS)}",
    )
    add("--occluded", action="store_true", help="score only the EPIs with occlusions")
    for flag, relation in (("--min", "below"), ("--max", "above")):
        add(
            flag,
            type=_parse_threshold,
            action="append",
            default=[],
            metavar="NAME=X",
            help=f"exit with status 3 if the score NAME is {relation} X",
        )
    add("--json", action="store_true", help="print a line of JSON for each test")
    add("--profiles", action="store_true", help="with --json, include the score of every slice")
    add("--report", metavar="OUT.html", help="write an HTML report of profiles and images")
    add("--force", action="store_true", help="replace the outputs if they exist")
    add(
        "--test-flags",
        action="append",
        default=[],
        metavar="FLAGS",
        help="separate source flags: once for all tests, or once for each",
    )
    add = parser.add_argument_group("for a rate-distortion table").add_argument
    add("--csv", metavar="OUT.csv", help="write a row for each test, for lfnf-compare")
    add(
        "--bitstreams",
        nargs="+",
        default=[],
        metavar="PATH",
        help="for each test, the file or directory that it was decoded from, which gives its size",
    )
    add("--scene", metavar="NAME", help="the scene in each row (default: the reference's name)")
    add("--codec", metavar="NAME", help="the codec in each row")
    source_flags.add_flags(parser)
    return parser


def _check_arguments(args: argparse.Namespace) -> None:
    if args.profiles and not args.json:
        raise ArgumentError("--profiles requires --json")
    if args.report and len(args.tests) > 1:
        raise ArgumentError(f"--report takes one test, not {len(args.tests)}")
    for flag, label in (("--scene", args.scene), ("--codec", args.codec)):
        if label is not None and not (args.csv and label):
            raise ArgumentError(f"{flag} requires --csv, and a name that is not empty")
    if args.bitstreams:
        score_inputs.check_one_for_each_test("--bitstreams", args.bitstreams, args.tests)
    files.check_local_path(args.report or "", "--report")
    files.check_local_path(args.csv or "", "--csv")
    files.check_suffix(args.csv or "", CSV_SUFFIXES, "--csv")
    if args.csv and args.report and Path(args.csv).resolve() == Path(args.report).resolve():
        raise ArgumentError(f"--csv and --report are both {args.csv}")


def _get_scene_name(reference: str) -> str:
    name = files.get_display_name(reference)
    return name if Path(reference).is_dir() else Path(name).stem


def _print_scores(
    args: argparse.Namespace, name: str, rate: Rate | None, scores: Scores, failures: list[str]
) -> None:
    if args.json:
        document = {"test": name} | describe_rate(rate) | scores.as_json(args.profiles)
        print(json.dumps(document | {"failures": failures}), flush=True)
    elif len(args.tests) == 1:
        print(scores)
    else:
        size = f": {rate.byte_count:,} bytes, {describe_rate(rate)['bpp']:.4f} bpp" if rate else ""
        print(f"{escape_control_characters(name)}{size}\n{scores}\n", flush=True)


def _score_test(args: argparse.Namespace, reference: lfnf.Source, test: TestInput) -> Scores:
    metric_names = parse_metric_names(args.metrics)
    metric_names += [threshold.metric_name for threshold in args.min + args.max]
    fields = reference, test.source
    titles = files.get_display_name(args.reference), files.get_display_name(test.path)
    with (
        show_progress_bar(f"Scoring {escape_control_characters(titles[1])}") as progress,
        name_errors(f"{redact_url(args.reference)} and {test.name}"),
    ):
        if score_inputs.has_serpentine_order(test, reference):
            print_error(
                f"lfnf-score: warning: {test.name} appears to be in serpentine order; "
                'if so, give --test-flags="--order serpentine"'
            )
        scores = lfnf.score(
            *fields, metrics=metric_names, occluded=args.occluded, progress=progress
        )
    if args.report:
        write_report(args.report, scores, fields, titles, args.force)
    return scores


def _run_scoring(args: argparse.Namespace) -> None:
    _check_arguments(args)
    parse_metric_names(args.metrics)
    reference = lfnf.read(args.reference, **source_flags.get_read_options(args))
    tests = score_inputs.open_tests(args, reference)
    bitstreams = list(map(score_inputs.list_bitstream_files, args.bitstreams))
    input_paths = chain(
        reference.input_paths, *(test.source.input_paths for test in tests), *bitstreams
    )
    outputs.check_outputs(filter(None, [args.csv, args.report]), input_paths, args.force)
    if args.report:
        check_report_path(args.report, (reference, tests[0].source), args.force)
    rates = list(map(score_inputs.measure_rate, tests, bitstreams or repeat(None), strict=False))
    scene = args.scene or _get_scene_name(args.reference)
    has_several_formats = len({test.format_name for test in tests}) > 1
    records, all_failures = [], []
    for rate in rates:
        test = tests.pop(0)  # so that a video's temporary file goes once it is scored
        scores = _score_test(args, reference, test)
        failures = [
            *_describe_failures(scores, args.min, is_minimum=True),
            *_describe_failures(scores, args.max, is_minimum=False),
        ]
        _print_scores(args, test.name, rate, scores, failures)
        all_failures += [f"{test.name}: {text}" if len(rates) > 1 else text for text in failures]
        codec = args.codec or (test.format_name if has_several_formats else None)
        labels = {"scene": scene, "codec": codec, "test": test.name}
        records.append(create_score_record({**labels, **describe_rate(rate)}, scores))
    if args.csv:
        outputs.write_outputs({args.csv: encode_score_table(records)}, args.force)
        if None in rates:
            print_error(
                f"lfnf-score: warning: {args.csv} has no bytes or bpp for decoded views; "
                "--bitstreams names their coded files"
            )
    if all_failures:
        raise CheckFailedError("; ".join(all_failures))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or `sys.argv`, and return its exit status."""
    return _create_parser().run_command(_run_scoring, argv)


if __name__ == "__main__":
    sys.exit(main())
