"""The views of a float model."""

from collections.abc import Sequence

import numpy as np
import torch

from lfnf.common.array_types import Floats
from lfnf.encoder.network.float_model import FloatModel

_RAY_BATCH_SIZES = {"cpu": 1 << 12, "cuda": 1 << 16}


def render_view(model: FloatModel, size: Sequence[int], row: int, col: int) -> Floats:
    """Return (height, width, channels) in 0..1."""
    (y, x), device = np.indices(size).reshape(2, -1), model.tensors[0].device
    rays = torch.as_tensor(np.stack(np.broadcast_arrays(row, col, y, x), 1), device=device)
    batches = rays.split(_RAY_BATCH_SIZES[device.type])
    colours = torch.cat([model.network.evaluate_rays(model.tensors, batch) for batch in batches])
    return colours.nan_to_num(0).clamp(0, 1).cpu().numpy().reshape(*size, -1)
