"""Calling kernels on arrays, for callers that have a slower path where kernels cannot run."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING

from lfnf.common.array_types import Array
from lfnf.kernels.emitter.functions import Kernel

if TYPE_CHECKING:
    from lfnf.kernels.library import KernelLibrary


@cache
def find_library() -> KernelLibrary | None:
    """Return None if llvmlite is missing, or if the system forbids generated code."""
    try:
        from lfnf.kernels import library

        return library.get_library()
    except ImportError, OSError:
        return None


@cache
def _bind_kernel(
    library: KernelLibrary, kernel: Kernel, **options: Hashable
) -> Callable[..., None]:
    from lfnf.kernels.library import HostBuffer
    from lfnf.kernels.workspaces import Workspace

    compiled_kernel = library.get_kernel(kernel, **options)

    def call_with_buffers(*arguments: Array | int) -> None:
        inputs = [x if isinstance(x, int) else HostBuffer(x) for x in arguments]
        if len(inputs) == kernel.__code__.co_argcount:
            compiled_kernel(*inputs)
            return
        with Workspace() as workspace:
            workspace.run_kernel(compiled_kernel, *inputs)

    return call_with_buffers


def call_kernel(kernel: Kernel, *arguments: Array | int, **options: Hashable) -> None:
    """Call `kernel` on contiguous arrays. If it takes one more argument, that is a workspace."""
    _bind_kernel(find_library(), kernel, **options)(*arguments)
