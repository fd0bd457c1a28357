"""Protection of the inputs of a command or a call from its outputs."""

import os
from collections.abc import Hashable, Iterable

from lfnf.common.files.paths import StrPath
from lfnf.errors import AccessError


def _get_file_identity(path: StrPath) -> Hashable | None:
    """Return a value that all names of a file share, or None if `path` names no file."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    # st_ino identifies a file only if it is not zero, which it is on some network drives.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


class InputFiles:
    """A set of files, compared by identity: links and other spellings of a path match too."""

    def __init__(self, paths: Iterable[StrPath]) -> None:
        self._paths = {_get_file_identity(path): path for path in paths}
        self._paths.pop(None, None)

    def check_outputs(self, output_paths: Iterable[StrPath]) -> None:
        """Raise AccessError if one of `output_paths` is an input."""
        for path in output_paths:
            if (input_path := self._paths.get(_get_file_identity(path))) is not None:
                is_same_name = os.path.abspath(path) == os.path.abspath(input_path)
                alias = "" if is_same_name else f" {os.fspath(input_path)}"
                raise AccessError(f"cannot write {os.fspath(path)}: it is the input{alias}")
