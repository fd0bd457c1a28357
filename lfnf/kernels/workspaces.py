"""Scratch memory for kernels, which every file and thread of the process shares."""

import numpy as np

from lfnf.kernels.emitter.buffers import ALIGNMENT_BYTES
from lfnf.kernels.emitter.control import Status
from lfnf.kernels.library import CompiledKernel, HostBuffer

INITIAL_LENGTH = 1 << 23  # floats; the system commits only the pages that are used
MAX_LENGTH = 1 << 31  # floats; kernels index a workspace with 32 bits

_idle_workspaces: list[HostBuffer] = []  # `pop` and `append` are atomic


def create_workspace(length: int) -> HostBuffer:
    """Return `length` aligned, uninitialised floats. Raises `MemoryError` for too many."""
    if length > MAX_LENGTH:
        raise MemoryError(f"a kernel needs more than {4 * MAX_LENGTH:,} bytes")
    array = np.empty(length + ALIGNMENT_BYTES // 4, np.float32)
    return HostBuffer(array[-array.ctypes.data % ALIGNMENT_BYTES // 4 :][:length])


class Workspace:
    """A context that borrows scratch memory. Only that of the initial length is kept for reuse."""

    def __enter__(self) -> Workspace:
        try:
            self._initial_buffer = _idle_workspaces.pop()
        except IndexError:
            self._initial_buffer = create_workspace(INITIAL_LENGTH)
        self.buffer = self._initial_buffer
        return self

    def __exit__(self, *exception: object) -> None:
        _idle_workspaces.append(self._initial_buffer)

    def run_kernel(self, kernel: CompiledKernel, *arguments: HostBuffer | int) -> int:
        """Call `kernel` with `buffer` as its last argument, growing that until it is enough."""
        while (status := kernel(*arguments, self.buffer)) == Status.WORKSPACE_EXHAUSTED:
            self.buffer = create_workspace(4 * self.buffer.length)
        return status
