"""SOAP (Vyas et al., 2024): Adam in the eigenvectors of each matrix's gradient covariances.

The inputs of the codec's small networks are strongly correlated, which Adam alone cannot undo.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.training.devices import upload_array

BETAS = (0.9, 0.97)
BASIS_UPDATE_PERIOD = 20  # in steps


class SoapOptimiser:
    """Updates the flat `parameters`, which each of `matrices` has some of the indices of."""

    def __init__(self, parameters: Tensor, matrices: Sequence[Ints]) -> None:
        self._parameters, self._step_count = parameters, 0
        self._shapes = [matrix.shape for matrix in matrices]
        # All the matrices are padded to one size, so that each operation takes them together.
        size = list(map(max, zip(*self._shapes, strict=True)))
        indices = np.full((len(matrices), *size), len(parameters))
        for padded, matrix in zip(indices, matrices, strict=True):
            padded[: len(matrix), : matrix.shape[1]] = matrix
        self._indices = upload_array(indices.ravel(), parameters.device)
        self._positions = upload_array(indices.argsort(None)[: len(parameters)], parameters.device)
        self._gradient = parameters.new_zeros(len(parameters) + 1)
        self._first, self._second = parameters.new_zeros(2, *indices.shape)
        self._covariances = [parameters.new_zeros(len(matrices), n, n) for n in size]
        self._bases = [torch.zeros_like(covariance) for covariance in self._covariances]

    def _update_bases(self) -> None:
        """The eigenvectors keep their order of energy, so the second moments still apply."""
        for axis, (covariances, bases) in enumerate(
            zip(self._covariances, self._bases, strict=True)
        ):
            vectors = torch.zeros(bases.shape)
            for out, covariance, shape in zip(
                vectors, covariances.cpu(), self._shapes, strict=True
            ):
                part = np.s_[: shape[axis], : shape[axis]]
                out[part] = torch.linalg.eigh(covariance[part].double().nan_to_num_(0, 0, 0))[1]
            bases.copy_(vectors)

    def take_step(self, gradient: Tensor, learning_rate: float) -> None:
        self._gradient[:-1] = gradient
        matrices = self._gradient.index_select(0, self._indices).view_as(self._first)
        self._covariances[0].baddbmm_(matrices, matrices.mT, beta=BETAS[1])
        self._covariances[1].baddbmm_(matrices.mT, matrices, beta=BETAS[1])
        count = self._step_count = self._step_count + 1
        if count % BASIS_UPDATE_PERIOD == 0 or count in (1, 2, 4, 8):
            self._update_bases()
        left, right = self._bases
        self._first.lerp_(matrices, 1 - BETAS[0])
        self._second.lerp_((left.mT @ matrices @ right).square_(), 1 - BETAS[1])
        update = (left.mT @ self._first @ right).div_(self._second.sqrt().add_(1e-12)).clamp_(-1, 1)
        gain = learning_rate * (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
        update = (left @ update @ right.mT).flatten().index_select(0, self._positions)
        self._parameters.sub_(update, alpha=gain)
