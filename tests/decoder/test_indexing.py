import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import lfnf
from lfnf import errors

SHAPE = (3, 4, 21, 26, 3)
ADVANCED_KEYS = [
    ([2, 0, 2],),
    (slice(None), [3, 1], 5),
    (1, slice(None), [4, 4, 9], slice(2, 9), [0, 2, 1]),
    np.ix_([0, 2], [1], [20, 3], [-1, 7]),
    (np.eye(3, 4, dtype=bool), ..., 0),
    (0, 0, np.eye(21, 26, dtype=bool)),
    (np.arange(30) % 3, np.arange(30) % 4, np.arange(30) % 21, np.arange(30) % 26),
    (0, [1, 2], ..., [3, 4], 1, 1),
    ([],),
    (True, 1),
    (np.int8(-1), np.uint64(2), np.array(3), 4, 1),
]


@pytest.fixture(scope="module")
def field(tiny_file):
    return lfnf.open(tiny_file.data)


@pytest.fixture(scope="module")
def full_array(field):
    return np.asarray(field)


def check_key(field, full_array, key):
    for lazy_field, tolerance in ((field, 1), (lfnf.read(full_array), 0)):
        actual, expected = lazy_field[key], full_array[key]
        assert type(actual) is type(expected)
        assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
        np.testing.assert_allclose(np.int64(actual), expected, atol=tolerance, rtol=0)
    out = np.zeros_like(full_array[key], np.float32)
    assert field.read(key, out=out) is out
    np.testing.assert_allclose(out * 255, full_array[key], atol=0.7)


@given(key=arrays.basic_indices(SHAPE, allow_newaxis=True))
def test_basic_indexing_matches_numpy(field, full_array, key):
    check_key(field, full_array, key)


@pytest.mark.parametrize("key", ADVANCED_KEYS)
def test_index_arrays_and_masks_match_numpy(field, full_array, key):
    check_key(field, full_array, key)


@pytest.mark.parametrize(
    "key",
    [
        3,
        (0, -5),
        (0, 0, 21, 0),
        (0, 0, 0, 0, 3),
        (0,) * 6,
        1.5,
        "a",
        (..., ...),
        slice(0, 1, 0),
        ([0, 1], [0, 1, 2]),
        np.ones(2, bool),
    ],
)
def test_invalid_key_raises_index_error_and_lfnf_error(field, key):
    with pytest.raises(IndexError) as caught:
        field[key]
    assert isinstance(caught.value, lfnf.LfnfError)


@pytest.mark.parametrize(
    "ray", [(-0.01, 0, 0, 0), (0, 3.01, 0, 0), (0, 0, 21, 0), (0, 0, 0, np.nan)]
)
def test_a_ray_outside_the_field_is_an_error(field, ray):
    with pytest.raises(errors.BadIndexError, match="outside"):
        field.pixels([(0, 0, 0, 0), ray])


@pytest.mark.parametrize(
    "call",
    [
        lambda field: field.view(2.5, 0),
        lambda field: field.view(0, 0, shrink=0),
        lambda field: field.view(0, 0, dtype=np.uint16),
        lambda field: field.view(0, 0, out=np.zeros((2, 2, 3), np.uint8)),
        lambda field: field.pixels([1, 2, 3]),
        lambda field: field.epi(row=1, x=2),
        lambda field: field.refocus(np.inf),
        lambda field: field.refocus(0, -1),
        lambda field: field.refocus(0, centre=1),
        lambda field: field.to_onnx("mesh"),
    ],
)
def test_invalid_arguments_raise_lfnf_error(field, call):
    with pytest.raises(lfnf.LfnfError):
        call(field)


def test_empty_ray_array_returns_empty_result(field):
    assert field.pixels(np.zeros((0, 4))).shape == (0, 3)


def test_paths_bytes_and_file_objects_decode_identically(tiny_file, full_array, tmp_path):
    (path := tmp_path / "é x.lfnf").write_bytes(tiny_file.data)
    embedded = io.BytesIO(b"before" + tiny_file.data)
    embedded.seek(6)
    with path.open("rb") as file:
        for source in (path, str(path), bytearray(tiny_file.data), embedded, file):
            with lfnf.open(source) as field:
                np.testing.assert_array_equal(field, full_array)
        assert not file.closed
    with pytest.raises(errors.AccessError, match="closed"):
        field[0, 0]
    for invalid_source in (tmp_path / "missing.lfnf", tmp_path, 7, io.StringIO()):
        with pytest.raises(lfnf.LfnfError):
            lfnf.open(invalid_source)
