"""lfnf-conform: test a decoder against the specification."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import lfnf
from lfnf.cli import score_output, source_flags
from lfnf.cli.parser import (
    CheckFailedError,
    CommandParser,
    show_progress_bar,
)
from lfnf.cli.streams import escape_control_characters
from lfnf.common import files
from lfnf.common.threads import MAX_DEFAULT_THREADS, get_default_thread_count
from lfnf.conformance import cases, failure_files, reporting, runner
from lfnf.conformance.cases import Case
from lfnf.conformance.decoders import BuiltInDecoder, Decoder, DecoderCommand, DecoderOutput
from lfnf.conformance.evaluation import CaseResult, wrap_as_source
from lfnf.container.limits import LEVEL_LIMITS
from lfnf.errors import ArgumentError
from lfnf.metrics.comparison import check_comparable
from lfnf.metrics.scores import Scores

EXAMPLES = """
    lfnf-conform                                            the built-in decoder
    lfnf-conform --decoder './decode {input} {output}'
    lfnf-conform --decoder './decode {input} {output} {request}' --level 1 --junit results.xml
    lfnf-conform --decoder './decode {input} {output} {request}' --only 'invalid-*' --keep failures
    lfnf-conform scene.lfnf --decoder './decode {input} {output}' --reference scene/ --report r.html
"""
VECTOR_TIMEOUT_SECONDS = 30.0  # the default for each case of the vectors
FILE_TIMEOUT_SECONDS = 3600.0  # the default for a FILE, which may be large


def _parse_local_path(text: str) -> Path:
    try:
        files.check_local_path(text, "the value")
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return Path(text)


def _parse_job_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1, not {text!r}")
    return int(text)


def _create_parser() -> CommandParser:
    parser = CommandParser("lfnf-conform", "Test a decoder of .lfnf files.", EXAMPLES)
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=_parse_local_path,
        metavar="FILE",
        help="a file to test on, instead of the vectors",
    )
    add("--decoder", metavar="COMMAND", help="with {input}, {output} and optionally {request}")
    add(
        "--level",
        type=int,
        choices=list(LEVEL_LIMITS),
        default=max(LEVEL_LIMITS),
        help="the level that the decoder claims (default: %(default)s)",
    )
    add(
        "--only",
        nargs="+",
        metavar="NAME",
        help="run only the cases that match these glob patterns",
    )
    add("--list", action="store_true", help="print the cases, and run none")
    add(
        "--jobs",
        type=_parse_job_count,
        metavar="N",
        help=f"concurrent cases (default: the cores, up to {MAX_DEFAULT_THREADS}; 1 for a FILE)",
    )
    add(
        "--keep",
        type=_parse_local_path,
        metavar="DIRECTORY",
        help="save the files of each failed case, and print the command that reproduces it",
    )
    add(
        "--timeout",
        type=float,
        metavar="S",
        help="seconds for each case (default: 30; 3600 for a FILE)",
    )
    add("--reference", metavar="SOURCE", help="also score the decoded FILE against SOURCE")
    add(
        "--report", type=_parse_local_path, metavar="OUT.html", help="write the EPI report for FILE"
    )
    add("--json", action="store_true", help="print JSON")
    add("--junit", type=_parse_local_path, metavar="OUT.xml", help="write JUnit XML")
    add("--force", action="store_true", help="replace reports and saved files that exist")
    add("--vectors", action="store_true", help="print the vectors' directory, and exit")
    parser.add_backend()
    source_flags.add_flags(parser)
    return parser


def _prepare_outputs(
    args: argparse.Namespace, input_paths: Iterable[Path], selected_cases: Sequence[Case]
) -> None:
    output_paths = [path for path in (args.report, args.junit) if path]
    all_paths = [*output_paths, args.keep] if args.keep else output_paths
    if len({path.resolve() for path in all_paths}) < len(all_paths):
        raise ArgumentError("--report, --junit and --keep must differ, but two name one path")
    input_files = files.InputFiles(input_paths)
    input_files.check_outputs(all_paths)
    files.check_suffix(args.report or "", score_output.REPORT_SUFFIXES, "--report")
    files.check_suffix(args.junit or "", [".xml"], "--junit")
    for path in output_paths:
        files.check_writable(path, args.force)
    if args.keep:
        failure_files.prepare_directory(args.keep, selected_cases, input_files, args.force)


def _select_cases(all_cases: Iterable[Case], patterns: Sequence[str] | None) -> list[Case]:
    """Return the cases that match `patterns`. A FILE's name matches itself, even with brackets."""

    def matches_pattern(case: Case, pattern: str) -> bool:
        return case.name == pattern or fnmatchcase(case.name, pattern)

    patterns = patterns or ["*"]
    selected_cases = [
        case for case in all_cases if any(matches_pattern(case, pattern) for pattern in patterns)
    ]
    for pattern in patterns:
        if not any(matches_pattern(case, pattern) for case in selected_cases):
            raise ArgumentError(f"--only: no case name matches {pattern}; --list prints them")
    return selected_cases


def _list_cases(args: argparse.Namespace) -> None:
    if args.file:
        with lfnf.open(args.file, backend=args.backend) as field:
            selected_cases = _select_cases(cases.create_file_cases(args.file, field), args.only)
    else:
        selected_cases = _select_cases(cases.load_vector_cases(), args.only)
    if args.json:
        print(json.dumps({"cases": list(map(reporting.serialise_case, selected_cases))}))
    else:
        print("\n".join(map(escape_control_characters, reporting.format_case_list(selected_cases))))


def _run_cases(
    args: argparse.Namespace,
    selected_cases: Sequence[Case],
    decoder: Decoder,
    inspect_output: Callable[[Case, DecoderOutput, CaseResult], None] | None = None,
) -> list[CaseResult]:
    results: list[CaseResult] = []
    job_count = args.jobs or (1 if args.file else get_default_thread_count())
    with show_progress_bar("Testing") as progress:
        for result in runner.run_cases(
            selected_cases, decoder, args.level, job_count, args.keep, inspect_output
        ):
            results.append(result)
            progress(len(results), len(selected_cases))
    return results


def _test_vectors(args: argparse.Namespace, command: DecoderCommand | None) -> list[CaseResult]:
    if args.reference or args.report:
        raise ArgumentError("--reference and --report require a FILE")
    selected_cases = _select_cases(cases.load_vector_cases(), args.only)
    _prepare_outputs(args, cases.VECTOR_DIRECTORY.iterdir(), selected_cases)
    return _run_cases(args, selected_cases, command or BuiltInDecoder(args.backend))


def _test_file(
    args: argparse.Namespace, command: DecoderCommand | None
) -> tuple[list[CaseResult], Scores | None]:
    """Return the results, and the scores against --reference if it was provided."""
    if command is None:
        raise ArgumentError("a FILE needs --decoder; lfnf-info --verify checks a file")
    scores = None

    def score_whole_field(case: Case, output: DecoderOutput, result: CaseResult) -> None:
        nonlocal scores
        if case.request or output.pixels is None or not result.checks:
            return
        fields = reference, wrap_as_source(output.pixels, case.bit_depth)
        scores = lfnf.score(*fields) if args.reference else result.scores
        if args.report and scores:
            titles = files.get_display_name(args.reference or "the built-in decoder"), case.name
            score_output.write_report(args.report, scores, fields, titles, args.force)

    with lfnf.open(args.file, backend=args.backend) as field:
        reference = lfnf.read(args.reference or field, **source_flags.get_read_options(args))
        selected_cases = _select_cases(cases.create_file_cases(args.file, field), args.only)
        if (args.reference or args.report) and all(case.request for case in selected_cases):
            raise ArgumentError(f"--reference and --report need --only to match {args.file.name}")
        check_comparable(reference, field)
        _prepare_outputs(args, [*field.input_paths, *reference.input_paths], selected_cases)
        results = _run_cases(args, selected_cases, command, score_whole_field)
    return results, scores if args.reference else None


def _run_conformance(args: argparse.Namespace) -> None:
    if args.vectors:
        print(cases.VECTOR_DIRECTORY)
        return
    if args.list:
        _list_cases(args)
        return
    default_timeout = FILE_TIMEOUT_SECONDS if args.file else VECTOR_TIMEOUT_SECONDS
    timeout = default_timeout if args.timeout is None else args.timeout
    command = None if args.decoder is None else DecoderCommand(args.decoder, timeout)
    if args.file:
        results, scores = _test_file(args, command)
    else:
        results, scores = _test_vectors(args, command), None
    if args.junit:
        with files.create_file(args.junit, args.force) as temporary_path:
            temporary_path.write_bytes(reporting.format_junit(results))
    counts = reporting.count_statuses(results)
    if args.json:
        document = {
            "passed": counts["pass"] > 0 and counts["fail"] == 0,
            "cases": list(map(reporting.serialise_result, results)),
            "reference": scores and scores.as_json(),
        }
        print(json.dumps(document))
    else:
        print("\n".join(map(escape_control_characters, reporting.format_table(results))))
        if scores:
            print("\nAgainst the reference:", scores, sep="\n")
    if counts["fail"]:
        raise CheckFailedError(f"{counts['fail']} of {len(results)} cases failed")
    if not counts["pass"]:
        raise CheckFailedError("every case was skipped")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or `sys.argv`, and return its exit status."""
    return _create_parser().run_command(_run_conformance, argv)


if __name__ == "__main__":
    sys.exit(main())
