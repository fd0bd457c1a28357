"""Reading a CSV file as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from lfnf.common import files
from lfnf.compare.cells import is_missing_value, parse_number, unescape_text
from lfnf.compare.columns import normalise_column_name
from lfnf.compare.tables import Row, Table
from lfnf.errors import AccessError, ArgumentError, SourceError

DELIMITERS = ",;\t|"
_UNICODE_ENCODINGS = ["utf_8", "utf_16", "utf_32"]  # a code page cannot be told from its bytes
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")
_UNIT = re.compile(r"[(\[].*[)\]]|db|b|bytes?|bpp|bits?/pixel|%|s", re.IGNORECASE)

type Record = tuple[int, list[str]]  # the line number, and the cells


@dataclass(frozen=True)
class CsvOptions:
    """What a file may leave ambiguous. None takes it from the file."""

    encoding: str | None = None
    decimal_mark: str | None = None


def _read_text(path: Path, encoding: str | None) -> str:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise SourceError(f"{path} is a workbook; save its sheet as CSV")
    try:
        if encoding is not None:
            return path.read_bytes().decode(encoding)
        matches = charset_normalizer.from_path(
            path, threshold=1, cp_isolation=_UNICODE_ENCODINGS, preemptive_behaviour=False
        )
    except OSError as error:
        raise AccessError(f"cannot read {path}: {error.strerror or error}") from error
    except LookupError as error:
        raise ArgumentError(f"--encoding {encoding!r} is not a text encoding") from error
    except UnicodeError as error:
        raise SourceError(f"{path} is not text in --encoding {encoding}: {error}") from error
    if (match := matches.best()) is None:
        raise SourceError(
            f"{path} is not Unicode text; give its --encoding, such as cp1252 or mac-roman"
        )
    return str(match)


def _iterate_records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Record]:
    """Yield the records that are not empty."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for record in reader:
            if any(cells := list(map(unescape_text, record))):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise SourceError(f"{path}, line {line_number}: check its quotes: {error}") from error


def _find_header(
    path: Path, text: str, expected_columns: Collection[str]
) -> tuple[str, int, list[str]] | None:
    """Return the delimiter, the line number and the names of the header.

    It is the first of the widest records that name an expected column, so titles are passed over.
    """
    candidates = (
        (delimiter, line_number, names)
        for delimiter in DELIMITERS
        for line_number, cells in _iterate_records(path, text, delimiter, strict=False)
        if not set(names := list(map(normalise_column_name, cells))).isdisjoint(expected_columns)
    )
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[2])), default=None)


def _is_annotation(cells: list[str]) -> bool:
    """Return whether a record after the data is a note, or a spreadsheet's row of totals."""
    label, *others = filter(None, cells)
    if not others:
        return not parse_number(label)
    return label.casefold().rstrip(":") in _SUMMARY_LABELS and all(
        is_missing_value(cell) or parse_number(cell) for cell in others
    )


def read_table(
    source: files.StrPath, expected_columns: Collection[str], flag: str | None, options: CsvOptions
) -> Table:
    """Read the CSV file at `source`, whose header has one of the normalised `expected_columns`.

    `flag` names another such column, if any flag does. Raises `AccessError` if the file cannot be
    read, `SourceError` if it is not such a table, and `ArgumentError` for an unknown encoding.
    """
    files.check_local_path(source, "a CSV file")
    text = _read_text(path := Path(source), options.encoding)
    if (header := _find_header(path, text, expected_columns)) is None:
        hint = f"; {flag} names another" if flag else ""
        raise SourceError(
            f"{path} has no header with a column named {' or '.join(expected_columns)}{hint}"
        )
    delimiter, header_line_number, names = header
    columns = list(filter(None, names))
    if repeated_names := [name for name in columns if columns.count(name) > 1]:
        raise SourceError(
            f"{path}, line {header_line_number}: two columns are named {repeated_names[0]}"
        )
    records = [
        (line_number, cells)
        for line_number, cells in _iterate_records(path, text, delimiter, strict=True)
        if line_number > header_line_number and list(map(normalise_column_name, cells)) != names
    ]
    if records and all(is_missing_value(cell) or _UNIT.fullmatch(cell) for cell in records[0][1]):
        del records[0]  # a row of units
    while records and _is_annotation(records[-1][1]):
        records.pop()
    if not records:
        raise SourceError(f"{path} has no rows below its header")
    rows = []
    for line_number, cells in records:
        location = f"{path}, line {line_number}"
        if any(cells[len(names) :]):
            raise SourceError(
                f"{location} has {len(cells)} cells, but the header has {len(names)}; "
                f"a cell that contains {delimiter!r} needs quotes"
            )
        cells_by_name = dict(zip(names, cells, strict=False))
        rows.append(Row(location, {name: cells_by_name.get(name, "") for name in columns}))
    return Table(path, columns, rows, delimiter, options.decimal_mark)
