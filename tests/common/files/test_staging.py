import errno
import os
import shutil
import time

import filelock
import pytest

from lfnf.common import files
from lfnf.common.files import staging


@pytest.fixture
def abandoned_path(tmp_path):
    """What a killed process leaves: a staging directory whose lock is free."""
    with staging.create_staging_directory(tmp_path) as directory:
        (directory / "view.png").write_text("partial")
        copy = shutil.copytree(
            directory.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("lock")
        )
    (copy / "lock").touch()
    return copy.rename(directory.parent)


def backdate_tree(path):
    old_time = time.time() - 2 * staging.MAX_IDLE_SECONDS
    for entry in (path, *path.rglob("*")):
        os.utime(entry, (old_time, old_time))


def test_a_later_write_removes_the_directory_of_a_terminated_process(tmp_path, abandoned_path):
    files.check_writable(tmp_path / "out", force=False)
    assert not list(tmp_path.iterdir())


def test_directory_of_a_running_process_is_preserved_at_any_age(tmp_path):
    with files.create_file(tmp_path / "first", force=False) as temporary_path:
        temporary_path.write_text("content")
        backdate_tree(tmp_path)
        files.check_writable(tmp_path / "second", force=False)
    assert (tmp_path / "first").read_text() == "content"


@pytest.mark.parametrize("reason", ["another host", "no locks", "not yet locked"])
def test_directory_with_unknown_owner_state_is_preserved_until_idle(
    tmp_path, abandoned_path, monkeypatch, reason
):
    def refuse_lock(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    if reason == "another host":
        monkeypatch.setattr(staging.socket, "gethostname", lambda: "another host")
    elif reason == "no locks":
        monkeypatch.setattr(filelock, "lock_descriptor", refuse_lock)
    else:
        (abandoned_path / "locked").unlink()
    files.check_writable(tmp_path / "out", force=False)
    assert list(tmp_path.iterdir()) == [abandoned_path]
    backdate_tree(abandoned_path)
    files.check_writable(tmp_path / "out", force=False)
    assert not list(tmp_path.iterdir())


def test_only_names_that_lfnf_generates_are_removed(tmp_path):
    for name in (".lfnf-0123456789ab.part", ".lfnf-notes.part"):
        (tmp_path / name).touch()
    backdate_tree(tmp_path)
    files.check_writable(tmp_path / "out", force=False)
    assert os.listdir(tmp_path) == [".lfnf-notes.part"]
