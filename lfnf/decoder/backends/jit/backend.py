"""`RenderBackend` on compiled kernels."""

import os
from functools import partial

from lfnf.decoder.backends.jit.renderer import KernelRenderer
from lfnf.decoder.backends.jit.tile_decoder import KernelTileDecoder
from lfnf.decoder.backends.protocol import RenderBackend
from lfnf.kernels import library

MAX_PATCH_SIZE = (256, 640)


def create_jit_backend() -> RenderBackend:
    """Return the back end. Raises `OSError` if the system cannot run generated code."""
    kernels = library.get_library()
    return RenderBackend(
        "jit",
        os.process_cpu_count() or 1,
        MAX_PATCH_SIZE,
        partial(KernelTileDecoder, kernels),
        partial(KernelRenderer, kernels),
    )
