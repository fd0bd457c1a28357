"""Mapping a function over tasks on a thread pool."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_DEFAULT_THREADS = 8  # more threads only contend for the interpreter lock


def get_default_thread_count() -> int:
    """Return the number of cores available to the process, up to `MAX_DEFAULT_THREADS`."""
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_THREADS)


def map_in_parallel[Task, Result](
    task_function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """Yield `task_function(task)` for each task in order, computed on a temporary pool."""
    with ThreadPoolExecutor(thread_count := get_default_thread_count()) as pool:
        yield from pool.map(task_function, tasks, buffersize=2 * thread_count)
