"""Tensors with their blocks and fitted codes, and small files that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lfnf.coding import run_length, tiles
from lfnf.coding.codebooks import Centroids, Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.passes import PassPlan
from lfnf.coding.plane_tensors import PlaneTensor, Tier, split_into_tiles
from lfnf.coding.run_length import Symbols
from lfnf.coding.small_tensors import Coder, SmallTensor, Transform, encode_symbols
from lfnf.coding.tiles import Model, PassEncoder
from lfnf.container.file_index import Chunk
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.program import ops
from lfnf.program.graph import Program
from tools.vectors.drafts import EditableFile

EVERY_THRESHOLD = tuple(range(1, 32))  # a class for each bucket, so that any wrong score shows
DEFAULT_CODEBOOK = Uniform(0.125)
TileStreams = tuple[int, Sequence[Symbols]]  # `in_use`; a stream for each class, and the digits


@dataclass(frozen=True)
class CodedTensor:
    """A tensor's record, the code or model of all its passes, and its blocks. None is validated."""

    record: SmallTensor | PlaneTensor
    coding: Code | Model
    blocks: dict[int, bytes]  # by slot, counted from the tensor's first

    def replace_record(self, **fields: Any) -> CodedTensor:
        return replace(self, record=replace(self.record, **fields))

    def replace_block(self, slot: int, data: bytes) -> CodedTensor:
        return replace(self, blocks=self.blocks | {slot: data})


def create_passes(divisors: Sequence[int]) -> tuple[PassPlan, ...]:
    return tuple(PassPlan(divisor, 0) for divisor in divisors)


def _fit_code(streams: Sequence[Symbols]) -> Code:
    symbols = [symbol for stream in streams for symbol in stream.symbols]
    return Code.from_symbols(np.array(symbols, np.int64))


def code_small_streams(
    shape: tuple[int, ...],
    *streams: Symbols,
    codebook: Uniform | Centroids = DEFAULT_CODEBOOK,
    divisors: Sequence[int] = (1,),
    coder: Coder = Coder.RUNS,
    code: Code | None = None,
) -> CodedTensor:
    """Return a small tensor with one of `streams` in each pass, in `code` or a fitted code."""
    code = code or _fit_code(streams)
    record = SmallTensor(shape, Transform.NONE, codebook, coder, create_passes(divisors))
    blocks = (run_length.write_block([stream], [code]) for stream in streams)
    return CodedTensor(record, code, dict(enumerate(blocks)))


def code_values(values: Any, step: float = 2.0**-6, divisors: Sequence[int] = (1,)) -> CodedTensor:
    """Return a small tensor of `values`, rounded to multiples of `step`."""
    indices = np.rint(np.divide(values, step)).astype(np.int64)
    streams = encode_symbols(indices, Coder.RUNS, divisors)
    return code_small_streams(indices.shape, *streams, codebook=Uniform(step), divisors=divisors)


def code_zeros(*shape: int) -> CodedTensor:
    return code_values(np.zeros(shape))


def code_constant(*elements: float, step: float = 2.0**-6) -> CodedTensor:
    """Return a table whose entry is `elements` for every view."""
    return code_values(np.reshape(elements, (-1, 1, 1)), step)


def code_tile_streams(
    shape: tuple[int, int, int],
    blocks: dict[int, TileStreams],
    tiers: Sequence[Tier] | None = None,
    divisors: Sequence[int] = (1,),
    thresholds: Sequence[int] = (),
    step: float = 2.0**-4,
    codes: Sequence[Code] | None = None,
) -> CodedTensor:
    """Return a plane tensor with `blocks`, by slot. The default is one tile of one level."""
    codes = codes or [
        _fit_code([streams[index] for _, streams in blocks.values()])
        for index in range(len(thresholds) + 2)
    ]
    model = Model(tuple(thresholds), tuple(codes))
    tiers = (Tier(1, shape[1:]),) if tiers is None else tuple(tiers)
    record = PlaneTensor(shape, Uniform(step), tiers, create_passes(divisors), 0)
    return CodedTensor(
        record, model, {slot: tiles.write_block(*block, model) for slot, block in blocks.items()}
    )


def code_coefficients(
    indices: np.ndarray,
    tiers: Sequence[Tier],
    divisors: Sequence[int] = (1,),
    thresholds: Sequence[int] = EVERY_THRESHOLD,
    step: float = 2.0**-6,
    shape: tuple[int, int, int] | None = None,
) -> CodedTensor:
    """Return a plane tensor of `indices`. Those beyond `shape` lie in tiles that overhang it."""
    shape, coordinates, blocks = shape or indices.shape, np.nonzero(indices), {}
    record = code_tile_streams(shape, {}, tiers).record
    for tiling in record.tilings:
        for pass_index, divisor in enumerate(divisors):
            values = np.sign(indices[coordinates]) * (np.abs(indices[coordinates]) // divisor)
            encoder = PassEncoder(
                tiling.tile_shape,
                len(tiling.tile_indices),
                split_into_tiles(tiling, *coordinates, values),
                divisors[pass_index - 1] // divisor if pass_index else None,
            )
            tile_streams = zip(encoder.in_use, encoder.encode_symbols(thresholds), strict=True)
            for tile, (in_use, streams) in zip(tiling.tile_indices, tile_streams, strict=True):
                if any(len(stream.symbols) for stream in streams):
                    blocks[tile * len(divisors) + pass_index] = int(in_use), streams
    return code_tile_streams(shape, dict(sorted(blocks.items())), tiers, divisors, thresholds, step)


def create_file(
    shape: tuple[int, ...],
    operations: Sequence[ops.Op],
    tensors: Sequence[CodedTensor] = (),
    bit_depth: int = 8,
) -> EditableFile:
    """Return a file whose colour is the last operation. The last tensor may be malformed."""
    records, codes, models, chunks, first_slot = [], [], [], [], 0
    for tensor in tensors:
        if records:
            first_slot += records[-1].tile_count * len(records[-1].passes)
        codings = models if isinstance(tensor.record, PlaneTensor) else codes
        if tensor.coding not in codings:
            codings.append(tensor.coding)
        coding = codings.index(tensor.coding)
        passes = (replace(plan, coding=coding + plan.coding) for plan in tensor.record.passes)
        records.append(replace(tensor.record, passes=tuple(passes)))
        chunks += [Chunk(first_slot + slot, data) for slot, data in tensor.blocks.items()]
    alpha = Alpha.NONE if shape[4] % 2 else Alpha.STRAIGHT
    program = Program(tuple(operations), max(len(operations) - 1, 0), None)
    lists = tuple(records), tuple(codes), tuple(models)
    header = Header(shape, bit_depth, Transfer.UNKNOWN, alpha, None, program, *lists, "")
    return EditableFile(header, tuple(chunks))
