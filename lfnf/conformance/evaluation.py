"""Evaluation of a decoder's output against the specification's tolerances."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.colour_spaces import get_peak
from lfnf.common.indexing import ArrayLikeField
from lfnf.conformance.cases import Case
from lfnf.conformance.decoders import DecoderOutput, DecoderStatus
from lfnf.conformance.requests import get_sample_position
from lfnf.metrics.comparison import compare_fields
from lfnf.metrics.scores import Scores, get_epi_means
from lfnf.sources import Source

MAX_ERROR_FRACTION = 1 / 512  # of the peak value, in any one sample
MAX_RMS_ERROR_FRACTION = 1 / 2048  # of the peak value, in each channel
MAX_EPI_GMSD = 0.003  # at 8 bits or more
REPORTED_METRICS = ("gmsd", "mw-psnr", "nice")  # of which only GMSD has a tolerance


@dataclass(frozen=True)
class ToleranceCheck:
    """A measured error and its upper limit."""

    name: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.value <= self.limit  # false for NaN


@dataclass(frozen=True)
class WorstSample:
    """The sample with the largest error. The field names are keys of `lfnf-conform --json`."""

    position: tuple[float, ...]  # row, col, y, x and channel in the light field
    index: tuple[int, ...]  # in the decoder's output
    expected: int
    actual: float  # in code values; it may be NaN or infinite


@dataclass(frozen=True)
class CaseResult:
    """The result of one case. The field names are keys of `lfnf-conform --json`."""

    name: str
    about: str
    status: Literal["pass", "fail", "skip"]
    detail: str = ""
    checks: list[ToleranceCheck] = field(default_factory=list)
    scores: Scores | None = None  # against the expected output
    worst_sample: WorstSample | None = None  # None if no sample differs
    log: str = ""  # what the command printed, if the case failed
    directory: str | None = None  # of the case's files, if they were saved
    command: str | None = None  # that reproduces the failure from those files


def _convert_to_code_values(samples: Array, peak: int) -> Array:
    """Return integer code values as float64. Floating-point `samples` range from 0 to 1."""
    values = samples.astype(float)
    return np.floor(values * peak + 0.5) if samples.dtype.kind == "f" else values


def wrap_as_source(pixels: Array, bit_depth: int) -> Source:
    """Return a decoder's (rows, cols, height, width, channels) output as a `Source`.

    Samples outside the range of `bit_depth` are clipped; the tolerance checks see them unclipped.
    """
    peak = get_peak(bit_depth)

    def load_view(row: int, col: int) -> Array:
        code_values = _convert_to_code_values(pixels[row, col], peak)
        return np.nan_to_num(code_values).clip(0, peak).astype(np.uint16)

    rows, cols, height, width, channel_count = pixels.shape
    return Source((rows, cols, height, width, channel_count), bit_depth, load_view)


def _check_tolerances(
    case: Case, expected: Array | ArrayLikeField, pixels: Array
) -> tuple[list[ToleranceCheck], Scores | None, WorstSample | None]:
    peak, shape = get_peak(case.bit_depth), pixels.shape
    errors_by_index = {}  # the maximum error, and each channel's sum of squared errors
    worst_samples = {}  # likewise by the index of a view, or by () for any other output

    def load_expected(*index: int) -> Array:
        """Also record the errors at `index`, so that each view is decoded only once."""
        samples = expected[index]
        with np.errstate(all="ignore"):
            actual = _convert_to_code_values(pixels[index], peak)
            error = np.abs(actual - samples).reshape(-1, shape[-1])
            errors_by_index[index] = error.max(), np.einsum("nc,nc->c", error, error)
        offsets = tuple(map(int, np.unravel_index(error.argmax(), samples.shape)))  # NaN wins
        worst_samples[index] = WorstSample(
            get_sample_position(case.request, (*index, *offsets)),
            (*index, *offsets),
            int(samples[offsets]),
            float(actual[offsets]),
        )
        return samples

    scores = None
    if len(shape) == 5 and "region" not in case.request:
        test = wrap_as_source(pixels, case.bit_depth)
        reference = Source(test.shape, case.bit_depth, load_expected)
        scores = compare_fields(reference, test, REPORTED_METRICS)
    else:
        load_expected()
    indices = sorted(errors_by_index)
    errors = (errors_by_index[index] for index in indices)
    max_errors, squared_error_sums = map(np.array, zip(*errors, strict=True))
    rms_error = np.sqrt(squared_error_sums.sum(0).max() / np.prod(shape[:-1]))
    checks = [
        ToleranceCheck("peak", float(max_errors.max()), max(1, MAX_ERROR_FRACTION * peak)),
        ToleranceCheck("rms", float(rms_error), max(0.5, MAX_RMS_ERROR_FRACTION * peak)),
    ]
    if scores and (epi_means := get_epi_means(scores, "gmsd")):
        limit = MAX_EPI_GMSD * max(1, 255 / peak) ** 2
        checks.append(ToleranceCheck("epi_gmsd", float(np.max(epi_means)), limit))
    return checks, scores, worst_samples[indices[max_errors.argmax()]] if max_errors.any() else None


def evaluate_case(case: Case, output: DecoderOutput, decoder_level: int) -> CaseResult:
    """Return the result of `case`, from the `output` of a decoder that claims `decoder_level`."""
    create_result = partial(CaseResult, case.name, case.description)
    detail = f"{output.status.value}: {output.detail}".removesuffix(": ")
    if output.status == DecoderStatus.ABOVE_LEVEL and case.level > decoder_level:
        return create_result("skip", f"level {case.level}")
    if (expected := case.expected) is None:
        return create_result("pass" if output.status == DecoderStatus.REJECTED else "fail", detail)
    if (pixels := output.pixels) is None:
        return create_result("fail", detail)
    if pixels.shape != expected.shape or pixels.dtype.kind not in "iuf":
        detail = f"the output is {pixels.shape} of {pixels.dtype}, not {expected.shape} of numbers"
        return create_result("fail", detail)
    checks, scores, worst_sample = _check_tolerances(case, expected, pixels)
    has_passed = all(check.passed for check in checks)
    return create_result(
        "pass" if has_passed else "fail", checks=checks, scores=scores, worst_sample=worst_sample
    )


def passes_case(case: Case, output: DecoderOutput) -> bool:
    """Return whether `output` passes. This is fast if it is exact, since nothing is scored."""
    pixels, expected = output.pixels, case.expected
    is_exact = pixels is not None and expected is not None and np.array_equal(pixels, expected)
    return is_exact or evaluate_case(case, output, case.level).status == "pass"
