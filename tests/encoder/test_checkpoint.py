from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import lfnf
from lfnf.encoder.training import checkpoint
from lfnf.sources.demo import DemoScene

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def save_every_entry(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)


@dataclass(frozen=True)
class Before:
    step: float
    indices: np.ndarray


@dataclass(frozen=True)
class Renamed:
    quantiser_step: float
    values: np.ndarray


@dataclass(frozen=True)
class Restructured:
    step: float


def test_entry_survives_a_rename_but_not_another_structure_or_key(tmp_path):
    path = tmp_path / "checkpoint"
    checkpoint.Checkpoint(path, "key", CPU).store_entry("a", Before(0.5, np.arange(3)), Before)
    loaded = checkpoint.Checkpoint(path, "key", CPU).load_entry("a", Renamed)
    assert (loaded.quantiser_step, loaded.values.tolist()) == (0.5, [0, 1, 2])
    assert checkpoint.Checkpoint(path, "key", CPU).load_entry("a", Restructured) is None
    assert checkpoint.Checkpoint(path, "other", CPU).load_entry("a", Before) is None


def test_pack_that_is_interrupted_after_every_stage_gives_the_same_files(tmp_path, monkeypatch):
    source = np.random.default_rng(0).integers(256, size=(2, 2, 24, 24, 3), dtype=np.uint8)
    source = source // 8 + np.asarray(DemoScene((2, 2), (24, 24)).create_source()) // 2
    options = {"psnr": [30, 44], "effort": "fast"}
    expected = lfnf.pack(source, tmp_path / "expected.lfnf", **options)
    store_entry, stored_names = checkpoint.Checkpoint.store_entry, []

    def store_and_interrupt(self, name, *args):
        if not name.endswith("adam"):
            store_entry(self, name, *args)
            stored_names.append(name)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "store_entry", store_and_interrupt)
    for _ in range(40):
        try:
            actual = lfnf.pack(source, tmp_path / "actual.lfnf", **options)
            break
        except KeyboardInterrupt:
            continue
    assert stored_names.count("44/warped/geometry") == 3
    assert stored_names.count("44/warped/colour") > 1, "extra iterations are saved too"
    for pair in zip(actual, expected, strict=True):
        assert len({Path(result.path).read_bytes() for result in pair}) == 1


def test_progress_rises_to_its_total_and_never_falls(tmp_path):
    reports = []
    source = DemoScene((2, 2), (24, 24)).create_source()
    lfnf.pack(source, tmp_path / "a.lfnf", effort="fast", progress=lambda *r: reports.append(r))
    fractions = [done / total for done, total in reports]
    assert fractions == sorted(fractions)
    assert fractions[-2] < fractions[-1] == 1
    assert np.diff(fractions).max() < 0.2
