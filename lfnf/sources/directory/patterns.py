"""`--pattern`: the paths of the views, with fields for their indices."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction

from lfnf.errors import ArgumentError
from lfnf.sources.entries import Entry, list_visible_entries
from lfnf.sources.images.decoding import VIEW_CODECS
from lfnf.sources.options import format_option_name

MAX_JOINED_DIGITS = 4  # of each of two adjacent fields that declare no width
_FIELD = re.compile(r"\{(row|col|index)(?::0?([1-9])d?)?\}")
_FIELD_SETS = (["index"], ["col", "row"], ["col"], ["row"])  # each sorted
_WILDCARDS = {"*": "[^/]*?", "?": "[^/]"}

Indices = tuple[int | Fraction, ...]  # (index,) or (row, col)


def _translate_text(text: str) -> str:
    return "".join(_WILDCARDS.get(character) or re.escape(character) for character in text)


def _compile_pattern(pattern: str, default_width: int | None) -> re.Pattern[str]:
    first_text, *tokens = _FIELD.split(pattern)
    expression = _translate_text(first_text)
    for name, width, text in zip(tokens[::3], tokens[1::3], tokens[2::3], strict=True):
        if width := width or default_width:
            number = f"[-+]?[0-9]{{{width}}}|[-+][0-9]{{{max(int(width) - 1, 1)}}}"
        else:
            number = r"[-+]?[0-9]+(?:\.[0-9]+)?"
        expression += f"(?P<{name}>{number}){_translate_text(text)}"
    return re.compile(expression, re.IGNORECASE)


def _iterate_images(directory: Entry, depth: int, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield the relative path and the entry of each image `depth` directories below."""
    for entry in list_visible_entries(directory):
        name = prefix + unicodedata.normalize("NFC", entry.name)
        if depth and entry.is_dir():
            yield from _iterate_images(entry, depth - 1, f"{name}/")
        elif not depth and entry.suffix.lower() in VIEW_CODECS and entry.is_file():
            yield name, entry


def match_pattern(directory: Entry, pattern: str) -> list[tuple[Indices, Entry]]:
    """Return each image below `directory` that matches `pattern`, with its indices.

    Raises `ArgumentError` if `pattern` lacks its fields, or has others.
    """
    pattern = unicodedata.normalize("NFC", pattern)
    names = sorted(name for name, _ in _FIELD.findall(pattern))
    if names not in _FIELD_SETS or re.search(r"\{\w*(:\w*)?\}", _FIELD.sub("", pattern)):
        raise ArgumentError(
            f"{format_option_name('pattern')} must have {{row}} and {{col}}, or {{index}}, "
            f"as in 'take3_{{row}}_{{col}}.png', not {pattern!r}"
        )
    keys = names if names == ["index"] else ["row", "col"]
    images = list(_iterate_images(directory, pattern.count("/")))
    is_joined = re.search(r"\{[a-z]+\}\{[a-z]+\}", pattern)
    for width in range(1, MAX_JOINED_DIGITS + 1) if is_joined else [None]:
        expression = _compile_pattern(pattern, width)
        if matches := [
            (tuple(Fraction(match.groupdict().get(key, 0)) for key in keys), entry)
            for name, entry in images
            if (match := expression.fullmatch(name))
        ]:
            return list(matches)
    return []
