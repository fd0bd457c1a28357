import json

import numpy as np
import pytest

import lfnf
from lfnf import errors, metrics
from lfnf.cli import score
from lfnf.metrics import comparison
from lfnf.metrics.psnr import measure_quality
from lfnf.sources.demo import DemoScene

FIELD = np.asarray(DemoScene((5, 11), (40, 48)).create_source())
NOISY_FIELD = (
    (FIELD + np.random.default_rng(0).integers(-4, 5, FIELD.shape)).clip(0, 255).astype("u1")
)
SLICE_KEYS = {"views": np.s_[3, 7], "epi_h": np.s_[3, :, 7], "epi_v": np.s_[:, 3, :, 7]}


@pytest.mark.parametrize(
    "max_in_memory_bytes", [comparison.MAX_IN_MEMORY_BYTES, 50_000], ids=["in memory", "on disk"]
)
def test_slice_scores_match_the_plane_metrics(monkeypatch, max_in_memory_bytes):
    monkeypatch.setattr(comparison, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    scores = lfnf.score(FIELD, NOISY_FIELD, metrics="all")
    for slice_type, key in SLICE_KEYS.items():
        reference, test = metrics.luma(FIELD[key]), metrics.luma(NOISY_FIELD[key])
        expected = {
            "psnr": measure_quality([(FIELD[key], NOISY_FIELD[key])], 8).psnr,
            "psnr-ycbcr": measure_quality([(FIELD[key], NOISY_FIELD[key])], 8).psnr_ycbcr,
            "gmsd": (metrics.gmsd if slice_type == "views" else metrics.epi_gmsd)(reference, test),
            "nice": metrics.nice(reference, test),
            "nice-sobel": metrics.nice(reference, test, "sobel"),
            "mw-psnr": metrics.mw_psnr(reference, test),
            "nser": metrics.nser(reference, test),
            **({"ssim": metrics.ssim(reference, test)} if slice_type != "epi_v" else {}),
        }
        actual = {name: scores[name][slice_type].values[3, 7] for name in expected}
        assert actual == pytest.approx(expected, rel=1e-3)
    assert "epi_v" not in scores["ssim"]
    squared_errors = 10 ** (-scores["mw-psnr"]["epi_h"].values / 10)
    assert scores["mw-psnr"]["epi_h"].mean == pytest.approx(-10 * np.log10(squared_errors.mean()))


def test_worst_at_and_damage_map_locate_a_pixel_error():
    distorted = FIELD.copy()
    distorted[1, 8, 30, 12] ^= 128
    scores = lfnf.score(FIELD, distorted)
    assert [profile.worst_at for profile in scores["gmsd"].values()] == [(1, 8), (1, 30), (8, 12)]
    assert np.unravel_index(scores.damage.argmax(), (40, 48)) == pytest.approx((30, 12), abs=1)
    assert scores["psnr"]["views"].p95 == 100 > scores["psnr"]["views"].worst


def test_black_views_bit_depth_and_missing_alpha_do_not_bias_psnr():
    with_black_view, rgba_16_bit = (
        FIELD.copy(),
        np.pad(FIELD * np.uint16(257), [(0, 0)] * 4 + [(0, 1)]),
    )
    with_black_view[0, 0] = 0
    assert lfnf.score(FIELD, rgba_16_bit, metrics="psnr")["psnr"]["views"].mean == 100
    assert (
        lfnf.score(with_black_view, rgba_16_bit, metrics="psnr-ycbcr")["psnr-ycbcr"]["views"].worst
        == 100
    )
    with pytest.raises(errors.SourceError, match=r"5x11 views.*11x5 views"):
        lfnf.score(FIELD, FIELD.swapaxes(0, 1))


def test_psnr_falls_when_every_second_view_is_black():
    distorted = FIELD.copy()
    distorted.reshape(55, -1)[::2] = 0
    scores = lfnf.score(FIELD, distorted, metrics="psnr,psnr-ycbcr")
    assert all(profile.mean < 15 for profile in scores["psnr"].values())
    assert scores["psnr-ycbcr"]["views"].mean == pytest.approx(scores.psnr_ycbcr)
    assert scores.psnr_ycbcr > 50


def test_psnr_locates_an_error_in_a_black_reference_view():
    reference = FIELD.copy()
    reference[2, 3] = 0
    profile = lfnf.score(reference, FIELD, metrics="psnr")["psnr"]["views"]
    assert profile.worst_at == (2, 3)
    assert profile.mean == pytest.approx(profile.worst + 10 * np.log10(54))


def test_occluded_selects_the_epis_with_crossing_lines():
    texture = np.random.default_rng(0).integers(256, size=(2, 32, 64, 1), dtype=np.uint8)
    field = np.stack([np.roll(texture[0], col, 1) for col in range(7)])[None]
    field[0, :, 10:18, 20:30] = texture[1, 10:18, 20:30]
    values = lfnf.score(field, field, occluded=True)["gmsd"]["epi_h"].values[0]
    assert np.flatnonzero(~np.isnan(values)).tolist() == list(range(10, 18))


def test_printed_scores_are_a_short_table():
    scores = lfnf.score(FIELD, NOISY_FIELD)
    lines = str(scores).splitlines()
    assert len(lines) == 17
    assert lines[1].split()[:3] == ["PSNR", "views", f"{scores['psnr']['views'].mean:.2f}"]
    assert f"Cb {scores.psnr_cb:.2f} dB, Cr {scores.psnr_cr:.2f} dB" in lines[-1]
    assert repr(scores) == str(scores)
    assert "\n" not in repr(scores["gmsd"])


def test_progress_reaches_its_total_when_epis_are_skipped():
    reports = []
    lfnf.score(FIELD, NOISY_FIELD, occluded=True, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports)
    assert reports[-1] == (3 * FIELD[..., 0].size,) * 2


def test_score_command_checks_thresholds_and_writes_a_report(tmp_path, capsys, scene, packed_scene):
    np.save(reference := tmp_path / "<b>.npy", scene)
    arguments = [str(reference), packed_scene.path, "--min", "psnr=37.9", "--json"]
    report = tmp_path / "r.html"
    assert score.main([*arguments, "--report", str(report)]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["metrics"]["psnr"]["views"]["mean"] == pytest.approx(
        packed_scene.psnr, abs=1e-4
    )
    assert document["psnr_ycbcr"] == pytest.approx(packed_scene.psnr_ycbcr, abs=1e-4)
    page = report.read_text()
    assert "&lt;b&gt;.npy" in page
    assert str(tmp_path) not in page
    assert page.count("<img") == page.count('src="data:') > 16
    for threshold in ("gmsd.epi_v.worst=1e-9", "ssim.epi_h=2"):
        assert score.main([*arguments[:2], "--max", threshold]) == 3
        assert threshold.split("=")[0] in capsys.readouterr().err
