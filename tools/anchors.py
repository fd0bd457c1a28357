"""Video codecs on a light field: views in serpentine order, as 10-bit full-range BT.709 4:4:4."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import av
import numpy as np

import lfnf
from lfnf.common.colour_spaces import get_peak
from lfnf.metrics.psnr import measure_quality
from lfnf.sources.sequences.video_reader import convert_frame
from lfnf.sources.sequences.video_writer import ANCHOR_BIT_DEPTH, ANCHOR_MATRIX, convert_to_planes
from tools import packs

# The CRF or QP values at which each codec is measured.
SETTINGS = {
    "x265": (16, 22, 28, 34),
    "av1": (16, 28, 42, 56),
    "x265-intra": (22, 28, 34, 40),
    "av1-still": (12, 22, 32, 42),
}
PSNR_TOLERANCE_DB = 0.3  # within which the x265 file counts as equal in quality
DB_PER_CRF = 0.52  # the approximate fall in PSNR for each step of x265's constant rate factor
_X265 = (
    "x265 --input - --input-res {size} --fps 25 --input-csp i444 --input-depth 10 "
    "--output-depth 10 --no-info --tune psnr"
)
_AV1 = "ffmpeg -f rawvideo -pix_fmt yuv444p10le -s {size} -i - -c:v libaom-av1 -crf {q} -b:v 0"
_COMMANDS = {
    "x265": f"{_X265} --preset slow --crf {{q}} --keyint -1 --no-scenecut --bframes 7 --output",
    "x265-intra": f"{_X265} --preset medium --qp {{q}} --keyint 1 --output",
    "av1": f"{_AV1} -cpu-used 5 -g 9999 -f obu -y",
    "av1-still": f"{_AV1} -cpu-used 2 -still-picture 1 -f obu -y",  # for a single view
}
_X265_MIN_EDGE_PIXELS = 64  # x265 does not terminate on a smaller frame


def list_serpentine_positions(grid: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return each (row, col) of `grid`, row by row, with the odd rows reversed."""
    return [(row, grid[1] - 1 - col if row % 2 else col) for row, col in np.ndindex(grid[:2])]


def decode_frames(path: Path, threads: int = 0) -> Iterator[av.VideoFrame]:
    """Decode the .hevc or .obu stream at `path` with `threads` threads; 0 is automatic."""
    with av.open(str(path), format=path.suffix[1:]) as video:
        stream = video.streams.video[0]
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        yield from video.decode(stream)


def _convert_to_rgb(frame: av.VideoFrame, bit_depth: int) -> np.ndarray:
    return np.rint(convert_frame(frame, ANCHOR_MATRIX) * get_peak(bit_depth)).astype(np.uint16)


@contextlib.contextmanager
def _measure_child_cpu() -> Iterator[dict[str, float]]:
    """Yield a record that receives the "cpu_seconds" of the children that end in the block."""
    record: dict[str, float] = {}
    start = os.times()
    yield record
    stop = os.times()
    record["cpu_seconds"] = (
        stop.children_user + stop.children_system - start.children_user - start.children_system
    )


def _encode_video(source: lfnf.Source, codec: str, setting: float, path: Path) -> None:
    size = f"{source.shape[3]}x{source.shape[2]}"
    command = [*_COMMANDS[codec].format(size=size, q=f"{setting:g}").split(), str(path)]
    if not shutil.which(command[0]):
        raise lfnf.LfnfError(
            f"measuring {codec} needs {command[0]}; on Debian: apt-get install {command[0]}"
        )
    if command[0] == "x265" and min(source.shape[2:4]) < _X265_MIN_EDGE_PIXELS:
        raise lfnf.LfnfError(f"x265 needs a width and height of at least {_X265_MIN_EDGE_PIXELS}")
    with tempfile.TemporaryFile() as raw_video:
        for position in list_serpentine_positions(source.shape):
            view, depth = source[position], source.bit_depth
            planes = convert_to_planes(view, depth, ANCHOR_MATRIX, ANCHOR_BIT_DEPTH)
            raw_video.write(planes.astype("<u2").tobytes())
        raw_video.seek(0)
        process = subprocess.run(command, stdin=raw_video, capture_output=True, text=True)
    if process.returncode:
        raise lfnf.LfnfError(f"{command[0]} failed: {process.stderr.strip().splitlines()[-1:]}")


def measure_anchor(
    scene: Path, source: lfnf.Source, codec: str, setting: float, output_directory: Path
) -> dict[str, Any]:
    """Encode `source`, read from `scene`, with `codec` at the CRF or QP `setting`.

    Returns the stream's path, size, PSNRs and CPU time, which are cached in `output_directory`.
    Raises `LfnfError` if the encoder is not installed or fails.
    """
    record_path = packs.get_record_path(
        output_directory, scene, _COMMANDS[codec], setting, source.shape, source.bit_depth
    )
    path = record_path.with_suffix(".obu" if codec.startswith("av1") else ".hevc")
    if not (record_path.exists() and path.exists()):
        with _measure_child_cpu() as timing:
            _encode_video(source, codec, setting, path)
        channels = 3 if source.shape[4] >= 3 else 1
        pairs = (
            (
                source[position][..., :channels],
                _convert_to_rgb(frame, source.bit_depth)[..., :channels],
            )
            for position, frame in zip(
                list_serpentine_positions(source.shape), decode_frames(path), strict=True
            )
        )
        byte_count = path.stat().st_size
        sizes = {
            "bytes": byte_count,
            **timing,
            "setting": setting,
            "bpp": 8 * byte_count / math.prod(source.shape[:4]),
        }
        packs.write_record(
            record_path, {**sizes, **asdict(measure_quality(pairs, source.bit_depth))}
        )
    return {**json.loads(record_path.read_text()), "path": path}


def match_x265(
    scene: Path,
    source: lfnf.Source,
    target_psnr: float,
    fixed_crf: float | None,
    output_directory: Path,
) -> dict[str, Any]:
    """Return the record of `source`, encoded with x265 at `target_psnr` or at `fixed_crf`."""
    crf, db_per_crf = 23.0 if fixed_crf is None else fixed_crf, DB_PER_CRF
    record = measure_anchor(scene, source, "x265", crf, output_directory)
    for _ in range(3 if fixed_crf is None else 0):
        if abs(error_db := record["psnr_ycbcr"] - target_psnr) <= PSNR_TOLERANCE_DB:
            break
        previous_crf, previous_psnr = crf, record["psnr_ycbcr"]
        if (crf := float(np.clip(round(crf + error_db / db_per_crf, 1), 0, 51))) == previous_crf:
            break
        record = measure_anchor(scene, source, "x265", crf, output_directory)
        db_per_crf = max((previous_psnr - record["psnr_ycbcr"]) / (crf - previous_crf), 0.1)
    return record
