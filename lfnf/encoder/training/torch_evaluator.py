"""The torch form of the program's operations."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from lfnf.coding import wavelet
from lfnf.common.array_types import Array
from lfnf.encoder.training.devices import sample_grid, upload_floats
from lfnf.encoder.training.wavelet import TORCH_FILTERS
from lfnf.program.ops import Sample, SmallTensorIndex


class TorchEvaluator:
    """Evaluates a program on rays of captured views. A value is (views, elements, h, w).

    `view_positions` is (views, 2) of integer row and col, and `pixel_positions` (views, 2, h, w)
    of y and x. `mixtures` has the mixed planes that are already known, by sample operation.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        view_positions: Tensor,
        pixel_positions: Tensor,
        mixtures: Mapping[Sample, Tensor] | None = None,
    ) -> None:
        self.tensors = tensors
        self._view_positions = view_positions
        self._pixel_positions = pixel_positions
        self._mixtures = {(op.planes, op.weights): mixed for op, mixed in (mixtures or {}).items()}

    def get_coordinates(self, first: int, count: int) -> Tensor:
        if first >= 2:
            return self._pixel_positions[:, first - 2 : first - 2 + count]
        return self._view_positions[:, first : first + count, None, None].float()

    def create_constant(self, vector: ArrayLike) -> Tensor:
        return upload_floats(vector, self._pixel_positions.device).view(1, -1, 1, 1)

    def load_vector(self, tensor: SmallTensorIndex) -> Tensor:
        return self.tensors[tensor].view(1, -1, 1, 1)

    def get_table_entries(self, tensor: SmallTensorIndex) -> Tensor:
        """Return a table's entry for each view, or one entry if the table has no other."""
        table = self.tensors[tensor].movedim((-2, -1), (0, 1))
        if table.shape[:2] == (1, 1):
            return table[0]
        rows, cols = self._view_positions.unbind(1)
        return table[rows % table.shape[0], cols % table.shape[1]]

    def interpolate_table(self, tensor: SmallTensorIndex) -> Tensor:
        return self.get_table_entries(tensor).flatten(1)[..., None, None]

    def interpolate_grid(self, tensor: SmallTensorIndex, position: Tensor) -> Tensor:
        planes = self.tensors[tensor][None]
        size = self.create_constant(planes.shape[:1:-1])
        return _sample_bilinear(planes, (2 * position.flip(1) + 1) / size - 1)

    def mix_planes(self, op: Sample) -> Tensor:
        """Return (1 or views, channels, h, w)."""
        if (key := (op.planes, op.weights)) not in self._mixtures:
            weights, planes = self.get_table_entries(op.weights).mT, self.tensors[op.planes]
            mixed = weights.flatten(0, 1) @ planes.flatten(1)
            self._mixtures[key] = mixed.view(*weights.shape[:2], *planes.shape[1:])
        return self._mixtures[key]

    def sample_planes(self, op: Sample, position: Tensor) -> Tensor:
        return self.interpolate_planes(self.mix_planes(op), op, position, is_filtered=True)

    def interpolate_planes(
        self, planes: Tensor, op: Sample, position: Tensor, is_filtered: bool = False
    ) -> Tensor:
        """Sample (1 or views, n, h, w) `planes` on the lattice of `op`, with its taps or not."""
        taps = op.combined_taps if is_filtered else ()
        spacing, apron = float(op.spacing), wavelet.get_apron_samples(taps)
        origin = [coordinate - apron * spacing for coordinate in op.origin]
        if taps:
            padded = F.pad(planes.flatten(0, 1), (2 * apron,) * 4)
            upsampled = wavelet.upsample_planes(TORCH_FILTERS, padded, taps)
            planes, spacing = upsampled.unflatten(0, planes.shape[:2]), spacing / 2
        size = self.create_constant(planes.shape[:1:-1])
        scale = 2 / (spacing * size)
        shift = 1 / size - 1 - scale * self.create_constant(origin[::-1])
        return _sample_bilinear(planes, torch.addcmul(shift, position.flip(1), scale))

    def apply_matrix(self, x: Tensor, matrix: Array | Tensor, bias: Tensor | None = None) -> Tensor:
        weights = torch.as_tensor(matrix, dtype=x.dtype, device=x.device)
        if x.shape[2:] == (1, 1):  # scattered rays, each in a view of its own
            return F.linear(x.flatten(1), weights, bias)[..., None, None]
        # `@` would transpose and copy the long side.
        factors = weights.expand(len(x), -1, -1), x.flatten(2)
        product = torch.bmm(*factors) if bias is None else torch.baddbmm(bias[:, None], *factors)
        return product.unflatten(2, x.shape[2:])

    def apply_affine(
        self, x: Tensor, weight: SmallTensorIndex, bias: SmallTensorIndex | None
    ) -> Tensor:
        return self.apply_matrix(
            x, self.tensors[weight], None if bias is None else self.tensors[bias]
        )

    def apply_function(self, name: str, x: Tensor) -> Tensor:
        return F.softplus(x) if name == "Softplus" else getattr(torch, name.lower())(x)

    def compute_mean(self, x: Tensor) -> Tensor:
        return x.mean(1, keepdim=True)

    def clamp_elements(self, x: Tensor, bounds: tuple[int, ...]) -> Tensor:
        if len(set(bounds)) == 1:  # its gradient is one operation, and that of `clamp` four
            return F.hardtanh(x, -bounds[0], bounds[0]) if bounds[0] else 0 * x
        limit = self.create_constant(bounds)
        return x.clamp(-limit, limit)

    def slice_elements(self, x: Tensor, first: int, count: int) -> Tensor:
        return x[:, first : first + count]

    def concatenate_values(self, parts: Sequence[Tensor]) -> Tensor:
        view_count, _, *size = self._pixel_positions.shape
        return torch.cat([part.expand(view_count, -1, *size) for part in parts], 1)


def _sample_bilinear(planes: Tensor, grid: Tensor) -> Tensor:
    """`planes` has one stack for each view, or one for all. `grid` is (views, 2, h, w) of x, y."""
    view_count, _, height, width = grid.shape
    if len(planes) == view_count:
        return sample_grid(planes, grid.permute(0, 2, 3, 1))
    # torch spreads only the batch over threads, and keeps one gradient for each batch entry.
    batch_size = 2 if view_count % 2 == 0 else 1
    stacked_grid = grid.permute(0, 2, 3, 1).reshape(batch_size, -1, width, 2)
    samples = sample_grid(planes.expand(batch_size, -1, -1, -1), stacked_grid)
    return samples.unflatten(2, (-1, height)).transpose(1, 2).flatten(0, 1)
