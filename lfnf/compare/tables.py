"""A table of text cells, and the conversion of its columns to numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lfnf.compare.cells import is_missing_value, normalise_label, parse_number
from lfnf.errors import SourceError


@dataclass(frozen=True)
class Row:
    """One record of a CSV file."""

    location: str  # for messages: the path and the line number
    cells: Mapping[str, str]  # by normalised column name


def _find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that are the only possible one for some cell."""
    return {mark for values in map(parse_number, cells) if len(values) == 1 for mark in values}


@dataclass(frozen=True)
class Table:
    """The records of the CSV file at `path`, each with a cell for each of `columns`."""

    path: Path
    columns: Sequence[str]  # normalised
    rows: Sequence[Row]
    delimiter: str
    decimal_mark: str | None  # the user's; otherwise the cells decide

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return _find_decimal_marks(cell for row in self.rows for cell in row.cells.values())

    def _parse_cell(self, row: Row, column: str, decimal_marks: set[str]) -> float:
        if is_missing_value(cell := row.cells[column]):
            return math.nan
        values = parse_number(cell)
        if self.decimal_mark is not None:
            values = {mark: values[mark] for mark in values.keys() & {self.decimal_mark}}
        if not values:
            condition = f" with --decimal {self.decimal_mark}" if self.decimal_mark else ""
            raise SourceError(f"{row.location}: {column} must be a number{condition}, not {cell!r}")
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if len(decimal_marks) == 1:
            return values[next(iter(decimal_marks))]
        if not decimal_marks and self.delimiter == "," and "." in cell:
            return values["."]
        raise SourceError(
            f"{row.location}: {column} {cell!r} is ambiguous: give --decimal . to read it as "
            f"{values['.']:.12g}, or --decimal , for {values[',']:.12g}"
        )

    def parse_numbers(self, column: str) -> list[float]:
        """Return the value of `column` in each row, or NaN where it is missing.

        A cell such as "1,234" takes its decimal mark from the column's other cells, or else from
        the table's. Raises `SourceError` if they do not settle it, or if a cell is not a number.
        """
        marks = _find_decimal_marks(row.cells[column] for row in self.rows) or self._decimal_marks
        return [self._parse_cell(row, column, marks) for row in self.rows]

    def get_labels(self, column: str) -> list[str | None]:
        """Return the text of `column` in each row, or None if the table lacks that column.

        Raises `SourceError` for an empty cell, as below a merged one.
        """
        if column not in self.columns:
            return [None] * len(self.rows)
        for row in self.rows:
            if not row.cells[column]:
                raise SourceError(f"{row.location}: {column} is empty; every row needs its own")
        return [normalise_label(row.cells[column]) for row in self.rows]


def list_shared_columns(tables: Sequence[Table]) -> list[str]:
    """Return the columns that all of `tables` have, in the order of the first."""
    return [name for name in tables[0].columns if all(name in table.columns for table in tables)]
