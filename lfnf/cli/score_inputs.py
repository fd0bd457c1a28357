"""The tests of lfnf-score: the flags that each is read with, and the size of its coded form."""

import argparse
import math
import shlex
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import lfnf
from lfnf.cli import source_flags
from lfnf.cli.parser import CommandParser
from lfnf.common.urls import is_url, redact_url
from lfnf.compare.score_table import Rate
from lfnf.container.byte_sources import open_byte_source
from lfnf.container.limits import Limits
from lfnf.container.reader import BlockReader
from lfnf.errors import ArgumentError, name_errors
from lfnf.metrics.access import compute_access_fractions
from lfnf.metrics.comparison import check_comparable
from lfnf.metrics.psnr import compute_squared_errors
from lfnf.sources.options import ReadOptions
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.reading import is_lfnf_source, is_video_source

DECODED_FORMAT = "views"  # the format of a test that is not a bitstream
_NO_SELECTION: ReadOptions = {"views": None, "crop": None, "scale": None}


@dataclass(frozen=True)
class TestInput:
    """One TEST of the command."""

    path: str
    format_name: str  # "lfnf", the suffix of a coded video, or DECODED_FORMAT
    options: ReadOptions
    source: lfnf.Source

    @property
    def name(self) -> str:
        """The path, or the URL without its credentials."""
        return redact_url(self.path)


def _parse_test_flags(flags: str) -> ReadOptions:
    parser = CommandParser("lfnf-score --test-flags", "", "")
    source_flags.add_flags(parser)
    try:
        argv = shlex.split(flags)
    except ValueError as error:
        raise ArgumentError(f"--test-flags: {error}") from error
    return source_flags.get_read_options(parser.parse_args(argv))


def _list_test_options(args: argparse.Namespace) -> list[ReadOptions]:
    if len(args.test_flags) > 1:
        check_one_for_each_test("--test-flags", args.test_flags, args.tests)
        return list(map(_parse_test_flags, args.test_flags))
    is_lfnf = list(map(is_lfnf_source, args.tests))
    lfnf_options: ReadOptions = {}
    if not args.test_flags:
        options = source_flags.get_read_options(args)
    else:
        options = _parse_test_flags(args.test_flags[0])
        # Among other tests, a .lfnf file declares its own layout.
        selection: ReadOptions = {
            "views": options["views"],
            "crop": options["crop"],
            "scale": options["scale"],
        }
        lfnf_options = options if all(is_lfnf) else selection
    return [lfnf_options if is_lfnf_test else options for is_lfnf_test in is_lfnf]


def check_one_for_each_test(flag: str, values: list[str], tests: list[str]) -> None:
    """Raise `ArgumentError` unless `flag` has as many `values` as there are `tests`."""
    if len(values) != len(tests):
        raise ArgumentError(
            f"{flag} needs one value for each of the {len(tests)} tests, not {len(values)}"
        )


def _open_test(path: str, options: ReadOptions, reference: lfnf.Source) -> TestInput:
    options = options | {"check": False}  # views that are out of place are damage to measure
    format_name = "lfnf" if is_lfnf_source(path) else DECODED_FORMAT
    if is_video_source(path):
        if not options.get("grid") and not options.get("views"):
            options["grid"] = reference.shape[:2]
        if options.get("bit_depth") is None:
            options["bit_depth"] = reference.bit_depth
        if (suffix := Path(path).suffix.lower()) != ".y4m":
            format_name = suffix[1:] or "video"
    return TestInput(path, format_name, options, lfnf.read(path, **options))


def open_tests(args: argparse.Namespace, reference: lfnf.Source) -> list[TestInput]:
    """Open every test, so that one that does not match `reference` fails before any scoring."""
    tests = []
    for path, options in zip(args.tests, _list_test_options(args), strict=True):
        tests.append(test := _open_test(path, options, reference))
        with name_errors(f"{redact_url(args.reference)} and {test.name}"):
            check_comparable(reference, test.source)
    return tests


def has_serpentine_order(test: TestInput, reference: lfnf.Source) -> bool:
    """Return whether `test` is a video without --order whose second row of views is reversed."""
    if test.options.get("order") or min(reference.shape[:2]) < 2 or not is_video_source(test.path):
        return False
    channels = np.s_[..., : min(reference.shape[4], test.source.shape[4])]
    view, depths = test.source[1, 0][channels], (reference.bit_depth, test.source.bit_depth)
    first_error, last_error = (
        compute_squared_errors(reference[1, col][channels], view, *depths).mean() for col in (0, -1)
    )
    return bool(last_error < first_error)


def list_bitstream_files(bitstream: str) -> list[Path]:
    """Return the file at `bitstream`, or the files below that directory, less hidden ones."""
    if is_url(bitstream):
        raise ArgumentError(f"--bitstreams must be local paths, not {redact_url(bitstream)}")
    with translate_read_errors(path := Path(bitstream)):
        path.stat()
        entries = path.rglob("[!.]*") if path.is_dir() else [path]
        paths = [entry for entry in entries if entry.is_file() and entry.stat().st_size]
    if not paths:
        raise ArgumentError(f"--bitstreams: {bitstream} is empty")
    return paths


def measure_rate(test: TestInput, bitstream_files: list[Path] | None) -> Rate | None:
    """Return the size of a .lfnf file, of `bitstream_files` or of a coded video; or else None.

    The pixels are those of the whole test, even if only a part of it is scored.
    """
    if test.format_name == "lfnf":
        with closing(open_byte_source(test.path)) as source, name_errors(source.name):
            file_index = BlockReader(source, Limits(), partial=False).file_index
        pixel_count = math.prod(file_index.header.shape[:4])
        return Rate(file_index.file_bytes, pixel_count, compute_access_fractions(file_index))
    if bitstream_files is None:
        if test.format_name == DECODED_FORMAT:
            return None
        bitstream_files = [Path(test.path)]
    shape = test.source.shape
    if any(map(test.options.get, _NO_SELECTION)):
        shape = lfnf.read(test.path, **test.options | _NO_SELECTION).shape
    with translate_read_errors(bitstream_files[0]):
        return Rate(sum(path.stat().st_size for path in bitstream_files), math.prod(shape[:4]))
