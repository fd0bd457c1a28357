"""A quality target protects every component and every view, whatever the content."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lfnf
from lfnf.sources.demo import DemoScene

LUMA = np.array([0.2126, 0.7152, 0.0722])
TINTS = {"grey": (1, 1, 1), "sepia": (1, 0.9, 0.7), "blue": (0.2, 0.3, 1)}


@dataclass(frozen=True)
class Content:
    grid: tuple[int, int] = (2, 3)
    gain: float = 1.0
    gamma: float = 1.0
    tint: str | None = None
    blank_level: float | None = None  # of every second view
    is_nearly_blank: bool = False
    texture: float = 0.0  # the amplitude of random dots that all views share
    bit_depth: int = 8
    size: tuple[int, int] = (24, 32)

    def render(self):
        values = np.asarray(DemoScene(self.grid, self.size, bit_depth=16).create_source()) / 65535
        dots = np.random.default_rng(0).random(values.shape[2:])
        values += self.texture * (dots - values)
        if self.tint:
            values = (values @ LUMA)[..., None] * TINTS[self.tint]
        values = self.gain * values**self.gamma
        if self.blank_level is not None:
            blank_views = values.reshape(-1, *values.shape[2:])[1::2]
            blank_views[:] = self.blank_level * self.gain
            blank_views[:, 5, 5] += 0.01 * self.is_nearly_blank
        peak = 2**self.bit_depth - 1
        return np.rint(values * peak).astype(np.uint8 if self.bit_depth == 8 else np.uint16)


CONTENTS = st.builds(
    Content,
    grid=st.sampled_from([(1, 1), (1, 2), (2, 2), (1, 7), (3, 3), (5, 1), (4, 4)]),
    gain=st.sampled_from([1, 0.8, 0.55, 0.25, 0.06]),
    gamma=st.sampled_from([1, 2.2]),
    tint=st.sampled_from([None, *TINTS]),
    blank_level=st.sampled_from([None, 0, 0.7]),
    is_nearly_blank=st.booleans(),
    texture=st.sampled_from([0, 0.1, 1]),
    bit_depth=st.sampled_from([8, 10, 16]),
)


def pack_and_decode(source, directory, bit_depth=8, **options):
    options = {"effort": "fast", "force": True, "bit_depth": bit_depth} | options
    with lfnf.open(lfnf.pack(source, directory / "out.lfnf", **options).path) as field:
        return field[...]


def measure_luma_psnr(source, decoded, white=None, gamma=1.0):
    """Return the pooled PSNR and the worst view's, with `white` shown as 1."""
    white = white or np.percentile(source, 99.9)
    expected, actual = (np.clip(x / white, 0, 1) ** (1 / gamma) for x in (source, decoded))
    errors = np.square((expected - actual)[..., :3] @ LUMA).mean((2, 3)) + 1e-10
    return -10 * np.log10([errors.mean(), errors.max()])


def check_default_quality(content, directory, **options):
    source = content.render()
    decoded = pack_and_decode(source, directory, content.bit_depth, **options)
    for gamma in {1, content.gamma if content.bit_depth > 8 else 1}:
        pooled_db, worst_db = measure_luma_psnr(source, decoded, gamma=gamma)
        assert pooled_db >= 37
        assert worst_db >= 35


@settings(max_examples=6)
@given(CONTENTS)
def test_default_quality_meets_the_luma_floors(tmp_path_factory, content):
    check_default_quality(content, tmp_path_factory.mktemp("quality"))


@pytest.mark.parametrize(
    "content",
    [Content(tint="sepia"), Content((3, 3), blank_level=0, is_nearly_blank=True)],
    ids=["easy chroma", "easy views"],
)
def test_psnr_target_meets_the_luma_floors(tmp_path, content):
    source = content.render()
    decoded = pack_and_decode(source, tmp_path, psnr=36)
    pooled_db, worst_db = measure_luma_psnr(source, decoded, white=255)
    assert pooled_db >= 36 - 4
    assert worst_db >= 36 - 7
    assert lfnf.score(source, decoded, metrics="psnr")["psnr"]["views"].mean >= 36


def test_grey_saved_as_rgb_decodes_as_one_channel_does(tmp_path):
    source = Content(tint="grey").render()
    expected = pack_and_decode(source[..., :1], tmp_path)
    np.testing.assert_array_equal(pack_and_decode(source, tmp_path), expected.repeat(3, 4))


def test_blank_views_are_exact_and_do_not_lower_the_quality_of_the_others(tmp_path):
    source = Content((1, 6)).render()
    source[0, 0], source[0, 4:] = 255, (10, 200, 30)
    decoded = pack_and_decode(source, tmp_path, psnr=40)
    np.testing.assert_array_equal(decoded[0, [0, 4, 5]], source[0, [0, 4, 5]])
    assert 40 <= lfnf.score(source[:, 1:4], decoded[:, 1:4])["psnr"]["views"].mean < 40.5


def test_hundreds_of_blank_colours_are_exact(tmp_path):
    colours = np.random.default_rng(0).integers(65536, size=(10, 10, 1, 1, 3), dtype=np.uint16)
    source = np.tile(colours, (1, 1, 2, 2, 1))
    np.testing.assert_array_equal(pack_and_decode(source, tmp_path, 16), source)


def test_squaring_the_output_leaves_alpha_alone(tmp_path):
    source = np.asarray(DemoScene((2, 2), (24, 32), alpha=True, bit_depth=16).create_source())
    source[..., :3] = (source[..., :3] / 65535) ** 4 * 1500
    decoded = pack_and_decode(source, tmp_path, 16)
    assert "multiply" in "".join(lfnf.open(tmp_path / "out.lfnf").info().program)
    assert measure_luma_psnr(source[..., :3], decoded[..., :3], gamma=2.2)[0] >= 37
    assert np.square(decoded[..., 3] / 65535 - source[..., 3] / 65535).mean() <= 10**-4.2


def test_one_lamp_does_not_set_the_range_of_linear_floats(tmp_path):
    source = Content(gamma=2.2, gain=1 / 200, bit_depth=16, size=(48, 48)).render()
    source[:, :, 3, 3] = 65535
    decoded = pack_and_decode(source / 65535, tmp_path, None)
    assert measure_luma_psnr(source, decoded, gamma=2.2)[0] >= 37
    assert decoded[:, :, 3, 3].min() > 60000


def test_texture_that_all_views_share_is_not_noise(tmp_path):
    check_default_quality(Content((3, 3), texture=1, size=(48, 48)), tmp_path)


def test_a_rate_in_a_list_gives_the_file_that_it_gives_alone(tmp_path):
    source = Content(size=(48, 48)).render()
    alone = lfnf.pack(source, tmp_path / "alone.lfnf", bpp=2, effort="fast")
    lfnf.pack(source, tmp_path / "list.lfnf", bpp=[0.6, 2], effort="fast")
    assert alone.bytes > 1000
    assert (tmp_path / "list-2bpp.lfnf").read_bytes() == (tmp_path / "alone.lfnf").read_bytes()
