"""A user's trained network, traced into a ray program and checked against the original."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfnf.container.limits import Limits
from lfnf.encoder.importers.torch_archive import ExportedNetwork, ModuleNetwork
from lfnf.encoder.importers.tracing.dispatch import Dispatcher
from lfnf.encoder.importers.tracing.graph import NamedTensor, convert_graph
from lfnf.encoder.importers.tracing.tracer import Tracer
from lfnf.encoder.importers.untraced import MAX_FILE_BYTES, UntracedNetwork
from lfnf.encoder.network.float_model import FloatModel, Network, TensorSpec, measure_sensitivities
from lfnf.encoder.training.torch_evaluator import TorchEvaluator
from lfnf.errors import (
    AccessError,
    ArgumentError,
    LfnfError,
    LimitError,
    MalformedError,
    SourceError,
)
from lfnf.program import ops
from lfnf.program.graph import Program

TRACED_RAY_COUNT = 7  # few, and unlike any common width
MAX_TRACED_RAY_COUNT = 4096  # of a file with a fixed number of rays
CHECKED_RAY_COUNT = 2048
MAX_MISMATCH = 1 / 512  # of full scale: half a code value at 8 bits
MIN_SHARED_WEIGHTS = 2048  # for fewer, a codebook costs more than it saves
# Of the bits for each weight, that a larger layer may take with its codebook. The rest is for the
# other tensors. Evenly spread weights would exceed it, so they get up to half as many centroids.
MAX_STORED_FRACTION = 0.88
MAX_FREQUENCY_INPUTS = 4  # a matrix on so few inputs holds frequencies, which must be precise
STEP_OUTPUT_CHANGE = 3e-4  # the RMS that one step of fine-tuning one tensor may cause


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """A damaged file or an odd network raises any exception, from many libraries."""
    try:
        yield
    except LfnfError:
        raise
    except OSError as error:
        raise AccessError(f"cannot read {name}: {error.strerror or error}") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise SourceError(
            f"cannot run {name} on (n, 4) rays: {type(error).__name__}: {cause}"
        ) from error


def _create_rays(shape: Sequence[int], count: int) -> Tensor:
    """Return two corners, and then random rays, of which every second one is of a pixel."""
    last = np.array(shape[:4]) - 1
    rays = np.random.default_rng(0).random((count, 4)) * last
    rays[::2] = rays[::2].round()
    rays[:2] = np.array([0 * last, last])[:count]
    return torch.tensor(rays, dtype=torch.float32)


def _open_network(network: Any, shape: Sequence[int]) -> UntracedNetwork:
    if isinstance(network, torch.nn.Module):
        return ModuleNetwork(network, _create_rays(shape, TRACED_RAY_COUNT))
    if not isinstance(network, str):
        raise ArgumentError(
            f"network must be a torch.nn.Module or a path, not {type(network).__name__}"
        )
    if (byte_count := os.path.getsize(network)) > MAX_FILE_BYTES:
        raise LimitError(f"{network} has {byte_count:,} bytes; the maximum is {MAX_FILE_BYTES:,}")
    if not network.lower().endswith(".onnx"):
        return ExportedNetwork(Path(network))
    from lfnf.encoder.importers.onnx_model import OnnxNetwork

    return OnnxNetwork(Path(network))


def _trace_network(
    network: UntracedNetwork, shape: Sequence[int]
) -> tuple[Program, list[NamedTensor], int]:
    """Return the program, its tensors and its number of channels."""
    if (ray_count := network.ray_count or TRACED_RAY_COUNT) > MAX_TRACED_RAY_COUNT:
        raise SourceError(
            f"the network takes exactly {ray_count:,} rays; export it for any number, "
            f"or for at most {MAX_TRACED_RAY_COUNT:,}"
        )
    tracer = Tracer(ray_count)
    output = network.run_operations(Dispatcher(tracer), tracer.rays)
    channel_counts = shape[4:] or range(1, 5)
    if output.ndim != 2 or len(output) != ray_count or output.shape[1] not in channel_counts:
        expected = shape[4] if len(shape) > 4 else "1 to 4"
        raise SourceError(
            f"for {ray_count} rays the network returns the shape {tuple(output.shape)}, "
            f"and not ({ray_count}, {expected})"
        )
    tracer.location = ""
    node = tracer.create_value(tracer.group_rows(output)[0].select(0))
    return *convert_graph(tracer.graph, node), output.shape[1]


def _check_limits(program: Program, tensors: Sequence[NamedTensor], shape: tuple[int, ...]) -> int:
    """Return the multiply-adds for one ray. Raises `LimitError` if a decoder would refuse it."""
    try:
        context = program.check(shape, [tensor.values.shape for tensor in tensors], ())
    except MalformedError as error:
        raise LimitError(
            f"a feature plane has over {ops.MAX_GRID_SIZE} samples a side, or a layer is empty"
        ) from error
    amounts = {
        "operations": len(program.ops),
        "tensors": len(tensors),
        "weights": sum(tensor.values.size for tensor in tensors),
        "width": max(context.widths),
        "work": program.count_multiply_adds(context),
    }
    for name, amount in amounts.items():
        Limits().enforce(name, amount)
    return amounts["work"]


def _evaluate_program(program: Program, tensors: Sequence[Tensor], rays: Tensor) -> Tensor:
    evaluator = TorchEvaluator(tensors, rays[:, :2], rays[:, 2:, None, None].float())
    return program.evaluate(evaluator, program.colour)[program.colour].flatten(1)


def _check_colours(model: FloatModel, network: UntracedNetwork, rays: Tensor) -> None:
    batches = rays.split(network.ray_count or len(rays))
    expected = torch.cat([network.compute_colours(batch) for batch in batches]).clamp(0, 1)
    actual = model.network.evaluate_rays(model.tensors, rays).clamp(0, 1)
    if not expected.isfinite().all():
        raise SourceError("the network returns NaN for some rays of the light field")
    errors = (actual - expected).abs().nan_to_num(1).amax(1)
    if errors.max() > MAX_MISMATCH:
        ray = ", ".join(f"{value:g}" for value in rays[errors.argmax()].tolist())
        raise SourceError(
            f"the traced program differs from the network by {float(errors.max()):.3g} at the ray "
            f"({ray}); a ray's colour must depend on that ray alone, and be stable in float32"
        )


def _create_specs(
    tensors: Sequence[NamedTensor], sensitivities: Sequence[float]
) -> tuple[TensorSpec, ...]:
    def get_shared_size(tensor: NamedTensor) -> int:
        is_matrix = tensor.role == "matrix" and tensor.values.shape[1] > MAX_FREQUENCY_INPUTS
        return tensor.values.size * (tensor.is_learned and (is_matrix or tensor.role == "grid"))

    largest = max(tensors, key=lambda tensor: (get_shared_size(tensor), tensor.values.size))
    return tuple(
        TensorSpec(
            tensor.name,
            tensor.values.shape,
            is_shared=tensor is largest or get_shared_size(tensor) >= MIN_SHARED_WEIGHTS,
            learning_rate=STEP_OUTPUT_CHANGE / sensitivity**0.5
            if tensor.is_learned and sensitivity
            else 0,
        )
        for tensor, sensitivity in zip(tensors, sensitivities, strict=True)
    )


def import_network(network: Any, shape: Sequence[int], device: torch.device) -> FloatModel:
    """Return a module, or the network in a file, for a light field of `shape`.

    That may lack the number of channels. Raises `SourceError` if the network is not supported.
    """
    with _translate_errors(network if isinstance(network, str) else "the network"):
        untraced = _open_network(network, shape)
        program, tensors, channel_count = _trace_network(untraced, shape)
        if not tensors or not all(np.isfinite(tensor.values).all() for tensor in tensors):
            raise SourceError("the network has no weights, or one that is not finite")
        multiply_adds = _check_limits(program, tensors, (*shape[:4], channel_count))
        digest = hashlib.sha256(
            b"".join([repr(program).encode(), *(t.values.tobytes() for t in tensors)])
        )
        evaluate_rays = partial(_evaluate_program, program)
        model = FloatModel(
            Network(digest.hexdigest(), program, (), evaluate_rays, multiply_adds),
            tuple(torch.from_numpy(tensor.values) for tensor in tensors),
        )
        batch_size = untraced.ray_count or 1
        rays = _create_rays(shape, -(-CHECKED_RAY_COUNT // batch_size) * batch_size)
        _check_colours(model, untraced, rays)
    specs = _create_specs(tensors, measure_sensitivities(model, rays))
    is_large = max(tensor.values.size for tensor in tensors) >= MIN_SHARED_WEIGHTS
    fraction = MAX_STORED_FRACTION if is_large else math.inf
    return FloatModel(
        replace(model.network, tensor_specs=specs, max_stored_fraction=fraction),
        tuple(each.to(device) for each in model.tensors),
    )
