"""The size or quality that a file must achieve, and the result of encoding for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lfnf.encoder.settings import DEFAULT_QUALITY, EncoderSettings, Point
from lfnf.encoder.training.quality import Measurement
from lfnf.errors import TargetError

DEFAULT_PSNR_DB = 42.0
DB_PER_QUALITY = 0.32
SIZE_TOLERANCE = 0.02  # as a fraction
PSNR_TOLERANCE_DB = 0.09
DB_PER_LOG_SIZE = 4.5  # typical; it puts the margins of both modes on one scale


@dataclass(frozen=True)
class EncodeResult:
    data: bytes
    measurement: Measurement
    meets_target: bool
    hull: tuple[Point, ...] = ()
    float_psnr: float | None = None  # of an imported network, before quantisation
    tensor_bytes: dict[str, int] = field(default_factory=dict)  # of a network, by name


@dataclass(frozen=True)
class RateTarget:
    max_bytes: int | None  # None for a target on quality
    min_psnr_db: float
    is_strict: bool  # whether missing it is an error

    def compute_margin_db(self, byte_count: float, constraint_psnr: float) -> float:
        """Return by how much a file exceeds the target; negative if it misses."""
        if self.max_bytes is None:
            return constraint_psnr - self.min_psnr_db
        return DB_PER_LOG_SIZE * math.log(max(self.max_bytes, 0.5) / byte_count)

    @property
    def tolerance_db(self) -> float:
        """The largest margin at which a search stops."""
        return PSNR_TOLERANCE_DB if self.max_bytes is None else DB_PER_LOG_SIZE * SIZE_TOLERANCE


def create_targets(settings: EncoderSettings, shape: Sequence[int]) -> dict[float, RateTarget]:
    """Return the target for each of the rate values, for a light field of `shape`."""

    def create_target(value: float) -> RateTarget:
        if settings.rate_mode == "bpp":
            return RateTarget(int(value * math.prod(shape[:4]) / 8 + 1e-6), 0, is_strict=True)
        if settings.rate_mode == "psnr":
            return RateTarget(None, value, is_strict=True)
        psnr_db = DEFAULT_PSNR_DB + DB_PER_QUALITY * (value - DEFAULT_QUALITY)
        return RateTarget(None, psnr_db, is_strict=False)

    return {value: create_target(value) for value in settings.rate_values}


def create_target_error(
    rate_mode: str, value: float, results: Sequence[EncodeResult], shape: Sequence[int]
) -> TargetError:
    """Return the error for a missed target, which names the closest of `results`."""
    if rate_mode == "bpp":
        byte_count = min(len(result.data) for result in results)
        return TargetError(
            f"{value:g} bpp cannot be reached: the smallest file has {byte_count:,} bytes, "
            f"which is {8 * byte_count / math.prod(shape[:4]):.3g} bpp"
        )
    max_psnr = max(result.measurement.constraint_psnr for result in results)
    return TargetError(
        f"{value:g} dB cannot be reached: the maximum is {math.floor(10 * max_psnr) / 10} dB"
    )
