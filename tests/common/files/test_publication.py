import errno
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf.common import files
from lfnf.errors import AccessError

VIEWS = np.full((2, 2, 8, 8, 3), 99, np.uint8)
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse_link)


def read_tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("name", ["views", "a.npy", "a.h5"])
def test_write_does_not_replace_the_files_of_its_source(name):
    lfnf.write(VIEWS, name)
    expected = read_tree()
    for source in (name, lfnf.read(name, scale=0.25)):
        with pytest.raises(AccessError, match="is the input"):
            lfnf.write(source, Path(name).absolute(), force=True)
    assert read_tree() == expected


@posix
@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_an_input_is_recognised_under_another_name(create_link):
    np.save("a.npy", VIEWS)
    create_link("a.npy", "b.npy")
    with pytest.raises(AccessError, match=r"b\.npy: it is the input .*a\.npy"):
        lfnf.write(np.load("a.npy", mmap_mode="r"), "b.npy", force=True)


@posix
@pytest.mark.parametrize("target", ["thesis.txt", "missing"])
def test_force_replaces_a_symbolic_link_and_not_its_target(target):
    Path("thesis.txt").write_text("original")
    Path("out.lfnf").symlink_to(target)
    with pytest.raises(AccessError, match="exists"):
        files.check_writable("out.lfnf", force=False)
    with files.create_file("out.lfnf", force=True) as temporary_path:
        temporary_path.write_text("new")
    assert read_tree() == {"thesis.txt": b"original", "out.lfnf": b"new"}


@pytest.mark.parametrize("directory_exists", [False, True])
def test_views_published_by_a_concurrent_writer_are_preserved(file_system, directory_exists):
    def write_other_views(done, total):
        if done == total:
            lfnf.write(VIEWS + 1, "views")

    if directory_exists:
        Path("views").mkdir()
    with pytest.raises(AccessError, match="exists"):
        lfnf.write(VIEWS, "views", progress=write_other_views)
    np.testing.assert_array_equal(lfnf.read("views"), VIEWS + 1)
    assert len(read_tree()) == 5


def test_concurrently_created_file_is_preserved_and_publication_rolls_back(
    file_system, monkeypatch
):
    link = os.link

    def link_after_other_writer(source, destination):
        Path("second").write_text("theirs")
        link(source, destination)

    monkeypatch.setattr(os, "link", link_after_other_writer)
    with (
        pytest.raises(AccessError, match="second exists"),
        files.create_files([Path("first"), Path("second")], ()) as temporary_paths,
    ):
        for path in temporary_paths:
            path.write_text("ours")
    assert read_tree() == {"second": b"theirs"}


def test_a_new_file_has_the_default_permissions(file_system):
    Path("reference").write_text("new")
    with files.create_file("out", force=False) as temporary_path:
        temporary_path.write_text("new")
    assert read_tree() == {"reference": b"new", "out": b"new"}
    assert get_mode("out") == get_mode("reference")


@posix
@pytest.mark.parametrize(("name", "file_name"), [("views", "views/view_00_01.png"), ("a.npy",) * 2])
def test_a_private_file_is_private_during_and_after_its_replacement(name, file_name):
    staging_modes = set()

    def record_modes(*_):
        staging_modes.update(map(get_mode, Path().rglob(".lfnf-*.part")))

    lfnf.write(VIEWS, name)
    os.chmod(file_name, 0o600)
    os.utime(file_name, (0, 0))
    lfnf.write(VIEWS + 1, name, force=True, progress=record_modes)
    assert (get_mode(file_name), staging_modes) == (0o600, {0o700})
    assert os.path.getmtime(file_name) > 0


def test_a_name_that_is_too_long_is_reported_before_the_work():
    with pytest.raises(AccessError, match="cannot write nnn"):
        lfnf.write(VIEWS, "n" * 300 + ".npy")
    assert not read_tree()


def test_sidecar_paths_of_long_names_fit_and_differ():
    names = {files.get_sidecar_path(Path("é" * 124 + end), ".checkpoint").name for end in "ab"}
    assert len(names) == 2
    assert all(len(name.encode()) <= 255 for name in names)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://user:pass/word@host/a/scene.lfnf?signature=x", "scene.lfnf"),
        ("https://user:password@host?signature=x", "host"),
        ("a/take?1", "take?1"),
    ],
)
def test_display_name_has_no_credentials(source, expected):
    assert files.get_display_name(source) == expected
