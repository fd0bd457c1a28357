"""Comparison of a light field's views and EPIs with those of a reference, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfnf.common import files
from lfnf.common.array_types import Array
from lfnf.common.indexing import ArrayLikeField, describe_shape, has_alpha
from lfnf.common.progress import ProgressCallback
from lfnf.common.temporary_arrays import open_temporary_file
from lfnf.common.threads import map_in_parallel
from lfnf.errors import SourceError
from lfnf.metrics import occlusions, psnr
from lfnf.metrics.planes import luma
from lfnf.metrics.registry import METRICS, SliceBatch
from lfnf.metrics.scores import Scores, create_profile

# More luma than this goes to a temporary file. EPIs are read in chunks of a quarter of it.
MAX_IN_MEMORY_BYTES = 1 << 28
# Scored together: few enough for the CPU cache, and enough that threads rarely wait for the GIL.
EPI_BATCH_SAMPLES = 1 << 18
# Returns (rows, cols, 2, height, width) of float32: the luma of the reference and of the test.
LumaGetter = Callable[[], Array]
EpiIndex = tuple[int, Array]  # a row or col of the view grid, and the y or x of each EPI in it
EpiBatch = tuple[EpiIndex, SliceBatch]


def check_comparable(reference: ArrayLikeField, test: ArrayLikeField) -> None:
    """Raise `SourceError` unless the two have the same grid and view size, and both or no colour.

    Their bit depths may differ, and either may lack alpha.
    """
    if reference.shape[:4] != test.shape[:4] or (reference.shape[4] > 2) != (test.shape[4] > 2):
        raise SourceError(
            f"the reference has {describe_shape(reference.shape, reference.bit_depth)}, "
            f"but the test has {describe_shape(test.shape, test.bit_depth)}"
        )


@contextmanager
def _open_luma_store(field_shape: tuple[int, ...]) -> Iterator[LumaGetter]:
    shape = (*field_shape[:2], 2, *field_shape[2:4])
    if (byte_count := 4 * math.prod(shape)) <= MAX_IN_MEMORY_BYTES:
        array = np.empty(shape, np.float32)
        yield lambda: array
        return
    with open_temporary_file(None, byte_count) as temporary_file:
        files.preallocate_file(temporary_file, byte_count)
        temporary_file.flush()
        # Each call creates a new mapping, so that accessed pages do not stay resident.
        yield lambda: np.memmap(temporary_file, np.float32, "r+", shape=shape)


@dataclass(frozen=True)
class _ViewResult:
    row: int
    col: int
    errors_by_y: Array  # (height, components) of mean squared errors
    errors_by_x: Array  # (width, components)
    nonblack_by_y: Array  # (height,): whether the reference has a non-black pixel there
    nonblack_by_x: Array  # (width,)
    is_blank: bool
    sums: dict[str, Array]  # by metric name


class _SliceAccumulator:
    """The totals for one slice type. Each array begins with the two axes in `SLICE_AXES`."""

    def __init__(
        self, index_shape: tuple[int, int], slice_shape: tuple[int, int], channel_count: int
    ) -> None:
        self.index_shape, self.slice_shape = index_shape, slice_shape
        self.errors = np.zeros((*index_shape, channel_count))  # mean squared, for each component
        self.nonblack_mask = np.zeros(index_shape, bool)  # in the reference
        self.sums: dict[str, Array] = {}  # by metric name

    def store_sums(self, index: tuple[Any, Any], sums_by_metric: dict[str, Array]) -> None:
        for metric_name, sums in sums_by_metric.items():
            if metric_name not in self.sums:
                self.sums[metric_name] = np.zeros((*self.index_shape, *sums.shape[1:]))
            self.sums[metric_name][index] = sums

    def compute_psnr_sums(self, blank_mask: Array | None) -> dict[str, Array]:
        """Return the terms of both PSNRs. Without `blank_mask`, only black slices are blank."""
        is_scored = self.nonblack_mask if self.nonblack_mask.any() else ~self.nonblack_mask
        is_blank = ~is_scored if blank_mask is None else blank_mask
        decibels = is_scored * psnr.compute_psnr_ycbcr(self.errors)
        return {
            "psnr": psnr.compute_psnr_sums(self.errors, is_blank),
            "psnr-ycbcr": np.stack([decibels, is_scored], 2),
        }


class _Comparison:
    """One comparison in progress. `score_views` runs first, as it stores the luma for the EPIs."""

    def __init__(
        self,
        reference: ArrayLikeField,
        test: ArrayLikeField,
        metric_names: Sequence[str],
        get_luma: LumaGetter,
    ) -> None:
        rows, cols, height, width = reference.shape[:4]
        self._reference, self._test, self._get_luma = reference, test, get_luma
        self._metrics = {name: METRICS[name] for name in metric_names}
        self._channel_count = channel_count = min(reference.shape[4], test.shape[4])
        self._accumulators = {
            "views": _SliceAccumulator((rows, cols), (height, width), channel_count),
            "epi_h": _SliceAccumulator((rows, height), (cols, width), channel_count),
            "epi_v": _SliceAccumulator((cols, width), (rows, height), channel_count),
        }
        view_counts = {"epi_h": cols, "epi_v": rows}
        self.epi_types = [epi_type for epi_type, count in view_counts.items() if count > 1]
        self._blank_mask = np.zeros((rows, cols), bool)
        self._damage_sums, self._damage_counts = np.zeros((2, height, width))

    def _compute_sums(self, batch: SliceBatch) -> dict[str, Array]:
        edge_length = min(batch.reference.shape[1:])
        return {
            name: metric.compute_sums(batch)
            for name, metric in self._metrics.items()
            if metric.compute_sums and edge_length >= metric.min_edge_length
        }

    def _score_view(self, position: tuple[int, ...]) -> _ViewResult:
        row, col = position
        reference, test = self._reference[row, col], self._test[row, col]
        reference_depth, test_depth = self._reference.bit_depth, self._test.bit_depth
        planes = self._get_luma()[row, col]
        planes[0] = luma(reference, reference_depth, np.float32)
        planes[1] = luma(test, test_depth, np.float32)
        channels = np.s_[..., : self._channel_count]
        errors = psnr.compute_squared_errors(
            reference[channels], test[channels], reference_depth, test_depth
        )
        nonblack_mask = reference.any(2) if has_alpha(reference.shape[2]) else planes[0] > 0
        batch = SliceBatch(planes[:1], planes[1:], is_epi=False)
        return _ViewResult(
            row=row,
            col=col,
            errors_by_y=errors.mean(2).T,
            errors_by_x=errors.mean(1).T,
            nonblack_by_y=nonblack_mask.any(1),
            nonblack_by_x=nonblack_mask.any(0),
            is_blank=psnr.is_blank_view(reference),
            sums=self._compute_sums(batch) if nonblack_mask.any() else {},
        )

    def score_views(self) -> Iterator[int]:
        """Score every view, and yield its pixel count."""
        views, horizontal, vertical = self._accumulators.values()
        rows, cols = views.index_shape
        for result in map_in_parallel(self._score_view, np.ndindex(rows, cols)):
            row, col = result.row, result.col
            self._blank_mask[row, col] = result.is_blank
            views.errors[row, col] = result.errors_by_y.mean(0, float)
            views.nonblack_mask[row, col] = result.nonblack_by_y.any()
            views.store_sums((row, col), result.sums)
            horizontal.errors[row] += result.errors_by_y / cols
            horizontal.nonblack_mask[row] |= result.nonblack_by_y
            vertical.errors[col] += result.errors_by_x / rows
            vertical.nonblack_mask[col] |= result.nonblack_by_x
            yield math.prod(views.slice_shape)

    def _read_epis(self, epi_type: str, grid_index: int, epi_indices: Array) -> Iterator[EpiBatch]:
        """Yield the EPIs at `epi_indices` (y or x) in row or col `grid_index` of the view grid."""
        view_count, length = self._accumulators[epi_type].slice_shape
        chunk_size = max(MAX_IN_MEMORY_BYTES // 4 // (8 * view_count * length), 1)
        batch_size = max(EPI_BATCH_SAMPLES // (view_count * length), 1)
        for chunk_start in range(0, len(epi_indices), chunk_size):
            indices = epi_indices[chunk_start : chunk_start + chunk_size]
            chunk = np.empty((2, len(indices), view_count, length), np.float32)
            for view_index in range(view_count):
                if epi_type == "epi_h":
                    samples = self._get_luma()[grid_index, view_index][:, indices]
                else:
                    samples = self._get_luma()[view_index, grid_index].take(indices, 2).mT
                chunk[:, :, view_index] = samples
            for start in range(0, len(indices), batch_size):
                batch = slice(start, start + batch_size)
                epis = SliceBatch(chunk[0, batch], chunk[1, batch], is_epi=True)
                yield (grid_index, indices[batch]), epis

    def _discard_unoccluded_epis(self, epi_type: str) -> None:
        """Search the central row or col of views for occlusions, and apply the result to all."""
        accumulator = self._accumulators[epi_type]
        grid_size, epi_count = accumulator.index_shape
        batches = self._read_epis(epi_type, grid_size // 2, np.arange(epi_count))
        reference_epis = (batch.reference for _, batch in batches)
        strengths = list(map_in_parallel(occlusions.measure_occlusion, reference_epis))
        selected_indices = occlusions.select_occluded_epis(np.concatenate(strengths))
        is_selected = np.isin(np.arange(epi_count), selected_indices)
        accumulator.nonblack_mask &= is_selected
        accumulator.errors[:, ~is_selected] = 0

    def _score_epi_batch(
        self, epi_batch: EpiBatch
    ) -> tuple[EpiIndex, dict[str, Array], Array | None]:
        index, batch = epi_batch
        damage = 1 - batch.gms_maps.mean(1) if "gmsd" in self._metrics else None
        return index, self._compute_sums(batch), damage

    def score_epis(self, epi_type: str, occluded: bool) -> Iterator[int]:
        """Score the EPIs, and yield pixel counts that add up to that of the light field."""
        if occluded:
            self._discard_unoccluded_epis(epi_type)
        accumulator = self._accumulators[epi_type]
        damage_sums, damage_counts = self._damage_sums, self._damage_counts
        if epi_type == "epi_v":
            damage_sums, damage_counts = damage_sums.T, damage_counts.T
        needs_luma = any(metric.compute_sums for metric in self._metrics.values())
        scored_mask = accumulator.nonblack_mask & needs_luma
        batches = (
            batch
            for grid_index, mask in enumerate(scored_mask)
            for batch in self._read_epis(epi_type, grid_index, np.flatnonzero(mask))
        )
        epi_pixel_count = math.prod(accumulator.slice_shape)
        for (grid_index, indices), sums, damage in map_in_parallel(self._score_epi_batch, batches):
            accumulator.store_sums((grid_index, indices), sums)
            if damage is not None:
                damage_sums[indices] += damage
                damage_counts[indices] += 1
            yield epi_pixel_count * len(indices)
        yield epi_pixel_count * int(np.count_nonzero(~scored_mask))

    def create_scores(self, occluded: bool) -> Scores:
        views = self._accumulators["views"]
        sums_by_type = {"views": views.sums | views.compute_psnr_sums(self._blank_mask)}
        for epi_type in self.epi_types:
            epis = self._accumulators[epi_type]
            sums_by_type[epi_type] = epis.sums | epis.compute_psnr_sums(None)
        profiles = {
            name: {
                slice_type: create_profile(metric, sums[name])
                for slice_type, sums in sums_by_type.items()
                if name in sums
            }
            for name, metric in self._metrics.items()
        }
        errors = views.errors.reshape(-1, self._channel_count)
        is_black = ~views.nonblack_mask.ravel()
        quality = psnr.pool_quality(errors, self._blank_mask.ravel(), is_black)
        psnr_cb, psnr_cr = psnr.pool_chroma_psnrs(errors, is_black)
        divisors = np.where(self._damage_counts > 0, self._damage_counts, np.nan)
        return Scores(
            shape=self._reference.shape,
            profiles=profiles,
            psnr_ycbcr=quality.psnr_ycbcr,
            psnr_y=quality.psnr_y,
            psnr_cb=psnr_cb,
            psnr_cr=psnr_cr,
            psnr_alpha=quality.psnr_alpha,
            damage=self._damage_sums / divisors if self._damage_counts.any() else None,
            occluded=occluded,
        )


def compare_fields(
    reference: ArrayLikeField,
    test: ArrayLikeField,
    metric_names: Sequence[str],
    occluded: bool = False,
    progress: ProgressCallback | None = None,
) -> Scores:
    """Score the views and EPIs of `test` against `reference`, by keys of `METRICS`.

    Slices that are black in the reference are omitted, but their errors lower PSNR. `occluded`
    restricts the EPIs to those with occlusions. `progress` receives pixel counts. Raises
    `SourceError` as `check_comparable` does, and `LimitError` if the luma does not fit on disk.
    """
    check_comparable(reference, test)
    with _open_luma_store(reference.shape) as get_luma:
        comparison = _Comparison(reference, test, metric_names, get_luma)
        passes = [comparison.score_views()]
        passes += [comparison.score_epis(epi_type, occluded) for epi_type in comparison.epi_types]
        completed_pixels, total_pixels = 0, len(passes) * math.prod(reference.shape[:4])
        for scoring_pass in passes:
            for pixel_count in scoring_pass:
                completed_pixels += pixel_count
                if progress is not None:
                    progress(completed_pixels, total_pixels)
        return comparison.create_scores(occluded)
