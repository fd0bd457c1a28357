"""Which sign of disparity is nearer. Parallax does not say; occlusions do."""

import torch
import torch.nn.functional as F
from torch import Tensor

CONVENTIONAL_SIGN = -1  # cameras run left to right and top to bottom, so near points move back
MIN_COLLISION_SHIFT = 0.7  # pixels by which two points must converge for one to hide the other
ERROR_FLOOR = 0.004  # a smaller colour error is no evidence
BLOCK_SIZE = 4  # pixels; the votes within a block count as one observation
MIN_Z_SCORE = 1.5  # of the evidence that overrides the convention


def _warp_errors(images: Tensor, targets: Tensor) -> Tensor:
    """Return (views, pixels) colour errors of `images[0]` at its `targets` in the other views."""
    size = targets.new_tensor(images.shape[2:]).view(2, 1, 1)
    grid = ((2 * targets + 1) / size - 1).flip(1).permute(0, 2, 3, 1)
    warped = F.grid_sample(images[1:], grid, align_corners=False)
    return (warped - images[:1]).abs().sum(1).flatten(1)


def _find_collisions(disparity: Tensor, targets: Tensor, is_inside: Tensor) -> list[Tensor]:
    """Return, for each pixel of each view, the reference pixels that map to it.

    The two results are (views, pixels) of indices: of the highest disparity, and of the lowest.
    They are equal where fewer than two pixels map.
    """
    pixel_count, (y, x) = disparity.numel(), targets.round().long().unbind(1)
    target_indices = (y * disparity.shape[1] + x).flatten(1).where(is_inside, pixel_count)
    order = disparity.flatten().argsort(stable=True)
    ranks = order.argsort().expand_as(target_indices)
    empty = ranks.new_zeros(len(ranks), pixel_count + 1)
    return [
        order[empty.scatter_reduce(1, target_indices, ranks, extreme, include_self=False)[:, :-1]]
        for extreme in ("amax", "amin")
    ]


def estimate_nearer_sign(
    images: Tensor, cameras: Tensor, disparity: Tensor, confidence: Tensor
) -> int:
    """Return 1 if a higher `disparity` is nearer, and -1 if a lower one is.

    Where two pixels of the reference map to one pixel of another view, the one whose colour is
    there is the nearer. The vote counts as far as both match in the views on the opposite side.

    `images` is (1 + views, components, h, w), with the reference first. `cameras` is (views, 2):
    a pixel moves by its disparity times this. `disparity` and `confidence` are (h, w).
    """
    images, cameras, disparity, confidence = (
        tensor.cpu()  # sums by index are repeatable only there
        for tensor in (images, cameras, disparity, confidence)
    )
    coordinates = torch.stack(torch.meshgrid(*map(torch.arange, disparity.shape), indexing="ij"))
    targets = coordinates + cameras[:, :, None, None] * disparity
    is_inside = ((targets >= 0) & (targets <= coordinates[:, -1:, -1:])).all(1).flatten(1)
    errors = _warp_errors(images, targets)
    is_opposite = (cameras @ cameras.T < 0).float()
    opposite_count = is_opposite @ is_inside.float()
    opposite_errors = torch.where(
        opposite_count > 0, is_opposite @ (errors * is_inside) / opposite_count, errors.mean()
    )

    high, low = _find_collisions(disparity, targets, is_inside)
    high_error, low_error = errors.gather(1, high), errors.gather(1, low)
    uncertainty = 2 * (opposite_errors.gather(1, high) + opposite_errors.gather(1, low))
    shift = (disparity.take(high) - disparity.take(low)) * cameras.norm(dim=1, keepdim=True)
    votes = ((low_error - high_error) / (low_error + high_error + uncertainty + ERROR_FLOOR)) ** 3
    votes *= confidence.take(high) * confidence.take(low) * (shift > MIN_COLLISION_SHIFT)

    vote_map = torch.zeros(disparity.numel())
    for pixel_indices in (high, low):
        vote_map.index_add_(0, pixel_indices.flatten(), votes.flatten())
    blocks = F.avg_pool2d(vote_map.view(1, *disparity.shape), BLOCK_SIZE, ceil_mode=True)
    evidence = blocks.sign() * blocks.abs().sqrt()  # so that no single edge decides
    is_reversed = -CONVENTIONAL_SIGN * evidence.sum() > MIN_Z_SCORE * evidence.norm()
    return -CONVENTIONAL_SIGN if is_reversed else CONVENTIONAL_SIGN
