"""The structure of a tiled image, from its periods: short for lenslets, and long for tiles."""

from dataclasses import dataclass

import numpy as np

from lfnf.common.array_types import Array
from lfnf.sources.consistency.thumbnails import MIN_VIEW_PIXELS, get_colour_channels
from lfnf.sources.options import Grid

MAX_LINES = 256  # of an image that are examined along each axis
MAX_PITCH = 32  # pixels under a lenslet, per axis
MAX_TILE_COUNT = 128  # per axis
MIN_PITCH_SCORE = 0.05  # the fraction of a profile's variance that is periodic
MIN_BLOCK_PITCH_SCORE = 0.3  # the same, for a period that JPEG's blocks have too
CHANCE_MARGIN = 3  # times the score of noise, which is 1 over the number of periods
MIN_PITCH_RATIO = 0.85  # of a pitch's score to the best, for it to fit as well
MIN_TILE_DISTANCE = 0.02  # added to each, as the estimate is no more precise
MAX_TILE_DISTANCE = 0.5  # 1 minus the correlation of adjacent tiles
MAX_NEARER_RATIO = 0.5  # of a distance to another, for it to be clearly the shorter


def sample_lines(image: Array, axis: int) -> Array:
    """Return (lines, length) grey samples of a (height, width, channels) `image` along `axis`."""
    lines = image if axis == 1 else image.swapaxes(0, 1)
    # An irrational step visits every phase of a period.
    fractions = np.arange(min(MAX_LINES, len(lines))) * (np.sqrt(5) - 1) / 2 % 1
    indices = np.unique((fractions * len(lines)).astype(int))
    return get_colour_channels(lines[indices]).mean(2, dtype=np.float64)


def _measure_periodicity(profile: Array, period: int) -> float:
    """Return the fraction of the variance within periods that is the same in all of them."""
    periods = profile[: len(profile) // period * period].reshape(-1, period)
    periods = periods - periods.mean(1, keepdims=True)
    return float(np.square(periods.mean(0)).mean() / (np.square(periods).mean() + 1e-20))


def _is_significant(score: float, pitch: int, length: int) -> bool:
    """Return whether neither chance nor the blocks of a lossy codec account for `score`."""
    min_score = MIN_BLOCK_PITCH_SCORE if pitch % 4 == 0 or pitch == 2 else MIN_PITCH_SCORE
    return score > min_score + CHANCE_MARGIN * pitch / length


def _estimate_pitch(lines: Array, assumed_pitch: int) -> int | None:
    """Return the period of the brightness and of the contrast, which lenslet borders disturb."""
    contrast = np.square(np.diff(lines)).mean(0)
    profiles = lines.mean(0), np.log(contrast + 0.01 * contrast.mean() + 1e-20)
    scores = {
        pitch: sum(_measure_periodicity(profile, pitch) for profile in profiles) / len(profiles)
        for pitch in range(2, min(MAX_PITCH, lines.shape[1] // MIN_VIEW_PIXELS) + 1)
    }
    scores = {
        pitch: score
        for pitch, score in scores.items()
        if _is_significant(score, pitch, lines.shape[1])
    }
    if not scores:
        return None
    best_score = max(scores.values())
    pitches = [pitch for pitch, score in scores.items() if score >= MIN_PITCH_RATIO * best_score]
    is_fundamental = all(assumed_pitch % pitch or pitch == assumed_pitch for pitch in pitches)
    return assumed_pitch if assumed_pitch in pitches and is_fundamental else pitches[0]


def _estimate_tile_count(lines: Array, assumed_count: int) -> int | None:
    """Return the count at whose spacing `lines` repeat far better than at a shorter one."""
    length = lines.shape[1]
    power = np.square(np.abs(np.fft.rfft(lines - lines.mean(1, keepdims=True), 2 * length))).sum(0)
    distances = {}
    for count in range(2, min(MAX_TILE_COUNT, length // MIN_VIEW_PIXELS) + 1):
        power[:count] = 0  # waves of over two tiles are vignetting
        lag = length // count
        covariances = np.fft.irfft(power)[: lag + 2] / (length - np.arange(lag + 2))
        lag_distances = np.abs(1 - covariances / (covariances[0] + 1e-20)) + MIN_TILE_DISTANCE
        distance = lag_distances[lag : lag + 1 + bool(length % count)].min()
        baseline = lag_distances[lag * 3 // 10 : lag * 7 // 10].min()
        if distance < min(MAX_NEARER_RATIO * baseline, MAX_TILE_DISTANCE):
            distances[count] = distance
    if not distances:
        return None
    best_count = min(distances, key=distances.__getitem__)
    is_assumed_near = (
        MAX_NEARER_RATIO * distances.get(assumed_count, np.inf) <= distances[best_count]
    )
    return assumed_count if is_assumed_near else best_count


@dataclass(frozen=True)
class Tiling:
    """A layout and a grid for a tiled image."""

    layout: str
    grid: Grid

    def format_flags(self) -> str:
        """Return the flags that select this tiling."""
        return f"--layout {self.layout} (layout=) and --grid {self.grid[0]}x{self.grid[1]} (grid=)"


def find_other_tiling(image: Array, assumed: Tiling) -> Tiling | None:
    """Return the tiling that `image` clearly has, unless it is `assumed` or there is none."""
    if min(image.shape[:2]) < MIN_VIEW_PIXELS:
        return None
    is_lenslet, (rows, cols) = assumed.layout == "lenslet", assumed.grid
    lines = [sample_lines(image, axis) for axis in (0, 1)]
    pitches = list(map(_estimate_pitch, lines, assumed.grid, strict=True))
    if is_lenslet and rows == cols and None in pitches:  # one axis speaks for a square lenslet
        pitches = [pitches[0] or pitches[1]] * 2
    is_confirmed = [
        (pitch or 1) == count for pitch, count in zip(pitches, assumed.grid, strict=True)
    ]
    if is_lenslet and (any(is_confirmed) if rows == cols else all(is_confirmed)):
        return None
    counts = list(map(_estimate_tile_count, lines, assumed.grid, strict=True))
    if all(counts) or (any(counts) and not is_lenslet) or (counts[1] and rows == 1):
        is_swapped = rows != cols and (counts[0] == cols or counts[1] == rows)
        defaults = (cols, rows) if is_swapped else (rows, cols)
        layout = "mosaic" if is_lenslet else assumed.layout
        tiling = Tiling(layout, (counts[0] or defaults[0], counts[1] or defaults[1]))
    elif all(pitches) or (any(pitches) and is_lenslet) or (pitches[1] and rows == 1):
        tiling = Tiling("lenslet", (pitches[0] or rows, pitches[1] or cols))
    else:
        return None
    is_divisible = tiling.layout == "quilt" or not np.mod(image.shape[:2], tiling.grid).any()
    return tiling if is_divisible and tiling != assumed else None
