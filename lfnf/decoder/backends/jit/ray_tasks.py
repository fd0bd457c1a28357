"""Dividing scattered rays into tasks for the kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lfnf.common.array_types import Floats, Ints
from lfnf.decoder.backends import ray_groups
from lfnf.decoder.backends.ray_groups import BLOCK_EDGE, CELL_EDGE, RayGroups

MIN_BLOCK_RAYS = 16  # of one view; the planes of a block cost about as much as this many cells
MIN_BETWEEN_VIEWS_RAYS = 4 * MIN_BLOCK_RAYS  # they need the planes of four views
MAX_TASK_GROUPS = 16  # enough to amortise a task's dispatch
MAX_TASK_RAYS = 1 << 16


class RayTask(NamedTuple):
    groups: RayGroups
    is_between_views: bool


def _split_groups(groups: RayGroups, is_between_views: bool, max_rays: int) -> Iterator[RayTask]:
    ray_count, max_rays = len(groups.order), min(max_rays, MAX_TASK_RAYS)
    first_ray = 0
    while first_ray < ray_count:
        next_group = int(groups.starts.searchsorted(first_ray, "right"))
        stops = groups.starts[next_group : next_group + MAX_TASK_GROUPS] - first_ray
        stops = stops[: max(int(stops.searchsorted(max_rays, "right")), 1)].clip(max=max_rays)
        order = groups.order[first_ray : first_ray + stops[-1]]
        yield RayTask(RayGroups(order, np.concatenate([[0], stops])), is_between_views)
        first_ray += len(order)


def plan_ray_tasks(rays: Floats, max_rays: int) -> list[RayTask]:
    """Return tasks of up to `max_rays` rays, in groups that are cheapest to render together."""
    view_labels, tasks = ray_groups.label_by_view(rays), list[RayTask]()
    indices: Ints = np.arange(len(rays))
    for edge, min_count, is_between_views in (
        (BLOCK_EDGE, MIN_BLOCK_RAYS, False),
        (BLOCK_EDGE, MIN_BETWEEN_VIEWS_RAYS, True),
        (CELL_EDGE, 1, False),
    ):
        if len(indices) >= min_count:
            subset = rays.take(indices, 0)
            labels = (
                ray_groups.label_by_captured_view(subset)
                if is_between_views
                else view_labels[indices]
            )
            groups = ray_groups.group_by_square(subset, labels, edge).select_from(indices)
            groups, indices = groups.split_by_size(min_count)
            tasks += _split_groups(groups, is_between_views, max_rays)
    return tasks
