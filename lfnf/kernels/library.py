"""The compiled kernels of the process, each built or loaded on first use."""

import ctypes
import logging
import os
import threading
from functools import cache

from lfnf.common.array_types import Array
from lfnf.errors import LfnfError
from lfnf.kernels import compiler
from lfnf.kernels.emitter.control import Status
from lfnf.kernels.emitter.functions import (
    Kernel,
    emit_module,
    get_parameter_types,
    get_symbol_name,
)
from lfnf.kernels.emitter.values import Value
from lfnf.kernels.object_cache import ObjectCache

logger = logging.getLogger(__name__)

# A fork waits for the compiler, whose own locks would otherwise stay held in the child.
_compiler_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiler_lock.acquire,
        after_in_parent=_compiler_lock.release,
        after_in_child=_compiler_lock.release,
    )


class HostBuffer:
    """A contiguous array with its address and length. Kernels may use it while this exists."""

    __slots__ = "address", "array", "dtype", "length"

    def __init__(self, array: Array) -> None:
        if not array.flags.c_contiguous:
            raise TypeError(f"a kernel cannot use an array with strides {array.strides}")
        self.array, self.dtype, self.length = array, array.dtype, array.size
        self.address: int = array.ctypes.data


class CompiledKernel:
    """A kernel at `address`. Calling it releases the GIL."""

    def __init__(self, kernel: Kernel, address: int, owner: object) -> None:
        self.address, self._name, self._owner = address, kernel.__name__, owner
        parameter_types = get_parameter_types(kernel)
        self._dtypes = [None if kind is Value else kind.dtype for kind in parameter_types]
        word_count = sum(1 if kind is Value else 3 for kind in parameter_types)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * word_count)(address)

    def __call__(self, *arguments: HostBuffer | int) -> int:
        """Return the kernel's status. Raises `LfnfError` if a bounds check fails."""
        words: list[int] = []
        for argument, dtype in zip(arguments, self._dtypes, strict=True):
            if dtype is None and isinstance(argument, int):
                words.append(argument)
            elif isinstance(argument, HostBuffer) and dtype is not None and argument.dtype == dtype:
                words += argument.address, argument.length, 0
            else:
                raise TypeError(f"{self._name} expects {dtype or int}, not {argument!r}")
        if (status := self._function(*words)) == Status.OUT_OF_BOUNDS:
            raise LfnfError(f"internal error: a bounds check failed in the kernel {self._name}")
        return status


class KernelLibrary:
    """The kernels of one `target`. Safe to share between threads."""

    def __init__(self, target: compiler.Target) -> None:
        self.target = target
        self._object_cache = ObjectCache(repr((compiler.LLVM_VERSION, target)))
        self._kernels: dict[str, CompiledKernel] = {}
        with _compiler_lock:
            self._compiler = compiler.Compiler(target)

    def get_kernel(self, kernel: Kernel, **options: object) -> CompiledKernel:
        """Return `kernel`, specialised by its keyword `options`."""
        name = get_symbol_name(kernel, options)
        if (compiled_kernel := self._kernels.get(name)) is not None:
            return compiled_kernel
        with _compiler_lock:
            if name not in self._kernels:
                if (object_code := self._object_cache.read_object(name)) is None:
                    logger.debug("compiling the kernel %s", name)
                    text = emit_module(
                        kernel, options, self.target.lane_count, self.target.is_checked
                    )
                    object_code = self._compiler.compile_module(text)
                    self._object_cache.write_object(name, object_code)
                address = self._compiler.load_function(object_code, name)
                self._kernels[name] = CompiledKernel(kernel, address, self._compiler)
        return self._kernels[name]


@cache
def get_library() -> KernelLibrary:
    """Return the library for this CPU. Raises `OSError` if the system cannot run it."""
    with _compiler_lock:
        compiler.check_execution()
        target = compiler.get_host_target()
    return KernelLibrary(target)
