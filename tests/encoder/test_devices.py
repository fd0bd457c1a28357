import pytest
import torch
import torch.nn.functional as F

from lfnf.encoder.training.devices import DeterministicGridSample

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()


@pytest.mark.parametrize("device", DEVICES)
def test_deterministic_gradient_equals_that_of_grid_sample(device):
    generator = torch.Generator().manual_seed(0)
    planes, grid, output_gradient = (
        torch.randn(shape, generator=generator).to(device)
        for shape in ((2, 3, 7, 11), (2, 40, 50, 2), (2, 3, 40, 50))
    )
    inputs = planes.requires_grad_(), grid.requires_grad_()
    actual, repeated = (
        torch.autograd.grad(DeterministicGridSample.apply(*inputs), inputs, output_gradient)
        for _ in range(2)
    )
    expected = torch.autograd.grad(
        F.grid_sample(*inputs, align_corners=False), inputs, output_gradient
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert all(map(torch.equal, actual, repeated, strict=False))
