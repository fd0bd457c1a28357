"""The number of threads that the encoder computes with."""

import torch


def set_thread_count(thread_count: int) -> None:
    """Override OMP_NUM_THREADS and MKL_NUM_THREADS. Call it in the thread that will pack."""
    torch.set_num_threads(thread_count)
