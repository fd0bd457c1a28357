"""Writing videos through PyAV: the views in the anchors' format, or a sweep for any player."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.extras import require_extra
from lfnf.common.indexing import has_alpha
from lfnf.errors import ArgumentError
from lfnf.sources.ycbcr import convert_to_ycbcr

ANCHOR_MATRIX = "bt709-full"  # with 4:4:4 at `ANCHOR_BIT_DEPTH`, the format of the benchmarks
ANCHOR_BIT_DEPTH = 10
VIDEO_BIT_DEPTHS = {".y4m": (8, 10, 12, 16), ".mp4": (8, 10)}  # by suffix
FRAMES_PER_SECOND = 25
MAX_MP4_DIMENSION = 8192  # pixels; H.264's levels end near here
_BT709 = 1  # in ITU-T H.273, as a matrix


def convert_to_planes(view: Array, bit_depth: int, matrix_name: str, video_depth: int) -> Array:
    """Return the colours of a grey or RGB `view` as (3, height, width) YCbCr of `video_depth`."""
    rgb = view[..., :3] if view.shape[2] > 2 else view[..., [0, 0, 0]]
    components = convert_to_ycbcr(rgb / get_peak(bit_depth), matrix_name, video_depth)
    return np.ascontiguousarray(np.moveaxis(components, 2, 0))


def _add_stream(container: Any, suffix: str, is_sweep: bool) -> Any:
    if suffix == ".y4m":
        return container.add_stream("wrapped_avframe", FRAMES_PER_SECOND)
    rate_options = {"crf": "18"} if is_sweep else {"qp": "0"}
    return container.add_stream("libx264", FRAMES_PER_SECOND, options=rate_options)


def write_video(
    path: Path,
    suffix: str,
    views: Iterable[Array],
    bit_depth: int,
    video_depth: int | None,
    is_sweep: bool,
) -> None:
    """Write `views` of `bit_depth` bits to `path`, in the format of a key of `VIDEO_BIT_DEPTHS`.

    The frames are lossless 4:4:4 `ANCHOR_MATRIX` at `video_depth`, by default `ANCHOR_BIT_DEPTH`.
    If `is_sweep`, they are 8-bit limited-range 4:2:0 instead. Raises `ArgumentError` if the format
    cannot hold them, and `MissingExtraError` without PyAV.
    """
    with require_extra("video", "writing a video"):
        import av
        from av.video.reformatter import ColorRange
    video_depth = 8 if is_sweep else video_depth or ANCHOR_BIT_DEPTH
    if video_depth not in (depths := VIDEO_BIT_DEPTHS[suffix]):
        raise ArgumentError(
            f"--bit-depth (bit_depth=) for a {suffix} file must be one of "
            f"{', '.join(map(str, depths))}, not {video_depth}"
        )
    matrix_name = "bt709-limited" if is_sweep else ANCHOR_MATRIX
    colour_range = ColorRange.MPEG if is_sweep else ColorRange.JPEG
    pixel_format = "yuv444p" if video_depth == 8 else f"yuv444p{video_depth}le"
    muxer = "yuv4mpegpipe" if suffix == ".y4m" else "mp4"
    # FFmpeg counts depths above 8 in a .y4m file as an unofficial extension.
    with av.open(path, "w", muxer, container_options={"strict": "unofficial"}) as container:
        stream = _add_stream(container, suffix, is_sweep)
        stream.cctx.pix_fmt = "yuv420p" if is_sweep else pixel_format
        stream.cctx.color_range, stream.cctx.colorspace = colour_range, _BT709
        for view in views:
            if has_alpha(view.shape[2]) and view[..., -1].min() < get_peak(bit_depth):
                raise ArgumentError(f"a {suffix} file cannot hold transparency; use a directory")
            if suffix == ".mp4" and max(view.shape) > MAX_MP4_DIMENSION:
                raise ArgumentError(
                    f"a .mp4 file has at most {MAX_MP4_DIMENSION:,} pixels per axis, "
                    f"not {view.shape[0]}x{view.shape[1]}; use .y4m"
                )
            if is_sweep:  # 4:2:0 needs an even size
                view = np.pad(
                    view, [(0, view.shape[0] % 2), (0, view.shape[1] % 2), (0, 0)], "edge"
                )
            planes = convert_to_planes(view, bit_depth, matrix_name, video_depth)
            frame = av.VideoFrame(planes.shape[2], planes.shape[1], pixel_format)
            for plane, samples in zip(frame.planes, planes, strict=True):
                lines = np.frombuffer(plane, samples.dtype.newbyteorder("<"))
                lines.reshape(len(samples), -1)[:, : plane.width] = samples
            frame.color_range, frame.colorspace = colour_range, _BT709
            if not stream.cctx.is_open:
                stream.cctx.height, stream.cctx.width = view.shape[:2]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
