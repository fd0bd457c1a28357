"""An open .lfnf file."""

import json
import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lfnf.common import indexing
from lfnf.common.array_types import Array, Floats
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import IndexKey, SampleArray, SampleKey, SampleScalar
from lfnf.common.progress import CancelEvent, ProgressCallback, ProgressTracker
from lfnf.common.validation import check_number
from lfnf.container.byte_sources import DEFAULT_TIMEOUT_SECONDS, ByteSource, open_byte_source
from lfnf.container.limits import Limits
from lfnf.container.reader import BlockReader
from lfnf.decoder import arguments
from lfnf.decoder.arguments import Region
from lfnf.decoder.backends.protocol import RenderOutput
from lfnf.decoder.cache import Cache
from lfnf.decoder.calls import guard_call, translate_error
from lfnf.decoder.process_context import DecoderSettings, ProcessContext
from lfnf.decoder.refocus import render_refocused_image, select_aperture_views
from lfnf.decoder.rendering import selections
from lfnf.decoder.rendering.patches import Renderer
from lfnf.decoder.summary import Summary, summarise_file
from lfnf.decoder.tensors.tables import interpolate_table
from lfnf.decoder.tensors.verification import verify_file
from lfnf.errors import (
    CLOSED_MESSAGE,
    AccessError,
    ArgumentError,
    CorruptError,
    LfnfError,
    UnsupportedError,
    name_errors,
)

if TYPE_CHECKING:
    from lfnf.decoder.export.webgl.scene import ShaderScene

MAX_PREVIEW_EDGE = 192  # pixels, in a notebook
_FLOAT32 = np.dtype(np.float32)
_INTEGER_TYPES = (int, np.int64, np.int32)  # of the indices that take the single-pixel fast path

logger = logging.getLogger(__name__)


class LightField(indexing.ArrayLikeField):
    """An open file, which indexes like an array of (rows, cols, height, width, channels).

    The methods that render share these keywords:

    - `dtype`: the file's sample type, or a floating-point type for values from 0 to 1.
    - `out`: a writable array of the result's shape, which is filled and returned.
    - `progress`: called as `progress(done, total)` on the caller's thread.
    - `cancel`: an object with `is_set()`, such as a `threading.Event`.

    They raise `ArgumentError` for an invalid argument, `BadIndexError` for a position outside the
    light field, `LimitError` for too large a request and `CancelledError` once `cancel` is set.
    They read blocks on demand, so they may also raise `AccessError`, `CorruptError` and
    `MalformedError`. One object may serve many threads, be inherited by a fork, and be pickled.
    """

    def __init__(
        self, source: ByteSource, limits: Limits, partial: bool, settings: DecoderSettings
    ) -> None:
        self.source_name, self._is_closed = source.name, False
        self._settings = settings
        self.input_paths = (source.path,) if source.path else ()
        try:
            self._read_header(source, limits, partial)
        except BaseException:
            source.close()
            raise

    @guard_call
    def _read_header(self, source: ByteSource, limits: Limits, partial: bool) -> None:
        self._reader = BlockReader(source, limits, partial)
        self._header, file_index = self._reader.header, self._reader.file_index
        self.shape, self.bit_depth = self._header.shape, self._header.bit_depth
        self._call_limits = arguments.CallLimits(limits, file_index.resource_requirements["work"])
        self._context: ProcessContext | None = ProcessContext(self._reader, self._settings)
        self._native_output = RenderOutput(self._header.program.colour, self.shape[4], self.dtype)
        logger.debug(
            "opened %s: shape %s, %d bytes", source.name or "a buffer", self.shape, self.file_size
        )

    def _get_context(self) -> ProcessContext:
        context = self._context  # close() on another thread may clear the attribute
        if context is None:
            raise translate_error(self, AccessError(CLOSED_MESSAGE))
        context.refresh_context()
        return context

    def _get_colour_renderer(self, dtype: np.dtype[Any]) -> Renderer:
        output = self._native_output
        return self._get_context().get_renderer(
            output if dtype == output.dtype else output._replace(dtype=_FLOAT32)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        self._get_context()  # raises if the file is closed
        reader = self._reader
        parameters = reader.source, reader.limits, reader.partial, self._settings
        return LightField, parameters, (reader.header_digest, reader.source.size)

    def __setstate__(self, state: tuple[bytes, int]) -> None:
        """Unpickling reopens the file, which may have been replaced. A partial file may grow."""
        header_digest, min_bytes = state
        if self._reader.header_digest != header_digest or self._reader.source.size < min_bytes:
            self.close()
            with name_errors(self.source_name):
                raise CorruptError("the file has changed since it was opened and pickled")

    def close(self) -> None:
        """Release the file and its cached tiles. A file object of the caller stays open."""
        self._is_closed = True
        context, self._context = self._context, None
        if context is not None:
            self._reader.source.close()  # first, because another thread may be waiting for it
            context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the file's JSON metadata."""
        return dict(json.loads(self._header.meta or "{}"))

    @property
    def bytes_read(self) -> int:
        """The number of bytes fetched so far."""
        return self._reader.bytes_read

    @property
    def bytes_cached(self) -> int:
        """The bytes that this file has in its cache."""
        return self._get_context().cache.cached_bytes

    @property
    def backend(self) -> str:
        """The name of the back end that renders the file: "jit" or "onnx"."""
        return self._get_context().backend.name

    @property
    def file_size(self) -> int:
        """The size of the complete file in bytes, whether or not all of it is available."""
        return self._reader.file_index.file_bytes

    @property
    def complete(self) -> bool:
        """Whether all of the file is available."""
        return self._reader.source.size == self.file_size

    @property
    def disparity_range(self) -> tuple[float, float] | None:
        """The (far, near) disparity in pixels per view, or None if the file has no geometry."""
        return self._header.rig.disparity if self._header.rig else None

    @guard_call
    def locate_camera(self, row: float, col: float) -> tuple[float, float]:
        """Return the y and x of a view's camera, in views, increasing downwards and rightwards.

        A file without geometry gives `row` and `col`.
        """
        view = self._check_view_position(row, col)
        if self._header.rig is None:
            return view
        tensors = self._get_colour_renderer(self.dtype).tile_store.get_small_tensors()
        y, x = interpolate_table(tensors[self._header.rig.positions], [view])[:, 0].tolist()
        return y, x

    def info(self) -> Summary:
        """Return a summary of the header and the index, without reading a block."""
        return summarise_file(self._reader.file_index)

    def _repr_html_(self) -> str:
        from lfnf.decoder.notebook import format_html_summary

        summary, (rows, cols, *size, _) = self.info(), self.shape
        if self._reader.source.size < summary.required_bytes:
            return format_html_summary(summary, None)
        shrink = math.ceil(max(size) / MAX_PREVIEW_EDGE)
        preview = self.view(rows // 2, cols // 2, shrink=shrink, dtype=_FLOAT32)
        return format_html_summary(summary, preview)

    @overload
    def __getitem__(self, key: SampleKey) -> SampleScalar: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: IndexKey) -> SampleArray: ...
    def __getitem__(self, key: Any) -> SampleScalar | SampleArray:
        if type(key) is tuple and len(key) == 4:
            row, col, y, x = key
            rows, cols, height, width, _ = self.shape
            if (
                type(row) in _INTEGER_TYPES
                and type(col) in _INTEGER_TYPES
                and type(y) in _INTEGER_TYPES
                and type(x) in _INTEGER_TYPES
                and 0 <= row < rows
                and 0 <= col < cols
                and 0 <= y < height
                and 0 <= x < width
            ):
                try:  # guard_call would add measurably to a call of microseconds
                    renderer = self._get_context().get_renderer(self._native_output)
                    return renderer.output_renderer.render_pixel(row, col, int(y), int(x))
                except (LfnfError, MemoryError) as error:
                    raise translate_error(self, error) from error.__cause__
        return self.read(key)

    @guard_call
    def read(
        self,
        key: IndexKey = ...,
        *,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> Array:
        """Return `self[key]`, with the shared keywords. Five integers give a numpy scalar."""
        result_dtype = arguments.get_result_dtype(self.dtype, dtype, out)
        selection = indexing.parse_key(key, self.shape)
        renderer = self._get_colour_renderer(result_dtype)
        return selections.read_selection(
            renderer, self._call_limits, selection, result_dtype, out, progress, cancel
        )

    @guard_call
    def pixels(
        self,
        rays: ArrayLike,
        *,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> Array:
        """Return (..., channels) pixels for (..., 4) `rays` of row, col, y and x.

        Any coordinate may be fractional.
        """
        ray_array = arguments.check_rays(rays, self.shape)
        result_dtype = arguments.get_result_dtype(self.dtype, dtype, out)
        shape = *ray_array.shape[:-1], self.shape[4]
        result = self._call_limits.prepare_buffer(shape, result_dtype, out)
        tracker = ProgressTracker(ray_array.size // 4, progress, cancel)
        renderer = self._get_colour_renderer(result_dtype)
        selections.render_ray_array(renderer, self._call_limits, ray_array, result, tracker)
        return result

    def _check_view_position(self, row: object, col: object) -> tuple[float, float]:
        return (
            arguments.check_coordinate(0, row, self.shape),
            arguments.check_coordinate(1, col, self.shape),
        )

    def _render_image(
        self,
        renderer: Renderer,
        view: tuple[float, float],
        region: Region | None,
        shrink: int,
        dtype: np.dtype[Any],
        out: Array | None,
        progress: ProgressCallback | None,
        cancel: CancelEvent | None,
    ) -> Array:
        ys, xs = arguments.get_pixel_centres(self.shape[2:4], shrink, region)
        self._call_limits.check_ray_count(len(ys) * len(xs))
        shape = len(ys), len(xs), renderer.output.channel_count
        result = self._call_limits.prepare_buffer(shape, dtype, out)
        tracker = ProgressTracker(len(ys) * len(xs), progress, cancel)
        if result.size:
            renderer.render_image(view, (ys, xs), int(shrink), result, tracker)
        return result

    @guard_call
    def view(
        self,
        row: float,
        col: float,
        *,
        region: Region | None = None,
        shrink: int = 1,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> Array:
        """Return the (height, width, channels) view at `row` and `col`, which may be fractional.

        `region` is two slices, of y and x, and selects those pixels. `shrink` then divides the
        height and the width, rounding up.
        """
        result_dtype = arguments.get_result_dtype(self.dtype, dtype, out)
        view = self._check_view_position(row, col)
        renderer = self._get_colour_renderer(result_dtype)
        return self._render_image(
            renderer, view, region, shrink, result_dtype, out, progress, cancel
        )

    @guard_call
    def disparity(
        self,
        row: float,
        col: float,
        *,
        shrink: int = 1,
        out: Array | None = None,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> Floats:
        """Return the (height, width) disparity of a view, in full-size pixels per view.

        Larger is nearer. `row`, `col` and `shrink` are those of `view`. Raises `UnsupportedError`
        if the file has no geometry.
        """
        if (value_index := self._header.program.disparity) is None:
            raise UnsupportedError("this file has no geometry, so it has no disparity")
        if out is not None:
            size = tuple(map(len, arguments.get_pixel_centres(self.shape[2:4], shrink)))
            self._call_limits.prepare_buffer(size, _FLOAT32, out)
        image_out = None if out is None else out[..., None]
        view = self._check_view_position(row, col)
        renderer = self._get_context().get_renderer(RenderOutput(value_index, 1, _FLOAT32))
        image = self._render_image(
            renderer, view, None, shrink, _FLOAT32, image_out, progress, cancel
        )
        return image[..., 0] if out is None else out

    @guard_call
    def epi(
        self,
        /,
        *,
        row: int | None = None,
        y: int | None = None,
        col: int | None = None,
        x: int | None = None,
        **options: Any,
    ) -> Array:
        """Return an epipolar-plane image: one line of pixels from each view in a row or column.

        `epi(row=, y=)` is (cols, width, channels), and `epi(col=, x=)` is (rows, height, channels).
        `row` and `col` default to the middle one. `options` are the keywords of `read`.
        """
        full_axis = slice(None)
        key: IndexKey
        if y is not None and col is None and x is None:
            key = self.shape[0] // 2 if row is None else row, full_axis, y
        elif x is not None and row is None and y is None:
            key = full_axis, self.shape[1] // 2 if col is None else col, full_axis, x
        else:
            raise ArgumentError("an EPI takes row and y, or col and x")
        return self.read(key, **options)

    @guard_call
    def refocus(
        self,
        disparity: float,
        aperture: float | None = None,
        *,
        centre: tuple[float, float] | None = None,
        views: int | None = None,
        shrink: int = 1,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> Array:
        """Return the (height, width, channels) image with `disparity` (pixels per view) in focus.

        It is the mean of the views within `aperture` views of `centre`, a (row, col): by default
        all views, from the middle. `views` caps their number. `shrink` is that of `view`.
        """
        result_dtype = arguments.get_result_dtype(self.dtype, dtype, out)
        if centre is None:
            centre = (self.shape[0] - 1) / 2, (self.shape[1] - 1) / 2
        elif np.shape(centre) != (2,):
            raise ArgumentError(f"centre must be a row and a col, not {centre!r}")
        centre = self._check_view_position(*centre)
        radius = math.inf if aperture is None else check_number("aperture", aperture, 0)
        ys, xs = arguments.get_pixel_centres(self.shape[2:4], shrink)
        shape = len(ys), len(xs), self.shape[4]
        result = self._call_limits.prepare_buffer(shape, result_dtype, out)
        renderer = self._get_colour_renderer(_FLOAT32)
        disparity = check_number("disparity", disparity)
        max_views = None if views is None else int(check_number("views", views, 1))
        aperture_views = select_aperture_views(self.shape[:2], centre, radius, max_views)
        self._call_limits.check_ray_count(ray_count := len(aperture_views) * len(ys) * len(xs))
        tracker = ProgressTracker(ray_count, progress, cancel)
        mean = render_refocused_image(
            renderer, centre, disparity, aperture_views, (ys, xs), int(shrink), tracker
        )
        result[...] = mean if result_dtype.kind == "f" else np.rint(mean * get_peak(self.bit_depth))
        return result

    @guard_call
    def prefetch(
        self,
        key: IndexKey = ...,
        *,
        pixels: bool = True,
        progress: ProgressCallback | None = None,
        cancel: CancelEvent | None = None,
    ) -> None:
        """Fetch, decode and cache what `self[key]` needs, within the cache's capacity.

        With `pixels`, also prepare the back end, so that the first single pixel is fast too.
        """
        selection = indexing.parse_key(key, self.shape)
        renderer = self._get_colour_renderer(self.dtype)
        selections.prefetch_selection(renderer, selection, progress, cancel)
        if pixels and all(selection.block_shape):
            renderer.output_renderer.render_pixel(*(int(i[0]) for i in selection.axis_indices))

    @guard_call
    def verify(
        self, *, progress: ProgressCallback | None = None, cancel: CancelEvent | None = None
    ) -> None:
        """Read, check and decode every block. Raises `CorruptError` or `MalformedError`."""
        verify_file(self._reader, self._get_context().tile_decoder, progress, cancel)

    @guard_call
    def to_onnx(self, kind: str = "view") -> bytes:
        """Return a self-contained ONNX model that renders a "view" or "rays", as `kind` says."""
        from lfnf.decoder.export.onnx_model import export_model

        return export_model(self._reader, self._get_context().pool, self._native_output, kind)

    @guard_call
    def export_shaders(self) -> ShaderScene:
        """Return the shaders and tensors of the web page. This is not a stable interface."""
        from lfnf.decoder.export.webgl.scene import export_scene

        return export_scene(self._reader, self._get_context().pool)


def open(
    source: str | os.PathLike[str] | bytes | BinaryIO,
    *,
    partial: bool = False,
    cache_bytes: int | None = None,
    cache: Cache | None = None,
    threads: int | None = None,
    backend: str = "auto",
    providers: Sequence[Any] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    limits: Limits | None = None,
) -> LightField:
    """Open a .lfnf file, reading only its header and index.

    - `source`: a path, a URL, bytes or a binary file.
    - `partial`: accept a truncated file, and render it at lower quality.
    - `cache_bytes`: the capacity of this file's cache of decoded tiles; by default 320 MiB.
    - `cache`: instead of that, a `Cache` to share with other files.
    - `threads`: the number of threads for one call; by default the cores.
    - `backend`: "jit" for compiled kernels, "onnx" for ONNX Runtime, or "auto" for the faster.
    - `providers`: ONNX Runtime's execution providers, which select that back end.
    - `headers`, `timeout`: the request headers and the timeout in seconds, for HTTP.
    - `limits`: the caps on the resources that the file and each call may require.

    Raises `AccessError` if `source` cannot be read; `MalformedError`, `CorruptError` or
    `UnsupportedError` for its content; `LimitError` if it exceeds `limits`; and `ArgumentError`.
    """
    limits = limits or Limits()
    byte_source = open_byte_source(source, headers, timeout, limits)
    settings = DecoderSettings(cache_bytes, cache, threads, backend, providers)
    return LightField(byte_source, limits, partial, settings)
