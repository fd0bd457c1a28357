"""The report file of scores, for lfnf-score and lfnf-conform."""

from collections.abc import Sequence

import lfnf
from lfnf.common import files
from lfnf.metrics.report import format_report
from lfnf.metrics.scores import Scores

REPORT_SUFFIXES = (".html", ".htm")


def check_report_path(path: files.StrPath, fields: Sequence[lfnf.Source], force: bool) -> None:
    """Raise `LfnfError` if `path` is an input, not HTML, unwritable, or needs `force`."""
    input_paths = (input_path for field in fields for input_path in field.input_paths)
    files.InputFiles(input_paths).check_outputs([path])
    files.check_suffix(path, REPORT_SUFFIXES, "--report")
    files.check_writable(path, force)


def write_report(
    path: files.StrPath,
    scores: Scores,
    fields: tuple[lfnf.Source, lfnf.Source],
    titles: tuple[str, str],
    force: bool,
) -> None:
    """Write the HTML report to `path`. `fields` and `titles` are (reference, test) pairs."""
    check_report_path(path, fields, force)
    with files.create_file(path, force) as temporary_path:
        temporary_path.write_text(format_report(scores, fields, titles), "utf-8", "replace")
