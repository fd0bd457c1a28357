"""Packing for the benchmarks, cached by the scene's content, the flags and the package's code."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import lfnf
from lfnf.common import files
from lfnf.common.threads import get_default_thread_count
from lfnf.metrics.psnr import Quality, measure_quality

POLL_SECONDS = 0.02  # between two samples of a command's CPU time and resident memory


def _compute_digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@cache
def _compute_code_digest() -> str:
    return _compute_digest(list(Path(lfnf.__file__).parent.rglob("*.py")))


@cache
def _compute_scene_digest(scene: Path) -> str:
    return _compute_digest(
        [path for path in scene.iterdir() if path.is_file()] if scene.is_dir() else [scene]
    )


def get_record_path(output_directory: Path, scene: Path, *key: object) -> Path:
    """Return the JSON record's path for `scene` and `key`. The coded file has the same stem.

    Creates the cache directory in `output_directory`.
    """
    digest = hashlib.sha256(repr((_compute_scene_digest(scene), *key)).encode()).hexdigest()[:16]
    cache_directory = output_directory / "cache"
    cache_directory.mkdir(parents=True, exist_ok=True)
    return cache_directory / f"{scene.stem}-{digest}.json"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Replace the file at `path` atomically with `record` as JSON."""
    with files.create_file(path, force=True) as temporary_path:
        temporary_path.write_text(json.dumps(record))


def measure_field(source: lfnf.Source, decoded: Any) -> Quality:
    """Return the PSNRs against `source` of `decoded`, which is indexed by (row, col)."""
    views = (decoded[position] for position in np.ndindex(source.shape[:2]))
    return measure_quality(zip(source.iterate_views(), views, strict=True), source.bit_depth)


def measure_command(command: list[Any], **environment: str) -> dict[str, float]:
    """Run `command`, and return its "seconds", "cpu_seconds" and resident memory's "peak_mb".

    `environment` holds additional variables. Raises `LfnfError` for a non-zero exit status.
    """
    with tempfile.TemporaryFile("w+") as stderr:
        start_time, peak_bytes, cpu_seconds = time.perf_counter(), 0, 0.0
        process = psutil.Popen(
            command, env={**os.environ, **environment}, stdout=subprocess.DEVNULL, stderr=stderr
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                cpu_seconds = sum(process.cpu_times()[:2])
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(POLL_SECONDS)
        if process.returncode:
            stderr.seek(0)
            last_line = stderr.read().strip().rpartition("\n")[2]
            raise lfnf.LfnfError(f"status {process.returncode}: {last_line}")
    seconds = time.perf_counter() - start_time
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": peak_bytes / 1e6}


def measure_pack(
    scene: Path, flags: list[str], output_directory: Path, threads: int | None = None
) -> dict[str, Any]:
    """Run `lfnf-pack` on `scene` with `flags`, unless `output_directory` has the result cached.

    Returns the file's path, size and PSNRs through the public decoder, and the command's times and
    peak memory. `threads` is by default all cores. Raises `LfnfError` if the pack fails.
    """
    record_path = get_record_path(output_directory, scene, flags, _compute_code_digest())
    path, threads = record_path.with_suffix(".lfnf"), threads or get_default_thread_count()
    if not (record_path.exists() and path.exists()):
        command = [sys.executable, "-m", "lfnf.cli.pack", scene, "-o", path, "--force"]
        usage = measure_command([*command, *flags], OMP_NUM_THREADS=str(threads))
        with lfnf.open(path) as field:
            source = lfnf.read(scene, grid=field.shape[:2], bit_depth=field.bit_depth)
            record = {
                "bytes": path.stat().st_size,
                "bpp": field.info().bpp,
                **asdict(measure_field(source, field)),
                **usage,
                "threads": threads,
            }
        write_record(record_path, record)
    return {**json.loads(record_path.read_text()), "path": path}
