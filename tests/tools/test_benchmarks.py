import csv
import shutil

import numpy as np
import pytest

import lfnf
from lfnf.compare.csv_reader import CsvOptions
from lfnf.sources.demo import DemoScene
from tools import anchors, decode_speed, encode_speed, interfaces, packs, rate_distortion


@pytest.fixture
def mock_packs(monkeypatch):
    """Replace packing by a codec that doubles its size every 3 dB, from 1,000 bytes at 30 dB."""

    def measure_pack(scene, flags, *_):
        psnr = float(flags[-1])
        return {"bytes": 1000 * 2 ** ((psnr - 30) / 3), "psnr_ycbcr": psnr, "psnr_y": psnr - 1}

    monkeypatch.setattr(packs, "measure_pack", measure_pack)
    monkeypatch.setattr(rate_distortion.plots, "encode_figure", lambda *_: b"")  # it is slow


def write_anchors(directory, curves):
    """Write scenes and anchors.csv, with three points for each (scene, codec, factor, psnr)."""
    lines = ["scene;codec;bytes;psnr_ycbcr;psnr_y"]
    for scene, codec, factor, psnr in curves:
        np.save(directory / f"{scene}.npy", np.zeros((1, 1, 8, 8, 3), np.uint8))
        for decibels in (psnr, psnr + 6, psnr + 12):
            byte_count = factor * 1000 * 2 ** ((decibels - 30) // 3)
            lines.append(f"{scene};{codec};{byte_count};{decibels},0;{decibels - 4}")
    (directory / "anchors.csv").write_text("\n".join(lines))


def test_benchmark_reports_each_anchor_in_both_psnrs(tmp_path, mock_packs):
    curves = [("a", "x265", 2, 30), ("=b", "x265", 4, 33), ("a", "vvc", 1, 30)]
    write_anchors(tmp_path, [*curves, ("c", "x265", 2, 30), ("c", "vvc", 2, 30)])
    assert rate_distortion.main([str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    rows = csv.DictReader((tmp_path / "out/bd-rate.csv").read_text().splitlines())
    assert {
        (row["scene"], row["against"]): (float(row["bd_rate"]), float(row["bd_rate_y"]))
        for row in rows
    } == {
        ("a", "x265"): pytest.approx((-50, -75)),
        ("'=b", "x265"): pytest.approx((-75, -87.5)),
        ("c", "x265"): pytest.approx((-50, -75)),
        ("mean", "x265"): pytest.approx((-175 / 3, -237.5 / 3)),
        ("a", "vvc"): pytest.approx((0, -50), abs=1e-6),
        ("c", "vvc"): pytest.approx((-50, -75)),
        ("mean of 2", "vvc"): pytest.approx((-25, -62.5)),
    }


def test_benchmark_fails_for_a_short_overlap_and_keeps_its_points(tmp_path, mock_packs, capsys):
    write_anchors(tmp_path, [("a", "x265", 2, 30)])
    arguments = [str(tmp_path), "--psnr", "39", "45", "--out", str(tmp_path / "out")]
    assert rate_distortion.main(arguments) == 1
    assert "overlap by less than 4 in psnr_ycbcr" in capsys.readouterr().err
    assert (points_path := tmp_path / "out/points.csv").read_text().count("lfnf") == 2
    assert rate_distortion.main([*arguments, "--anchors", str(points_path)]) == 1
    assert "it is the input" in capsys.readouterr().err


def test_the_benchmark_writes_tables_and_packs_each_point_once(tmp_path, monkeypatch):
    np.save(tmp_path / "mine.npy", np.asarray(DemoScene((1, 1), (24, 24)).create_source()))
    table = "scene,codec,bytes,psnr_ycbcr\r\nmine,other,100000,30\r\nmine,other,200000,40\r\n\r\n"
    (tmp_path / "anchors.csv").write_bytes(table.encode("utf-8-sig"))
    arguments = [
        str(tmp_path),
        "--effort",
        "fast",
        "--psnr",
        "32",
        "38",
        "--out",
        str(output_directory := tmp_path / "out"),
    ]
    assert rate_distortion.main(arguments) == 0
    monkeypatch.setattr(packs, "measure_command", lambda *_, **__: pytest.fail("packed again"))
    assert rate_distortion.main(arguments) == 0
    rows = rate_distortion.read_anchors(output_directory / "points.csv", CsvOptions())
    points = [row for row in rows if row["codec"] == "lfnf"]
    assert {int(row["bytes"]) for row in points} == {
        path.stat().st_size for path in output_directory.glob("cache/*.lfnf")
    }
    assert (
        -100
        < float(
            next(csv.DictReader((output_directory / "bd-rate.csv").read_text().splitlines()))[
                "bd_rate"
            ]
        )
        < -99
    )
    assert (output_directory / "rate-distortion.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("codec", "program"), [("x265", "x265"), ("av1", "ffmpeg")])
def test_anchor_round_trip_preserves_view_order_and_colours(tmp_path, codec, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    np.save(
        scene := tmp_path / "scene.npy",
        np.asarray(DemoScene((2, 2), (64, 72), disparity=4).create_source()),
    )
    assert anchors.measure_anchor(scene, lfnf.read(scene), codec, 4, tmp_path)["worst_view"] > 42


def test_block_overhead_is_positive_only_with_several_tiles(tiled_file, tiny_file):
    assert decode_speed.block_overhead(tiny_file.data) == 0
    assert decode_speed.block_overhead(tiled_file.data) > 0


def test_encode_speed_reports_the_ratio_of_both_cpu_times(tmp_path, capsys):
    if not shutil.which("x265"):
        pytest.skip("needs x265")
    np.save(
        scene := tmp_path / "scene.npy", np.asarray(DemoScene((1, 2), (64, 64)).create_source())
    )
    assert encode_speed.main([str(scene), "--efforts", "fast"]) == 0
    pack_seconds, x265_seconds, ratio = map(float, capsys.readouterr().out.split()[-5:-2])
    assert (
        pack_seconds / (x265_seconds + 0.06) < ratio
        and ratio * (x265_seconds - 0.06) < pack_seconds
    )


def test_interfaces_prints_the_time_and_the_memory_of_a_command(
    scene, packed_scene, tmp_path, monkeypatch, capsys
):
    path = tmp_path / "scene.npy"
    np.save(path, scene)
    generate_cases = interfaces.generate_command_cases
    monkeypatch.setattr(interfaces, "generate_command_cases", lambda *a: [next(generate_cases(*a))])
    arguments = [path, "--file", packed_scene.path, "--out", tmp_path]
    assert interfaces.main(list(map(str, arguments))) == 0
    label, _, _, _, peak_mb, unit = capsys.readouterr().out.splitlines()[-1].split()
    assert (label, unit) == ("lfnf-pack", "MB") and float(peak_mb) > 0
