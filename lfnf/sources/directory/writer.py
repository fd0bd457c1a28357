"""Writing a light field as a directory with one image per view."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from lfnf.common import files
from lfnf.common.indexing import describe_shape, has_alpha
from lfnf.common.threads import map_in_parallel
from lfnf.errors import AccessError, ArgumentError, SourceError
from lfnf.sources.directory.file_names import group_images_by_pattern
from lfnf.sources.images.colour_profile import omit_profile
from lfnf.sources.images.encoding import encode_image
from lfnf.sources.images.netpbm import encode_netpbm
from lfnf.sources.sidecars import SIDECAR_NAME, Sidecar, read_sidecar
from lfnf.sources.source import ProgressWrapper, Source

MAX_PLENO_AXIS_VIEWS = 1000  # its file names have three digits per index


def _create_view_names(source: Source, is_pleno: bool) -> tuple[list[str], str]:
    """Return the file name of each view in row-major order, and a glob for those of any grid."""
    grid, channel_count = source.shape[:2], source.shape[4]
    if not is_pleno:
        digits = max(len(str(max(grid) - 1)), 2)
        names = [f"view_{row:0{digits}}_{col:0{digits}}.png" for row, col in np.ndindex(grid)]
        return names, "view_[0-9]*_[0-9]*.png"
    if has_alpha(channel_count) or max(grid) > MAX_PLENO_AXIS_VIEWS:
        raise ArgumentError(
            f"the pleno layout allows no alpha and at most {MAX_PLENO_AXIS_VIEWS} views per axis, "
            f"but the light field has {describe_shape(source.shape, source.bit_depth)}"
        )
    suffix = "ppm" if channel_count == 3 else "pgm"
    names = [f"{col:03}_{row:03}.{suffix}" for row, col in np.ndindex(grid)]
    return names, "[0-9]*_[0-9]*.[pP][pg]m"


def _check_no_other_grid(directory: Path, view_glob: str, view_names: Sequence[str]) -> None:
    if other_names := sorted({path.name for path in directory.glob(view_glob)} - set(view_names)):
        raise AccessError(
            f"{directory} holds views of another grid, such as {other_names[0]}; "
            "remove them or write elsewhere"
        )


def _should_write_sidecar(
    directory: Path, view_names: Sequence[str], sidecar: Sidecar, is_required: bool
) -> bool:
    """Raise `AccessError` if the existing sidecar is not that of `view_names`, and conflicts."""
    path = directory / SIDECAR_NAME
    if not path.is_file():
        return is_required
    try:
        existing = read_sidecar(path)
    except SourceError:
        existing = Sidecar()
    if existing.bit_depth is None or existing.layout or existing.grid:
        if is_required:
            raise AccessError(
                f"{path} was not written by lfnf, so it is not replaced; move it or write elsewhere"
            )
        return False
    output_names = set(view_names)
    other_series = [
        paths
        for paths in group_images_by_pattern(directory)
        if len(paths) > 1 and paths[0].name not in output_names
    ]
    if other_series and json.loads(existing.format_json()) != json.loads(sidecar.format_json()):
        raise AccessError(
            f"{path} may describe the series of {other_series[0][0].name}, so it is not replaced; "
            "move it or write elsewhere"
        )
    return not other_series


def write_directory(
    source: Source, directory: Path, is_pleno: bool, force: bool, track_progress: ProgressWrapper
) -> None:
    """Write each view of `source` to `directory` as a PNG, or as a PPM or PGM if `is_pleno`.

    Raises `AccessError` if an output is an input, conflicts with other files, or exists without
    `force`; and `ArgumentError` if the layout cannot hold `source`.
    """
    view_names, view_glob = _create_view_names(source, is_pleno)
    # A PNG holds its colour profile. Tools drop its sBIT, and give any PPM a maxval of 65535.
    sidecar = Sidecar(source.bit_depth, source.meta if is_pleno else omit_profile(source.meta))
    needs_depth = source.bit_depth == 16 if is_pleno else source.bit_depth != 8
    is_sidecar_required = bool(sidecar.meta) or needs_depth

    def get_output_names() -> list[str]:
        with files.translate_write_errors(directory):
            _check_no_other_grid(directory, view_glob, view_names)
            has_sidecar = _should_write_sidecar(directory, view_names, sidecar, is_sidecar_required)
        return [*view_names, SIDECAR_NAME] if has_sidecar else view_names

    output_names = get_output_names()
    files.InputFiles(source.input_paths).check_outputs(directory / name for name in output_names)
    with files.create_directory_files(directory, output_names, force) as temporary_directory:

        def write_view(index: int) -> None:
            view = source.view(*divmod(index, source.shape[1]))
            if is_pleno:
                data = encode_netpbm(view, source.bit_depth)
            else:
                data = encode_image(view, source.bit_depth, ".png", source.meta)
            (temporary_directory / view_names[index]).write_bytes(data)

        # Closed on an interrupt too, so that no thread writes while the directory is removed.
        with closing(map_in_parallel(write_view, range(len(view_names)))) as writes:  # type: ignore[type-var, unused-ignore]
            list(track_progress(writes, len(view_names)))
        if SIDECAR_NAME in output_names:
            (temporary_directory / SIDECAR_NAME).write_text(f"{sidecar.format_json()}\n", "ascii")
        if get_output_names() != output_names:
            raise AccessError(f"cannot write {directory}: another process changed {SIDECAR_NAME}")
