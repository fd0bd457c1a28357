"""The light field that a network renders, as the reference for its compression."""

from functools import partial
from pathlib import Path
from typing import Any

from lfnf.encoder.importers import signet, user_network
from lfnf.encoder.network.float_model import FloatModel
from lfnf.encoder.network.rendering import render_view
from lfnf.encoder.training.devices import select_device
from lfnf.sources import Source
from lfnf.sources.options import Grid, Options, ReadOptions


def _validate_options(read_options: ReadOptions) -> Options:
    options = Options(**read_options)
    options.reject_options("a network", *sorted(set(vars(options)) - {"grid", "bit_depth"}))
    return options


def _create_source(
    model: FloatModel, shape: tuple[int, ...], options: Options, origin: str
) -> Source:
    channel_count = render_view(model, (1, 1), 0, 0).shape[2]
    load = partial(render_view, model, shape[2:4])
    return Source((*shape[:4], channel_count), options.bit_depth or 8, load, origin=origin)


def open_state_dict(
    path: Path, size: Grid | None, read_options: ReadOptions, device_name: str
) -> Source:
    options = _validate_options(read_options)
    model, shape = signet.infer_network(path, options.grid, size, select_device(device_name))
    return _create_source(model, shape, options, "a SIGNET state dict")


def open_network(
    network: Any, shape: tuple[int, ...], read_options: ReadOptions, device_name: str
) -> Source:
    """`shape` may lack the number of channels."""
    options = _validate_options(read_options)
    model = user_network.import_network(network, shape, select_device(device_name))
    return _create_source(model, shape, options, "a network")
