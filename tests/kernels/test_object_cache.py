import logging
import os
from dataclasses import replace

import numpy as np
import pytest

from lfnf.kernels import compiler, object_cache
from lfnf.kernels.emitter.buffers import Int64Buffer
from lfnf.kernels.library import HostBuffer, KernelLibrary
from tests.kernels.conftest import HOST


def store_number(out: Int64Buffer, *, number):
    out[0] = number


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "cache" / "lfnf"
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: directory)
    return directory


@pytest.fixture
def is_compiled(cache_directory, caplog):
    """A function that runs a kernel from a new library, and returns whether it was compiled."""

    def run_kernel(target=HOST, number=1):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "lfnf"):
            kernel = KernelLibrary(target).get_kernel(store_number, number=number)
        kernel(out := HostBuffer(np.zeros(1, np.int64)))
        assert out.array[0] == number
        return any(message.startswith("compiling") for message in caplog.messages)

    return run_kernel


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_object_is_compiled_once_and_leaves_one_file(is_compiled, cache_directory):
    assert [is_compiled(), is_compiled()] == [True, False]
    assert [path.name for path in list_files(cache_directory)] == [f"{__name__}.store_number.1"]


def test_key_covers_sources_llvm_and_cpu_features(is_compiled, monkeypatch):
    is_compiled()
    assert is_compiled(replace(HOST, features=""))
    assert is_compiled(replace(HOST, is_checked=True))
    monkeypatch.setattr(compiler, "LLVM_VERSION", (99, 0, 0))
    assert is_compiled()
    sources = object_cache._read_sources()
    assert any(b"SYNTHESIS_LOW = " in source for source in sources)
    monkeypatch.setattr(object_cache, "_read_sources", lambda: [*sources, b"# an edit"])
    assert [is_compiled(), is_compiled()] == [True, False]


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "swapped"])
def test_damaged_object_is_replaced(is_compiled, cache_directory, damage):
    is_compiled(number=1), is_compiled(number=2)
    path, other_path = list_files(cache_directory)
    data = path.read_bytes()
    contents = {
        "empty": b"",
        "truncated": data[:-1],
        "flipped": data[:99] + bytes([data[99] ^ 1]) + data[100:],
        "swapped": other_path.read_bytes(),
    }
    path.write_bytes(contents[damage])
    assert [is_compiled(), is_compiled()] == [True, False]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_object_that_another_user_may_have_written_is_not_run(
    is_compiled, cache_directory, monkeypatch
):
    is_compiled()
    list_files(cache_directory)[0].chmod(0o666)
    assert [is_compiled(), is_compiled()] == [True, False]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert is_compiled()


def test_unusable_directory_compiles_in_memory(is_compiled, cache_directory):
    cache_directory.parent.write_text("a file, so that not even root can create the directory")
    assert [is_compiled(), is_compiled()] == [True, True]


def test_failed_write_leaves_no_file(is_compiled, cache_directory, monkeypatch):
    def fail_replace(*_):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(os, "replace", fail_replace)
    assert is_compiled()
    assert list_files(cache_directory) == []
