import numpy as np
import pytest

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern


def test_view_errors_name_the_file(tmp_path):
    np.save(path := tmp_path / "floats.npy", create_pattern(2, 3, float))
    with pytest.raises(errors.SourceError, match=r"floats\.npy.*0\.\.1"):
        lfnf.read(lfnf.read(path), flip="rows")[0, 0]
    with pytest.raises(errors.BadIndexError, match=r"floats\.npy.*0,3 is outside"):
        lfnf.read(path).view(0, 3)
    lfnf.write(create_pattern(2, 3), tmp_path / "views")
    with pytest.raises(errors.SourceError, match=r"view_01_02\.png .* does not fit 4 bits"):
        lfnf.read(tmp_path / "views", bit_depth=4)[1, 2]


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (np.zeros((2, 2), np.uint8), {}),
        (create_pattern(2, 2, bool), {}),
        (create_pattern(2, 2, np.int32), {}),
        (create_pattern(2, 2, np.uint16), {}),
        (create_pattern(2, 2), {"grid": (3, 3)}),
        (create_pattern(2, 2), {"crop": np.s_[:99, :]}),
    ],
)
def test_open_errors_name_the_file_once(tmp_path, array, options):
    np.save(path := tmp_path / "scene.npy", array)
    with pytest.raises(errors.LfnfError) as raised:
        lfnf.read(path, **options)
    assert str(raised.value).count(str(path)) == 1


def test_only_a_slight_overshoot_is_clipped_without_float_max():
    floats = np.full((1, 1, 40, 40, 1), 0.5)
    floats[0, 0, 0, :2, 0] = 1.03, -0.03
    assert lfnf.read(floats)[0, 0, 0, :2, 0].tolist() == [65535, 0]
    for highlights, value in ((np.s_[0, 0, 0, 0], 1.2), (np.s_[0, 0, :20], 1.03)):
        (bright := floats.copy())[highlights] = value
        with pytest.raises(errors.SourceError, match="--float-max"):
            lfnf.read(bright)[0, 0]
        assert lfnf.read(bright, float_max=1)[highlights].min() == 65535


def test_float_max_scales_floats_and_is_rejected_for_integers():
    source = lfnf.read(create_pattern(2, 2, float, 4), float_max=255, bit_depth=8)
    np.testing.assert_array_equal(source, create_pattern(2, 2, channels=4))
    with pytest.raises(errors.ArgumentError, match="--float-max"):
        lfnf.read(create_pattern(2, 2), float_max=255)


def test_float_samples_must_range_from_zero_to_one():
    np.testing.assert_array_equal(
        lfnf.read(create_pattern(2, 2) / 255), create_pattern(2, 2, np.uint16) * 257
    )
    for invalid_views in (create_pattern(2, 2, float), create_pattern(2, 2) * np.nan):
        with pytest.raises(errors.SourceError, match=r"0\.\.1"):
            np.asarray(lfnf.read(invalid_views))
