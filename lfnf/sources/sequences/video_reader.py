"""Reading a video through PyAV. FFmpeg decodes it, and lfnf converts its colours."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import get_sample_dtype
from lfnf.errors import LimitError, SourceError
from lfnf.sources.file_guard import FileGuard
from lfnf.sources.options import MATRIX_NAMES, ReadRequest
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.sequences.frames import Frames, plan_frames, read_frames
from lfnf.sources.sequences.video_writer import ANCHOR_MATRIX
from lfnf.sources.source import Source
from lfnf.sources.ycbcr import convert_to_rgb

MAX_STANDARD_DEFINITION_HEIGHT = 576  # up to which FFmpeg and players agree on a default matrix
MAX_FRAME_PIXELS = 1 << 26  # 8K has half of it
_STANDARDS = {1: "bt709", 5: "bt601", 6: "bt601", 9: "bt2020"}  # by ITU-T H.273's number
_UNSPECIFIED_MATRIX = 2  # likewise
_PLANAR_DEPTHS = (8, 10, 12, 16)
_TEXT_FORMATS = ("tty", "bin", "adf", "idf", "xbin")  # FFmpeg draws text files as video


@contextmanager
def _open_stream(path: Path) -> Iterator[Any]:
    """Yield the video stream of `path`. Playlists cannot open other files or URLs."""
    with translate_read_errors(path), path.open("rb") as file:
        try:
            with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
                stream = container.streams.best("video")
                if stream is None or container.format.name in _TEXT_FORMATS:
                    raise SourceError(f"{path} has no video stream")
                if stream.cctx is None:
                    raise SourceError(f"PyAV has no decoder for the video in {path}")
                stream.cctx.options = {"err_detect": "crccheck+bitstream+explode"}
                stream.cctx.thread_type = "NONE"  # slice threads discard their errors
                yield stream
        except av.FFmpegError as error:
            raise ValueError from error  # which `translate_read_errors` reports as damage


def is_video_file(path: Path) -> bool:
    """Return whether FFmpeg recognises the content of `path` as a video or a series of frames."""
    try:
        with _open_stream(path) as stream:
            return stream.cctx.format is not None
    except SourceError:
        return False


def _decode_frames(path: Path, guard: FileGuard) -> Iterator[av.VideoFrame]:
    with _open_stream(path) as stream:
        for frame in stream.container.decode(stream):
            with guard:
                if frame.is_corrupt:
                    raise ValueError("the decoder concealed an error")
            yield frame


def _get_planar_depth(frame: av.VideoFrame) -> int:
    bits = max(component.bits for component in frame.format.components)
    return next((depth for depth in _PLANAR_DEPTHS if depth >= bits), 16)


def _has_alpha(frame: av.VideoFrame) -> bool:
    return len(frame.format.components) in (2, 4)


def _is_grey(frame: av.VideoFrame) -> bool:
    return len(frame.format.components) == 1 and not frame.format.has_palette


def _resolve_matrix(frame: av.VideoFrame, format_name: str, request: ReadRequest) -> str:
    """Return the matrix of `request`, else the one that `frame` declares or clearly implies."""
    if frame.format.is_rgb or frame.format.has_palette or _is_grey(frame):
        request.options.reject_options("an RGB or grey video", "matrix")
        return "rgb"
    if request.options.matrix:
        return request.options.matrix
    sample_range = "full" if frame.color_range == ColorRange.JPEG else "limited"
    if frame.colorspace in _STANDARDS:
        return f"{_STANDARDS[frame.colorspace]}-{sample_range}"
    if frame.colorspace == _UNSPECIFIED_MATRIX:
        is_anchor = frame.format.name.startswith("yuv444") and sample_range == "full"
        if is_anchor and format_name == "yuv4mpegpipe":  # that format cannot declare a matrix
            return ANCHOR_MATRIX
        if frame.height <= MAX_STANDARD_DEFINITION_HEIGHT and _get_planar_depth(frame) == 8:
            return f"bt601-{sample_range}"
    raise SourceError(
        "the video declares no colour matrix that lfnf supports; "
        f"give --matrix (matrix=): {', '.join(MATRIX_NAMES[1:])}"
    )


def convert_frame(frame: av.VideoFrame, matrix_name: str) -> Array:
    """Return `frame` as (height, width, channels) floats in 0..1: grey, RGB or RGBA, upright."""
    depth, alpha = _get_planar_depth(frame), "a" if _has_alpha(frame) else ""
    is_rgb = frame.format.is_rgb or frame.format.has_palette or len(frame.format.components) == 2
    name = "gray" if _is_grey(frame) else f"gbr{alpha}p" if is_rgb else f"yuv{alpha}444p"
    planar = frame.reformat(
        format=name if depth == 8 else f"{name}{depth}le", interpolation="BICUBIC"
    )
    dtype = get_sample_dtype(depth).newbyteorder("<")
    planes = [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in planar.planes
    ]
    samples = np.dstack([planes[2], *planes[:2], *planes[3:]] if is_rgb else planes)
    image = samples / get_peak(depth)
    if matrix_name != "rgb":
        image[..., :3] = convert_to_rgb(samples[..., :3], matrix_name, depth)
    return np.rot90(image, round(frame.rotation / 90))


def read_video(path: Path, request: ReadRequest) -> Source:
    """Return the frames of the video at `path` as views. Raises as `lfnf.read` does."""
    request.options.reject_options("a video", "layout", "dataset", "axes", "pattern", "float_max")
    guard = FileGuard([path])
    with _open_stream(path) as stream:
        format_name = stream.container.format.name
        if format_name == "rawvideo":
            raise SourceError(f"{path} is raw video, which declares no size; convert it to .y4m")
        packets = stream.container.demux(stream)
        frame_count = sum(1 for packet in packets if packet.size and not packet.is_discard)
        size = stream.cctx.height, stream.cctx.width
    if math.prod(size) > MAX_FRAME_PIXELS:
        raise LimitError(
            f"{path} has frames of {size[0]}x{size[1]}; the most is {MAX_FRAME_PIXELS:,} pixels"
        )
    if (first_frame := next(_decode_frames(path, guard), None)) is None:
        raise SourceError(f"{path} has no frames")
    matrix_name = _resolve_matrix(first_frame, format_name, request)
    height, width, channel_count = convert_frame(first_frame, matrix_name).shape
    plan = plan_frames(path, frame_count, shape := (height, width, channel_count), request)
    frames = Frames(
        lambda: (convert_frame(frame, matrix_name) for frame in _decode_frames(path, guard)),
        shape,
        request.options.bit_depth or _get_planar_depth(first_frame),
        guard,
        f"the frames of a video, as {matrix_name}",
    )
    return read_frames(path, frames, plan)
