"""Packing many scenes into one directory."""

import hashlib
import json
import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from lfnf import pack_request, pack_source, packing
from lfnf.common import files
from lfnf.common.progress import ProgressCallback
from lfnf.common.urls import is_url, redact_url
from lfnf.encoder.pack_key import compute_pack_key
from lfnf.encoder.settings import Point
from lfnf.errors import AccessError, ArgumentError, LfnfError
from lfnf.pack_request import PackRequest
from lfnf.packing import Packed
from lfnf.sources import Source
from lfnf.sources.reading import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)

# The suffixes that an output's name omits, unless it needs one to be unique.
_SOURCE_SUFFIXES = (
    ".lfnf",
    ".zip",
    ".npy",
    ".npz",
    ".h5",
    ".hdf5",
    ".mat",
    ".png",
    ".jpg",
    ".tif",
    *VIDEO_SUFFIXES,
)


@dataclass(frozen=True)
class Job:
    """The pack of one scene. `source` is a path or a URL, which may hold credentials."""

    source: str
    output_path: Path
    request: PackRequest

    @property
    def output_paths(self) -> list[Path]:
        """The path of the file for each rate."""
        return packing.get_output_paths(self.request.settings, self.output_path)

    @property
    def done_path(self) -> Path:
        """The path of `.NAME.done`, which records the key and the digests of the outputs."""
        return files.get_sidecar_path(self.output_path, ".done")


@dataclass(frozen=True)
class JobResult:
    """The files of a job, or the message of its failure."""

    source: str
    files: tuple[Packed, ...] = ()
    is_skipped: bool = False
    error: str | None = None


def _generate_names(source: str, suffix: str) -> Iterator[str]:
    """Yield increasingly long names for the output of `source`, each ending in `suffix`."""
    path: PurePath = Path(os.path.abspath(redact_url(source)))
    if is_url(source):  # Windows allows no colon in a name, as before a port
        path = PurePosixPath("/", redact_url(source).partition("://")[2].replace(":", "-"))
    omits_suffix = path.suffix.lower() in _SOURCE_SUFFIXES and not os.path.isdir(source)
    stem = path.stem if omits_suffix else path.name
    parents = path.parts[1:-1]
    for depth in range(len(parents) + 1):
        for base_name in (stem, path.name.replace(".", "-")):
            yield "-".join([*parents[len(parents) - depth :], base_name]) + suffix


def _fold_name(name: str) -> str:
    """Return `name` as a case-insensitive file system compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def get_output_paths(sources: Sequence[str], directory: Path) -> dict[str, Path]:
    """Return an output path in `directory` for each distinct one of `sources`.

    Sources of one name are distinguished by their suffixes or their parent directories. URLs that
    differ only in their credentials or queries are numbered, as those must not be shown.
    Raises `ArgumentError` if two sources cannot be given different names.
    """
    distinct_sources = {s if is_url(s) else os.path.abspath(s): s for s in sources}.values()
    redacted_counts, ordinals = Counter(map(redact_url, distinct_sources)), Counter[str]()
    candidates = {}
    for source in distinct_sources:
        ordinals[redacted := redact_url(source)] += 1
        suffix = f"-{ordinals[redacted]}" if redacted_counts[redacted] > 1 else ""
        candidates[source] = _generate_names(source, suffix)
    names = {source: next(remaining) for source, remaining in candidates.items()}
    while True:
        counts = Counter(map(_fold_name, names.values()))
        colliding = [source for source, name in names.items() if counts[_fold_name(name)] > 1]
        if not colliding:
            return {source: directory / f"{name}.lfnf" for source, name in names.items()}
        longer_names = {
            source: name for source in colliding if (name := next(candidates[source], None))
        }
        if not longer_names:
            source_names = " and ".join(map(redact_url, colliding[:2]))
            raise ArgumentError(f"{source_names} would share an output; rename one")
        names |= longer_names


def create_jobs(sources: Sequence[str], directory: Path, request: PackRequest) -> list[Job]:
    """Return a job for each distinct one of `sources`, and create `directory` for the outputs.

    Raises `ArgumentError` if `directory` is named like a .lfnf file or two outputs would have one
    name, and `AccessError` if `directory` cannot be created.
    """
    if directory.suffix.lower() == ".lfnf" and not directory.is_dir():
        raise ArgumentError(
            f"several sources, or a cluster, need a directory for -o, not {directory}"
        )
    output_paths = get_output_paths(sources, directory)
    if directory.exists() and not directory.is_dir():
        raise AccessError(f"cannot write into {directory}: it is not a directory")
    with files.translate_write_errors(directory):
        directory.mkdir(exist_ok=True)
    return [Job(source, path, request) for source, path in output_paths.items()]


def find_input_conflicts(jobs: Sequence[Job]) -> dict[str, str]:
    """Return an error message for the source of each job that would replace an input of any job."""
    input_paths: list[files.StrPath] = [job.source for job in jobs]
    replaceable_paths = [path for job in jobs if job.request.force for path in job.output_paths]
    # Opening every source is slow, and only finds views and data files, which are not lfnf files.
    if any(
        os.path.isfile(path) and not packing.has_lfnf_signature(path) for path in replaceable_paths
    ):
        for job in jobs:
            with suppress(LfnfError, MemoryError):  # its job reports it
                if not is_url(job.source):
                    input_paths += pack_source.open_source(job.request, job.source).input_paths
    inputs, conflicts = files.InputFiles(input_paths), {}
    for job in jobs:
        sidecar_paths = packing.get_checkpoint_path(job.output_path), job.done_path
        try:
            inputs.check_outputs([*job.output_paths, *sidecar_paths])
        except AccessError as error:
            conflicts[job.source] = str(error)
    return conflicts


def _parse_result(entry: dict[str, Any], path: Path) -> Packed:
    hull = tuple(Point(**point | {"bits": tuple(point["bits"])}) for point in entry["hull"])
    return replace(Packed(**entry), path=str(path), shape=tuple(entry["shape"]), hull=hull)


def _read_finished_outputs(job: Job, key: str) -> dict[Path, Packed]:
    """Return the outputs that an earlier run with `key` wrote, and that have not changed since."""
    finished = {}
    with suppress(OSError, ValueError, TypeError, LookupError):
        record = json.loads(job.done_path.read_bytes())
        if record["key"] != key:
            return {}
        outputs = zip(job.output_paths, record["digests"], record["files"], strict=True)
        for path, digest, entry in outputs:
            if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                finished[path] = _parse_result(entry, path)
    return finished


def run_job(
    job: Job,
    on_source: Callable[[Source], object] | None = None,
    progress: ProgressCallback | None = None,
) -> JobResult:
    """Pack the scene of `job`, unless its `.done` file shows that the outputs are up to date.

    `on_source` is called with the opened source, and `progress` during the fit. An `LfnfError` or
    a `MemoryError` is returned as the result's `error`.
    """

    def write_done_file(results: Sequence[Packed], contents: Sequence[bytes]) -> None:
        """Called before the outputs appear, so that no output is ever without its record."""
        record = {
            "key": key,
            "digests": [hashlib.sha256(content).hexdigest() for content in contents],
            "files": [asdict(result) | {"path": ""} for result in results],
        }
        with files.create_file(job.done_path, force=True) as temporary_path:
            temporary_path.write_text(json.dumps(record))

    try:
        source = pack_source.open_source(job.request, job.source)
        if on_source is not None:
            on_source(source)
        settings = pack_request.resolve_settings(job.request, job.source)
        key = compute_pack_key(source, settings)
        finished = _read_finished_outputs(job, key)
        if len(finished) == len(job.output_paths):
            logger.debug("skipped %s: %s is up to date", redact_url(job.source), job.done_path)
            return JobResult(job.source, tuple(finished.values()), is_skipped=True)
        files.InputFiles(source.input_paths).check_outputs([job.done_path])
        files.check_writable(job.done_path, force=True)
        results = packing.run_pack(
            source,
            settings,
            job.output_path,
            force=job.request.force,
            owned_paths=finished,
            progress=progress,
            before_publication=write_done_file,
        )
    except (LfnfError, MemoryError) as error:
        return JobResult(job.source, error=str(error) or "out of memory")
    return JobResult(job.source, tuple(results))
