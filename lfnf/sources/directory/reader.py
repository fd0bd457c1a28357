"""Reading a directory, on disk or in a zip archive, that holds one image per view."""

from pathlib import Path

import numpy as np

from lfnf.errors import ArgumentError, SourceError
from lfnf.sources import sidecars
from lfnf.sources.consistency.check import check_views, is_check_enabled
from lfnf.sources.consistency.content import (
    check_not_auxiliary,
)
from lfnf.sources.directory import file_names
from lfnf.sources.directory.components import find_component_directories, merge_components
from lfnf.sources.directory.patterns import match_pattern
from lfnf.sources.directory.series_reader import read_headers, read_series
from lfnf.sources.directory.view_files import arrange_files, check_selection_exists
from lfnf.sources.entries import Entry, list_visible_entries
from lfnf.sources.images.decoding import ImageHeader
from lfnf.sources.options import Grid, ReadRequest
from lfnf.sources.source import Source
from lfnf.sources.tiled.names import is_quilt_view_name, is_tiled_image_name
from lfnf.sources.transforms import plan_selection

MAX_SEARCH_DEPTH = 4  # levels of subdirectories; zip archives often nest their views


def _holds_views(directory: Entry, pattern: str | None) -> bool:
    if find_component_directories(directory):
        return True
    if pattern is not None:
        return bool(match_pattern(directory, pattern))
    groups = file_names.group_images_by_pattern(directory)
    return bool(groups) and len(groups[0]) > 1


def _find_view_directory(directory: Entry, pattern: str | None, depth: int = 0) -> Entry | None:
    """Return `directory` if it holds views, else the only directory below it that does."""
    if _holds_views(directory, pattern):
        return directory
    if depth >= MAX_SEARCH_DEPTH:
        return None
    candidates = [
        candidate
        for entry in list_visible_entries(directory)
        if entry.is_dir()
        and (candidate := _find_view_directory(entry, pattern, depth + 1)) is not None
    ]
    if len(candidates) > 1:
        raise SourceError(
            f"{directory} holds several scenes, such as {candidates[0]} and {candidates[1]}"
        )
    return candidates[0] if candidates else None


def _get_input_paths(root: Entry, entries: list[Entry | None]) -> tuple[Path, ...]:
    """Return the files on disk that hold `entries`: themselves, or the zip archive `root`."""
    if isinstance(root, Path):
        return tuple(entry for entry in entries if isinstance(entry, Path))
    return (Path(str(root.root.filename)),)


def _describe_layout(series: file_names.Series, is_pleno: bool, is_hci: bool) -> str:
    if is_pleno:
        return "JPEG Pleno views"
    if is_hci:
        return "HCI views"
    return "views named by row and column" if series.grid else "numbered views"


def _check_single_views(root: Entry, header: ImageHeader, request: ReadRequest) -> None:
    """Raise `ArgumentError` if the options or the image `header` call for a single file."""
    layout, name = request.options.layout, header.path.name
    if layout not in (None, "folder", "pleno"):
        raise ArgumentError(f"{root} is a directory; for --layout {layout}, name one file")
    if layout is None and (is_tiled_image_name(header.path) or header.count_frames() > 1):
        raise ArgumentError(
            f"{name} in {root} holds a whole light field, so name one file; "
            "--layout folder (layout=) reads each file as one view"
        )


def _find_declared_grid(
    series: file_names.Series, grids_by_origin: dict[str, Grid | None]
) -> tuple[Grid | None, str]:
    """Return the first grid that is declared for a numbered `series`, and where it is."""
    if series.grid is None:
        for origin, grid in grids_by_origin.items():
            if grid is not None:
                return grid, f", from {origin},"
        if is_quilt_view_name(series.first_path):
            return (1, len(series.axes[0])), ""
    return None, ""


def read_directory(root: Entry, request: ReadRequest) -> Source:
    """Return the views in `root`, or in its only subdirectory that has any.

    Raises `SourceError` if views are missing or inconsistent, or their grid or order is ambiguous;
    `ArgumentError` for an option that does not apply; and `LimitError` for too large a selection.
    """
    layout, pattern = request.options.layout, request.options.pattern
    directory = _find_view_directory(root, pattern) or root
    component_directories = find_component_directories(directory)
    request.options.reject_options("a directory of views", "dataset", "axes")
    if not component_directories:
        request.options.reject_options("a directory of views", "matrix")
    component_series = [
        file_names.find_series(path, pattern) for path in component_directories or [directory]
    ]
    series = component_series[0]
    first_view = ImageHeader.from_path(series.first_path)
    _check_single_views(root, first_view, request)
    is_pleno = layout == "pleno" or (
        layout is None and pattern is None and file_names.is_pleno_view(series.first_path)
    )
    if is_pleno and request.options.order is None:
        request = request.replace_options(order="columns")

    entries = {entry.name.lower(): entry for entry in list_visible_entries(directory)}
    sidecar_path = entries.get(sidecars.SIDECAR_NAME)
    hci_path = entries.get(sidecars.HCI_PARAMETERS_NAME)
    camera, hci_grid = sidecars.read_hci_parameters(hci_path) if hci_path else ({}, None)
    sidecar = sidecars.Sidecar()
    if sidecar_path:
        sidecar = sidecars.read_series_sidecar(sidecar_path, first_view)
    grid, grid_origin = request.options.grid, ""
    if grid is None:
        grids = {f"num_cams_y and num_cams_x in {hci_path}": hci_grid}
        grids[f"grid in {sidecar_path}"] = sidecar.grid
        grid, grid_origin = _find_declared_grid(series, grids)
    stored_grid = request.replace_options(grid=grid).options.get_stored_grid()
    files = arrange_files(series, stored_grid, directory, grid_origin)
    component_files = [files]
    component_files += (
        arrange_files(other, files.grid, directory) for other in component_series[1:]
    )
    for component in component_files:  # first, so that too many headers are never read
        check_selection_exists(component, request, directory)

    # Whether the series has alpha is known only after decoding.
    min_channel_count = 3 if first_view.is_colour else len(component_series)
    component_headers = [read_headers(component.paths) for component in component_files]
    plan = plan_selection((*files.grid, *first_view.size, min_channel_count), request)
    for header, *_ in map(dict.values, component_headers[1:]):
        if header.size != first_view.size:
            raise SourceError(f"{header.path} differs in size from {first_view.path}")
    components = [
        read_series(headers, files.grid, request, sidecar.bit_depth)
        for headers in component_headers
    ]
    source = merge_components(components, directory, request.options.matrix)
    positions = file_names.get_camera_positions(list(files.paths.values()))
    if positions and len(positions) == files.grid[0] * files.grid[1]:
        camera["positions"] = np.reshape(positions, (*files.grid, 2)).tolist()
    source.meta = sidecar.meta | source.meta | ({"camera": camera} if camera else {})
    source.origin = _describe_layout(series, is_pleno, is_hci=hci_grid is not None)
    source.name, source.view_paths = request.name, files.paths
    view_paths = [path for component in component_files for path in component.paths.values()]
    source.input_paths = _get_input_paths(root, [*view_paths, sidecar_path, hci_path])
    if is_check_enabled(source, plan):
        middle_view = source.view(*plan.get_stored_index(*plan.middle_position))
        check_not_auxiliary(middle_view, series.first_path.name)
    available_indices = set.intersection(*map(set, component_headers))
    source = check_views(
        source,
        plan,
        available_indices,
        can_regrid=not series.has_fixed_grid,
        may_be_tiled=layout is None,
    )
    return plan.apply_to(source)
