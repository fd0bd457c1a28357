import sys

import av
import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.cli import unpack
from tests.sources.patterns import create_pattern, render_scene


def encode_video(path, views, codec, pixel_format, standard=None, rotation=0):
    """Let FFmpeg convert and encode RGB `views`. Only with a `standard` is the matrix declared."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options={"qp": "0"} if "264" in codec else {})
        stream.cctx.height, stream.cctx.width = views.shape[1:3]
        stream.cctx.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for view in views:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(view), "rgb24")
            if standard:
                frame = av.video.reformatter.VideoReformatter().reformat(
                    frame, format=pixel_format, dst_colorspace=standard, dst_color_range="MPEG"
                )
                stream.cctx.colorspace = frame.colorspace
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.y4m", "a.mp4"])
@pytest.mark.parametrize("order", [None, "serpentine", "columns"])
def test_8_bit_views_round_trip_exactly(tmp_path, name, order):
    expected = np.random.default_rng(0).integers(256, size=(2, 3, 9, 11, 3), dtype=np.uint8)
    lfnf.write(expected, path := tmp_path / name, order=order)
    source = lfnf.read(path, grid=(2, 3), order=order, bit_depth=8)
    np.testing.assert_array_equal(source, expected, strict=True)
    assert lfnf.read(path, grid=(1, 6)).bit_depth == 10


def test_y4m_holds_10_bit_full_range_bt709_in_the_requested_order(tmp_path):
    lfnf.write(views := create_pattern(2, 2), path := tmp_path / "a.y4m", order="serpentine")
    header, *frames = path.read_bytes().split(b"FRAME\n")
    assert {b"W7", b"H5", b"C444p10", b"XCOLORRANGE=FULL"} <= set(header.split())
    red, green, blue = np.moveaxis(views[1, 1] * (1023 / 255), 2, 0)
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    expected = [luma, (blue - luma) / 1.8556 + 512, (red - luma) / 1.5748 + 512]
    np.testing.assert_allclose(np.frombuffer(frames[2], "<u2").reshape(3, 5, 7), expected, atol=0.5)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "standard", "tolerance"),
    [
        ("a.mp4", "libx264", "yuv420p", None, 4.5),
        ("a.mp4", "libx264", "yuv444p", None, 0.6),
        ("a.h264", "libx264", "yuv444p", "ITU709", 0.6),
        ("a.mkv", "ffv1", "yuv422p10le", "ITU709", 2),
        ("a.avi", "ffv1", "bgr0", None, 0),
    ],
)
def test_other_programs_videos_are_read(tmp_path, name, codec, pixel_format, standard, tolerance):
    expected = render_scene(5, 5)[2:3]
    path = encode_video(tmp_path / name, expected[0], codec, pixel_format, standard)
    assert np.abs(lfnf.read(path, bit_depth=8)[...] - expected.astype(int)).mean() <= tolerance


def test_rotation_is_applied(tmp_path):
    expected = render_scene(5, 5)[2:3]
    stored = np.rot90(expected[0], -1, (1, 2))
    path = encode_video(tmp_path / "a.mov", stored, "png", "rgb24", rotation=90)
    np.testing.assert_array_equal(lfnf.read(path), expected)


def test_deep_video_without_a_matrix_requires_one(tmp_path):
    expected = render_scene(5, 5)[2:3]
    path = encode_video(tmp_path / "a.mkv", expected[0], "ffv1", "yuv444p10le")
    with pytest.raises(errors.SourceError, match="--matrix"):
        lfnf.read(path)
    np.testing.assert_allclose(
        lfnf.read(path, matrix="bt601-limited", bit_depth=8), expected, atol=2
    )


def test_damaged_video_playlist_and_text_are_rejected(tmp_path):
    lfnf.write(render_scene(5, 5)[2:3], path := tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    (tmp_path / "notes.txt").write_text("some text\n" * 500)
    for name, message in (("list.mp4", "damaged"), ("notes.txt", "is not a directory of views")):
        with pytest.raises(errors.SourceError, match=message):
            lfnf.read(tmp_path / name)
    data, noise = path.read_bytes(), np.random.default_rng(0).bytes(300)
    for damaged in (data[:-2000], data[:3000] + noise + data[3300:]):
        path.write_bytes(damaged)
        with pytest.raises(errors.SourceError, match=r"a\.mp4 is damaged"):
            lfnf.read(path, check=False)[...]


def test_sweep_video_is_one_that_any_player_shows(tmp_path, tiny_file):
    (path := tmp_path / "a.lfnf").write_bytes(tiny_file.data)
    assert unpack.main([str(path), "-o", str(tmp_path / "a.mp4"), "--layout", "sweep"]) == 0
    with av.open(tmp_path / "a.mp4") as container:
        frames = list(container.decode(video=0))
    assert (len(frames), frames[0].format.name) == (48, "yuv420p")
    actual, expected = frames[0].to_ndarray(format="rgb24")[:21], lfnf.open(path).view(1, 3)
    np.testing.assert_allclose(actual.mean((0, 1)), expected.mean((0, 1)), atol=3)


def test_video_without_pyav_names_the_extra(tmp_path, monkeypatch):
    lfnf.write(create_pattern(2, 2), path := tmp_path / "a.y4m")
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "lfnf.sources.sequences.video_reader", raising=False)
    for action in (
        lambda: lfnf.read(path),
        lambda: lfnf.write(create_pattern(2, 2), tmp_path / "b.mp4"),
    ):
        with pytest.raises(errors.MissingExtraError, match=r"\[video\]"):
            action()
