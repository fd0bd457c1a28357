"""Running whole tasks in parallel. That scales better than torch's threads in each operation."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from lfnf.common.threads import MAX_DEFAULT_THREADS
from lfnf.common.worker_pool import WorkerPool


def get_task_thread_count(device: torch.device) -> int:
    """Return as many threads as torch has on the CPU, and one for a GPU."""
    return min(torch.get_num_threads(), MAX_DEFAULT_THREADS) if device.type == "cpu" else 1


def map_tasks[Result](
    device: torch.device, task_function: Callable[..., Result], *iterables: Iterable[Any]
) -> list[Result]:
    """Return `task_function` of each tuple of `iterables`, in order. Each computes on one core."""
    tasks, thread_count = list(zip(*iterables, strict=True)), get_task_thread_count(device)
    if min(thread_count, len(tasks)) <= 1:
        return [task_function(*arguments) for arguments in tasks]
    is_grad_enabled, torch_thread_count = torch.is_grad_enabled(), torch.get_num_threads()

    def run_task(arguments: tuple[Any, ...]) -> Result:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        with torch.set_grad_enabled(is_grad_enabled):
            return task_function(*arguments)

    try:
        return list(WorkerPool(thread_count).map(run_task, tasks))
    finally:
        torch.set_num_threads(torch_thread_count)
