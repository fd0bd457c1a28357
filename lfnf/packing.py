"""`lfnf.pack`: from a source to files. The encoder, and so torch, is imported on first use."""

import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack, overload

from lfnf.common import files
from lfnf.common.extras import require_extra
from lfnf.common.progress import ProgressCallback, ProgressTracker
from lfnf.container.file_index import MAGIC
from lfnf.encoder.settings import EncoderSettings, Point
from lfnf.errors import AccessError
from lfnf.pack_request import RATE_UNITS, PackOptions, PackSource, create_request, resolve_settings
from lfnf.pack_source import open_source
from lfnf.sources import Source

logger = logging.getLogger(__name__)

PROGRESS_TOTAL = 1_000_000  # the `total` that a progress callback receives


@dataclass(frozen=True)
class Packed:
    """One file that `pack` wrote. The PSNRs, in dB, are of the file as `lfnf.open` decodes it."""

    path: str
    shape: tuple[int, ...]
    bit_depth: int
    bytes: int
    bpp: float
    psnr: float
    psnr_ycbcr: float
    psnr_y: float
    psnr_alpha: float | None
    worst_view: float
    seconds: float
    hull: tuple[Point, ...] = ()  # the rate-distortion convex hull of the fura model's candidates
    float_psnr: float | None = None  # `psnr` of a trained network, before quantisation
    tensor_bytes: dict[str, int] = field(default_factory=dict)  # of a network, by name


def get_output_paths(settings: EncoderSettings, output_path: Path) -> list[Path]:
    """Return a path for each rate: `output_path` itself, or for several, names with the rates."""
    if len(settings.rate_values) == 1:
        return [output_path]
    stem = output_path.stem if output_path.suffix.lower() == ".lfnf" else output_path.name
    unit = RATE_UNITS[settings.rate_mode]
    return [output_path.with_name(f"{stem}-{rate:g}{unit}.lfnf") for rate in settings.rate_values]


def get_checkpoint_path(output_path: Path) -> Path:
    """Return the path of `.NAME.checkpoint` for `output_path`."""
    return files.get_sidecar_path(output_path, ".checkpoint")


def has_lfnf_signature(path: Path) -> bool:
    """Return whether the file at `path` can be read and starts with the format's magic bytes."""
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def _check_outputs(paths: Sequence[Path], replaceable_paths: Collection[Path]) -> None:
    for path in paths:
        files.check_writable(path, path in replaceable_paths)
        if path.exists() and path.suffix.lower() != ".lfnf" and not has_lfnf_signature(path):
            raise AccessError(f"{path} is not an lfnf file, so it is not replaced")


def run_pack(
    source: Source,
    settings: EncoderSettings,
    output_path: Path,
    *,
    force: bool,
    owned_paths: Collection[Path] = (),
    progress: ProgressCallback | None = None,
    on_start: Callable[[], object] = lambda: None,
    before_publication: Callable[[list[Packed], list[bytes]], object] = lambda *_: None,
) -> list[Packed]:
    """Encode `source`, from `open_source`, at each rate of `settings`. Write all files or none.

    `owned_paths` are outputs that are replaced without `force`. `on_start` is called once the
    outputs prove writable, and `before_publication` with the results and the files' contents just
    before the files appear. Raises `AccessError` for an output that cannot be written,
    `MissingExtraError` without torch, and `TargetError` for a rate that cannot be met.
    """
    if not output_path.name:  # as for ".", which has no sidecar path
        raise AccessError(f"cannot write {output_path}: it is a directory")
    start_time = time.perf_counter()
    paths = get_output_paths(settings, output_path)
    checkpoint_path = get_checkpoint_path(output_path)
    replaceable_paths = paths if force else owned_paths
    files.InputFiles(source.input_paths).check_outputs([*paths, checkpoint_path])
    files.check_suffix(output_path, [".lfnf"], "a pack")
    _check_outputs(paths, replaceable_paths)
    files.check_writable(checkpoint_path, force=True)
    with require_extra("encode", "packing"):
        from lfnf.encoder.pipeline import encode_source
    on_start()

    logger.debug("encoding %s with %s", output_path, settings)
    tracker = ProgressTracker(PROGRESS_TOTAL, progress)
    with tracker.create_child(PROGRESS_TOTAL - 1, PROGRESS_TOTAL) as encoder_progress:
        results = encode_source(source, settings, checkpoint_path, encoder_progress)
    packed_files = [
        Packed(
            str(path),
            source.shape,
            source.bit_depth,
            len(result.data),
            8 * len(result.data) / math.prod(source.shape[:4]),
            **vars(result.measurement.quality),
            seconds=time.perf_counter() - start_time,
            hull=result.hull,
            float_psnr=result.float_psnr,
            tensor_bytes=result.tensor_bytes,
        )
        for path, result in zip(paths, results, strict=True)
    ]

    _check_outputs(paths, replaceable_paths)  # a file may have appeared during the fit
    with files.create_files(paths, replaceable_paths) as temporary_paths:
        for temporary_path, result in zip(temporary_paths, results, strict=True):
            temporary_path.write_bytes(result.data)
        before_publication(packed_files, [result.data for result in results])
    for packed in packed_files:
        logger.debug("wrote %s: %d bytes, %.2f dB", packed.path, packed.bytes, packed.psnr)
    checkpoint_path.unlink(missing_ok=True)
    tracker.advance(1)
    return packed_files


@overload
def pack(
    source: PackSource,
    path: files.StrPath,
    *,
    quality: float | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[PackOptions],
) -> Packed: ...


@overload
def pack(
    source: PackSource,
    path: files.StrPath,
    *,
    quality: Sequence[float] | None = None,
    bpp: Sequence[float] | None = None,
    psnr: Sequence[float] | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[PackOptions],
) -> list[Packed]: ...


def pack(
    source: PackSource,
    path: files.StrPath,
    *,
    quality: float | Sequence[float] | None = None,
    bpp: float | Sequence[float] | None = None,
    psnr: float | Sequence[float] | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[PackOptions],
) -> Packed | list[Packed]:
    """Fit a model to `source`, and write it to `path`.

    An interrupted pack resumes when it is called again with the same source and options.

    Args:
        source: Anything that `lfnf.read` takes or returns, or the path of a trained network.
            With `network`, it may be a tuple of (rows, cols, height, width).
        path: The output file. With several rates, each file has its rate in its name.
        quality: 0 to 100; the default is 50. Give at most one of the three rates.
        bpp: The maximum bits per pixel, over all views.
        psnr: The minimum PSNR, in dB.
        progress: Called as `progress(done, total)` during the fit.
        **options: The keywords of `lfnf.read`, and these. `effort` is "fast", "default" or
            "best". `model` is "layered" or "fura"; `width`, `depth`, `bits`, `epochs`,
            `finetune_epochs`, `signet` and `size` are for "fura". `network` is a trained
            `torch.nn.Module` to store, or the path of an exported one. `meta` is JSON to store.
            `device` is "auto", "cpu" or "cuda". `seed` is 0 by default. `force` replaces an
            existing output.

    Returns:
        A `Packed`, or for a sequence of rates a list with one for each.

    Raises:
        ArgumentError: An option is outside its range, or conflicts with another.
        SourceError: `source` cannot be read as a light field.
        LimitError: `source` is too large for the encoder or for the memory.
        TargetError: `bpp` or `psnr` cannot be met.
        AccessError: An output cannot be written, or exists and `force` is not set.
        MissingExtraError: The `encode` extra is not installed.
    """
    files.check_local_path(path, "path")
    rates = {"quality": quality, "bpp": bpp, "psnr": psnr}
    request = create_request([source], {**rates, **options})
    with files.name_file_in_errors(source):
        packed_files = run_pack(
            open_source(request, source),
            resolve_settings(request, source),
            Path(path),
            force=request.force,
            progress=progress,
        )
    is_sequence = any(isinstance(rate, Sequence) for rate in rates.values())
    return packed_files if is_sequence else packed_files[0]
