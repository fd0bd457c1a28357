"""A trained SIGNET state dict, as a network of the fura model."""

import math
import pickle
from collections.abc import Sequence
from itertools import count, product, takewhile
from pathlib import Path

import numpy as np
import torch
from scipy.special import eval_gegenbauer
from torch import Tensor

from lfnf.encoder.fura.architecture import (
    GEGENBAUER_ALPHA,
    INPUT_AXES,
    OMEGA,
    Architecture,
    create_embedding,
)
from lfnf.encoder.network.float_model import FloatModel
from lfnf.encoder.network.training import sample_rays
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.errors import ArgumentError, SourceError
from lfnf.program.ops import Embed
from lfnf.sources.options import Grid
from lfnf.sources.read_errors import translate_read_errors

EMBEDDING_CACHE_KEYS = ("uv_embedd.cache_geg", "xy_embedd.cache_geg")  # each (positions, orders)
SINE_LAYER_KEYS = ("0.linear.weight", "0.linear.bias", "1.weight", "1.bias")
CACHE_TOLERANCE = 1e-3  # of its largest value
# What SIGNET's training script divides the coordinates by: for any grid, and by default.
SCRIPT_GRID_SIZE = 17
SCRIPT_VIEW_SIZE = 1024
PROBE_RAY_COUNT = 1 << 12
MAX_ERROR_FRACTION = 0.25  # of the views' variance; with more, the network is of something else
CLEAR_ROUGHNESS_RATIO = 1.5  # in trials, the wrong connections were 2 to 28 times as rough

type StateDict = dict[str, Tensor]


def _load_state_dict(path: Path, device: torch.device) -> StateDict:
    with translate_read_errors(path):
        try:
            content = torch.load(path, device, weights_only=True)
        except pickle.UnpicklingError as error:
            raise SourceError(
                f"{path} is not a plain state dict; save the model's state_dict() alone"
            ) from error
    if not isinstance(content, dict):
        raise SourceError(f"{path} holds a {type(content).__name__}, not a state dict")
    state = {
        str(key).removeprefix("module."): value.detach().float()
        for key, value in content.items()
        if isinstance(value, Tensor)
    }
    for key, value in state.items():
        is_bad_cache = key in EMBEDDING_CACHE_KEYS and (value.ndim != 2 or not value.numel())
        if is_bad_cache or not value.isfinite().all():
            raise SourceError(f"{key} in {path} is not finite, or has the wrong shape")
    return state


def _fit_embedding(cache: Tensor, axis: int, size: int, path: Path) -> Embed:
    """Return the embedding whose values are those of `cache`, which is (positions, orders)."""
    if size > len(cache):
        raise SourceError(f"{path} embeds {len(cache)} positions along an axis that has {size}")
    values = cache.double().cpu().numpy()
    first, orders, alpha = values[:, 0], np.arange(1, values.shape[1] + 1), GEGENBAUER_ALPHA
    if len(orders) > 1:  # C[2] is (1 + 1 / alpha) * C[1]^2 / 2 - alpha
        index = np.abs(first).argmin()
        term = values[index, 1] - first[index] ** 2 / 2
        alpha = (math.sqrt(term**2 + 2 * first[index] ** 2) - term) / 2 or alpha
    scale = (first[-1] - first[0]) / (2 * alpha * max(len(first) - 1, 1))
    offset = first[0] / (2 * alpha)
    expected = eval_gegenbauer(orders, alpha, (offset + scale * np.arange(len(first)))[:, None])
    if not np.abs(expected - values).max() <= CACHE_TOLERANCE * np.abs(values).max():
        raise SourceError(f"the cache in {path} is not of Gegenbauer polynomials at even steps")
    return Embed(axis, len(orders), *(float(np.float32(x)) for x in (alpha, scale, offset)))


def _list_embeddings(state: StateDict, shape: Sequence[int], path: Path) -> list[tuple[Embed, ...]]:
    """Return the embeddings that the network may have been trained with, the likeliest first."""

    def list_pairs(axes: Sequence[int]) -> list[tuple[Embed, ...]]:
        if (cache := state.get(EMBEDDING_CACHE_KEYS[axes[0] // 2])) is not None:
            return [tuple(_fit_embedding(cache, axis, shape[axis], path) for axis in axes)]
        sizes = [shape[axis] for axis in axes]
        options = (
            [[SCRIPT_GRID_SIZE] * 2, sizes] if axes[0] < 2 else [sizes, [SCRIPT_VIEW_SIZE] * 2]
        )
        return [
            tuple(create_embedding(axis, 1 / n, 0.0) for axis, n in zip(axes, each, strict=True))
            for each in options
        ]

    pairs = product(list_pairs(INPUT_AXES[:2]), list_pairs(INPUT_AXES[2:]))
    return list(dict.fromkeys(views + pixels for views, pixels in pairs))


def _convert_network(state: StateDict, path: Path, shape: Sequence[int]) -> list[FloatModel]:
    """Return each model that `state` may be, as it says neither what is residual nor any scale.

    `shape` is the light field's, and may lack the number of channels. The published model is first.
    """
    layers = list(takewhile(lambda n: f"encoding_{n}.0.linear.weight" in state, count(1)))
    output_layer = f"encoding_{len(layers) + 1}"
    if not layers or f"{output_layer}.bias" not in state:
        missing_key = f"{output_layer}.bias" if layers else "encoding_1.0.linear.weight"
        raise SourceError(f"{path} is not a SIGNET state dict: it has no {missing_key}")
    width = (*state["encoding_1.0.linear.weight"].shape, 0)[0]
    shape = (*shape, state[f"{output_layer}.bias"].numel())[:5]
    architectures = [
        Architecture(shape, embeddings, width, len(layers), is_residual)
        for is_residual in (True, False)
        for embeddings in _list_embeddings(state, shape, path)
    ]
    keys = [f"encoding_{n}.{suffix}" for n in layers for suffix in SINE_LAYER_KEYS]
    keys += [f"{output_layer}.weight", f"{output_layer}.bias"]
    tensors = []
    for key, spec in zip(keys, architectures[0].tensor_specs, strict=True):
        tensor = state.get(key)
        if tensor is None and ".1." in key:  # a LayerNorm without learned parameters
            tensor = state[keys[0]].new_full(spec.shape, float(key.endswith("weight")))
        if tensor is None or tensor.shape != spec.shape or not 1 <= shape[4] <= 4:
            actual = "missing" if tensor is None else tuple(tensor.shape)
            raise SourceError(f"{key} in {path} is {actual}, where SIGNET's would be {spec.shape}")
        tensors.append(tensor * OMEGA if ".linear." in key else tensor)
    return [each.create_model(tensors, tensors[0].device) for each in architectures]


def import_network(path: Path, views: TrainingViews) -> FloatModel:
    """Return the model in `path` that renders `views`. Raises `SourceError` if there is none."""
    models = _convert_network(_load_state_dict(path, views.device), path, views.shape)
    rays, colours = sample_rays(views, PROBE_RAY_COUNT, (0,))
    errors = [
        float(
            (each.network.evaluate_rays(each.tensors, rays).clamp(0, 1) - colours).square().mean()
        )
        for each in models
    ]
    if (
        not (error := min(errors))
        <= MAX_ERROR_FRACTION * float(colours.var(0).mean()) + views.peak**-2
    ):
        raise SourceError(
            f"{path} matches these views to only {-10 * math.log10(error):.1f} dB; it was trained "
            "on others, or in another way, in which case give the module itself as network="
        )
    return models[errors.index(error)]


def _measure_roughness(model: FloatModel, shape: Sequence[int]) -> float:
    """Return the squared difference of adjacent pixels, one of them clamped, over the variance."""
    rays = np.random.default_rng(0).integers(shape[:4], size=(PROBE_RAY_COUNT, 4))
    first, second = (
        model.network.evaluate_rays(
            model.tensors, torch.as_tensor(each, device=model.tensors[0].device)
        )
        for each in (rays, (rays - [0, 0, 0, 1]).clip(0))
    )
    return float((first - second.clamp(0, 1)).square().mean() / (first.var(0).mean() + 1e-12))


def infer_network(
    path: Path, grid: Grid | None, size: Grid | None, device: torch.device
) -> tuple[FloatModel, tuple[int, ...]]:
    """Return the model in `path` where there are no views to compare, with its grid and size."""
    state = _load_state_dict(path, device)
    cached_grid, cached_size = (
        (len(state[key]), len(state[key])) if key in state else None for key in EMBEDDING_CACHE_KEYS
    )
    grid, size = grid or cached_grid, size or cached_size
    models = _convert_network(state, path, shape := (*(grid or (1, 1)), *(size or (1, 1))))
    if grid is None or size is None:
        raise ArgumentError(
            f"{path} does not say what it was trained on; give --grid ROWSxCOLS (grid=) and "
            "--size HEIGHTxWIDTH (size=), or pack the views with --signet"
        )
    pair = models[0], models[len(models) // 2]
    roughnesses = [_measure_roughness(model, shape) for model in pair]
    if not max(roughnesses) > CLEAR_ROUGHNESS_RATIO * min(roughnesses):
        raise ArgumentError(
            f"{path} does not show whether its layers are residual; pack the views with --signet"
        )
    return pair[roughnesses.index(min(roughnesses))], shape
