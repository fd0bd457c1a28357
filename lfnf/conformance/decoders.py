"""The decoders under test: the built-in decoder, or an external command."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np

from lfnf.common.array_types import Array
from lfnf.conformance.requests import Request, render_request
from lfnf.decoder import light_field
from lfnf.errors import (
    ArgumentError,
    CancelledError,
    CorruptError,
    LfnfError,
    LimitError,
    MalformedError,
    UnsupportedError,
)

# A command's exit status for an invalid file: EX_DATAERR of sysexits.h. An uncaught exception of
# Python or Node.js gives 1, so that cannot mean a refusal.
EXIT_REJECTED = 65
EXIT_ABOVE_LEVEL = 3  # a command's exit status for a file above its level
MAX_TIMEOUT_SECONDS = 1e9  # excludes infinity, and values that overflow the system's timers
MAX_LOG_BYTES = 1 << 20  # in memory for each case; a command in an endless loop may print gigabytes
MAX_DETAIL_CHARACTERS = 300  # of the log's last line

# The files in the directory of one run.
INPUT_NAME = "input.lfnf"
REQUEST_NAME = "request.json"
OUTPUT_NAME = "output.npy"
LOG_NAME = "decoder.log"
_FILE_NAMES = {"{input}": INPUT_NAME, "{request}": REQUEST_NAME, "{output}": OUTPUT_NAME}
_PLACEHOLDER_PATTERN = re.compile("|".join(map(re.escape, _FILE_NAMES)))


class DecoderStatus(Enum):
    """How a decoder's run ended. The values appear in the results."""

    DECODED = "decoded"
    REJECTED = "refused"
    ABOVE_LEVEL = "reported a file above its level"
    FAILED = "failed"


@dataclass(frozen=True)
class DecoderOutput:
    """The outcome of one run of a decoder."""

    status: DecoderStatus
    pixels: Array | None = None  # present if `status` is DECODED
    detail: str = ""
    log: str = ""  # a command's standard error and standard output


def _quote_command(arguments: Sequence[str]) -> str:
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


@dataclass(frozen=True)
class BuiltInDecoder:
    """The package's own decoder, on `backend`."""

    backend: str = "auto"
    accepts_requests = True

    def decode_file(self, run_directory: Path, request: Request) -> DecoderOutput:
        """Decode `request` from the input in `run_directory`. An `LfnfError` becomes the status."""
        path = run_directory / INPUT_NAME
        try:
            with light_field.open(
                path, partial=request.get("partial", False), backend=self.backend
            ) as field:
                return DecoderOutput(DecoderStatus.DECODED, render_request(field, request))
        except LfnfError as error:
            status = DecoderStatus.FAILED
            if isinstance(error, LimitError):
                status = DecoderStatus.ABOVE_LEVEL
            elif isinstance(error, CorruptError | MalformedError | UnsupportedError):
                status = DecoderStatus.REJECTED
            # `path` is a temporary copy, so its name means nothing to the user.
            return DecoderOutput(status, detail=str(error).removeprefix(f"{path}: "))

    def format_command(self, case_name: str, run_directory: Path) -> str:
        """Return a shell command that runs the case `case_name` again."""
        return _quote_command(["lfnf-conform", "--backend", self.backend, "--only", case_name])

    def cancel_runs(self) -> None:
        """Do nothing, since a vector decodes within a second."""


def _read_log(log_path: Path) -> str:
    """Return the text at `log_path`, without its middle if it exceeds `MAX_LOG_BYTES`."""
    with log_path.open("rb") as log_file:
        content = log_file.read(MAX_LOG_BYTES // 2)
        if (omitted_bytes := log_path.stat().st_size - MAX_LOG_BYTES) > 0:
            content += f"\n[{omitted_bytes:,} bytes omitted; --keep saves them]\n".encode()
            log_file.seek(omitted_bytes, os.SEEK_CUR)
        return (content + log_file.read(MAX_LOG_BYTES // 2)).decode(errors="replace")


class DecoderCommand:
    """An external decoder. It runs without a shell, so a path with spaces stays one argument."""

    def __init__(self, template: str, timeout_seconds: float) -> None:
        """Raise `ArgumentError` for a bad timeout, or if `template` lacks {input} or {output}."""
        try:
            arguments = shlex.split(template, posix=os.name != "nt")
        except ValueError as error:
            raise ArgumentError(f"--decoder: {error}") from error
        if os.name == "nt":
            arguments = [argument.strip('"') for argument in arguments]
        if "{input}" not in template or "{output}" not in template:
            raise ArgumentError("--decoder needs {input} and {output} in its command")
        if not 0 < timeout_seconds < MAX_TIMEOUT_SECONDS:
            raise ArgumentError(f"--timeout must be above 0, not {timeout_seconds}")
        self._arguments, self._timeout_seconds = arguments, timeout_seconds
        self.accepts_requests = "{request}" in template
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_cancelled = False

    def cancel_runs(self) -> None:
        """Make the runs in other threads, and any later one, raise `CancelledError`."""
        self._is_cancelled = True
        for process in list(self._processes):
            process.kill()

    def _get_arguments(self, run_directory: Path) -> list[str]:
        return [
            _PLACEHOLDER_PATTERN.sub(lambda match: str(run_directory / _FILE_NAMES[match[0]]), word)
            for word in self._arguments
        ]

    def format_command(self, case_name: str, run_directory: Path) -> str:
        """Return a shell command that runs the decoder on the files in `run_directory`."""
        return _quote_command(self._get_arguments(run_directory))

    def _run_process(self, run_directory: Path) -> int | None:
        """Return the exit status, or None after a timeout. The process group is then killed."""
        arguments = self._get_arguments(run_directory)
        with (run_directory / LOG_NAME).open("wb") as log_file:
            try:
                process = subprocess.Popen(
                    arguments,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    start_new_session=True,
                )
            except OSError as error:
                raise ArgumentError(f"cannot run {arguments[0]}: {error.strerror}") from error
        try:
            self._processes.add(process)
            exit_status = None if self._is_cancelled else process.wait(self._timeout_seconds)
            if self._is_cancelled:
                raise CancelledError("the run was cancelled")
            return exit_status
        except subprocess.TimeoutExpired:
            return None
        finally:
            self._processes.discard(process)
            with suppress(ProcessLookupError, PermissionError):
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
            process.wait()

    def decode_file(self, run_directory: Path, request: Request) -> DecoderOutput:
        """Decode the input and the request in `run_directory`, into a memory map there.

        Raises `ArgumentError` if the command cannot start.
        """
        exit_status = self._run_process(run_directory)
        log = _read_log(run_directory / LOG_NAME)
        last_line = log.strip().rpartition("\n")[2][-MAX_DETAIL_CHARACTERS:]
        if exit_status == EXIT_REJECTED:
            return DecoderOutput(DecoderStatus.REJECTED, detail=last_line, log=log)
        if exit_status == EXIT_ABOVE_LEVEL:
            return DecoderOutput(DecoderStatus.ABOVE_LEVEL, detail=last_line, log=log)
        if exit_status is None:
            detail = f"timed out after {self._timeout_seconds:g} s"
        elif exit_status < 0:
            detail = f"signal {-exit_status}"
        elif exit_status > 0:
            detail = f"exit status {exit_status}, and only {EXIT_REJECTED} is a refusal"
        else:
            with suppress(OSError, ValueError, EOFError):
                pixels = np.lib.format.open_memmap(run_directory / OUTPUT_NAME, mode="r")
                return DecoderOutput(DecoderStatus.DECODED, pixels, log=log)
            detail = "exit status 0, but {output} is not a complete .npy file"
        return DecoderOutput(DecoderStatus.FAILED, detail=detail, log=log)


type Decoder = BuiltInDecoder | DecoderCommand
