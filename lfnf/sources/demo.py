"""A procedural scene, ray traced per view: a wall, a tilted card, two glossy spheres and a ring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from lfnf.common.array_types import Array
from lfnf.sources.source import Source

_TEXTURE_SIZE = 256  # texels per axis of the periodic noise texture
_LIGHT_DIRECTION = np.array([-0.5, -0.4, 0.77], np.float32)  # y, x, towards the viewer
# Centre y and x, radius (as fractions of the longer axis), depth (-1 far to 1 near), colour.
_SPHERES = (
    (0.62, 0.70, 0.21, 0.10, (0.85, 0.22, 0.16)),
    (0.72, 0.33, 0.15, 0.55, (0.12, 0.42, 0.85)),
)


def _apply_colour(intensity: Array, rgb: tuple[float, ...]) -> Array:
    return intensity[..., None] * np.array(rgb, np.float32)


@dataclass(frozen=True)
class DemoScene:
    """The parameters of the scene. Equal parameters give identical samples."""

    grid: tuple[int, int] = (7, 7)  # rows, cols
    size: tuple[int, int] = (256, 256)  # height, width
    disparity: float = 1.5  # pixels per view at the nearest and the farthest depth
    noise: float = 0.0  # standard deviation, as a fraction of the peak value
    grain: float = 1.0  # the strength of the fine texture
    alpha: bool = False  # make the wall transparent
    bit_depth: int = 8

    @cached_property
    def _noise_texture(self) -> Array:
        white_noise = np.random.default_rng(0).standard_normal((_TEXTURE_SIZE, _TEXTURE_SIZE))
        octaves = [ndimage.gaussian_filter(white_noise, sigma, mode="wrap") for sigma in (2, 5, 14)]
        total: Array = np.array([octave / octave.std() for octave in octaves]).sum(
            0, dtype=np.float32
        )
        return total * self.grain / 2

    def _sample_texture(self, y: Array, x: Array) -> Array:
        """Return the noise at scene coordinates. Its finest detail is about a pixel at any size."""
        coordinates = np.array(np.broadcast_arrays(y + 0.23 * x, x - 0.23 * y)) * (
            2 * max(self.size)
        )
        samples: Array = ndimage.map_coordinates(
            self._noise_texture, coordinates % _TEXTURE_SIZE, order=1, mode="grid-wrap"
        )
        return samples

    def render_view(self, row: float, col: float) -> Array:
        """Return (height, width, channels) floats in 0..1; `row` and `col` may be fractional."""
        max_dimension = max(self.size)
        pixel_y, pixel_x = np.ix_(
            *(
                ((np.arange(size) + 0.5 - size / 2) / max_dimension + 0.5).astype(np.float32)
                for size in self.size
            )
        )
        view_offsets = [  # from the grid's centre, as a fraction of its longer axis
            (position - (count - 1) / 2) / max(max(self.grid) - 1, 1)
            for position, count in zip((row, col), self.grid, strict=True)
        ]
        # The displacement in this view of a point at depth 1.
        dy, dx = (
            offset * (max(self.grid) - 1) * self.disparity / max_dimension
            for offset in view_offsets
        )

        y, x = pixel_y - dy, pixel_x - dx
        stripes = np.tanh(4 * np.sin(19 * x + 2 * np.sin(7 * y)))
        image = _apply_colour(
            0.62 + 0.05 * self._sample_texture(y, x) + 0.07 * stripes - 0.2 * y, (1.1, 1.0, 0.82)
        )
        opacity = np.zeros(self.size, np.float32)

        def composite_surface(colour: Array, signed_distance: Array) -> None:
            """Blend `colour` over the image. `signed_distance` is positive inside the outline."""
            coverage = np.clip(0.5 + signed_distance * max_dimension / 1.5, 0, 1)
            image[...] += (colour - image) * coverage[..., None]
            opacity[...] += (1 - opacity) * coverage

        depth = (0.9 * pixel_x - 0.7) / (1 - 0.9 * dx)
        y, x = pixel_y + depth * dy, pixel_x + depth * dx
        chequer = np.tanh(5 * np.sin(42 * y) * np.sin(42 * x))
        card = _apply_colour(
            0.6 + 0.22 * chequer + 0.03 * self._sample_texture(x, y), (0.35, 0.95, 0.7)
        )
        composite_surface(card, np.minimum(0.22 - np.abs(y - 0.36), 0.26 - np.abs(x - 0.38)))

        bisector = _LIGHT_DIRECTION + np.array(
            [0.6 * view_offsets[0], 0.6 * view_offsets[1], 1], np.float32
        )
        half_vector = bisector / np.linalg.norm(bisector)
        for centre_y, centre_x, radius, centre_depth, rgb in _SPHERES:
            # A point at height z above the centre has depth `centre_depth + 1.5 z`.
            y, x = pixel_y + centre_depth * dy - centre_y, pixel_x + centre_depth * dx - centre_x
            # The ray's squared distance from the centre is a z^2 + 2 b z + y^2 + x^2.
            a, b = 1 + 2.25 * (dy * dy + dx * dx), 1.5 * (y * dy + x * dx)
            min_squared_distance = np.maximum(y * y + x * x - b * b / a, 0)
            z = np.sqrt(np.maximum(radius**2 - min_squared_distance, 0) / a) - b / a
            normal = np.stack([y + 1.5 * z * dy, x + 1.5 * z * dx, z], -1) / radius
            albedo = 1 + 0.08 * self._sample_texture(
                normal[..., 0] * radius, normal[..., 1] * radius
            )
            specular = 0.7 * np.clip(normal @ half_vector, 0.3, 1) ** 60
            diffuse = 0.25 + 0.75 * np.clip(normal @ _LIGHT_DIRECTION, 0, 1)
            composite_surface(
                _apply_colour(diffuse * albedo, rgb) + specular[..., None],
                radius - np.sqrt(min_squared_distance),
            )

        y, x = pixel_y + dy - 0.34, pixel_x + dx - 0.66
        composite_surface(
            _apply_colour(0.85 + 0.15 * np.sin(9 * np.arctan2(y, x)), (1.0, 0.8, 0.2)),
            0.018 - np.abs(np.hypot(y, x) - 0.2),
        )

        if self.noise:
            rng = np.random.default_rng([round(1000 * row), round(1000 * col)])
            image += self.noise * rng.standard_normal(image.shape, np.float32)
        return np.clip(np.dstack([image, opacity]) if self.alpha else image, 0, 1)

    def create_source(self) -> Source:
        """Return the scene as a source that renders each view on demand."""
        return Source(
            (*self.grid, *self.size, 4 if self.alpha else 3), self.bit_depth, self.render_view
        )
