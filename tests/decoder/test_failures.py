import io
import pickle
import re
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.cli import conform, info
from tests import synthetic
from tests.server import serve_bytes


@pytest.fixture
def path(tiny_file, tmp_path):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    return path


@pytest.fixture(params=["path", "http", "fsspec"])
def storage(request, tiny_file, path):
    """A location that holds `tiny_file`, and a function that replaces its content."""
    with ExitStack() as cleanup:
        if request.param == "http":
            server = cleanup.enter_context(serve_bytes(tiny_file.data))
            yield server.url, lambda data: setattr(server, "data", data)
        elif request.param == "fsspec":
            filesystem = fsspec.filesystem("memory")
            filesystem.pipe("/replaced.lfnf", tiny_file.data)
            yield "memory://replaced.lfnf", lambda data: filesystem.pipe("/replaced.lfnf", data)
        else:
            yield str(path), path.write_bytes


def test_unpickling_a_replaced_file_is_an_error(storage, tiny_file):
    location, replace_content = storage
    with lfnf.open(location) as field:
        pickled, expected = pickle.dumps(field), field[1, 2]
    replace_content(tiny_file.data)
    with pickle.loads(pickled) as field:
        np.testing.assert_array_equal(field[1, 2], expected)
    replace_content(
        synthetic.create_layered_file(np.random.default_rng(3), tiny_file.shape, density=0.03).data
    )
    with pytest.raises(errors.CorruptError, match=f"^{re.escape(location)}: .*has changed"):
        pickle.loads(pickled)


def test_a_pickled_partial_file_may_grow_but_not_shrink(path, tiny_file):
    path.write_bytes(tiny_file.data[:-5])
    with lfnf.open(path, partial=True) as field:
        pickled = pickle.dumps(field)
    path.write_bytes(tiny_file.data)
    with pickle.loads(pickled) as field:
        assert field.complete
    path.write_bytes(tiny_file.data[:-6])
    with pytest.raises(errors.CorruptError, match="has changed"):
        pickle.loads(pickled)


def test_every_error_starts_with_the_source_name_once(storage, tiny_file):
    location, replace_content = storage
    replace_content(tiny_file.data[:-1] + bytes([tiny_file.data[-1] ^ 1]))
    field = lfnf.open(location)
    for call in (
        lambda: field[1, 2],
        lambda: field[1, 2, 3, 4],
        lambda: field[99],
        lambda: field.view(99, 0),
        lambda: field.disparity(99, 0),
        lambda: field.pixels([[0, 0, 0, 0]]),
        lambda: field.epi(y=0),
        lambda: field.epi(),
        lambda: field.refocus(0),
        field.prefetch,
        field.verify,
        field.to_onnx,
        lambda: field.close() or field[1, 2, 3, 4],
        lambda: field.bytes_cached,
        lambda: lfnf.open(location, limits=lfnf.Limits(side=1)),
        lambda: (replace_content(b"not a light field"), lfnf.open(location)),
    ):
        with pytest.raises(lfnf.LfnfError, match=f"^{re.escape(location)}: ") as caught:
            call()
        assert str(caught.value).count(location) == 1


def test_local_files_are_recorded_as_inputs(path, tiny_file, monkeypatch):
    monkeypatch.chdir(path.parent)
    with open(path.name, "rb") as file:
        for source in (path.name, Path(path.name), file, f"file://{path.as_posix()}"):
            with lfnf.open(source) as field, pickle.loads(pickle.dumps(field)) as copy:
                assert field.input_paths == copy.input_paths == (path,)
    assert lfnf.open(io.BytesIO(tiny_file.data)).input_paths == ()


@pytest.mark.parametrize("threads", [1, 2])
def test_close_during_a_call_raises_access_error(path, threads):
    field = lfnf.open(path, threads=threads)
    with pytest.raises(errors.AccessError) as caught:
        field.read(progress=lambda done, total: done and field.close())
    assert str(caught.value) == f"{path}: the light field is closed"


def test_commands_name_a_url_without_its_secrets(tiny_file, capsys):
    with serve_bytes(tiny_file.data[:-1]) as server:
        url = server.url.replace("//", "//user:hunter2@") + "?signature=hunter2"
        assert info.main([url, "--json", "--partial"]) == 0
        assert info.main([url, "--json"]) == 1
        with pytest.raises(SystemExit, match="2"):
            conform.main([url, "--decoder", "decode {input} {output}"])
    output, error_output = capsys.readouterr()
    assert "hunter2" not in output + error_output
    assert [server.url in line for line in error_output.splitlines()] == [True, True]
