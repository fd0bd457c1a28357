import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lfnf
from lfnf import errors


@pytest.fixture(scope="module")
def file_bytes(tiled_file):
    """The bytes that all the tiles of `tiled_file` take in a cache."""
    with lfnf.open(tiled_file.data) as field:
        field.prefetch()
        return field.bytes_cached


def test_files_share_one_budget_and_the_oldest_is_evicted(tiled_file, file_bytes):
    cache = lfnf.Cache(2 * file_bytes)
    fields = [lfnf.open(tiled_file.data, cache=cache) for _ in range(3)]
    for field in fields:
        field.prefetch()
    assert [field.bytes_cached for field in fields] == [0, file_bytes, file_bytes]
    assert cache.bytes_cached == cache.capacity_bytes
    fields[1].close()
    assert cache.bytes_cached == file_bytes


def test_evicted_tiles_are_freed_while_their_file_is_idle(tiled_file, file_bytes):
    cache = lfnf.Cache(file_bytes)
    idle_field = lfnf.open(tiled_file.data, cache=cache)
    expected = idle_field[1, 2]
    table = idle_field._get_context().cache.derived_value
    references = [weakref.ref(tile.array) for tile in table.tiles.values()]
    del table
    lfnf.open(tiled_file.data, cache=cache).prefetch()
    assert references
    assert not any(reference() is not None for reference in references)
    np.testing.assert_array_equal(idle_field[1, 2], expected)


def test_files_in_a_small_cache_render_their_own_pixels(tiled_file, tiny_file, file_bytes, backend):
    cache = lfnf.Cache(file_bytes // 4)
    files = tiled_file, tiny_file
    fields = [lfnf.open(file.data, cache=cache, backend=backend) for file in files]
    expected = [lfnf.open(file.data)[1, 2] for file in files]

    def check_pixel(seed):
        y, x = np.random.default_rng(seed).integers(expected[seed % 2].shape[:2])
        np.testing.assert_allclose(fields[seed % 2][1, 2, y, x], expected[seed % 2][y, x], atol=1)
        assert cache.bytes_cached <= cache.capacity_bytes

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_pixel, range(40)))


def test_files_that_are_pickled_together_share_a_new_cache(tiny_file):
    cache = lfnf.Cache(1 << 20)
    fields = [lfnf.open(tiny_file.data, cache=cache) for _ in range(2)]
    fields[0].prefetch()
    new_cache, new_fields = pickle.loads(pickle.dumps((cache, fields)))
    assert (new_cache.capacity_bytes, new_cache.bytes_cached) == (1 << 20, 0)
    for field in new_fields:
        field.prefetch()
    assert new_cache.bytes_cached == 2 * cache.bytes_cached > 0


def test_invalid_cache_arguments_are_named(tiny_file):
    with pytest.raises(errors.ArgumentError, match="capacity_bytes"):
        lfnf.Cache(-1)
    with pytest.raises(errors.ArgumentError, match=r"lfnf\.Cache, not 5"):
        lfnf.open(tiny_file.data, cache=5)
    with pytest.raises(errors.ArgumentError, match="cache_bytes"):
        lfnf.open(tiny_file.data, cache=lfnf.Cache(), cache_bytes=5)
