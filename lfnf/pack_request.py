"""The validated options of a pack."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

from lfnf.common import files
from lfnf.common.urls import is_url
from lfnf.encoder.settings import EncoderSettings, FuraSettings, validate_settings
from lfnf.errors import ArgumentError
from lfnf.sources.options import Grid, ReadOptions
from lfnf.sources.reading import SourceLike

# The option that a source with each suffix stands for.
OPTIONS_BY_SUFFIX = {".pth": "signet", ".pt": "signet", ".pt2": "network", ".onnx": "network"}
RATE_UNITS = {"quality": "q", "bpp": "bpp", "psnr": "dB"}  # of each rate mode, in output names

type PackSource = SourceLike | tuple[int, ...]  # a shape stands for the views of `network`


class PackOptions(ReadOptions, total=False):
    """The keywords that `lfnf.pack` and `lfnf-pack` share, apart from the rates."""

    effort: str
    model: str | None
    width: int | Sequence[int] | None
    depth: int | Sequence[int] | None
    bits: int | Sequence[int] | None
    epochs: float | None
    finetune_epochs: float | None
    signet: files.StrPath | None
    network: Any
    size: Grid | None
    meta: Mapping[str, Any] | None
    device: str
    seed: int
    force: bool


OPTION_NAMES = PackOptions.__optional_keys__.union(RATE_UNITS)
DEFAULT_OPTIONS: PackOptions = {"effort": "default", "device": "auto", "seed": 0, "force": False}


@dataclass(frozen=True)
class PackRequest:
    """The validated options of a pack. It names no source and no output, so a batch shares one."""

    settings: EncoderSettings
    read_options: ReadOptions
    meta: Mapping[str, Any]
    size: Grid | None  # (height, width) of the views, where the source is a trained network
    force: bool


def create_request(sources: Sequence[PackSource], options: Mapping[str, Any]) -> PackRequest:
    """Validate `options`, which are keyed by `OPTION_NAMES`, for packing each of `sources`.

    Raises `ArgumentError` for a value outside its range, or for options that conflict.
    """
    remaining: dict[str, Any] = {**DEFAULT_OPTIONS, **options}
    rate_options = {name: remaining.pop(name, None) for name in RATE_UNITS}
    fura_options = {each.name: remaining.pop(each.name, None) for each in fields(FuraSettings)}
    for name in ("signet", "network"):
        if isinstance(fura_options[name], str | os.PathLike):
            fura_options[name] = os.fspath(fura_options[name])
            files.check_local_path(fura_options[name], f"--{name} ({name}=)")
    model = _select_model(sources, remaining.pop("model", None), fura_options)
    effort, device, seed = map(remaining.pop, ("effort", "device", "seed"))
    return PackRequest(
        settings=validate_settings(rate_options, effort, device, seed, model, fura_options),
        meta=remaining.pop("meta", None) or {},
        size=remaining.pop("size", None),
        force=remaining.pop("force"),
        read_options=cast(ReadOptions, remaining),  # the reader rejects an unknown keyword
    )


def _select_model(
    sources: Sequence[PackSource], model: str | None, fura_options: Mapping[str, Any]
) -> str:
    given_names = {name for name in ("signet", "network") if fura_options[name] is not None}
    counts = [len(given_names | get_network_options(source).keys()) for source in sources]
    if max(counts, default=0) > 1:
        raise ArgumentError("give a state dict (--signet) or a network (--network), not both")
    if not any(counts):
        return model or "layered"
    if model == "layered":
        raise ArgumentError("a trained network packs only as --model fura")
    for name in ("width", "depth", "epochs"):
        if fura_options[name] is not None:
            raise ArgumentError(f"the network is already trained, so it takes no {name}")
    return model or ("fura" if all(counts) else "layered")


def get_network_options(source: object) -> dict[str, str]:
    """Return the option that `source` stands for, if it is the path of a trained network."""
    if is_url(source) or not isinstance(source, str | os.PathLike):
        return {}
    name = OPTIONS_BY_SUFFIX.get(Path(source).suffix.lower())
    return {name: os.fspath(source)} if name else {}


def resolve_settings(request: PackRequest, source: PackSource) -> EncoderSettings:
    """Return `request.settings`, with `source` among them if it is a trained network."""
    options: dict[str, Any] = get_network_options(source)
    if not options:
        return request.settings
    return replace(
        request.settings, fura=replace(request.settings.fura or FuraSettings(), **options)
    )
