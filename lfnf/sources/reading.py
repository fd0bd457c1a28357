"""`lfnf.read`: detection of a source's format, and dispatch to its reader."""

import os
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

from lfnf.common.extras import require_extra
from lfnf.common.files import StrPath
from lfnf.common.urls import is_url, redact_url
from lfnf.container.file_index import MAGIC
from lfnf.container.limits import Limits
from lfnf.decoder import light_field
from lfnf.errors import ArgumentError, SourceError
from lfnf.sources.arrays.hdf5 import HDF5_SUFFIXES, is_hdf5_file, read_hdf5
from lfnf.sources.arrays.matlab import MATLAB_SUFFIX, read_matlab_5
from lfnf.sources.arrays.npy import open_npy
from lfnf.sources.arrays.npz import read_npz
from lfnf.sources.arrays.reader import ArraySource, read_array
from lfnf.sources.directory.reader import read_directory
from lfnf.sources.images.decoding import READABLE_CODECS, ImageHeader
from lfnf.sources.options import Options, ReadOptions, ReadRequest, ShapeCheck
from lfnf.sources.read_errors import translate_read_errors
from lfnf.sources.sequences.frames import read_image_frames
from lfnf.sources.source import Source, name_source_in_errors
from lfnf.sources.tiled.reader import read_tiled_image

VIDEO_SUFFIXES = (".y4m", ".mp4", ".mov", ".mkv", ".webm", ".avi", ".hevc", ".ivf", ".obu")
_ARRAY_SUFFIXES = (".npy", ".npz", MATLAB_SUFFIX, *HDF5_SUFFIXES)
SourceLike = StrPath | ArraySource  # what `read` accepts; a `str` may also be a URL


def is_lfnf_source(source: object) -> bool:
    """Return whether `source` is a URL, or the path of a .lfnf file by its suffix or magic.

    Raises `AccessError` if the file exists but cannot be read.
    """
    if is_url(source):
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    with translate_read_errors(path := Path(source)):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return path.suffix.lower() == ".lfnf" or file.read(len(MAGIC)) == MAGIC


def is_video_source(source: StrPath) -> bool:
    """Return whether `read` takes `source` for a video: by its suffix, or else by its content."""
    if is_lfnf_source(source) or not (path := Path(source)).is_file():
        return False
    suffix = path.suffix.lower()
    if suffix in (".zip", *READABLE_CODECS, *_ARRAY_SUFFIXES):
        return False
    if suffix in VIDEO_SUFFIXES or not find_spec("av"):
        return suffix in VIDEO_SUFFIXES
    from lfnf.sources.sequences.video_reader import is_video_file

    return is_video_file(path)


def _check_array_options(options: Options, has_datasets: bool) -> None:
    options.reject_options("an array", "matrix", "pattern")
    if not has_datasets:
        options.reject_options("an array", "dataset")
    if options.layout not in (None, "array"):
        raise ArgumentError(f"--layout {options.layout} does not apply to an array")


def _read_image(path: Path, request: ReadRequest) -> Source:
    request.options.reject_options("an image", "dataset", "matrix", "axes", "pattern")
    header = ImageHeader.from_path(path)
    if request.options.layout is None and (frame_count := header.count_frames()) > 1:
        return read_image_frames(header, frame_count, request)
    return read_tiled_image(header, request)


def _read_other_file(path: Path, request: ReadRequest) -> Source:
    """Read `path` as a video, which FFmpeg recognises by its content."""
    if is_video_source(path):
        with require_extra("video", "reading a video"):
            from lfnf.sources.sequences.video_reader import read_video
        return read_video(path, request)
    raise SourceError(
        f"{path} is not a directory of views, an image, a video, or a .zip, .npy, .npz, .h5, .mat "
        "or .lfnf file"
    )


def _read_path(path: Path, request: ReadRequest) -> Source:
    suffix = path.suffix.lower()
    path.stat()  # a missing path is an access error, not an unknown format
    if path.is_dir():
        return read_directory(path, request)
    if suffix == ".zip":
        return read_directory(zipfile.Path(path), request)
    if suffix in READABLE_CODECS:
        return _read_image(path, request)
    if suffix not in _ARRAY_SUFFIXES:
        return _read_other_file(path, request)
    _check_array_options(request.options, has_datasets=suffix != ".npy")
    if suffix == ".npy":
        return read_array(open_npy(path), request)
    if suffix == ".npz":
        return read_npz(path, request)
    return read_hdf5(path, request) if is_hdf5_file(path) else read_matlab_5(path, request)


def _read_source(source: SourceLike, request: ReadRequest) -> Source:
    if not isinstance(source, str | os.PathLike):
        _check_array_options(request.options, has_datasets=False)
        return read_array(source, request)
    if is_lfnf_source(source):
        _check_array_options(request.options, has_datasets=False)
        return read_array(light_field.open(source), request, "an lfnf file")
    request = replace(request, shape_checks=(Limits().check_shape, *request.shape_checks))
    with translate_read_errors(path := Path(source)):
        return _read_path(path.absolute(), request)


def _get_source_name(source: SourceLike) -> str:
    """Return the name of `source` for error messages; empty for an array in memory."""
    if isinstance(source, str | os.PathLike):
        if is_url(source):
            return redact_url(os.fspath(source))
        return str(path if (path := Path(source)).name else path.absolute())
    if isinstance(source, Source):
        return source.name
    if isinstance(source, light_field.LightField):
        return source.source_name or ""
    return ""


def read_within_limits(
    source: SourceLike, check_shape: ShapeCheck | None, **keywords: Unpack[ReadOptions]
) -> Source:
    """Like `read`, but call `check_shape` on the selection before any sample is decoded.

    `check_shape` receives (rows, cols, height, width, channels) and raises `LimitError`. It may be
    called several times, with lower bounds for the sizes that the headers do not declare.
    """
    shape_checks = () if check_shape is None else (check_shape,)
    request = ReadRequest(Options(**keywords), _get_source_name(source), shape_checks)
    with name_source_in_errors(request.name):
        if not (isinstance(source, Source) and request.options.is_empty):
            source = _read_source(source, request)
        if check_shape is not None:
            check_shape(source.shape)
    return source


def read(source: SourceLike, **keywords: Unpack[ReadOptions]) -> Source:
    """Open a light field. Its views are decoded when they are indexed.

    Args:
        source: The path of a directory, zip archive, image, video, array file or .lfnf file; the
            URL of a .lfnf file; a `LightField` or `Source`; or an array of shape
            (rows, cols, height, width[, channels]) or, with `grid`, (views, height, width[,
            channels]).
        grid: (rows, cols), if the source does not declare them.
        layout: "lenslet", "mosaic" or "quilt" for one image; "folder" or "pleno" for a
            directory; "array" to ignore the conventions of MATLAB and HCI 2013 files.
        dataset: The name of the array in an HDF5, MATLAB or .npz file.
        axes: The axes of an array in its own order, such as "y,x,channel,row,col".
        pattern: The names of the views in a directory, such as "take3_{row}_{col}.png".
        order: The order in which views are stored: "rows", "columns" or "serpentine".
        matrix: The conversion of PGX components or a video to RGB, such as "bt709-full".
        bit_depth: The number of bits that the samples use, 1 to 16.
        float_max: The float sample that is white, by default 1. Any above it are clipped.
        check: False skips the check that the views are consistent with their layout.
        flip: The grid axes to reverse: "rows", "cols" or "both".
        views: Two slices of rows and cols, or the (rows, cols) of a central window.
        crop: Two slices, of y and x.
        scale: The factor by which to downscale each view, above 0 and at most 1.

    Returns:
        A `Source` of shape (rows, cols, height, width, channels).

    Raises:
        ArgumentError: An option is invalid, or does not apply to `source`.
        SourceError: `source` is damaged, its layout is ambiguous, or its views contradict it.
        AccessError: `source` cannot be read.
        LimitError: The selection exceeds a size limit.
        MissingExtraError: A video needs the `video` extra.
    """
    return read_within_limits(source, None, **keywords)


def read_argument(source: SourceLike) -> Source:
    """Like `read` without options, but take a program's own array as it is, without the check."""
    return (
        read(source)
        if isinstance(source, str | os.PathLike | Source)
        else read(source, check=False)
    )
