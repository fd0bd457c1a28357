import numpy as np
import pytest

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern


def test_damaged_npy_header_is_rejected(tmp_path):
    np.save(path := tmp_path / "a.npy", create_pattern(2, 2))
    path.write_bytes(path.read_bytes().replace(b"}", b"(", 1))
    with pytest.raises(errors.SourceError, match=r"a\.npy"):
        lfnf.read(path)


def test_npy_files_grey_arrays_and_view_lists_are_read(tmp_path):
    expected, path = create_pattern(2, 3), tmp_path / "field.npy"
    np.save(path, np.asfortranarray(expected))
    np.testing.assert_array_equal(lfnf.read(path), expected)
    np.testing.assert_array_equal(lfnf.read(expected[..., 0]), expected[..., :1])
    np.testing.assert_array_equal(lfnf.read(expected.reshape(6, 5, 7, 3), grid=(2, 3)), expected)
    with pytest.raises(errors.SourceError, match="--grid"):
        lfnf.read(expected.reshape(6, 5, 7, 3))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(errors.SourceError, match="not a complete"):
        lfnf.read(path)
