"""Rendering rays that belong to one view, from planes that are mixed for that view."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lfnf.common.array_types import Array, Floats
from lfnf.decoder.backends.onnx import graphs, plane_layouts
from lfnf.decoder.backends.onnx.corrections import WindowSynthesiser
from lfnf.decoder.backends.onnx.session import SessionCache
from lfnf.decoder.backends.onnx.tile_decoder import SparseTiles
from lfnf.decoder.backends.protocol import RenderOutput, ViewPosition
from lfnf.decoder.tensors.mixtures import get_mixture_key
from lfnf.decoder.tensors.tables import interpolate_table
from lfnf.decoder.tensors.tile_store import TileStore
from lfnf.decoder.tensors.windows import Box, OutputWindows, PlaneWindow, get_tile_keys
from lfnf.program.ops import Sample

STRIP_FLOATS = 1 << 18  # in one value of one run, so that its temporaries stay in the CPU cache
MIN_VALUE_WIDTH = 16  # floats; sampling has temporaries of about this width, whatever its result
MIN_STRIP_RAYS = 512  # amortises the overhead of a run
MAX_LIVE_FLOATS = 1 << 26  # in all values of one run


class MixedPlanes(NamedTuple):
    """The samples of one mixture for one view."""

    window: PlaneWindow
    samples: Floats  # (channels, *window.shape)


def _interpolate_lattice(planes: MixedPlanes, ys: Array, xs: Array) -> Floats:
    """Return (channels, height, width) samples, bilinear at (height, 1) `ys` and (width,) `xs`."""
    window, samples = planes
    for axis, positions in ((2, xs), (1, ys.ravel())):
        coordinates = (positions - window.origin[axis - 1]) / window.spacing
        floor = np.floor(coordinates).astype(np.intp)
        interpolated = samples.take(floor, axis, mode="clip")
        if (fractions := (coordinates - floor).astype(np.float32)).any():
            increment = samples.take(floor + 1, axis, mode="clip")
            increment -= interpolated
            increment *= fractions[:, None] if axis == 1 else fractions
            interpolated += increment
        samples = interpolated
    return samples


def _get_channel_bounds(planes: MixedPlanes) -> Floats:
    """Return the (channels, 2) minimum and maximum of each channel."""
    return np.stack([planes.samples.min((1, 2)), planes.samples.max((1, 2))], 1)


class ViewRenderer:
    """Renders `output` for one view at a time. Windows are in the order of `windows.mixtures`."""

    def __init__(self, output: RenderOutput, store: TileStore, sessions: SessionCache) -> None:
        self.output, self._store, self.sessions = output, store, sessions
        self.windows = OutputWindows(store.header, output.value_index)
        self.synthesiser = WindowSynthesiser(store, sessions)
        sample_ops = store.header.program.get_sample_ops(output.value_index)
        separable_keys = {get_mixture_key(op) for op in sample_ops if graphs.is_separable(op)}
        self._separable_indices = {
            index for index, key in enumerate(self.windows.mixtures) if key in separable_keys
        }
        widths = store.header.shape_context.widths
        strip_rays = max(STRIP_FLOATS // max(*widths, MIN_VALUE_WIDTH), MIN_STRIP_RAYS)
        self.strip_rays = min(strip_rays, MAX_LIVE_FLOATS // sum(widths) + 1)

    def _synthesise_planes(
        self, window: PlaneWindow, tiles: SparseTiles, view: ViewPosition
    ) -> MixedPlanes:
        table = self._store.get_small_tensors()[window.op.weights]
        weights = interpolate_table(table, [view])[..., 0]
        return MixedPlanes(window, self.synthesiser.compute_samples(window, tiles, weights))

    def _run_program(
        self, view: ViewPosition, planes: Sequence[MixedPlanes], ys: Array, xs: Array
    ) -> Array:
        is_lattice = ys.ndim == 2
        inputs: dict[str, Array] = {"view": np.array([view], np.float32)}
        per_ray_inputs = {"positions": np.array(np.broadcast_arrays(ys, xs), np.float32)}
        for index, mixed_planes in enumerate(planes):
            if is_lattice and index in self._separable_indices:
                per_ray_inputs[f"value{index}"] = _interpolate_lattice(mixed_planes, ys, xs)
            sampler = plane_layouts.create_sampler_inputs(self.synthesiser.filters, *mixed_planes)
            for name, array in sampler._asdict().items():
                inputs[f"{name}{index}"] = np.asarray(array, order="C")
        session = self.sessions.get_session(
            ("view", is_lattice),
            lambda: graphs.build_view_graph(
                self._store.header, self._store.get_small_tensors(), self.output, is_lattice
            ),
        )
        ray_count = per_ray_inputs["positions"][0].size
        pixels = np.empty((ray_count, self.output.channel_count), self.output.dtype)
        for start in range(0, ray_count, self.strip_rays):
            strip = slice(start, start + self.strip_rays)
            for name, array in per_ray_inputs.items():
                inputs[name] = np.ascontiguousarray(array.reshape(1, len(array), 1, -1)[..., strip])
            pixels[strip] = session.run({name: inputs[name] for name in session.input_names})
        return pixels

    @np.errstate(all="ignore")  # a valid file may overflow
    def narrow_windows(
        self, view: ViewPosition, windows: Sequence[PlaneWindow], box: Box
    ) -> list[PlaneWindow]:
        """Narrow `windows` to what `view` reaches from `box`. Loads only the displacements."""
        sources = self.windows.displacement_sources
        windows_by_key = dict(zip(self.windows.mixtures, windows, strict=True))
        source_windows = {key: windows_by_key[key] for key in sources.values()}
        tiles = self._store.load_tiles(get_tile_keys(source_windows.values()))
        displacement_bounds = {
            key: _get_channel_bounds(self._synthesise_planes(window, tiles, view))
            for key, window in source_windows.items()
        }
        return [
            window.narrow_bounds(np.array(box), displacement_bounds[sources[key]])
            if key in sources
            else window
            for key, window in windows_by_key.items()
        ]

    @np.errstate(all="ignore")  # a valid file may overflow
    def render_positions(
        self,
        view: ViewPosition,
        windows: Sequence[PlaneWindow],
        tiles: SparseTiles,
        ys: Array,
        xs: Array,
    ) -> Array:
        """Return (n, channels) pixels of `view`, at positions in the box that gave `windows`.

        `ys` and `xs` are both (n,), or they are (height, 1) and (width,) for a lattice.
        `tiles` must hold every tile of `windows`.
        """
        sources = self.windows.displacement_sources
        box = np.array([[ys.min(), ys.max()], [xs.min(), xs.max()]])
        displacement_bounds: dict[Sample, Floats] = {}
        planes = []
        for key, window in zip(self.windows.mixtures, windows, strict=True):
            if key in sources:
                window = window.narrow_bounds(box, displacement_bounds[sources[key]])
            planes.append(self._synthesise_planes(window, tiles, view))
            if key in sources.values():
                displacement_bounds[key] = _get_channel_bounds(planes[-1])
        return self._run_program(view, planes, ys, xs)
