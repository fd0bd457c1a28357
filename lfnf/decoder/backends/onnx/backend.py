"""`RenderBackend` on ONNX Runtime."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from lfnf.common.array_types import Array, Floats
from lfnf.common.threads import get_default_thread_count
from lfnf.common.worker_pool import WorkerPool
from lfnf.decoder.backends.onnx.ray_renderer import RayRenderer
from lfnf.decoder.backends.onnx.session import SessionCache, check_providers
from lfnf.decoder.backends.onnx.tile_decoder import ArrayTileDecoder
from lfnf.decoder.backends.onnx.view_renderer import ViewRenderer
from lfnf.decoder.backends.protocol import Patch, RenderBackend, RenderedRays, RenderOutput
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.decoder.tensors.windows import Box, get_tile_keys

MAX_PATCH_SIZE = (320, 640)


class OnnxRenderer:
    """Mixes planes with numpy and scipy, and runs filters and the program as ONNX graphs."""

    def __init__(
        self, providers: Sequence[Any], output: RenderOutput, store: TileStore, pool: WorkerPool
    ) -> None:
        self._store, self._pool = store, pool
        self._view_renderer = ViewRenderer(output, store, SessionCache(providers))

    @cached_property
    def _ray_renderer(self) -> RayRenderer:
        return RayRenderer(self._view_renderer, self._store, self._pool)

    def render_patches(self, patches: Sequence[Patch], box: Box, shrink: int) -> Iterator[Array]:
        get_windows = self._view_renderer.windows.get_windows
        tiles = self._store.load_tiles(get_tile_keys(get_windows(box, shrink)))

        def render_patch(patch: Patch) -> Array:
            view, ys, xs = patch
            windows = get_windows(((ys[0], ys[-1]), (xs[0], xs[-1])), shrink)
            pixels = self._view_renderer.render_positions(view, windows, tiles, ys[:, None], xs)
            return pixels.reshape(len(ys), len(xs), -1)

        return self._pool.map(render_patch, patches)

    def render_rays(self, rays: Floats) -> Iterator[RenderedRays]:
        return self._ray_renderer.render_rays(rays)

    def render_pixel(self, row: int, col: int, y: int, x: int) -> Array:
        [(_, pixels)] = self.render_rays(np.array([[row, col, y, x]], np.float32))
        return pixels[0]


def create_onnx_backend(providers: Sequence[Any] | None) -> RenderBackend:
    """Return the back end. Raises `ArgumentError` if one of `providers` is not available."""
    create_renderer = partial(OnnxRenderer, check_providers(providers))
    return RenderBackend(
        "onnx", get_default_thread_count(), MAX_PATCH_SIZE, ArrayTileDecoder, create_renderer
    )
