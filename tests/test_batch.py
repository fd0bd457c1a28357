import json
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf import batch
from lfnf.cli import pack
from lfnf.sources.demo import DemoScene


@pytest.fixture(autouse=True)
def scene_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(("a/scene.npy", "b/Scene.npy", "other.npy")):
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, np.asarray(DemoScene((1, 1), (24, 24 + index)).create_source()))


def run_batch(line, capsys):
    status = pack.main([*line.split(), "-o", "out/", "--effort", "fast", "--json"])
    captured = capsys.readouterr()
    results = map(json.loads, captured.out.splitlines())
    return status, {result["source"]: result for result in results}, captured.err


def test_sources_with_equal_names_get_distinct_outputs():
    Path("other").mkdir()
    sources = "a/scene.npy", "b/Scene.npy", "other.npy", "./other.npy", "other"
    names = sorted(path.name for path in batch.get_output_paths(sources, Path()).values())
    assert names == ["a-scene.lfnf", "b-Scene.lfnf", "other-npy.lfnf", "other.lfnf"]


def test_failed_scene_is_listed_and_finished_scenes_are_skipped(capsys):
    line = "a/scene.npy missing b/Scene.npy"
    status, first, errors = run_batch(line, capsys)
    assert status == 1
    assert errors.splitlines()[-2].startswith("failed: missing: cannot read")
    assert lfnf.open(first["b/Scene.npy"]["path"]).shape[3] == 25

    np.save("a/scene.npy", np.load("other.npy"))
    _, second, _ = run_batch(line, capsys)
    assert second["b/Scene.npy"] == first["b/Scene.npy"] | {"skipped": True}
    assert "--force" in second["a/scene.npy"]["error"]
    _, third, _ = run_batch(f"{line} --force", capsys)
    assert (third["a/scene.npy"]["shape"][3], third["b/Scene.npy"]["skipped"]) == (26, True)
    assert not run_batch(f"{line} --force --psnr 30", capsys)[1]["b/Scene.npy"]["skipped"]


def test_a_cluster_finishes_after_a_worker_is_killed(capsys):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        killed_pids = []

        def kill_busy_worker():
            busy_addresses = []
            while not busy_addresses and cluster.scheduler.workers:
                busy_addresses = [
                    w.address for w in cluster.scheduler.workers.values() if w.processing
                ]
                time.sleep(0.05)
            killed_pids.extend(
                n.pid for n in cluster.workers.values() if n.worker_address == busy_addresses[0]
            )
            os.kill(killed_pids[0], getattr(signal, "SIGKILL", signal.SIGTERM))

        threading.Thread(target=kill_busy_worker, daemon=True).start()
        line = f"a/scene.npy b/Scene.npy other.npy --scheduler {cluster.scheduler_address}"
        status, results, _ = run_batch(line, capsys)
    assert (status, len(killed_pids)) == (0, 1)
    assert sorted(lfnf.open(result["path"]).shape[3] for result in results.values()) == [24, 25, 26]
