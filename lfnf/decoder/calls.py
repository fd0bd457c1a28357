"""Cancellation and error translation for the public methods of an open file."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Protocol

from lfnf.container.cancellation import cancel_predicate
from lfnf.errors import (
    CLOSED_MESSAGE,
    AccessError,
    LfnfError,
    add_source_name,
    convert_memory_error,
)


class OpenFile(Protocol):
    source_name: str | None
    _is_closed: bool


def translate_error(file: OpenFile, error: LfnfError | MemoryError) -> LfnfError:
    """Return the error to raise, with the file's name in its message."""
    if isinstance(error, MemoryError):
        error = convert_memory_error(error)
    elif file._is_closed and error.source_name is None:  # close() ran during the call
        error = AccessError(CLOSED_MESSAGE)
    return add_source_name(error, file.source_name)


def guard_call[File: OpenFile, **P, Result](
    method: Callable[Concatenate[File, P], Result],
) -> Callable[Concatenate[File, P], Result]:
    """Make `cancel` visible to blocking waits, and pass errors through `translate_error`."""

    @wraps(method)
    def call_guarded(file: File, /, *arguments: P.args, **keywords: P.kwargs) -> Result:
        cancel: Any = keywords.get("cancel")
        token = cancel_predicate.set(None if cancel is None else cancel.is_set)
        try:
            return method(file, *arguments, **keywords)
        except (LfnfError, MemoryError) as error:
            raise translate_error(file, error) from error.__cause__
        finally:
            cancel_predicate.reset(token)

    return call_guarded
