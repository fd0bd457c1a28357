import shutil

import h5py
import numpy as np
import pytest

import lfnf
from tests.sources.patterns import create_pattern

VIEWS = create_pattern(2, 3)
SELECTION = {"flip": "both", "views": (1, 2), "crop": np.s_[:4, :4], "scale": 0.5}


def assert_input_paths(source, expected, **options):
    for result in (
        lfnf.read(source, **options),
        lfnf.read(source, **options, **SELECTION),
        lfnf.read(lfnf.read(source, **options), order="serpentine"),
    ):
        assert sorted(result.input_paths) == sorted(expected)


@pytest.mark.parametrize(("name", "layout"), [("a.npy", None), ("a.h5", None), ("a.png", "mosaic")])
def test_input_paths_of_a_file_are_absolute(tmp_path, monkeypatch, name, layout):
    monkeypatch.chdir(tmp_path)
    lfnf.write(VIEWS, name, layout=layout)
    assert_input_paths(name, [tmp_path / name])


def test_input_paths_of_a_directory_are_its_views_and_sidecars(tmp_path):
    directory = tmp_path / "views"
    lfnf.write(lfnf.read(VIEWS.astype(np.uint16), bit_depth=10), directory)
    (directory / "parameters.cfg").write_text("[meta]\ndisp_min = -1\n")
    expected = list(directory.iterdir())
    (directory / "notes.txt").touch()
    assert_input_paths(directory, expected)
    shutil.make_archive(tmp_path / "views", "zip", directory)
    assert_input_paths(tmp_path / "views.zip", [tmp_path / "views.zip"])


def test_input_paths_of_an_lfnf_file(tmp_path, tiny_file):
    (path := tmp_path / "a.lfnf").write_bytes(tiny_file.data)
    assert_input_paths(path, [path])
    assert_input_paths(lfnf.open(path), [path])


def test_input_paths_of_an_array_are_its_backing_files(tmp_path):
    assert_input_paths(VIEWS, [])
    np.save(tmp_path / "a.npy", VIEWS)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert_input_paths(mapped, [tmp_path / "a.npy"])
    assert_input_paths(np.asarray(mapped)[::-1], [tmp_path / "a.npy"])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        assert_input_paths(file.create_dataset("LF", data=VIEWS), [tmp_path / "a.h5"])
