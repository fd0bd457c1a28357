"""The exceptions that lfnf raises, and the functions that add context to their messages."""

from collections.abc import Iterator
from contextlib import contextmanager

CLOSED_MESSAGE = "the light field is closed"


class LfnfError(Exception):
    """Base of all of lfnf's errors. The message is one line that names the cause."""

    source_name: str | None = None  # the path or redacted URL that the message begins with


class MalformedError(LfnfError):
    """The bytes break a rule of the format."""


class CorruptError(LfnfError):
    """A checksum fails, or the file is truncated."""


class UnsupportedError(LfnfError):
    """The file needs a feature that this release does not support."""


class LimitError(LfnfError):
    """The file or the request exceeds a limit."""


class AccessError(LfnfError):
    """A file or a URL cannot be read or written."""


class SourceError(LfnfError):
    """The input is not a light field that can be read without guessing."""


class TargetError(LfnfError):
    """The requested size or quality cannot be reached."""


class ArgumentError(LfnfError, ValueError):
    """An argument has an invalid value."""


class BadIndexError(LfnfError, IndexError):
    """An index or a ray lies outside the light field."""


class MissingExtraError(LfnfError, ImportError):
    """An optional dependency is not installed."""


class CancelledError(LfnfError):
    """The caller cancelled a long call."""


def require(condition: object, rule: str) -> None:
    """Raise `MalformedError`, which quotes the title `rule`, unless `condition` is true."""
    if not condition:
        raise MalformedError(f"malformed file: {rule}")


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Append `location` to a `MalformedError` or an `UnsupportedError` that leaves the block."""
    try:
        yield
    except (MalformedError, UnsupportedError) as error:
        error.args = (f"{error} ({location})",)
        raise


def add_source_name(error: LfnfError, source_name: str | None) -> LfnfError:
    """Prefix the message with `source_name`, unless it has such a prefix already."""
    if source_name is not None and error.source_name is None:
        error.source_name, error.args = source_name, (f"{source_name}: {error}",)
        if isinstance(error, ImportError):  # whose str() is `msg`, not `args`
            error.msg = error.args[0]
    return error


@contextmanager
def name_errors(source_name: str | None) -> Iterator[None]:
    """Apply `add_source_name` to an LfnfError that leaves the block."""
    try:
        yield
    except LfnfError as error:
        add_source_name(error, source_name)
        raise


def convert_memory_error(error: MemoryError) -> LimitError:
    """Return the `LimitError` that reports a failed allocation."""
    return LimitError(f"not enough memory: {str(error) or 'an allocation failed'}")
