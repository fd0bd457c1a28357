"""The validated options of a pack. Imports no torch, so that the commands can import it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lfnf.common.validation import check_choice, check_number
from lfnf.errors import AccessError, ArgumentError

DEFAULT_QUALITY = 50
MODELS = ("layered", "fura")
DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class Effort:
    """How much computation a pack spends. Steps are those of Adam."""

    max_layer_count: int
    warmup_steps: int  # of geometry at half size, before shading planes are added
    coarse_steps: int  # of geometry at half size
    fine_steps: int  # of geometry at full size
    shading_plane_count: int  # per layer; they approximate view-dependent colour for geometry
    relaxation_steps: tuple[int, ...]  # in each colour iteration; without any, there is no filter
    head_sizes: tuple[tuple[int, ...], ...]  # the hidden layers' widths in each head to try
    head_steps: int  # after each colour iteration
    network_multiply_adds: float  # the budget for the forward passes of the fura model
    # Of log(step). The search makes a change within it; any other requires a colour iteration.
    step_change_range: tuple[float, float] = (-0.15, 0.09)
    flat_layer_threshold: float = 0.08  # the codable fraction of the error that adds a flat layer
    calibrates_step: bool = True  # whether the colour step is estimated before the fine steps
    proxy_plane_count: int = 6  # per layer; that estimate's leading planes serve the fine steps
    max_filter_width: int = 12  # of its hidden layers; a wider one delays the first view more
    head_gain: float = 1.5  # by which a head's saving grows once the planes are refitted to it


EFFORTS = {
    "fast": Effort(
        max_layer_count=2,
        warmup_steps=10,
        coarse_steps=30,
        fine_steps=50,
        shading_plane_count=2,
        relaxation_steps=(0,),
        head_sizes=((12,),),
        head_steps=200,
        network_multiply_adds=2e11,
        step_change_range=(-0.7, 0.85),
        flat_layer_threshold=0.3,
        calibrates_step=False,
    ),
    "default": Effort(
        max_layer_count=2,
        warmup_steps=30,
        coarse_steps=120,
        fine_steps=280,
        shading_plane_count=2,
        relaxation_steps=(0, 15, 30),
        head_sizes=((8,), (16, 16)),
        head_steps=700,
        network_multiply_adds=2e12,
    ),
    "best": Effort(
        max_layer_count=3,
        warmup_steps=60,
        coarse_steps=600,
        fine_steps=1300,
        shading_plane_count=3,
        relaxation_steps=(0, 20, 30, 40, 60, 100, 200),
        head_sizes=((8,), (16, 16), (32, 32)),
        head_steps=2000,
        network_multiply_adds=1.2e13,
        step_change_range=(-0.15, 0.04),
        proxy_plane_count=12,
        max_filter_width=24,
    ),
}


@dataclass(frozen=True)
class FuraSettings:
    """The fura model's options, named as in `lfnf.pack`.

    An omitted value is chosen to fit the rate and the effort. Several values make a sweep.
    """

    width: tuple[int, ...] = ()
    depth: tuple[int, ...] = ()
    bits: tuple[int, ...] = ()
    epochs: float | None = None
    finetune_epochs: float | None = None
    signet: str | None = None  # the path of a trained state dict
    network: Any = None  # a trained `torch.nn.Module`, or the path of an exported one

    @property
    def file_paths(self) -> dict[str, str]:
        """The options that name a file."""
        return {name: value for name, value in vars(self).items() if isinstance(value, str)}


@dataclass(frozen=True)
class Point:
    """The rate and distortion of one file of the fura model."""

    width: int
    depth: int
    bits: tuple[int, ...]  # for each layer
    bytes: int
    psnr_ycbcr: float


@dataclass(frozen=True)
class EncoderSettings:
    rate_mode: str  # "quality", "bpp" or "psnr"
    rate_values: tuple[float, ...]  # one file for each
    effort_name: str
    device: str
    seed: int
    fura: FuraSettings | None = None  # None selects the layered model

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.effort_name]


def get_public_options(settings: EncoderSettings) -> dict[str, Any]:
    """Return the values that determine a pack's result, under the keywords of `lfnf.pack`.

    The values are JSON types. A file is given by the SHA-256 digest of its content. `device` is
    omitted, so that a result remains valid on another machine. A module is given only as such: the
    checkpoint names each fit by the digest of its traced model.
    """
    options: dict[str, Any] = {
        settings.rate_mode: list(settings.rate_values),
        "effort": settings.effort_name,
        "model": "layered" if settings.fura is None else "fura",
        "seed": settings.seed,
    }
    fura = settings.fura or FuraSettings()
    for name, value in vars(fura).items():
        if value not in (None, ()):
            options[name] = list(value) if isinstance(value, tuple) else value
    if fura.network is not None:
        options["network"] = "module"
    for name, path in fura.file_paths.items():
        try:
            with open(path, "rb") as file:
                options[name] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise AccessError(f"cannot read {path}: {error.strerror or error}") from error
    return options


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) and value else [value]


def _validate_fura_options(model: str, fura_options: Mapping[str, Any]) -> FuraSettings | None:
    check_choice("model", model, MODELS)
    provided = {name: value for name, value in fura_options.items() if value is not None}
    if model != "fura":
        if name := next(iter(provided), None):
            raise ArgumentError(f"--{name.replace('_', '-')} ({name}=) is for --model fura")
        return None
    for name, bounds in {"width": (4, 1024), "depth": (1, 64), "bits": (3, 9)}.items():
        if name in provided:
            counts = (
                check_number(name, n, *bounds, is_integer=True) for n in _to_list(provided[name])
            )
            provided[name] = tuple(sorted(set(map(int, counts))))
    for name in ("epochs", "finetune_epochs"):
        if name in provided:
            provided[name] = check_number(
                name, provided[name], 0, 1e4, excludes_minimum=name == "epochs"
            )
    return FuraSettings(**provided)


def validate_settings(
    rate_options: Mapping[str, Any],
    effort: str,
    device: str,
    seed: int,
    model: str,
    fura_options: Mapping[str, Any],
) -> EncoderSettings:
    """Return the settings for the keywords of `lfnf.pack`. An option that is None is omitted.

    Raises `ArgumentError` for a value outside its range, or for options that conflict.
    """
    provided = {name: value for name, value in rate_options.items() if value is not None}
    if len(provided) > 1:
        raise ArgumentError(f"give one of quality, bpp and psnr, not {' and '.join(provided)}")
    [(rate_mode, requested)] = (provided or {"quality": DEFAULT_QUALITY}).items()
    rate_values = tuple(
        check_number(rate_mode, value, 0, 100, excludes_minimum=rate_mode != "quality")
        for value in _to_list(requested)
    )
    if len({f"{value:g}" for value in rate_values}) < len(rate_values):
        raise ArgumentError(f"{rate_mode} names one rate twice")
    check_choice("effort", effort, EFFORTS)
    check_choice("device", device, DEVICES)
    check_number("seed", seed, 0, is_integer=True)
    fura = _validate_fura_options(model, fura_options)
    return EncoderSettings(rate_mode, rate_values, effort, device, int(seed), fura)
