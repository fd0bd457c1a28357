"""The definition of a vector, from which its files and its manifest entry are written."""

from collections.abc import Callable
from dataclasses import dataclass

from lfnf.conformance.requests import Request
from tools.vectors.drafts import EditableFile


@dataclass(frozen=True)
class ValidVector:
    name: str
    about: str
    file: bytes | EditableFile | Callable[[], bytes]  # a function if it is slow to build
    inside: tuple[int, ...] = ()  # the rules whose bounds it meets exactly
    requests: dict[str, Request] | None = None  # by default, only the whole light field
    has_every_request: bool = False  # rays, a view, a region and prefixes, too


@dataclass(frozen=True)
class InvalidVector:
    rule: int
    clause: str  # the part of the rule that it breaks; it ends the name
    file: bytes | EditableFile
    also: tuple[int, ...] = ()  # other rules, which no file with this defect can satisfy
    is_prefix: bool = False  # whether the decoder is asked to accept a prefix

    @property
    def name(self) -> str:
        return f"invalid-{self.rule:02}-{self.clause}".removesuffix("-")


type Vector = ValidVector | InvalidVector
