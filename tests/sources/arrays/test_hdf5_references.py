import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern

VIEWS = create_pattern(2, 3)


@pytest.fixture
def scene_path(tmp_path, monkeypatch):
    """Return the path for a source in `downloads`, whose parent is the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "downloads").mkdir()
    return tmp_path.resolve() / "downloads" / "scene.h5"


def write_dataset(path, views=VIEWS):
    with h5py.File(path, "w") as file:
        file["LF"] = views


def write_raw(path):
    path.write_bytes(VIEWS.tobytes())


def write_external_storage(path, name):
    with h5py.File(path, "w") as file:
        file.create_dataset("LF", VIEWS.shape, np.uint8, external=[(name, 0, h5py.h5f.UNLIMITED)])


def write_link(path, name):
    with h5py.File(path, "w") as file:
        file["root"] = h5py.ExternalLink(name, "/")
        file["LF"] = h5py.SoftLink("root/LF")


def write_virtual(path, name, dataset_name="LF"):
    layout = h5py.VirtualLayout(VIEWS.shape, np.uint8)
    for row in range(len(VIEWS)):
        layout[row] = h5py.VirtualSource(name, dataset_name, VIEWS.shape)[row]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("LF", layout)


def write_pattern(path, *name_patterns):
    """Map one file of each pattern in turn to each row of views."""
    row_shape, step = (1, *VIEWS.shape[1:]), len(name_patterns)
    space = h5s.create_simple((0, *row_shape[1:]), (h5s.UNLIMITED, *row_shape[1:]))
    properties = h5p.create(h5p.DATASET_CREATE)
    for row, name in enumerate(name_patterns):
        counts = (h5s.UNLIMITED, 1, 1, 1, 1)
        space.select_hyperslab((row, 0, 0, 0, 0), counts, (step, 1, 1, 1, 1), row_shape)
        properties.set_virtual(space, name.encode(), b"LF", h5s.create_simple(row_shape))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"LF", h5t.NATIVE_UINT8, space, dcpl=properties)


def nest_in_virtual(write_reference):
    def write_nested(path, name):
        write_reference(path.with_name("inner.h5"), name)
        write_virtual(path, "inner.h5")

    return write_nested


REFERENCES = {
    "storage": (write_external_storage, write_raw),
    "link": (write_link, write_dataset),
    "virtual": (write_virtual, write_dataset),
    "nested storage": (nest_in_virtual(write_external_storage), write_raw),
    "nested link": (nest_in_virtual(write_link), write_dataset),
    "nested virtual": (nest_in_virtual(write_virtual), write_dataset),
}
parametrize_references = pytest.mark.parametrize(
    ("write_reference", "write_target"), REFERENCES.values(), ids=REFERENCES
)


@parametrize_references
@pytest.mark.parametrize("path_form", ["absolute", "parent", "working directory", "symlink"])
def test_reference_outside_the_directory_is_rejected(
    scene_path, write_reference, write_target, path_form
):
    write_target(target := scene_path.parent.parent / "private")
    name = {"absolute": str(target), "parent": "../private"}.get(path_form, "private")
    if path_form == "symlink":
        if sys.platform == "win32":
            pytest.skip("symlinks need a privilege")
        scene_path.with_name("private").symlink_to(target)
    write_reference(scene_path, name)
    with pytest.raises(errors.SourceError, match=r"scene\.h5 .*private.* outside its directory"):
        lfnf.read(scene_path)


@parametrize_references
def test_reference_within_the_directory_is_followed(scene_path, write_reference, write_target):
    write_target(target := scene_path.with_name("samples"))
    write_reference(scene_path, str(target))
    np.testing.assert_array_equal(source := lfnf.read(scene_path), VIEWS)
    assert {scene_path, target} <= set(source.input_paths)


@pytest.mark.parametrize("reference_type", ["storage", "link", "virtual"])
@pytest.mark.parametrize("name", ["samples", "downloads/samples"])
def test_relative_reference_is_followed(scene_path, reference_type, name):
    write_reference, write_target = REFERENCES[reference_type]
    write_target(scene_path.with_name("samples"))
    scene_path.parent.with_name("samples").write_bytes(bytes(VIEWS.size))
    write_reference(scene_path, name)
    sources = lfnf.read(scene_path), lfnf.read("downloads/scene.h5")
    with h5py.File(scene_path) as file:
        assert file["LF"].shape == VIEWS.shape
    np.testing.assert_array_equal(sources, [VIEWS, VIEWS])


@parametrize_references
def test_missing_reference_is_an_error(scene_path, write_reference, write_target):
    write_reference(scene_path, str(scene_path.with_name("samples")))
    with pytest.raises(errors.SourceError, match=r"scene\.h5.*samples.* is missing"):
        lfnf.read(scene_path)


@pytest.mark.parametrize(
    ("reference_type", "variable"),
    [
        ("storage", "HDF5_EXTFILE_PREFIX"),
        ("nested link", "HDF5_EXT_PREFIX"),
        ("virtual", "HDF5_VDS_PREFIX"),
    ],
)
def test_prefix_variable_cannot_redirect_outside_the_directory(
    scene_path, reference_type, variable
):
    write_reference, write_target = REFERENCES[reference_type]
    for directory in scene_path.parents[:2]:
        write_target(directory / "samples")
    write_reference(scene_path, "samples")
    # HDF5 caches some variables when it is loaded, so this needs a new process.
    result = subprocess.run(
        [sys.executable, "-c", "import lfnf, sys; lfnf.read(sys.argv[1])", scene_path],
        env=os.environ | {variable: str(scene_path.parents[1])},
        cwd=os.path.dirname(lfnf.__path__[0]),
        capture_output=True,
        text=True,
    )
    assert "outside its directory" in result.stderr


def test_virtual_source_of_a_moved_directory_is_found_by_its_base_name(scene_path):
    write_dataset(scene_path.with_name("100%.h5"))
    write_virtual(scene_path, str(scene_path.parents[1] / "old" / "100%%.h5"))
    np.testing.assert_array_equal(lfnf.read(scene_path), VIEWS)


def test_incomplete_storage_is_an_error(scene_path):
    scene_path.with_name("raw").write_bytes(VIEWS.tobytes()[:-1])
    write_external_storage(scene_path, "raw")
    with pytest.raises(errors.SourceError, match="truncated"):
        lfnf.read(scene_path)
    write_dataset(scene_path.with_name("short.h5"), VIEWS[:1])
    for dataset_name, message in (("LF", "is smaller"), ("other", "'other', is missing")):
        write_virtual(path := scene_path.with_name(f"{dataset_name}.h5"), "short.h5", dataset_name)
        with pytest.raises(errors.SourceError, match=message):
            lfnf.read(path)


@pytest.mark.parametrize("write_reference", [write_link, write_virtual])
def test_circular_reference_is_rejected(scene_path, write_reference):
    write_reference(scene_path, scene_path.name)
    with pytest.raises(errors.SourceError, match="circular"):
        lfnf.read(scene_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["downloads/a0", "downloads/a1"], None),
        (["downloads/a0", "a1"], "outside its directory"),
        (["downloads/a0", "downloads/a2"], "'a1'.* is missing"),
        ([], "'a0'.* is missing"),
    ],
)
def test_every_file_of_a_pattern_is_checked(scene_path, names, message):
    for row, name in enumerate(names):
        write_dataset(name, VIEWS[row : row + 1])
    write_pattern(scene_path, "a%b")
    if message is None:
        np.testing.assert_array_equal(lfnf.read(scene_path), VIEWS)
    else:
        with pytest.raises(errors.SourceError, match=message):
            lfnf.read(scene_path)


def test_interleaved_patterns_must_have_equal_lengths(scene_path):
    for name in ("a0", "b0", "b1"):
        write_dataset(scene_path.with_name(name), VIEWS[:1])
    write_pattern(scene_path, "a%b", "b%b")
    with pytest.raises(errors.SourceError, match="fill only"):
        lfnf.read(scene_path)
    write_dataset(scene_path.with_name("a1"), VIEWS[:1])
    write_pattern(complete := scene_path.with_name("complete.h5"), "a%b", "b%b")
    np.testing.assert_array_equal(lfnf.read(complete), VIEWS[[0] * 4])


def test_virtual_source_removed_after_opening_is_an_error(scene_path):
    write_dataset(target := scene_path.with_name("samples"))
    write_virtual(scene_path, "samples")
    source = lfnf.read(scene_path)
    target.unlink()
    with pytest.raises(errors.SourceError, match="samples was changed"):
        source[0, 0]
