"""What the thumbnails of a source say about a reading: its grid, its views and its parallax."""

from collections.abc import Iterable, Mapping

import numpy as np

from lfnf.common.array_types import Array
from lfnf.sources.consistency import thumbnails as measures
from lfnf.sources.consistency.readings import ABSENT, Reading, list_all_neighbours, list_neighbours

MIN_CONTRAST = 0.1  # of a view to compare, relative to the others; lenslet corners have less
MIN_EXPOSED_CONTRAST = 0.5  # of a view whose differences are not put down to vignetting
MIN_SMOOTHNESS = 0.3  # of views to compare; noise may be in any order
MIN_CORNER_COUNT = 6  # windows of a typical view, for the views to be compared; half for each
MIN_DISTANCE = 2e-5  # added to every distance, so that rounding decides nothing
MAX_RELATED_DISTANCE = 0.35  # between neighbours, for distance to be a measure of their spacing
MAX_DENSE_DISTANCE = 0.2  # from a typical view to its nearest, for single views to be located
MIN_FOREIGN_RATIO = 8  # of a view's minimum distance to those of neighbours, for it to be foreign
MAX_NEARER_RATIO = 0.5  # of a distance to another, for it to be clearly the shorter
MAX_NARROWER_RATIO = 0.7  # the same, for the longest distance in a narrower grid
MIN_BROKEN_RATIO = 2.5  # of two neighbours' distance to each one's minimum, for a broken pair
MIN_MATCH = 0.2  # between related neighbours
MAX_MEASURED_PAIRS = 32  # for motion and matches
MIN_MOTION_FRACTION = 0.35  # of the differences between views, for them to be motion
MIN_DIRECTION_FRACTION = 0.72  # of the motion, for it to be along one direction
MAX_OTHER_AXIS_FRACTION = 0.6  # of the motion, that shifts along the other axis also explain
MAX_LINE_AXIS_FRACTION = 0.4  # the same in one row or column, where no second axis confirms it


class ViewComparison:
    """The thumbnails of some stored views, and the distances between them."""

    def __init__(self, thumbnails: Mapping[int, Array], view_count: int) -> None:
        """`thumbnails` is keyed by stored index, which is below `view_count`."""
        images = np.stack(list(thumbnails.values()))
        contrasts = images.std((1, 2), dtype=np.float64)
        contrasts /= np.quantile(contrasts, 0.9) + 1e-12
        self.contrasts = dict(zip(thumbnails, contrasts.tolist(), strict=True))
        corner_counts = measures.count_corners(images)
        is_usable = (contrasts > MIN_CONTRAST) & (2 * corner_counts >= MIN_CORNER_COUNT)
        if (
            is_usable.sum() < 2
            or np.median(corner_counts[contrasts > MIN_CONTRAST]) < MIN_CORNER_COUNT
            or measures.measure_smoothness(images[is_usable]) < MIN_SMOOTHNESS
        ):
            is_usable[:] = False
        self._images, self._indices = images[is_usable], np.array(list(thumbnails))[is_usable]
        self._slots = np.full(view_count + 1, ABSENT)  # by stored index; the last is for ABSENT
        self._slots[self._indices] = np.arange(len(self._indices))
        self._distances = measures.measure_distances(self._images) + MIN_DISTANCE
        off_diagonal = self._distances + np.diag(np.full(len(self._images), np.inf))
        self._min_distances = off_diagonal.min(1, initial=np.inf)

    def _list_pairs(self, reading: Reading) -> Array:
        return list_all_neighbours(self._slots[reading.indices])

    def _sample_images(self, pairs: Array) -> tuple[Array, Array]:
        first, second = pairs[:: -(-len(pairs) // MAX_MEASURED_PAIRS)].T
        return self._images[first], self._images[second]

    def _get_exclusive_distances(self, pairs: Array, other_pairs: Array) -> Array:
        """Return the distances of those `pairs` that are not in `other_pairs`."""
        keys, other_keys = (
            np.sort(each, 1) @ [len(self._images), 1] for each in (pairs, other_pairs)
        )
        return self._distances.take(keys[~np.isin(keys, other_keys)])

    def _is_better(self, reading: Reading, other: Reading) -> bool:
        """Compare the neighbours on which two readings disagree."""
        pairs, other_pairs = self._list_pairs(reading), self._list_pairs(other)
        distances = np.sort(self._get_exclusive_distances(pairs, other_pairs))
        other_distances = self._get_exclusive_distances(other_pairs, pairs)
        stray_count = np.count_nonzero(reading.indices != ABSENT) % reading.grid[1]
        if len(distances) <= 2 * stray_count or not len(other_distances):
            return False
        # Where rows are much farther apart than columns, most pairs of any narrower grid are
        # nearer. So all of them must be, except those of the views in an incomplete row.
        is_narrower = reading.grid[1] < other.grid[1] and other.grid[0] > 1
        typical_distance = np.median(other_distances)
        if is_narrower and distances[-1 - stray_count] > MAX_NARROWER_RATIO * typical_distance:
            return False
        return bool(
            np.median(distances) < min(MAX_NEARER_RATIO * typical_distance, MAX_RELATED_DISTANCE)
        )

    def find_better_reading(self, current: Reading, others: Iterable[Reading]) -> Reading | None:
        """Return the reading whose neighbours are clearly the most alike, unless that is `current`.

        It must at least halve the broken pairs, or else the fault lies with single views.
        """
        candidates = [
            (len(self._find_broken_pairs(reading)), -len(self._list_pairs(reading)), reading)
            for reading in others
            if self._is_better(reading, current)
        ]
        if not candidates:
            return None
        candidates.sort(key=lambda item: item[:2])
        min_count, _, best = candidates[0]
        if 2 * min_count > len(self._find_broken_pairs(current)):
            return None
        for broken_count, _, reading in candidates[1:]:
            if broken_count == min_count and self._is_better(reading, best):
                best = reading
        return best

    def are_unrelated(self, reading: Reading) -> bool:
        """Return whether most neighbours share no detail, at any shift."""
        if not len(pairs := self._list_pairs(reading)):
            return False
        return bool(
            np.median(self._distances[*pairs.T]) > MAX_RELATED_DISTANCE
            and np.median(measures.measure_matches(*self._sample_images(pairs))) < MIN_MATCH
        )

    def find_repeated_views(self) -> list[list[int]]:
        """Return the groups of identical views, unless repetition is the rule in this source."""
        groups: dict[bytes, list[int]] = {}
        for index, image in zip(self._indices.tolist(), self._images, strict=True):
            groups.setdefault(image.tobytes(), []).append(index)
        repeated = [group for group in groups.values() if len(group) > 1]
        return repeated if 2 * sum(map(len, repeated)) <= len(self._images) else []

    def _find_broken_pairs(self, reading: Reading) -> Array:
        """Return the neighbours that are far apart, although a view beyond one is near the other.

        Distance grows along a row or column whatever the spacing of its cameras.
        """
        slots, distances = self._slots[reading.indices], self._distances
        minima = self._min_distances
        broken_pairs = [np.empty((0, 2), int)]
        for line in (*slots, *slots[:, ::-1], *slots.T, *slots.T[:, ::-1]):
            if len(line := line[line != ABSENT]) < 3:
                continue
            block = distances[np.ix_(line, line)]
            is_beyond = np.triu(np.ones(block.shape, bool), 2)
            beyond = np.where(is_beyond, block, np.inf).min(1)[:-1]
            is_broken = (
                beyond < MAX_NEARER_RATIO * np.minimum(block.diagonal(1), MAX_RELATED_DISTANCE)
            ) & (
                block.diagonal(1)
                > MIN_BROKEN_RATIO * np.maximum(minima[line[1:]], minima[line[:-1]])
            )
            broken_pairs.append(np.stack([line[:-1], line[1:]], 1)[is_broken])
        return np.unique(np.sort(np.concatenate(broken_pairs), 1), axis=0)

    def _find_foreign_slots(self, pairs: Array) -> list[int]:
        """Return the well-exposed views that resemble no other."""
        neighbour_distance = np.quantile(self._distances[*pairs.T], 0.75)
        is_far = self._min_distances > max(
            MIN_FOREIGN_RATIO * neighbour_distance, MAX_DENSE_DISTANCE / 2
        )
        return [
            slot
            for slot in np.flatnonzero(is_far).tolist()
            if self.contrasts[self._indices[slot]] > MIN_EXPOSED_CONTRAST
        ]

    def _find_swapped_slots(self, pairs: Array) -> list[int]:
        """Return two views, not adjacent, that are each much nearer the other's neighbours."""
        adjacency = np.zeros_like(self._distances)
        adjacency[*pairs.T] = adjacency[*pairs.T[::-1]] = 1
        neighbour_counts = adjacency.sum(1, keepdims=True)
        # The mean distance of each view (column) to the neighbours of each position (row).
        costs = adjacency @ self._distances / np.maximum(neighbour_counts, 1)
        ratios = costs / (costs.diagonal() + MIN_DISTANCE)
        ratios[(adjacency > 0) | (neighbour_counts < 2)] = 1
        ratios = np.maximum(ratios, ratios.T)
        return (
            [*divmod(int(ratios.argmin()), len(ratios))] if ratios.min() < MAX_NEARER_RATIO else []
        )

    def find_misplaced_views(self, reading: Reading) -> list[int]:
        """Return the stored indices of the fewest views that account for every broken pair."""
        pairs = self._list_pairs(reading)
        if not len(pairs) or np.median(self._min_distances) > MAX_DENSE_DISTANCE:
            return []
        slots = self._find_foreign_slots(pairs) or self._find_swapped_slots(pairs)
        broken_pairs = self._find_broken_pairs(reading)
        # A view is the likelier culprit, the farther it is from even its nearest neighbour.
        isolation = np.full(len(self._images), np.inf)
        np.minimum.at(isolation, pairs, self._distances[*pairs.T][:, None])
        while len(broken_pairs := broken_pairs[~np.isin(broken_pairs, slots).any(1)]):
            counts = np.bincount(broken_pairs.ravel(), minlength=len(isolation))
            slots.append(int(np.where(counts > 0, counts * isolation, 0).argmax()))
        return self._indices[slots].tolist()

    def measure_motion(self, reading: Reading, axis: int) -> measures.Motion | None:
        """Return the motion between neighbours along `axis`, or None if no two of them differ."""
        pairs = list_neighbours(self._slots[reading.indices], axis)
        pairs = pairs[self._distances[*pairs.T] > 2 * MIN_DISTANCE]
        if not len(pairs):
            return None
        distances = self._distances[*pairs.T]  # the greater ones may be due to vignetting
        is_near = distances <= np.quantile(distances, 0.3 if min(reading.grid) > 1 else 1)
        return measures.measure_motion(*self._sample_images(pairs[is_near]))

    def lacks_parallax(self, reading: Reading, axis: int) -> bool:
        """Return whether the other axis has parallax, but `axis` has none across its direction."""
        motion, other = (self.measure_motion(reading, each) for each in (axis, 1 - axis))
        if other is None or other.explained_fraction < MIN_MOTION_FRACTION:
            return False
        if motion is None or motion.explained_fraction < MIN_MOTION_FRACTION:
            return True
        perpendicular_index = other.direction_fractions.argmax() - measures.DIRECTION_COUNT // 2
        return bool(motion.direction_fractions[perpendicular_index] < MAX_OTHER_AXIS_FRACTION)

    def is_transposed(self, reading: Reading) -> bool | None:
        """Return whether the scene moves vertically along rows and horizontally along columns.

        The result is None unless every axis of several views gives the same clear answer.
        """
        answers: set[bool] = set()
        max_fraction = MAX_OTHER_AXIS_FRACTION if min(reading.grid) > 1 else MAX_LINE_AXIS_FRACTION
        for axis in (axis for axis in (0, 1) if reading.grid[axis] > 1):
            motion = self.measure_motion(reading, axis)
            if motion is None or motion.explained_fraction < MIN_MOTION_FRACTION:
                return None
            weaker, stronger = sorted([motion.horizontal_fraction, motion.vertical_fraction])
            if stronger < MIN_DIRECTION_FRACTION or weaker > max_fraction:
                return None
            answers.add((stronger == motion.vertical_fraction) == (axis == 1))
        return answers.pop() if len(answers) == 1 else None

    def has_irregular_motion(self, reading: Reading) -> bool:
        """Return whether the scene moves in several directions along one row or column of views."""
        motion = min(reading.grid) == 1 and self.measure_motion(reading, int(reading.grid[0] == 1))
        return bool(
            motion
            and motion.explained_fraction > MIN_MOTION_FRACTION
            and motion.direction_fractions.max() < MIN_DIRECTION_FRACTION
        )
