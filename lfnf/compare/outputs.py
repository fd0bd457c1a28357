"""Writing the tables and plots of a command, all of them or none."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from lfnf.common import files


def check_outputs(
    paths: Iterable[files.StrPath], input_paths: Iterable[files.StrPath], force: bool
) -> None:
    """Raise `LfnfError` if one of `paths` is an input or a URL, is unwritable, or needs `force`."""
    inputs = files.InputFiles(input_paths)
    for path in paths:
        files.check_local_path(path, "an output")
        inputs.check_outputs([path])
        files.check_writable(path, force)


def write_outputs[Path: files.StrPath](contents: Mapping[Path, bytes], force: bool) -> None:
    """Write each value of `contents` to its key. No file appears until all are written."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(files.create_file(path, force)).write_bytes(content)
