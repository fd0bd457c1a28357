"""Names of inputs, outputs and sidecar files."""

import hashlib
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from lfnf.common.urls import is_url, redact_url
from lfnf.errors import ArgumentError

StrPath = str | os.PathLike[str]
MAX_NAME_BYTES = 255  # of a file name, on the common file systems


def is_directory_path(path: StrPath) -> bool:
    """Return whether `path` is an existing directory or ends with a separator."""
    return os.path.isdir(path) or os.fspath(path).endswith(("/", os.sep))


def get_display_name(source: str) -> str:
    """Return the last component of a path or a URL. The others may be private."""
    if is_url(source):
        return posixpath.basename(redact_url(source).rstrip("/"))
    return os.path.basename(os.path.abspath(redact_url(source)))


def check_local_path(path: StrPath, parameter_name: str) -> None:
    """Reject a URL before `Path` collapses its slashes, after which it cannot be redacted."""
    if is_url(text := os.fspath(path)):
        raise ArgumentError(f"{parameter_name} must be a local path, not {redact_url(text)}")


def check_suffix(path: StrPath, suffixes: Sequence[str], parameter_name: str) -> None:
    """Reject a `path` whose suffix names a format other than `suffixes`. It may have none."""
    suffix = Path(path).suffix.lower()
    if suffix[1:2].isalpha() and suffix not in suffixes:  # "scene-0.5" has no suffix
        raise ArgumentError(f"{parameter_name} writes a {suffixes[0]} file, not a {suffix} file")


def get_sidecar_path(output_path: Path, suffix: str) -> Path:
    """Return `.NAME` + `suffix` beside `output_path`, with a digest for a NAME that is too long."""
    name = f".{output_path.name}{suffix}"
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        digest = hashlib.sha256(os.fsencode(output_path.name)).hexdigest()
        name = f".{output_path.name[:32]}-{digest[:32]}{suffix}"
    return output_path.with_name(name)
