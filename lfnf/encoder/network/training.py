"""Training a network on random rays. A checkpoint resumes it at any step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.network.float_model import FloatModel
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.devices import upload_array
from lfnf.encoder.training.optimisation import ParameterGroup, get_cosine_factor, run_adam
from lfnf.encoder.training.training_views import TrainingViews

RAY_BATCH_SIZE = 2048
# A longer run merges batches, up to so many for one update, as only large ones occupy a GPU.
MAX_UPDATE_COUNT = 1 << 16
MAX_BATCHES_PER_UPDATE = 16
UPDATES_PER_POOL = 512  # the rays of so many updates are drawn together


def sample_rays(views: TrainingViews, ray_count: int, seed: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return (n, 4) random rays and their (n, channels) colours in 0..1. Reads each view once."""
    rng, device, pixel_count = np.random.default_rng(seed), views.device, math.prod(views.view_size)
    counts = rng.multinomial(ray_count, np.full(views.view_count, 1 / views.view_count))
    generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 63)))
    pixels = torch.randint(pixel_count, (ray_count,), generator=generator, device=device)
    colours = []
    for index, view_pixels in enumerate(pixels.split(counts.tolist())):
        if len(view_pixels):
            samples = upload_array(views.store[index], device).flatten(0, 1)
            # As bytes, since torch does not index uint16 on every device.
            colours.append(samples.view(torch.uint8)[view_pixels].view(samples.dtype).float())
    view_indices = torch.repeat_interleave(upload_array(counts, device), output_size=ray_count)
    order = torch.randperm(ray_count, generator=generator, device=device)
    view_indices, pixels = view_indices[order], pixels[order]
    col_count, width = views.grid[1], views.view_size[1]
    axes = view_indices // col_count, view_indices % col_count, pixels // width, pixels % width
    return torch.stack(axes, 1), torch.cat(colours)[order] / views.peak


@dataclass(frozen=True)
class NetworkTrainer:
    views: TrainingViews
    seed: int
    checkpoint: Checkpoint

    def train_parameters(
        self,
        name: str,
        initial: Sequence[Tensor],
        learning_rates: Sequence[float],
        predict_colours: Callable[[Sequence[Tensor], Tensor], Tensor],
        step_count: int,
        progress: ProgressTracker,
    ) -> tuple[Tensor, ...]:
        """Minimise the squared error of `predict_colours(parameters, rays)`.

        `name` identifies the run in the checkpoint. A step is one batch, and advances `progress`.
        """
        name = f"{name}/{step_count}"
        if saved := self.checkpoint.load_entry(name, tuple[Tensor, ...]):
            progress.advance(step_count)
            return saved
        parameters = [tensor.clone().requires_grad_() for tensor in initial]
        groups: dict[float, ParameterGroup] = {}
        for parameter, rate in zip(parameters, learning_rates, strict=True):
            groups.setdefault(rate, {"params": [], "lr": rate})["params"].append(parameter)
        batch_count = min(step_count // MAX_UPDATE_COUNT + 1, MAX_BATCHES_PER_UPDATE)
        update_count, ray_count = math.ceil(step_count / batch_count), batch_count * RAY_BATCH_SIZE

        @lru_cache(1)
        def sample_pool(pool_index: int) -> tuple[Tensor, Tensor]:
            count = min(update_count - pool_index * UPDATES_PER_POOL, UPDATES_PER_POOL)
            return sample_rays(self.views, count * ray_count, (self.seed, step_count, pool_index))

        def compute_gradients(update_index: int) -> None:
            pool_index, offset = divmod(update_index, UPDATES_PER_POOL)
            batch = slice(offset * ray_count, (offset + 1) * ray_count)
            rays, target_colours = (tensor[batch] for tensor in sample_pool(pool_index))
            (predict_colours(parameters, rays) - target_colours).square().mean().backward()

        with progress.create_child(step_count, update_count) as child:
            run_adam(
                list(groups.values()),
                compute_gradients,
                update_count,
                get_cosine_factor,
                (0.9, 0.99),
                child,
                (self.checkpoint, f"{name}/adam"),
            )
        trained = tuple(parameter.detach() for parameter in parameters)
        self.checkpoint.store_entry(name, trained, tuple[Tensor, ...])
        return trained

    def train_model(
        self, model: FloatModel, step_count: int, progress: ProgressTracker
    ) -> FloatModel:
        network = model.network
        rates = [spec.learning_rate for spec in network.tensor_specs]
        tensors = self.train_parameters(
            network.name, model.tensors, rates, network.evaluate_rays, step_count, progress
        )
        return FloatModel(network, tensors)
