"""Moving complete files from a staging directory to their paths.

A symbolic link at an output path is replaced like a file. Its target is never written.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lfnf.common.files.failures import translate_write_errors
from lfnf.common.files.paths import StrPath
from lfnf.common.files.staging import create_staging_directory
from lfnf.errors import AccessError


def _create_exists_error(path: Path) -> AccessError:
    return AccessError(f"{path} exists; --force (force=True) replaces it")


def _check_target(path: Path, can_replace: bool) -> None:
    with translate_write_errors(path):
        try:
            path.lstat()  # unlike exists(), it reports a name that is too long
        except FileNotFoundError:
            return
    # /dev/stdout is a link to a regular file when the output is redirected.
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        file_type = "directory" if path.is_dir() else "special file"
        raise AccessError(f"cannot write {path}: it is a {file_type}")
    if not can_replace:
        raise _create_exists_error(path)


def check_writable(path: StrPath, force: bool) -> None:
    """Raise now the AccessError that `create_file` would raise after long work."""
    _check_target(Path(path), force)
    with translate_write_errors(path), create_staging_directory(Path(path).parent):
        pass


def _copy_permissions(old_path: Path, new_path: Path) -> None:
    """Copy the group, the mode and, on Linux, the access control list."""
    old_status = old_path.stat()
    if new_path.stat().st_gid != old_status.st_gid:
        with suppress(OSError):  # the user may not be in that group
            os.chown(new_path, -1, old_status.st_gid)
    shutil.copystat(old_path, new_path)
    os.utime(new_path)
    if new_path.stat().st_gid != old_status.st_gid:
        new_path.chmod(stat.S_IMODE(old_status.st_mode) & ~stat.S_IRWXG)


def _publish_exclusively(temporary_path: Path, path: Path) -> None:
    """Create `path`. Of several concurrent writers, all but one get an AccessError."""
    try:
        try:
            os.link(temporary_path, path)
            return
        except FileExistsError:
            raise
        except OSError:  # FAT and many network file systems have no hard links
            path.touch(exist_ok=False)
    except FileExistsError:
        raise _create_exists_error(path) from None
    try:
        temporary_path.replace(path)
    except BaseException:
        path.unlink()
        raise


def _publish(temporary_paths: Mapping[Path, Path], replaceable_paths: Collection[Path]) -> None:
    """Move each value of `temporary_paths` to its key. A failure removes the files it created."""
    replaced_paths, created_paths = [], []
    for path, temporary_path in temporary_paths.items():
        _check_target(path, path in replaceable_paths)
        if path.exists():
            with translate_write_errors(path):
                _copy_permissions(path, temporary_path)
    try:
        for path, temporary_path in temporary_paths.items():
            if path in replaceable_paths:
                replaced_paths.append(path)
                continue
            with translate_write_errors(path):
                _publish_exclusively(temporary_path, path)
            created_paths.append(path)
        for path in replaced_paths:  # last, as this cannot be undone
            with translate_write_errors(path):
                temporary_paths[path].replace(path)
    except BaseException:
        for path in created_paths:
            with suppress(OSError):
                path.unlink()
        raise


@contextmanager
def create_files(
    paths: Sequence[Path], replaceable_paths: Collection[Path]
) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, which share a directory, then publish them."""
    for path in paths:
        _check_target(path, path in replaceable_paths)
    with (
        translate_write_errors(paths[0]),
        create_staging_directory(paths[0].parent) as staging_directory,
    ):
        temporary_paths = {path: staging_directory / str(i) for i, path in enumerate(paths)}
        yield list(temporary_paths.values())
        for temporary_path in temporary_paths.values():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        _publish(temporary_paths, replaceable_paths)


@contextmanager
def create_file(path: StrPath, force: bool) -> Iterator[Path]:
    """Yield a temporary path to write, which becomes `path` if the block succeeds."""
    paths = [Path(path)]
    with create_files(paths, paths if force else ()) as [temporary_path]:
        yield temporary_path


@contextmanager
def create_directory_files(directory: Path, names: Sequence[str], force: bool) -> Iterator[Path]:
    """Yield a temporary directory to write `names` in, then publish them in `directory`.

    The other files of an existing `directory` stay.
    """
    paths = [directory / name for name in names]
    if os.path.lexists(directory) and not directory.is_dir():
        raise AccessError(f"cannot write views into {directory}: it is not a directory")
    for path in paths:
        _check_target(path, force)
    parent = directory if directory.is_dir() else directory.parent
    with translate_write_errors(directory), create_staging_directory(parent) as staging_directory:
        yield staging_directory
        if not directory.is_dir():
            try:
                staging_directory.rename(directory)  # fails if another writer has filled it
                return
            except OSError:
                if not directory.is_dir():
                    raise
        temporary_paths = {path: staging_directory / path.name for path in paths}
        _publish(temporary_paths, temporary_paths if force else ())
