import numpy as np
import torch

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.training.optimisation import get_trapezoid_factor, run_adam
from lfnf.encoder.training.soap import BETAS, SoapOptimiser


def test_correlated_inputs_converge_further_than_with_adam():
    generator = torch.Generator().manual_seed(0)
    inputs, solution = (torch.randn(shape, generator=generator) for shape in ((200, 7), (7, 3)))
    inputs = inputs[:, :1] + 0.03 * inputs

    def compute_error(values):
        errors = inputs @ (values[:21].view(7, 3) - solution)
        return errors.square().mean() + (values[21:] - 1).square().mean()

    by_soap, by_adam = (torch.zeros(25, requires_grad=True) for _ in range(2))
    matrices = np.arange(21).reshape(7, 3), np.arange(21, 25).reshape(1, 4)
    soap = SoapOptimiser(by_soap.detach(), matrices)

    def compute_gradients(step_index):
        rate = 0.05 * get_trapezoid_factor(step_index, 150)
        soap.take_step(torch.autograd.grad(compute_error(by_soap), by_soap)[0], rate)
        compute_error(by_adam).backward()

    groups = [{"params": [by_adam], "lr": 0.05}]
    run_adam(groups, compute_gradients, 150, get_trapezoid_factor, BETAS, ProgressTracker(150))
    assert compute_error(by_soap) < compute_error(by_adam) / 10
