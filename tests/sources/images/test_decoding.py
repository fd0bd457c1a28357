import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern

NOISE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


def encode_image(image_format, mode="RGB", **options):
    Image.fromarray(NOISE).convert(mode).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def assert_rejected(path, data):
    path.write_bytes(data)
    with pytest.raises(errors.SourceError, match=f"{path.name} is damaged"):
        lfnf.read(path.parent)[0, 0]


def insert_padding(data, marker, padding):
    offset = data.rindex(marker)
    return data[:offset] + padding + data[offset:]


JPEG_DEVIATIONS = {
    "none": lambda data: data,
    "trailer": lambda data: data + b"maker notes",
    "header padding": lambda data: insert_padding(data, b"\xff\xdb\x00\x43", b"\0\0\0"),
    "scan padding": lambda data: insert_padding(data, b"\xff\xd9", bytes(40)),
    "JFIF 2": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "zero scan parameters": lambda data: data.replace(b"\x11\x00\x3f\x00", b"\x11\0\0\0", 1),
}


@pytest.mark.parametrize("add_deviation", JPEG_DEVIATIONS.values(), ids=JPEG_DEVIATIONS)
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"mode": "L"}], ids=str
)
def test_jpeg_deviations_are_read_and_scan_damage_is_rejected(tmp_path, add_deviation, options):
    original = encode_image("JPEG", **options)
    (path := tmp_path / "a.jpg").write_bytes(data := add_deviation(original))
    expected = np.atleast_3d(Image.open(io.BytesIO(original)))
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], expected)
    middle = len(data) // 2
    assert_rejected(path, data[:middle])
    assert_rejected(path, data[:middle] + b"\xff\xd9")
    assert_rejected(path, data[:middle] + data[middle + 300 :])


def test_jpeg_with_unusual_subsampling_is_read(tmp_path):
    data = bytearray(
        imagecodecs.jpeg8_encode(np.full((48, 64, 3), 128, np.uint8), subsampling="422")
    )
    data[data.index(b"\xff\xc0") + 11] = 0x31
    (tmp_path / "a.jpg").write_bytes(data)
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], Image.open(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.png", encode_image("PNG")),
        ("a.bmp", encode_image("BMP")),
        ("a.webp", encode_image("WEBP")),
        ("a.ppm", encode_image("PPM")),
        ("a.tif", encode_image("TIFF")),
        ("palette.tif", encode_image("TIFF", "P")),
        ("lzw.tif", encode_image("TIFF", compression="tiff_lzw")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_truncated_image_is_rejected(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    np.testing.assert_array_equal(
        lfnf.read(tmp_path)[0, 0], Image.open(io.BytesIO(data)).convert("RGB")
    )
    assert_rejected(tmp_path / name, data[: len(data) * 3 // 4])


@pytest.mark.parametrize("compression", ["tiff_adobe_deflate", "jpeg"])
def test_damaged_tiff_segment_is_rejected(tmp_path, compression):
    (path := tmp_path / "a.tif").write_bytes(data := encode_image("TIFF", compression=compression))
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], imagecodecs.tiff_decode(data))
    assert_rejected(path, data[:500] + bytes(400) + data[900:])


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_high_bit_depth_tiff_is_read_exactly(tmp_path, dtype, is_planar, compression):
    expected = NOISE.astype(np.uint16) * 257
    samples = expected if dtype == np.uint16 else (expected / 65535).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif",
        samples.transpose(2, 0, 1) if is_planar else samples,
        photometric="rgb",
        planarconfig="separate" if is_planar else "contig",
        compression=compression,
        byteorder=">",
    )
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], expected, strict=True)


@pytest.mark.parametrize("compression", [None, "tiff_adobe_deflate", "tiff_lzw"])
def test_palette_tiff_keeps_its_alpha(tmp_path, compression):
    image = Image.fromarray(NOISE).convert("P").convert("PA")
    image.putalpha(Image.fromarray(NOISE[..., 0]))
    image.save(tmp_path / "a.tif", compression=compression)
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], image.convert("RGBA"), strict=True)


def test_white_is_zero_tiff_keeps_its_alpha(tmp_path):
    stored = NOISE[..., :2]
    options = {"photometric": "miniswhite", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    expected = np.dstack([255 - stored[..., 0], stored[..., 1]])
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0], expected, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(create_pattern(1, 1)[0, 0]).save(tmp_path / "a.jpg", exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    np.testing.assert_allclose(lfnf.read(tmp_path)[0, 0], expected, atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "P", "1"])
def test_tiff_orientation_is_applied(tmp_path, orientation, mode):
    image = Image.fromarray(NOISE[:5, :7]).convert(mode)
    image.save(tmp_path / "a.tif", tiffinfo={274: orientation})
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    np.testing.assert_array_equal(
        np.broadcast_to(lfnf.read(tmp_path)[0, 0], expected.shape), expected
    )


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_white_is_zero_tiff_keeps_its_depth(tmp_path, dtype, compression):
    stored = NOISE[..., 0] * np.uint16(250)
    samples = stored if dtype == np.uint16 else (stored / 65535).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="miniswhite", compression=compression)
    np.testing.assert_array_equal(lfnf.read(tmp_path)[0, 0, ..., 0], 65535 - stored, strict=True)


@pytest.mark.parametrize("suffix", ["tif", "exr"])
def test_premultiplied_alpha_becomes_straight(tmp_path, suffix):
    stored = np.array([[[20, 40, 51, 51], [0, 0, 0, 0], [1, 2, 3, 255]]], np.uint8)
    if suffix == "tif":
        tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["assocalpha"])
    else:
        (tmp_path / "a.exr").write_bytes(imagecodecs.exr_encode(stored / np.float32(255)))
    actual = lfnf.read(tmp_path, bit_depth=8)[0, 0, 0]
    assert actual.tolist() == [[100, 200, 255, 51], [0, 0, 0, 0], [1, 2, 3, 255]]


def test_lab_tiff_is_rejected_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE, photometric="cielab")
    with pytest.raises(errors.SourceError, match=r"a\.tif.* Lab"):
        lfnf.read(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        b"P3\r\n# a\r\n2 1\r\n1023\r\n10 2 3 # b\r\n4 5 1000\r\n",
        b"P6\r\n2 1\r\n1023\r\n\0\n\0\2\0\3\0\4\0\5\3\xe8",
        b"P6\r2 1\r1023\r\0\n\0\2\0\3\0\4\0\5\3\xe8",
    ],
    ids=["ASCII", "CRLF", "CR"],
)
def test_ascii_and_crlf_ppm_are_read(tmp_path, data):
    (path := tmp_path / "a.ppm").write_bytes(data)
    assert lfnf.read(tmp_path)[0, 0, 0].tolist() == [[10, 2, 3], [4, 5, 1000]]
    assert_rejected(path, data[:-7])


def test_binary_pgm_written_in_text_mode_is_rejected(tmp_path):
    (path := tmp_path / "a.pgm").write_bytes(b"P5 3 1 255\r\n\1\2")
    assert lfnf.read(tmp_path)[0, 0].ravel().tolist() == [10, 1, 2]
    assert_rejected(path, b"P5 3 1 255\n\n\1\2".replace(b"\n", b"\r\n"))


def encode_exr(channel_names):
    """Return an uncompressed 1x1 EXR file whose channels hold 0.5, 1, 1.5 and so on."""
    channels = sorted(zip(channel_names, np.arange(1, 9) / 2, strict=False))
    channel_list = b"".join(name.encode() + struct.pack("<xi4x2i", 2, 1, 1) for name, _ in channels)
    header = b"v/1\1\2\0\0\0" + b"".join(
        b"%s\0%s\0%s%s" % (name, type_name, struct.pack("<i", len(value)), value)
        for name, type_name, value in [
            (b"channels", b"chlist", channel_list + b"\0"),
            (b"compression", b"compression", b"\0"),
            (b"dataWindow", b"box2i", bytes(16)),
            (b"displayWindow", b"box2i", bytes(16)),
            (b"lineOrder", b"lineOrder", b"\0"),
        ]
    )
    samples = np.array([value for _, value in channels], "<f4").tobytes()
    return header + struct.pack("<xQ2i", len(header) + 9, 0, len(samples)) + samples


@pytest.mark.parametrize(
    "channel_names", ["RGB", "RGBZ", [*(f"a.Combined.{name}" for name in "RGB"), "a.Diffuse.R"]]
)
def test_exr_colours_are_selected_by_name_and_are_linear(tmp_path, channel_names):
    (tmp_path / "a.exr").write_bytes(encode_exr(channel_names))
    with pytest.raises(errors.SourceError, match="--float-max"):
        lfnf.read(tmp_path)[0, 0]
    source = lfnf.read(tmp_path, float_max=2.5, bit_depth=8)
    assert source[0, 0, 0, 0].tolist() == [51, 102, 153]
    assert source.meta == {"colour_profile": {"gamma": 1}}


def test_exr_of_depth_alone_is_rejected(tmp_path):
    (tmp_path / "a.exr").write_bytes(encode_exr("Z"))
    with pytest.raises(errors.SourceError, match=r"a\.exr.* not 'Z'"):
        lfnf.read(tmp_path)
