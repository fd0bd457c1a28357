"""The text of CSV cells: numbers as spreadsheets format them, and text that is not a formula."""

import math
import re
import unicodedata

DECIMAL_MARKS = (".", ",")
# A spreadsheet evaluates a cell that begins with one of these, or with its full-width form.
_FORMULA_PREFIXES = (*"=+-@", *(chr(ord(character) + 0xFEE0) for character in "=+-@"))
_MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null")
_NEUTRAL_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\u2009\u2019"
_NUMBER_PATTERNS = {
    decimal_mark: re.compile(
        rf"""
        (?P<sign> [-+\N{{MINUS SIGN}}]? )
        (?P<integer> \d* | [1-9]\d{{0,2}} (?P<separator> [{other_mark}{_NEUTRAL_GROUP_SEPARATORS}] )
            (?: \d{{2,3}} (?P=separator) )* \d{{3}} )
        (?: [{decimal_mark}] (?P<fraction> \d* ) )?
        (?P<exponent> e [-+]? \d+ )?
        \s* (?: db | (?P<percent> % ) )?
        """,
        re.VERBOSE | re.IGNORECASE,
    )
    for decimal_mark, other_mark in (".,", ",.")
}


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty, or a placeholder such as "n/a"."""
    return cell.lower() in _MISSING_VALUES


def parse_number(cell: str) -> dict[str, float]:
    """Return the finite value of `cell` under each of `DECIMAL_MARKS` that makes it a number."""
    cell, values = cell.removeprefix("'"), {}  # an apostrophe marks a number stored as text
    if cell.startswith("(") and cell.endswith(")"):  # a spreadsheet's form of a negative number
        cell = f"-{cell[1:-1]}"
    for decimal_mark, pattern in _NUMBER_PATTERNS.items():
        match = pattern.fullmatch(cell)
        if match and (match["integer"] or match["fraction"]):
            digits = re.sub(r"\D", "", match["integer"])
            value = float(f"{digits}.{match['fraction'] or ''}{match['exponent'] or ''}")
            value /= 100 if match["percent"] else 1
            if math.isfinite(value):
                values[decimal_mark] = value if match["sign"] in ("", "+") else -value
    return values


def normalise_label(text: str) -> str:
    """Return `text` with composed accents, which macOS and some file systems decompose."""
    return unicodedata.normalize("NFC", text)


def _needs_escape(text: str) -> bool:
    unquoted = text.lstrip("'")
    return unquoted.startswith(_FORMULA_PREFIXES) or unquoted != unquoted.strip()


def escape_text(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`, or `unescape_text` strip it."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_text(cell: str) -> str:
    """Return the text that `escape_text` wrote as `cell`. Any other cell loses its padding."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell[1:]) else cell.strip()
