"""Choosing the back end of an open file."""

import logging
from collections.abc import Sequence
from typing import Any

from lfnf.common.validation import check_choice
from lfnf.container.header import Header
from lfnf.decoder.backends import BACKEND_NAMES
from lfnf.decoder.backends.protocol import RenderBackend
from lfnf.errors import ArgumentError, UnsupportedError
from lfnf.program.ops import Dense

# Multiply-adds of dense layers for one ray. The kernels compute a whole strip for a lone ray, which
# takes too long with more.
MAX_JIT_DENSE_WORK = 1 << 18

logger = logging.getLogger(__name__)


def _is_mostly_dense(header: Header) -> bool:
    program, context = header.program, header.shape_context
    ops = [program.ops[index] for index in program.get_dependency_indices(program.colour)]
    dense_work = sum(op.count_multiply_adds(context) for op in ops if isinstance(op, Dense))
    return dense_work > MAX_JIT_DENSE_WORK


def create_backend(header: Header, name: str, providers: Sequence[Any] | None) -> RenderBackend:
    """Return the back end called `name`, or for "auto" the best for `header`. Import no other.

    Raises `ArgumentError` for an unknown `name` or provider, and `UnsupportedError` if "jit" cannot
    run on this platform.
    """
    check_choice("backend", name, BACKEND_NAMES)
    if name == "jit" and providers:
        raise ArgumentError("providers belong to ONNX Runtime, so backend cannot be 'jit'")
    if name == "jit" or (name == "auto" and not providers and not _is_mostly_dense(header)):
        try:
            from lfnf.decoder.backends.jit.backend import create_jit_backend

            return create_jit_backend()
        except (ImportError, OSError) as error:
            message = f"the back end 'jit' cannot run here: {str(error).partition('\n')[0]}"
            if name == "jit":
                raise UnsupportedError(message) from error
            logger.debug("%s", message)
    from lfnf.decoder.backends.onnx.backend import create_onnx_backend

    return create_onnx_backend(providers)
