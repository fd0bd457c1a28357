"""Calling the compiled kernels on torch's tensors, with torch's number of threads."""

from collections.abc import Callable, Hashable
from itertools import pairwise

import torch
from torch import Tensor

from lfnf.common.array_types import Array
from lfnf.common.worker_pool import WorkerPool
from lfnf.kernels import calls
from lfnf.kernels.emitter.functions import Kernel

MIN_TASK_ELEMENTS = 1 << 17  # a smaller task does not repay its dispatch to another thread


def has_kernels(tensor: Tensor) -> bool:
    """Return whether kernels can compute on `tensor`. Otherwise torch's own operations do."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and calls.find_library() is not None


def run_kernel(kernel: Kernel, *arguments: Tensor | Array | int, **options: Hashable) -> None:
    """Call `kernel` as `calls.call_kernel` does, on contiguous tensors too."""
    inputs = (x.numpy() if isinstance(x, Tensor) else x for x in arguments)
    calls.call_kernel(kernel, *inputs, **options)


def split_between_threads[Result](
    run_part: Callable[[slice], Result], count: int, element_count: int
) -> list[Result]:
    """Return `run_part` of slices that cover `count` items, which hold `element_count` in all."""
    thread_count = torch.get_num_threads()
    part_count = max(min(thread_count, count, element_count // MIN_TASK_ELEMENTS), 1)
    if part_count == 1:
        return [run_part(slice(0, count))]
    edges = [count * index // part_count for index in range(part_count + 1)]
    return list(WorkerPool(thread_count).map(run_part, [slice(*pair) for pair in pairwise(edges)]))
