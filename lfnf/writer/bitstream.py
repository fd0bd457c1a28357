"""From quantised tensors to the bytes of a file: its blocks, and their order."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lfnf.coding import plane_tensors, run_length, small_tensors, tiles
from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.contexts import Coefficients
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import FilteredPlaneTensor, PlaneTensor, Tier
from lfnf.coding.small_tensors import Coder, SmallTensor
from lfnf.common.array_types import Array
from lfnf.container.file_index import Chunk, serialise_file
from lfnf.container.header import Header
from lfnf.writer import tiling
from lfnf.writer.entropy_models import choose_class_thresholds, fit_codes
from lfnf.writer.quantised_model import QuantisedPlanes, QuantisedSmall, QuantisedTensor

MAX_SHARED_CODE_INDICES = 200  # a larger tensor with a k-means codebook gets its own Huffman code
# Chunks are sorted by priority. That of a colour block starts with the index of its pass.
SMALL_FIRST_PASS_PRIORITY = -2
GEOMETRY_FIRST_PASS_PRIORITY = -1

type _PrioritisedChunk = tuple[tuple[float, ...], Chunk]


@dataclass(frozen=True)
class PassDivisors:
    """The divisor of each pass, ending in 1. Of geometry and tables, only the first is required."""

    colour: tuple[int, ...] = (1,)
    geometry: tuple[int, ...] = (1,)
    tables: tuple[int, ...] = (1,)  # the weights of colour


@dataclass(frozen=True)
class _TileBatchPass:
    """One pass over consecutive tiles of one tensor."""

    tensor_index: int
    pass_index: int
    first_tile: int
    encoder: tiles.PassEncoder
    gains: Array  # for each tile, the squared error in steps that the pass removes


def _split_into_passes(
    tensor_index: int, tensor: PlaneTensor, source: QuantisedPlanes
) -> list[_TileBatchPass]:
    batch_passes = []
    for tier in tensor.tilings:
        coefficients = plane_tensors.split_into_tiles(
            tier, source.plane_indices, source.y, source.x, source.values
        )
        batch_size = tiles.get_batch_size(tier.tile_shape, tensor.shape[0])
        for start in range(0, len(tier.tile_indices), batch_size):
            tile_count = min(batch_size, len(tier.tile_indices) - start)
            offsets = coefficients.tile_indices - start
            batch = coefficients[(offsets >= 0) & (offsets < tile_count)]
            magnitudes, error = np.abs(batch.values), np.square(batch.values, dtype=float)
            for pass_index, plan in enumerate(tensor.passes):
                values = magnitudes // plan.divisor * np.sign(batch.values)
                ratio = (
                    tensor.passes[pass_index - 1].divisor // plan.divisor if pass_index else None
                )
                coded = Coefficients(
                    batch.tile_indices - start, batch.plane_indices, batch.positions, values
                )
                decoded = tensor.dequantise(batch.plane_indices, values, pass_index + 1)
                remaining_error = (batch.values - decoded / source.step) ** 2
                gains = np.bincount(coded.tile_indices, error - remaining_error, tile_count)
                encoder = tiles.PassEncoder(tier.tile_shape, tile_count, coded, ratio)
                batch_passes.append(
                    _TileBatchPass(
                        tensor_index, pass_index, tier.first_tile + start, encoder, gains
                    )
                )
                error = remaining_error
    return batch_passes


def _encode_plane_blocks(
    header: Header, batch_passes: Sequence[_TileBatchPass], refinement_priority: float
) -> tuple[tiles.Model, list[_PrioritisedChunk]]:
    """Return the entropy model that `batch_passes` share, and their blocks that are not empty."""
    encoders = [batch.encoder for batch in batch_passes]
    histogram = np.sum([encoder.compute_histogram() for encoder in encoders], 0)
    thresholds = choose_class_thresholds(histogram, sum(each.tile_count for each in encoders))
    symbols = [encoder.encode_symbols(thresholds) for encoder in encoders]
    model = tiles.Model(thresholds, fit_codes([tile for batch in symbols for tile in batch]))
    chunks = []
    for batch, batch_symbols in zip(batch_passes, symbols, strict=True):
        for offset, streams in enumerate(batch_symbols):
            if not any(len(stream.symbols) for stream in streams):
                continue
            data = tiles.write_block(int(batch.encoder.in_use[offset]), streams, model)
            priority: tuple[float, ...] = (batch.pass_index, -batch.gains[offset] / len(data))
            if header.plane_tensors[batch.tensor_index].required:
                priority = (
                    refinement_priority if batch.pass_index else GEOMETRY_FIRST_PASS_PRIORITY,
                )
            slot = header.get_slot(batch.tensor_index, batch.first_tile + offset, batch.pass_index)
            chunks.append((priority, Chunk(slot, data)))
    return model, chunks


class _SmallTensorEncoder:
    """Collects the passes of small tensors in groups, each of which shares a Huffman code."""

    def __init__(self) -> None:
        self._groups: dict[object, dict[tuple[int, int], run_length.Symbols]] = defaultdict(dict)

    def add_tensor(
        self, tensor_index: int, tensor: QuantisedSmall, divisors: tuple[int, ...]
    ) -> SmallTensor:
        coder = Coder.PLAIN if isinstance(tensor.codebook, Centroids) else Coder.RUNS
        has_own_code = coder == Coder.PLAIN and tensor.indices.size > MAX_SHARED_CODE_INDICES
        plans, passes = [], small_tensors.encode_symbols(tensor.indices, coder, divisors)
        for pass_index, symbols in enumerate(passes):
            key = coder, pass_index, tensor_index if has_own_code else None
            self._groups[key][tensor_index, pass_index] = symbols
            plans.append(PassPlan(divisors[pass_index], list(self._groups).index(key)))
        return SmallTensor(
            tensor.indices.shape, tensor.transform, tensor.codebook, coder, tuple(plans)
        )

    def encode_blocks(
        self, header: Header, refinement_priority: float
    ) -> tuple[list[Code], list[_PrioritisedChunk]]:
        codes: list[Code] = []
        chunks: list[_PrioritisedChunk] = []
        for group in self._groups.values():
            codes += fit_codes([[symbols] for symbols in group.values()])
            for (tensor_index, pass_index), symbols in group.items():
                data = run_length.write_block([symbols], codes[-1:])
                priority = refinement_priority if pass_index else SMALL_FIRST_PASS_PRIORITY
                chunks.append(
                    ((priority,), Chunk(header.get_slot(tensor_index, 0, pass_index), data))
                )
        return codes, chunks


def write_bitstream(
    header: Header,
    tensors: Sequence[QuantisedTensor],
    passes: PassDivisors,
    choose_tiers: Callable[[QuantisedPlanes, int], tuple[Tier, ...]] = tiling.choose_tiers,
) -> bytes:
    """Return the file. `header` lacks its tensors, codes and models, which are chosen here.

    `choose_tiers` takes a plane tensor and the number of pixels in a view.
    """
    # Geometry shares colour's entropy model in a file of one pass, which is small.
    first_geometry_model = len(passes.colour) if len(passes.colour) > 1 else 0
    records: list[SmallTensor | PlaneTensor] = []
    small_encoder = _SmallTensorEncoder()
    passes_by_model: dict[int, list[_TileBatchPass]] = defaultdict(list)
    tensors = list(tensors)  # the loop appends the parameters of filters
    for index, tensor in enumerate(tensors):
        if isinstance(tensor, QuantisedSmall):
            divisors = (1,) if tensor.is_required else passes.tables
            records.append(small_encoder.add_tensor(index, tensor, divisors))
            continue
        divisors = passes.geometry if tensor.is_required else passes.colour
        first_model = first_geometry_model if tensor.is_required else 0
        plans = tuple(
            PassPlan(divisor, model) for model, divisor in enumerate(divisors, first_model)
        )
        tiers = choose_tiers(tensor, header.shape[2] * header.shape[3])
        fields = tensor.shape, Uniform(tensor.step), tiers, plans, int(tensor.is_required)
        record = PlaneTensor(*fields)
        if tensor.filter is not None:
            record = FilteredPlaneTensor(*fields, tensor.filter.layout, len(tensors))
            tensors.append(tensor.filter.parameters)
        records.append(record)
        for batch in _split_into_passes(index, record, tensor):
            passes_by_model[plans[batch.pass_index].coding].append(batch)
    header = replace(header, tensors=tuple(records))

    # Later passes of geometry and tables go just before the last pass of colour.
    refinement_priority = len(passes.colour) - 1.5
    codes, chunks = small_encoder.encode_blocks(header, refinement_priority)
    models = []
    for _, batch_passes in sorted(passes_by_model.items()):
        model, plane_chunks = _encode_plane_blocks(header, batch_passes, refinement_priority)
        models.append(model)
        chunks += plane_chunks
    ordered = [chunk for _, chunk in sorted(chunks, key=lambda pair: pair[0])]
    return serialise_file(replace(header, codes=tuple(codes), models=tuple(models)), ordered)
