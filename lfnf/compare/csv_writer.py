"""Writing a CSV file in which text stays text."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence

from lfnf.compare.cells import escape_text

CSV_SUFFIXES = (".csv",)
SIGNIFICANT_DIGITS = 8  # the metrics are computed in float32

type Cell = str | float | None
type Record = Mapping[str, Cell]


def _convert_cell(value: Cell) -> Cell:
    if isinstance(value, str):
        return escape_text(value)
    if isinstance(value, float) and not value.is_integer():
        value = None if math.isnan(value) else float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def encode_table(columns: Sequence[str], records: Iterable[Record]) -> bytes:
    """Return a UTF-8 CSV file. A value that is absent, None or NaN is an empty cell."""
    file = io.StringIO()
    csv.writer(file).writerow(map(escape_text, columns))
    csv.writer(file, quoting=csv.QUOTE_STRINGS).writerows(
        [_convert_cell(record.get(column)) for column in columns] for record in records
    )
    text = file.getvalue()
    # Excel needs a byte order mark to recognise UTF-8, but other programs are better without one.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")
