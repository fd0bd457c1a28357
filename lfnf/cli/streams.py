"""Standard output and standard error of the commands."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

from lfnf.common.urls import redact_urls


class StdoutError(Exception):
    """Not an OSError or an LfnfError, so that nothing takes it for the failure of a file."""


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that names and metadata cannot control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _discard_output(stream: TextIO) -> None:
    """Prevent a second failure when the interpreter flushes `stream` at exit."""
    with suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def print_error(message: str) -> None:
    """Print one line to standard error, without control characters or a URL's credentials."""
    try:
        print(escape_control_characters(redact_urls(message)), file=sys.stderr, flush=True)
    except OSError:  # the terminal may be closed
        _discard_output(sys.stderr)


class _GuardedStdout:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _discard_output(self._stream)
            raise StdoutError(f"cannot write standard output: {error.strerror or error}") from error

    def write(self, text: str) -> int:
        with self._convert_errors():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._convert_errors():
            self._stream.flush()


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Raise StdoutError for a failed write in the block, or in the flush at its end."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # sys.stdout is None if the descriptor was closed.
    with redirect_stdout(_GuardedStdout(sys.stdout or io.StringIO())) as stdout:
        try:
            yield
        finally:
            stdout.flush()
