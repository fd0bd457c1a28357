"""Vectors on either side of rules 73 to 76: the filters of plane tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from lfnf.coding.plane_filters import Convolution, PlaneFilter
from lfnf.coding.plane_tensors import FilteredPlaneTensor, PlaneTensor, Tier
from lfnf.program import ops
from tools.vectors.coded_tensors import (
    CodedTensor,
    code_coefficients,
    code_values,
    code_zeros,
    create_file,
)
from tools.vectors.definitions import InvalidVector, ValidVector, Vector
from tools.vectors.drafts import EditableFile
from tools.vectors.templates import GREY, SAMPLE_OP

PARAMETERS = 3  # the index of their tensor
type Layers = Sequence[tuple[int, int]]  # the outputs and the radius of each convolution


def _create_filter(inputs: int, layers: Layers) -> PlaneFilter:
    """Return a filter whose gains keep its values near 1, for parameters near 1."""
    widths = [inputs, *(outputs for outputs, _ in layers)]
    convolutions = (
        Convolution(outputs, radius, 1.5 / (2 * radius + 1) / max(width, 1) ** 0.5, -0.125)
        for width, (outputs, radius) in zip(widths, layers, strict=False)
    )
    return PlaneFilter(inputs, tuple(convolutions))


def _create_filtered_file(
    inputs: int,
    layers: Layers,
    shape: tuple[int, int, int] = (3, 5, 6),
    parameters: CodedTensor | None = None,
    parameter_index: int = PARAMETERS,
    tile: tuple[int, int] | None = None,
    divisors: Sequence[int] = (1,),
    is_sampled: bool = True,
    required: int | None = None,
    **sample_fields: object,
) -> EditableFile:
    """Return two views that mix random planes of `shape`, with this filter, around grey."""
    rng, plane_filter = np.random.default_rng(shape), _create_filter(inputs, layers)
    indices = rng.integers(-20, 21, shape) * (
        rng.random(shape) < min(0.3, 60 / shape[2] / shape[1])
    )
    planes = code_coefficients(indices, [Tier(2, tile or shape[1:])], divisors, thresholds=(8,))
    if required is not None:
        planes = replace(planes, record=replace(planes.record, required=required))
    values = (getattr(planes.record, field.name) for field in fields(PlaneTensor))
    filtered = replace(planes, record=FilteredPlaneTensor(*values, plane_filter, parameter_index))
    if parameters is None:
        parameters = code_values(
            rng.integers(-4, 5, max(plane_filter.parameter_count, 1)) / 4, 0.25
        )
    weights = code_values(rng.uniform(-1, 1, (shape[0], 1, 1, 2)))
    tensors = [filtered, weights, GREY, parameters]
    if not is_sampled:
        sample_fields["planes"] = len(tensors)
        tensors.append(planes)
    operations = [replace(SAMPLE_OP, **sample_fields), ops.Table(2), ops.Add(0, 1)]
    return create_file((1, 2, *shape[1:], 1), operations, tensors)


def _get_valid_vectors() -> Iterator[Vector]:
    typical = (6, 1), (5, 0), (2, 1)
    file = _create_filtered_file(3, typical, (4, 9, 270), tile=(8, 96), divisors=(4, 1))
    about = "a filter that reads three of four planes and corrects two, in several tiles and passes"
    yield ValidVector("filter", about, file, has_every_request=True)
    filters = {"taps": (156, 117, 50, 11), "prefilter": (600, -234, 79, -17), "origin": (2, -3)}
    file = _create_filtered_file(2, typical, (2, 11, 13), **filters)
    about = "a filter before the taps of a sample, which reads the zeros around the planes"
    yield ValidVector("filter-taps", about, file)
    file = _create_filtered_file(1, [(1, 2)], (1, 1, 7))
    yield ValidVector(
        "filter-smallest", "one convolution of radius 2, on one row", file, (73, 74, 75)
    )
    file = _create_filtered_file(8, [(3, 2)] * 7 + [(8, 2)], (9, 20, 7))
    about = "eight convolutions of radius 2, on eight planes that are narrower than their reach"
    yield ValidVector("filter-deepest", about, file, (73, 74, 75))
    file = _create_filtered_file(1, [(64, 1), (39, 0), (24, 0), (1, 0)])
    yield ValidVector("filter-widest", "64 outputs, and 4096 parameters", file, (74, 76))
    file = _create_filtered_file(2, [(4, 0), (2, 1)])
    yield ValidVector(
        "filter-no-weights", "a first convolution of radius 0, which has only biases", file
    )
    file = _create_filtered_file(1, [(1, 1)], is_sampled=False)
    about = "a filtered tensor that no operation reads, and sampled planes as the last tensor"
    yield ValidVector("filter-unused", about, file)


def _get_invalid_vectors() -> Iterator[Vector]:
    single = [(1, 1)]  # of nine parameters
    cases = {
        (73, "nine"): (1, [(2, 1)] * 8 + single),
        (74, "no-outputs"): (1, [(0, 1), *single]),
        (74, "outputs"): (1, [(65, 1), *single]),
        (74, "radius"): (1, [(1, 3)]),
        (75, "rank"): (4, single),
        (75, "nine-inputs"): (9, single, (9, 5, 6)),
        (75, "more-outputs"): (1, [(2, 1)]),
        (76, "count"): (1, [(64, 1), (48, 0), (8, 0), (1, 0)]),
        (76, "long"): (1, single, (3, 5, 6), code_zeros(10)),
        (76, "short"): (1, single, (3, 5, 6), code_zeros(8)),
        (76, "matrix"): (1, single, (3, 5, 6), code_zeros(9, 1)),
        (76, "passes"): (1, single, (3, 5, 6), code_values(np.ones(9), divisors=(2, 1))),
        (76, "planes"): (1, single, (3, 5, 6), None, 0),
        (76, "missing"): (1, single, (3, 5, 6), None, PARAMETERS + 1),
    }
    yield InvalidVector(73, "none", _create_filtered_file(1, []), also=(76,))
    yield InvalidVector(37, "filtered", _create_filtered_file(1, single, required=2))
    for (rule, clause), arguments in cases.items():
        yield InvalidVector(rule, clause, _create_filtered_file(*arguments))


def get_vectors() -> Iterator[Vector]:
    yield from _get_valid_vectors()
    yield from _get_invalid_vectors()
