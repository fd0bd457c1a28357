"""The files that an HDF5 dataset refers to, confined to the directory of the source.

External storage, external links and virtual datasets name other files. HDF5 opens whichever file
is named, and substitutes fill values for a missing one, so each reference is checked beforehand.
"""

import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5p, h5s, h5z

from lfnf.errors import LimitError, SourceError
from lfnf.sources.file_guard import FileGuard

MAX_NESTING = 16  # of links and of virtual datasets; HDF5's own limit for links
MAX_PATTERN_GAP = 16  # names that are probed after the first missing one of a %b pattern
MAX_OVERSIZED_CHUNK_BYTES = 1 << 28  # of a chunk that is larger than its whole dataset
_FILTER_NAMES = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32015: "Zstandard"}  # by number


def get_declared_shape(dataset: Any) -> tuple[int, ...]:
    """Return the shape without opening other files, which `shape` may for a virtual dataset."""
    if dataset.is_virtual and (properties := dataset.id.get_create_plist()).get_virtual_count():
        return properties.get_virtual_vspace(0).shape
    return dataset.shape or ()


def _expand_pattern(pattern: str, block_index: int) -> str:
    return re.sub("%[%b]", lambda match: "%" if match[0] == "%%" else str(block_index), pattern)


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, block_shape = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *block_shape)


def _covers_mapping(source: Any, mapping: Any) -> bool:
    if _is_unlimited(mapping.vspace) or not mapping.vspace.get_select_npoints():
        return True
    if mapping.src_space.get_select_type() == h5s.SEL_ALL:
        return source.size >= mapping.vspace.get_select_npoints()
    _, last_indices = mapping.src_space.get_select_bounds()
    return all(index < size for index, size in zip(last_indices, source.shape, strict=True))


def _reopen_dataset(dataset: Any, access_properties: Any) -> Any:
    """Access properties apply only to a dataset that is not open yet."""
    file, reference_name = dataset.file, h5py.h5i.get_name(dataset.id)
    dataset.id.close()
    return h5py.Dataset(h5d.open(file.id, reference_name, access_properties), readonly=True)


class Hdf5Source:
    """An HDF5 file. `guard` holds it and every file that its opened datasets refer to."""

    def __init__(self, path: Path) -> None:
        self._path, self._root = path, path.resolve().parent
        self.guard = FileGuard([path])
        self.file = h5py.File(path.resolve(), "r")
        # The directory in which HDF5 looks for the references of each file, by device and inode.
        self._directories: dict[tuple[int, int], Path] = {}
        self._checked_datasets: set[tuple[str, str]] = set()
        self._register_directory(path.resolve())

    def find_dataset(self, name: str) -> Any:
        """Return the dataset at `name`, through any links, or None. Its storage is not checked."""
        target = self._follow_links(self.file, name, iter(range(MAX_NESTING)))
        return target if isinstance(target, h5py.Dataset) else None

    def list_external_links(self) -> list[str]:
        """Return the name of each link to another file, without following it."""
        links: dict[str, Any] = {}
        self.file.visititems_links(links.__setitem__)
        return [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]

    def open_dataset(self, name: str) -> Any:
        """Return the dataset at `name`, once all of its storage is present and permitted.

        Raises `SourceError` for a reference that is missing, truncated, circular or outside the
        source's directory, and `LimitError` for an oversized chunk.
        """
        dataset = self.find_dataset(name)
        if dataset.external:
            dataset = self._resolve_external_storage(dataset)
        self._check_storage(dataset, 0)
        if dataset.is_virtual:
            properties = h5p.create(h5p.DATASET_ACCESS)
            properties.set_virtual_view(h5d.VDS_FIRST_MISSING)
            dataset = _reopen_dataset(dataset, properties)
            complete_shape = dataset.shape
            dataset = _reopen_dataset(dataset, None)
            if math.prod(complete_shape) < dataset.size:
                raise SourceError(
                    f"{self._path}: the sources of the virtual dataset {name} fill only "
                    f"{complete_shape} of {dataset.shape}"
                )
        return dataset

    def open_reference(self, file: Any, reference: Any) -> Any:
        """Return the dataset that an object `reference` in `file` names, as `open_dataset` does."""
        if not isinstance(dataset := file[reference], h5py.Dataset):
            raise SourceError(f"{self._path} has a cell that is not an array")
        self._check_storage(dataset, 0)
        return dataset

    def _resolve_external_storage(self, dataset: Any) -> Any:
        """Prefer raw files beside the HDF5 file; HDF5 looks only in the working directory."""
        path = Path(dataset.file.filename).resolve()
        if not all(
            not self._is_network_path(name) and os.path.lexists(path.parent / name)
            for name, _, _ in dataset.external
        ):
            return dataset
        properties = h5p.create(h5p.DATASET_ACCESS)
        properties.set_efile_prefix(os.fsencode(path.parent))
        # Handles of one driver share a dataset, and then cannot differ in their prefix.
        file = h5py.File(path, "r", driver="stdio")
        dataset_id = h5d.open(file.id, h5py.h5i.get_name(dataset.id), properties)
        return h5py.Dataset(dataset_id, readonly=True)

    def _is_network_path(self, name: str) -> bool:
        """Return whether `name` is on another Windows share; even `stat` would connect to it."""
        drive = Path(name).drive
        return len(drive) > len("C:") and drive != self._root.drive

    def _validate_file_reference(self, path: Path) -> None:
        if self._is_network_path(str(path)) or not path.resolve().is_relative_to(self._root):
            raise SourceError(
                f"{self._path} refers to {str(path)!r}, which lies outside its directory"
            )
        if not path.is_file():
            raise SourceError(f"{self._path} refers to the file {str(path)!r}, which is missing")
        self.guard.add_path(path)  # a relative path also detects a change of working directory

    def _register_directory(self, path: Path) -> None:
        """HDF5 resolves a file's references from the name by which it was first opened."""
        status, directory = path.stat(), path.parent.resolve()
        if self._directories.setdefault((status.st_dev, status.st_ino), directory) != directory:
            raise SourceError(f"{self._path} refers to {str(path)!r} from two directories")

    def _open_file(self, parent: Any, name: str, variable: str, prefix: str = "") -> Any:
        """Open the file that HDF5 would find for `name` in the file `parent`, or return None.

        The search order is that of H5F_prefix_open_file. `variable` names the environment
        variable with its prefixes, and `prefix` is that of the access properties.
        """
        candidates, parent_path = [], Path(parent.filename)
        if Path(name).anchor:
            candidates, name = [Path(name)], Path(name).name
        prefixes = filter(None, [*os.environ.get(variable, "").split(os.pathsep), prefix])
        directories: list[str | Path] = [
            *prefixes,
            parent_path.parent,
            "",
            parent_path.resolve().parent,
        ]
        for path in [*candidates, *(Path(directory, name) for directory in directories)]:
            if self._is_network_path(str(path)) or os.path.exists(path):
                self._validate_file_reference(path)
                self._register_directory(path)
                return h5py.File(path, "r")
        return None

    def _follow_links(self, group: Any, name: str, link_budget: Iterator[int]) -> Any:
        """Return the object at `name`, or None. HDF5 itself follows only hard links here."""
        target = group.file if name.startswith("/") else group
        for component in [text for text in name.split("/") if text not in ("", ".")]:
            if not isinstance(target, h5py.Group):
                return None
            if (link := target.get(component, getlink=True)) is None:
                return None
            if isinstance(link, h5py.HardLink):
                target = target[component]
                continue
            if next(link_budget, None) is None:
                raise SourceError(f"{self._path} has circular links, or more than {MAX_NESTING}")
            if isinstance(link, h5py.ExternalLink):
                target = self._open_file(target.file, link.filename, "HDF5_EXT_PREFIX")
                if target is None:
                    raise SourceError(
                        f"{self._path} links to the file {link.filename!r}, which is missing"
                    )
            target = self._follow_links(target, link.path, link_budget)
        return target

    def _check_storage(self, dataset: Any, nesting: int) -> None:
        if (key := (dataset.file.filename, dataset.name)) in self._checked_datasets:
            return
        if nesting > MAX_NESTING:
            raise SourceError(
                f"{self._path} has virtual datasets that are circular, "
                f"or nested more than {MAX_NESTING} deep"
            )
        if dataset.is_virtual:
            for mapping in dataset.virtual_sources():
                self._check_mapping(dataset, mapping, nesting)
        elif dataset.external:
            self._check_external_storage(dataset)
        elif dataset.chunks:
            self._check_filters(dataset)
            chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
            if chunk_bytes > (max_bytes := max(dataset.nbytes, MAX_OVERSIZED_CHUNK_BYTES)):
                raise LimitError(
                    f"{self._path} has chunks of {chunk_bytes:,} bytes; the most is {max_bytes:,}"
                )
        self._checked_datasets.add(key)

    def _check_filters(self, dataset: Any) -> None:
        properties = dataset.id.get_create_plist()
        for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5z.filter_avail(number):
                label = name.decode(errors="replace").partition(";")[0] or _FILTER_NAMES.get(number)
                raise SourceError(
                    f"{self._path} needs the HDF5 filter {number} ({label or 'unnamed'}), which is "
                    "not installed; set HDF5_PLUGIN_PATH to the directory of its plugin, "
                    "as from the package hdf5plugin"
                )

    def _check_external_storage(self, dataset: Any) -> None:
        # This is the effective prefix, which HDF5_EXTFILE_PREFIX overrides.
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        remaining_bytes = dataset.nbytes
        for name, offset, size in dataset.external:
            if not remaining_bytes:
                break
            self._validate_file_reference(path := Path(prefix, name))
            byte_count = min(size, remaining_bytes)
            if path.stat().st_size < offset + byte_count:
                raise SourceError(
                    f"{self._path} needs {offset + byte_count:,} bytes of {str(path)!r}, "
                    "which is truncated"
                )
            remaining_bytes -= byte_count

    def _check_mapping(self, dataset: Any, mapping: Any, nesting: int) -> None:
        prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())

        def get_names(block_index: int) -> list[str]:
            patterns = mapping.file_name, mapping.dset_name
            return [_expand_pattern(pattern, block_index) for pattern in patterns]

        def find_source(block_index: int) -> Any:
            (file_name, dataset_name), file = get_names(block_index), dataset.file
            if file_name != ".":
                file = self._open_file(file, file_name, "HDF5_VDS_PREFIX", prefix)
            source = (
                self._follow_links(file, dataset_name, iter(range(MAX_NESTING))) if file else None
            )
            return source if isinstance(source, h5py.Dataset) else None

        is_pattern = get_names(0) != get_names(1)
        for index in itertools.count() if is_pattern else [0]:
            description = "{}: the virtual dataset's source {!r}, dataset {!r},".format(
                self._path, *get_names(index)
            )
            if (source := find_source(index)) is None:
                later_indices = range(index + 1, index + 1 + MAX_PATTERN_GAP)
                if index == 0 or any(find_source(later) is not None for later in later_indices):
                    raise SourceError(f"{description} is missing")
                return
            self._check_storage(source, nesting + 1)
            if not _covers_mapping(source, mapping):
                raise SourceError(f"{description} is smaller than the region mapped from it")
