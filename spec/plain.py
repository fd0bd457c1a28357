"""The reference decoder for lfnf, in the order and the terms of the specification.

    python plain.py INPUT OUTPUT [REQUEST]

OUTPUT is a .npy of integer samples. REQUEST is a JSON file that may hold `partial`, and one of
`rays`, `view` and `region`. The exit status is 65 for an invalid file, and 3 above level 2.
"""

import json
import math
import struct
import sys
import zlib
from itertools import pairwise, product
from pathlib import Path
from types import SimpleNamespace as Record
from typing import Any

import numpy as np
import zstandard

Array = np.ndarray
Sparse = dict[tuple[int, int, int], int]  # (y, x, plane) to a non-zero coefficient
Blocks = dict[int, bytes | None]  # by slot; None if the block is beyond the end of a prefix


class Invalid(Exception):
    """The file breaks the rule whose number is `rule`."""

    def __init__(self, rule: int):
        super().__init__(f"the file breaks rule {rule}")
        self.rule = rule


class AboveLevel(Exception):
    """The file exceeds a limit of the highest level."""


def require(rule_number: int, condition: Any) -> None:
    """Raise Invalid for the rule `rule_number` unless `condition` is true."""
    if not condition:
        raise Invalid(rule_number)


def check_limit(name: str, amount: int, level_1_log2: int, level_2_log2: int) -> int:
    """Return the lowest level whose limit allows `amount`, or raise AboveLevel."""
    if amount > 2**level_2_log2:
        raise AboveLevel(f"the file is above level 2: {name}")
    return 1 if amount <= 2**level_1_log2 else 2


# The container

RECORDS = {
    "Header": "shape:uint[5] bit_depth:uint transfer:uint alpha:alpha rig:Rig? "
    "operations:Operation[] colour:value disparity:value? tensors:Tensor[] codes:Code[] "
    "models:Model[] meta:text",
    "Rig": "positions:small range:float[2]",
    "SmallTensor": "shape:uint[] transform:transform codebook:Codebook coder:coder passes:Pass[]",
    "PlaneTensor": "shape:uint[3] codebook:Uniform tiers:Tier[] passes:Pass[] required:uint",
    "Uniform": "step:float finer:uint[]",
    "Centroids": "step:float entries:int[]",
    "Tier": "levels:uint tile:uint[2]",
    "Pass": "divisor:uint coding:uint",
    "Code": "rows:bytes[]",
    "Model": "thresholds:uint[] codes:Code[]",
}
OPERATIONS = {  # in the order of their tags
    "embed": "axis:uint orders:uint alpha:float scale:float offset:float",
    "table": "table:small",
    "sample": "planes:planes weights:small displacement:value? reach:uint[2] origin:int[2] "
    "spacing:uint taps:int[] prefilter:int[]",
    "dense": "x:value weight:small bias:small?",
    "activate": "x:value function:function",
    "layernorm": "x:value gain:small bias:small epsilon:float",
    "add": "a:value b:value",
    "multiply": "a:value b:value",
    "blend": "back:value front:value coverage:value",
    "slice": "x:value first:uint count:uint",
    "concatenate": "parts:value[]",
    "lookup": "grid:small position:value",
}
FIELDS = {  # by record: the name and the type of each field
    name: [field.split(":") for field in fields.split()]
    for name, fields in (RECORDS | OPERATIONS).items()
}
TAGGED = {  # by tagged type: the record of each tag
    "Operation": list(OPERATIONS),
    "Tensor": ["SmallTensor", "PlaneTensor"],
    "Codebook": ["Uniform", "Centroids"],
}
ENUM_SIZES = {"alpha": 3, "transform": 2, "coder": 2, "function": 5}  # values of each byte


class Reader:
    """Reads typed values from `data`. Reading past its end breaks `truncation_rule`."""

    def __init__(self, data: bytes, truncation_rule: int):
        self.data, self.offset, self.item_count, self.truncation_rule = data, 0, 0, truncation_rule

    def read_bytes(self, byte_count: int) -> bytes:
        self.offset += byte_count
        require(self.truncation_rule, self.offset <= len(self.data))
        return self.data[self.offset - byte_count : self.offset]

    def read_uint(self) -> int:
        value, shift, byte = 0, 0, 128
        while byte >= 128:
            require(10, shift < 35)
            byte = self.read_bytes(1)[0]
            value |= (byte & 127) << shift
            shift += 7
        require(10, value < 2**32)
        return value

    def read_count(self) -> int:
        """Read the length of a list, and add it to the total that the levels limit."""
        self.item_count += (count := self.read_uint())
        check_limit("items", self.item_count, 14, 16)
        return count

    def read_value(self, type_name: str) -> Any:
        """Read a value of a type that is written as in RECORDS."""
        if type_name.endswith("?"):
            return self.read_value(type_name[:-1]) if self.read_bytes(1)[0] else None
        if type_name.endswith("]"):
            type_name, count = type_name[:-1].split("[")
            return [
                self.read_value(type_name)
                for _ in range(int(count) if count else self.read_count())
            ]
        if type_name in FIELDS:
            return Record(
                kind=type_name,
                **{name: self.read_value(field_type) for name, field_type in FIELDS[type_name]},
            )
        if type_name in TAGGED or type_name in ENUM_SIZES:
            tag = self.read_bytes(1)[0]
            require(
                9, tag < (len(TAGGED[type_name]) if type_name in TAGGED else ENUM_SIZES[type_name])
            )
            return self.read_value(TAGGED[type_name][tag]) if type_name in TAGGED else tag
        if type_name == "float":
            (value,) = struct.unpack("<f", self.read_bytes(4))
            require(11, math.isfinite(value))
            return value
        if type_name == "bytes":
            return self.read_bytes(self.read_value("uint"))
        if type_name == "text":
            try:
                return self.read_value("bytes").decode()
            except UnicodeDecodeError:
                raise Invalid(8) from None
        value = self.read_uint()
        if type_name == "int":
            return -(value + 1) // 2 if value % 2 else value // 2
        return value


def decompress_head(head: bytes) -> bytes:
    """Return the descriptor, which is the content of the Zstandard frame `head`."""
    check_limit("bytes of the head", len(head), 18, 22)
    require(7, head.startswith(zstandard.FRAME_HEADER))
    descriptor, offset, decompressor = bytearray(), 0, zstandard.ZstdDecompressor().decompressobj()
    try:
        frame = zstandard.get_frame_parameters(head)
        require(7, frame.dict_id == 0 and frame.window_size <= 2**23)
        while offset < len(head) and not decompressor.eof:
            # 256 bytes decompress to at most about 8 MiB.
            descriptor += decompressor.decompress(head[offset : offset + 256])
            offset += 256
            check_limit("bytes of the descriptor", len(descriptor), 18, 22)
    except zstandard.ZstdError:
        raise Invalid(7) from None
    require(7, decompressor.eof and not decompressor.unused_data and offset >= len(head))
    return bytes(descriptor)


def read_blocks(file_reader: Reader, index: bytes, slot_count: int, partial: bool) -> Blocks:
    """Return the blocks that `index` lists. `file_reader` is at the first chunk."""
    require(12, len(index) % 13 == 0)
    entry_count, offset, blocks = len(index) // 13, file_reader.offset, {}
    entries = [struct.unpack("<BIII", index[i::entry_count]) for i in range(entry_count)]
    file_size = offset + sum(size for _, _, size, _ in entries)
    require(3, partial or len(file_reader.data) >= file_size)
    require(4, len(file_reader.data) <= file_size)
    for kind, slot, size, crc in entries:
        chunk = (
            file_reader.data[offset : offset + size]
            if offset + size <= len(file_reader.data)
            else None
        )
        offset += size
        require(6, chunk is None or zlib.crc32(chunk) == crc)
        require(13, kind == 0 or kind % 2)
        if kind == 0:
            require(14, slot < slot_count and slot not in blocks)
            blocks[slot] = chunk
    return blocks


def get_depth(item: Any) -> int:
    return 1 + max(map(get_depth, item), default=0) if isinstance(item, list | tuple) else 0


def is_json_object(text: str) -> bool:
    def check_number(digits: str) -> None:
        require(19, math.isfinite(float(digits)))

    def get_members(pairs: list[tuple[str, Any]]) -> tuple[Any, ...]:
        return tuple(value for _, value in pairs)

    number_hooks = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), check_number)
    try:
        parsed = json.loads(text, object_pairs_hook=get_members, **number_hooks)
        return isinstance(parsed, tuple) and get_depth(parsed) <= 64
    except ValueError, RecursionError:
        return False


def is_tensor_of_kind(header: Record, tensor_index: int, kind: str) -> bool:
    return tensor_index < len(header.tensors) and header.tensors[tensor_index].kind == kind


def matches_view_grid(header: Record, shape: list[int]) -> bool:
    return shape[-2] in (1, header.shape[0]) and shape[-1] in (1, header.shape[1])


def check_header(header: Record) -> None:
    require(16, 0 not in header.shape and header.shape[4] <= 4)
    require(17, 1 <= header.bit_depth <= 16)
    require(18, (header.alpha == 0) == (header.shape[4] in (1, 3)))
    require(19, not header.meta or is_json_object(header.meta))
    if header.rig:
        require(20, is_tensor_of_kind(header, header.rig.positions, "SmallTensor"))
        shape = header.tensors[header.rig.positions].shape
        require(20, len(shape) == 3 and shape[0] == 2 and matches_view_grid(header, shape))
    for code in header.codes + [code for model in header.models for code in model.codes]:
        require(21, len(code.rows) <= 64 and all(len(row) <= 64 for row in code.rows))
        lengths = [length for row in code.rows for length in row if length]
        require(22, all(length <= 31 for length in lengths))
        require(23, sum(2 ** (31 - length) for length in lengths) <= 2**31)
    for model in header.models:
        require(24, all(a < b for a, b in pairwise([0, *model.thresholds, 32])))
        require(25, len(model.codes) == len(model.thresholds) + 2)
    for tensor in header.tensors:
        check_tensor(header, tensor)


def check_tensor(header: Record, tensor: Record) -> None:
    shape, codebook = tensor.shape, tensor.codebook
    require(11, abs(codebook.step) <= 2**64)
    if codebook.kind == "Uniform":
        require(26, len(codebook.finer) in (0, *shape[:1]) and all(f < 128 for f in codebook.finer))
    else:
        require(27, codebook.entries)
    if tensor.kind == "SmallTensor":
        require(28, 1 <= len(shape) <= 4 and 0 not in shape)
        require(29, tensor.transform == 0 or len(shape) >= 2)
        require(30, codebook.kind == "Uniform" or len(tensor.passes) <= 1)
        return check_passes(tensor, header.codes)
    require(31, shape[0] <= 4096 and 0 not in shape)
    levels = [tier.levels for tier in tensor.tiers]
    require(32, 1 <= sum(levels) <= 12 and 0 not in levels)
    for tier_index, tier in enumerate(tensor.tiers):
        for tile_size, size in zip(tier.tile, shape[1:], strict=True):
            level_size = ceil_divide(size, 2 ** sum(levels[:tier_index]))
            require(
                33,
                1 <= tile_size <= min(level_size, 1024)
                and (tile_size % 2**tier.levels == 0 or tile_size == level_size),
            )
    check_passes(tensor, header.models)
    return require(37, tensor.required <= len(tensor.passes))


def check_passes(tensor: Record, codings: list[Record]) -> None:
    divisors = [pass_record.divisor for pass_record in tensor.passes]
    require(34, 1 <= len(divisors) <= 8 and divisors[-1] == 1)
    require(35, all(b and a % b == 0 and 2 <= a // b <= 64 for a, b in pairwise(divisors)))
    require(36, all(pass_record.coding < len(codings) for pass_record in tensor.passes))


# Tensors

BUCKET_WIDTHS = [max(k // 2 - 1, 0) for k in range(64)]
BUCKET_STARTS = [sum(2**width for width in BUCKET_WIDTHS[:k]) for k in range(64)]
GROUP_STARTS = np.array([0, 1, 2, 4, 8, 16, 32, *range(64, 4097, 64)])
GROUP_SIZES = np.diff(GROUP_STARTS)
GROUP_OF_PLANE = np.repeat(np.arange(len(GROUP_SIZES)), GROUP_SIZES)
STEPS = {  # (u % 2, v % 2) to A, B, C, D, E
    (0, 0): (2, 1, 6, 3, 1),
    (1, 1): (1, 2, 3, 1, 10),
    (0, 1): (1, 8, 2, 12, 0),
    (1, 0): (1, 16, 2, 12, 1),
}
LOW_PASS_TAPS = [0.788485616406, 0.418092273222, -0.040689417609, -0.064538882629, 0]
HIGH_PASS_TAPS = [0.852698679009, -0.377402855613, -0.110624404418, 0.023849465020, 0.037828455507]
FLOAT32_MAX = float(np.finfo(np.float32).max)


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def get_code_words(code: Record) -> dict[str, int]:
    """Return the symbol of each code word, keyed by the word as a string of 0 and 1."""
    symbols = [
        (length, 64 * row_index + i)
        for row_index, row in enumerate(code.rows)
        for i, length in enumerate(row)
        if length
    ]
    words, word, previous_length = {}, -1, 0
    for length, symbol in sorted(symbols):
        word, previous_length = (word + 1) << (length - previous_length), length
        words[f"{word:0{length}b}"] = symbol
    return words


def read_body(block: Reader, codes: list[Record], run_stream_count: int) -> list[Any]:
    """Return the first `run_stream_count` streams as (positions, values), the rest as symbols."""
    counts = [block.read_uint() for _ in codes]
    bits, bit_offset, streams = "".join(f"{byte:08b}" for byte in block.data[block.offset :]), 0, []
    for code, count in zip(codes, counts, strict=True):
        require(57, count <= len(bits) - bit_offset)
        words, symbols = get_code_words(code) if count else {}, []
        for _ in range(count):
            length = next(
                (n for n in range(1, 32) if bits[bit_offset : bit_offset + n] in words), 0
            )
            require(58, length)
            symbols.append(words[bits[bit_offset : bit_offset + length]])
            bit_offset += length
        streams.append(symbols)

    def read_field(width: int) -> int:
        nonlocal bit_offset
        bit_offset += width
        require(59, bit_offset <= len(bits))
        return int("0" + bits[bit_offset - width : bit_offset], 2)

    for stream_index in range(run_stream_count):
        run_lengths, values = [], []
        for b, a in (divmod(symbol, 64) for symbol in streams[stream_index]):
            require(60, b <= 47)
            run_lengths.append(BUCKET_STARTS[a] + read_field(BUCKET_WIDTHS[a]))
            magnitude = BUCKET_STARTS[b] + read_field(BUCKET_WIDTHS[b]) + 1
            values.append(-magnitude if read_field(1) else magnitude)
        streams[stream_index] = (
            np.cumsum(np.array(run_lengths, np.int64) + 1) - 1,
            np.array(values, np.int64),
        )
    require(59, len(bits) - bit_offset <= 7)
    return streams


def dequantise(codebook: Record, indices: Array, slice_indices: Array) -> Array:
    """Return the values of `indices`. `slice_indices` gives each one's index on the first axis."""
    if codebook.kind == "Centroids":
        require(63, np.all((indices >= 0) & (indices < len(codebook.entries))))
        return np.array(codebook.entries)[indices] * codebook.step
    return (
        indices
        * codebook.step
        / (2 ** (np.array(codebook.finer)[slice_indices] / 2) if codebook.finer else 1)
    )


def apply_inverse_dct(spectrum: Array) -> Array:
    """Transform the last axis. For a long axis, a matrix of cosines would not fit in memory."""
    n = spectrum.shape[-1]
    k = np.arange(n)
    twiddled = spectrum * np.sqrt(np.where(k == 0, 1, 2) / n) * np.exp(1j * np.pi * k / (2 * n))
    return np.fft.ifft(twiddled, 2 * n, norm="forward")[..., :n].real


def read_small_tensor(
    header: Record, tensor: Record, blocks: Blocks, first_slot: int
) -> tuple[Array, Array]:
    """Return the indices and the values of a small tensor."""
    indices = np.zeros(math.prod(tensor.shape), np.int64)
    for pass_index, pass_record in enumerate(tensor.passes):
        if (block := blocks[first_slot + pass_index]) is None:
            require(3, pass_index > 0)
            break
        (stream,) = read_body(
            Reader(block, 56), [header.codes[pass_record.coding]], run_stream_count=tensor.coder
        )
        if tensor.coder == 0:
            require(61, len(stream) == len(indices))
            indices += pass_record.divisor * np.array(stream)
        else:
            require(62, np.all(stream[0] < len(indices)))
            indices[stream[0]] += pass_record.divisor * stream[1]
        require(64, np.all(abs(indices) <= 2**24))
    indices = indices.reshape(tensor.shape, order="F")
    values = dequantise(tensor.codebook, indices, np.indices(tensor.shape, sparse=True)[0])
    if tensor.transform == 1:
        values = apply_inverse_dct(apply_inverse_dct(values).swapaxes(-1, -2)).swapaxes(-1, -2)
    return indices, values


def get_tile_grids(tensor: Record) -> list[tuple[Record, int, int, int]]:
    """Return each tier with its finest level, its tile row count and its tile column count."""
    grids, finest_level, (_, height, width) = [], 0, tensor.shape
    for tier in tensor.tiers:
        grids.append(
            (
                tier,
                finest_level,
                ceil_divide(height, tier.tile[0] << finest_level),
                ceil_divide(width, tier.tile[1] << finest_level),
            )
        )
        finest_level += tier.levels
    return grids


def count_slots(tensor: Record) -> int:
    if tensor.kind == "SmallTensor":
        return len(tensor.passes)
    return len(tensor.passes) * sum(
        row_count * column_count for _, _, row_count, column_count in get_tile_grids(tensor)
    )


def compute_contexts(
    known_in_tile: Array, level: int, bands: list[int]
) -> tuple[Array, Array, Array]:
    """Return `known`, `sides` and `corners`, each with the axes group, u, v and band."""
    samples = known_in_tile[:, :: 2**level, :: 2**level]
    group_count, height, width = samples.shape
    # The grid of 2H x 2W positions, and a border of one more, at two samples a position.
    padded = np.zeros(
        (group_count, 4 * ceil_divide(height, 4) + 4, 4 * ceil_divide(width, 4) + 4), np.int32
    )
    padded[:, 2 : 2 + height, 2 : 2 + width] = samples
    known = np.stack([padded[:, b // 2 :: 2, b % 2 :: 2] for b in bands], axis=-1)
    sides = known[:, :-2, 1:-1] + known[:, 2:, 1:-1] + known[:, 1:-1, :-2] + known[:, 1:-1, 2:]
    corners = known[:, :-2, :-2] + known[:, :-2, 2:] + known[:, 2:, :-2] + known[:, 2:, 2:]
    return known[:, 1:-1, 1:-1], sides, corners


def classify_cells(
    known_in_tile: Array,
    tier: Record,
    level: int,
    bands: list[int],
    step: tuple[int, int],
    model: Record,
) -> Array:
    """Return the class of each cell of a step, with the axes group, u // 2, v // 2 and band."""
    level_contexts = compute_contexts(known_in_tile, level, bands)
    known, sides, corners = (context[:, step[0] :: 2, step[1] :: 2] for context in level_contexts)
    if level == tier.levels - 1:
        prediction = np.array([1024 // 2**g for g in range(len(known))]).reshape(-1, 1, 1, 1)
    else:
        parent = compute_contexts(known_in_tile, level + 1, bands)
        prediction = (4 * parent[0] + parent[1] + parent[2])[:, : known.shape[1], : known.shape[2]]
    a, b, c, d, e = STEPS[step]
    score = prediction * a // b + c * known + d * sides + e * corners
    score[:2][known[:2] != 0] = 0
    bucket = np.searchsorted(BUCKET_STARTS, score, "right") - 1
    return np.searchsorted(model.thresholds, bucket, "right")


def read_new_coefficients(
    earlier: Sparse,
    streams: list[tuple[Array, Array]],
    in_use: int,
    model: Record,
    tier: Record,
    is_last_tier: bool,
) -> Sparse:
    """Return the new coefficients of one pass over a tile, from its streams of runs."""
    new, stream_offsets = {}, [0] * len(streams)
    # Groups beyond `in_use` take no elements, and no other group's context depends on them.
    plane_counts = np.bincount(GROUP_OF_PLANE[:in_use], minlength=1)
    known_in_tile = np.zeros((len(plane_counts), *tier.tile), np.int16)

    def update_contexts(y: int, x: int, plane: int, value: int) -> None:
        if (group := GROUP_OF_PLANE[plane]) < len(plane_counts):
            known_in_tile[group, y, x] += 64 // GROUP_SIZES[group] * min(abs(value), 8)

    for coordinates, value in earlier.items():
        update_contexts(*coordinates, value)
    for level, step in product(reversed(range(tier.levels)), STEPS):
        bands = [0, 1, 2, 3] if is_last_tier and level == tier.levels - 1 else [1, 2, 3]
        classes = classify_cells(known_in_tile, tier, level, bands, step, model)
        for c, (positions, values) in enumerate(streams):
            if not len(positions):
                continue
            group, u, v, band = np.nonzero((classes == c) | (c == 0))
            # The position in the stream of each cell's first element.
            starts = stream_offsets[c] + np.concatenate([[0], np.cumsum(plane_counts[group])])
            stream_offsets[c] = starts[-1]
            in_step = slice(*np.searchsorted(positions, [starts[0], starts[-1]]))
            cell = np.searchsorted(starts, positions[in_step], "right") - 1
            b = np.array(bands)[band[cell]]
            ys = (2 * (2 * u[cell] + step[0]) + b // 2) * 2**level
            xs = (2 * (2 * v[cell] + step[1]) + b % 2) * 2**level
            plane_indices = GROUP_STARTS[group[cell]] + positions[in_step] - starts[cell]
            for y, x, plane, value in np.stack(
                [ys, xs, plane_indices, values[in_step]], axis=1
            ).tolist():
                require(67, y < tier.tile[0] and x < tier.tile[1])
                require(68, (y, x, plane) not in new and (y, x, plane) not in earlier)
                new[y, x, plane] = value
                update_contexts(y, x, plane, value)
    require(
        66, all(np.all(positions < stream_offsets[c]) for c, (positions, _) in enumerate(streams))
    )
    return new


def read_tile(
    header: Record, tensor: Record, tier: Record, blocks: Blocks, first_slot: int
) -> tuple[Sparse, int]:
    """Return the tile's coefficients, and the divisor of the last pass used."""
    tile, divisor = {}, tensor.passes[0].divisor
    if blocks.keys().isdisjoint(range(first_slot, first_slot + len(tensor.passes))):
        return tile, divisor  # a shortcut, since a small file may omit a million blocks
    for pass_index, pass_record in enumerate(tensor.passes):
        model = header.models[pass_record.coding]
        data = blocks.get(first_slot + pass_index, bytes(2 + len(model.codes)))
        if data is None:
            require(3, pass_index >= tensor.required)
            break
        ratio, divisor = divisor // pass_record.divisor, pass_record.divisor
        tile = {coordinates: value * ratio for coordinates, value in tile.items()}
        block = Reader(data, 56)
        in_use = int.from_bytes(block.read_bytes(2), "big")
        *streams, digits = read_body(block, model.codes, run_stream_count=len(model.codes) - 1)
        require(60, all(abs(value) <= 2**24 for value in tile.values()))
        require(65, in_use <= tensor.shape[0])
        new = {}
        if any(len(positions) for positions, _ in streams):
            new = read_new_coefficients(
                tile, streams, in_use, model, tier, tier is tensor.tiers[-1]
            )
        require(69, pass_index == 0 or all(abs(value) < ratio for value in new.values()))
        require(70, len(digits) == len(tile))
        require(71, all(digit < ratio for digit in digits))
        for coordinates, digit in zip(sorted(tile), digits, strict=True):
            tile[coordinates] += digit if tile[coordinates] > 0 else -digit
        tile |= new
    return tile, divisor


def read_plane_tensor(
    header: Record, tensor: Record, blocks: Blocks, slot: int
) -> tuple[tuple[Array, ...], Array, Array]:
    """Return the (plane, row, column), the index and the value of each non-zero coefficient."""
    entries = []
    for tier, finest_level, row_count, column_count in get_tile_grids(tensor):
        for p, q in product(range(row_count), range(column_count)):
            tile, divisor = read_tile(header, tensor, tier, blocks, slot)
            slot += len(tensor.passes)
            for (y, x, plane), i in tile.items():
                row, column = (
                    (p * tier.tile[0] + y) * 2**finest_level,
                    (q * tier.tile[1] + x) * 2**finest_level,
                )
                if row < tensor.shape[1] and column < tensor.shape[2]:
                    entries.append((plane, row, column, i, divisor))
    plane, row, column, i, d = np.array(entries, np.int64).reshape(-1, 5).T
    values = dequantise(tensor.codebook, i * d + np.sign(i) * 0.4 * (d - 1), plane)
    return (plane, row, column), i * d, values


def synthesise_level(coefficients: Array) -> Array:
    """Apply one level of wavelet synthesis along the last axis."""
    n = coefficients.shape[-1]
    if n == 1:
        return coefficients / math.sqrt(2)
    line = np.zeros(coefficients.shape)
    for offset in range(-4, 5):
        j = (np.arange(n) + offset) % (2 * n - 2)  # the period of the mirrored line
        weights = np.where(j % 2 == 0, LOW_PASS_TAPS[abs(offset)], HIGH_PASS_TAPS[abs(offset)])
        line += coefficients[..., np.minimum(j, 2 * n - 2 - j)] * weights
    return line


def synthesise_planes(
    tensor: Record, coordinates: tuple[Array, ...], indices: Array, values: Array
) -> tuple[Array, Array]:
    """Return the dense indices and the planes, from the results of `read_plane_tensor`."""
    all_indices, planes = np.zeros(tensor.shape, np.int64), np.zeros(tensor.shape)
    all_indices[coordinates], planes[coordinates] = indices, values
    for level in reversed(range(sum(tier.levels for tier in tensor.tiers))):
        samples = planes[:, :: 2**level, :: 2**level]
        samples[:] = synthesise_level(synthesise_level(samples).swapaxes(1, 2)).swapaxes(1, 2)
    return all_indices, planes


# The program


def get_references(op: Record, type_name: str) -> list[int]:
    """Return the indices in the fields of `op` of one type: `value`, `small` or `planes`."""
    fields = [
        getattr(op, name)
        for name, field_type in FIELDS[op.kind]
        if field_type.rstrip("?[]") == type_name
    ]
    return [
        index
        for field in fields
        if field is not None
        for index in (field if isinstance(field, list) else [field])
    ]


def check_operation(header: Record, op: Record, widths: list[int]) -> tuple[int, int]:
    """Validate `op`, and return its width and its work. `widths` are of the earlier operations."""
    require(38, all(n < len(widths) for n in get_references(op, "value")))
    require(
        39, all(is_tensor_of_kind(header, n, "PlaneTensor") for n in get_references(op, "planes"))
    )
    require(
        40, all(is_tensor_of_kind(header, n, "SmallTensor") for n in get_references(op, "small"))
    )
    inputs = [widths[n] for n in get_references(op, "value")]
    shapes = [header.tensors[n].shape for n in get_references(op, "small")]
    if op.kind in ("table", "sample"):
        require(42, len(shapes[0]) >= 3)
        require(43, matches_view_grid(header, shapes[0]))
    match op.kind:
        case "embed":
            require(45, op.axis <= 3 and op.orders >= 1)
            return op.orders, 3 * op.orders
        case "table":
            return math.prod(shapes[0][:-2]), 4 * math.prod(shapes[0][:-2])
        case "sample":
            rank, width = shapes[0][:2]
            require(46, len(shapes[0]) == 4 and rank == header.tensors[op.planes].shape[0])
            require(47, inputs in ([], [2]))
            require(48, 1 <= op.spacing <= 256)
            require(49, all(abs(n) <= 2**20 for n in op.reach + op.origin + op.taps + op.prefilter))
            require(50, len(op.taps) in (0, 2, 4, 6, 8))
            require(50, len(op.prefilter) <= (4 if op.taps else 0))
            return width, rank * (max(len(op.taps), 2) ** 2 + 5 * width)
        case "dense":
            require(51, shapes[0][1:] == inputs)
            require(52, op.bias is None or shapes[1] == shapes[0][:1])
            return shapes[0][0], math.prod(shapes[0])
        case "layernorm":
            require(53, shapes == [inputs, inputs] and op.epsilon > 0)
            return inputs[0], 4 * inputs[0]
        case "slice":
            require(54, op.count >= 1 and op.first + op.count <= inputs[0])
            return op.count, op.count
        case "concatenate":
            require(55, inputs)
            return sum(inputs), sum(inputs)
        case "lookup":
            require(72, len(shapes[0]) == 3 and max(shapes[0][1:]) <= 2048 and inputs == [2])
            return shapes[0][0], 4 * shapes[0][0]
        case _:
            require(44, all(width in (1, max(inputs)) for width in inputs))
            return max(inputs), max(inputs)


def interpolate_table(table: Array, rays: Array) -> Array:
    """Return the table's entry for each of the (n, 4) `rays`, along a new first axis."""
    table, (rows, cols) = np.moveaxis(table, (-2, -1), (0, 1)), table.shape[-2:]
    row, col = np.clip(rays[:, 0], 0, rows - 1), np.clip(rays[:, 1], 0, cols - 1)
    total = 0
    for r, c in product((np.floor(row), np.floor(row) + 1), (np.floor(col), np.floor(col) + 1)):
        corner = table[np.minimum(r, rows - 1).astype(int), np.minimum(c, cols - 1).astype(int)]
        total += np.einsum("n,n...->n...", (1 - abs(row - r)) * (1 - abs(col - c)), corner)
    return total


def evaluate_embed(op: Record, rays: Array) -> Array:
    t = op.scale * rays[:, op.axis] + op.offset
    c = [np.ones_like(t), 2 * op.alpha * t]
    for n in range(2, op.orders + 1):
        c.append((2 * (n + op.alpha - 1) * t * c[n - 1] - (n + 2 * op.alpha - 2) * c[n - 2]) / n)
    return np.stack(c[1:], axis=1)


def combine_filters(op: Record) -> list[float]:
    """Return the taps that give `fine` directly from the plane, with the prefilter folded in."""
    taps = op.taps or [256, 128]  # upsampling with these changes nothing in bilinear interpolation
    prefilter = op.prefilter or [256]
    terms = [(2 * i, prefilter[abs(i)] / 256) for i in range(1 - len(prefilter), len(prefilter))]
    return [
        sum(
            weight * taps[abs(m - offset)]
            for offset, weight in terms
            if abs(m - offset) < len(taps)
        )
        for m in range(len(taps) + 2 * len(prefilter) - 2)
    ]


def get_footprint(positions: Array, taps: list[float], size: int) -> tuple[Array, Array]:
    """Return the indices and the weights of the samples that `positions` read along one axis."""
    m = np.floor(2 * np.nan_to_num(positions)).astype(np.int64)[:, None]
    k = (m - len(taps)) // 2 + 1 + np.arange(len(taps))
    below, above = (np.take([*taps, 0], abs(fine - 2 * k), mode="clip") for fine in (m, m + 1))
    weights = (below + (above - below) * (2 * positions[:, None] - m)) / 256
    return np.clip(k, 0, size - 1), weights * ((k >= 0) & (k < size))


def evaluate_sample(
    op: Record, rays: Array, displacement: Array | int, planes: Array, weights: Array
) -> Array:
    positions = (
        rays[:, 2:] + np.clip(displacement, np.negative(op.reach), op.reach) - op.origin
    ) / op.spacing
    i, y_weights = get_footprint(positions[:, 0], combine_filters(op), planes.shape[1])
    j, x_weights = get_footprint(positions[:, 1], combine_filters(op), planes.shape[2])
    samples = np.einsum(
        "rnij,ni,nj->nr", planes[:, i[:, :, None], j[:, None, :]], y_weights, x_weights
    )
    return np.einsum("nr,nrc->nc", samples, interpolate_table(weights, rays))


def evaluate_lookup(grid: Array, positions: Array) -> Array:
    """A ring of zeros makes the grid a table, in which a position is clamped."""
    table = np.pad(grid, ((0, 0), (1, 1), (1, 1)))
    return interpolate_table(table, np.nan_to_num(positions) + 1)


FUNCTIONS = (  # in the order of their tags
    lambda e: 1 / (1 + np.exp(-e)),
    lambda e: e.clip(0),
    np.sin,
    np.vectorize(math.erf, otypes=[float]),
    lambda e: np.logaddexp(0, e),
)


def evaluate_operation(op: Record, rays: Array, values: list[Array], tensors: list[Array]) -> Array:
    """Return the value of `op` for the (n, 4) `rays`, as (n, width)."""
    inputs = [values[n] for n in get_references(op, "value")]
    x = inputs[0] if inputs else 0
    match op.kind:
        case "embed":
            return evaluate_embed(op, rays)
        case "table":
            return interpolate_table(tensors[op.table], rays).reshape(len(rays), -1)
        case "sample":
            return evaluate_sample(op, rays, x, tensors[op.planes], tensors[op.weights])
        case "dense":
            return x @ tensors[op.weight].T + (0 if op.bias is None else tensors[op.bias])
        case "activate":
            return FUNCTIONS[op.function](x)
        case "layernorm":
            m, v = x.mean(axis=1, keepdims=True), x.var(axis=1, keepdims=True)
            return (x - m) / np.sqrt(v + op.epsilon) * tensors[op.gain] + tensors[op.bias]
        case "add":
            return values[op.a] + values[op.b]
        case "multiply":
            return values[op.a] * values[op.b]
        case "blend":
            return values[op.back] + (values[op.front] - values[op.back]) * values[op.coverage]
        case "slice":
            return x[:, op.first : op.first + op.count]
        case "lookup":
            return evaluate_lookup(tensors[op.grid], x)
        case _:
            return np.concatenate(inputs, axis=1)


# The file


class Decoded:
    """A valid file with its tensors decoded.

    `indices` and `tensors` are by tensor index, with None for planes that no operation samples.
    """

    def __init__(self, header: Record, level: int, work: int, tensors: list[tuple[Array, Array]]):
        self.header, self.level = header, level
        self.shape, self.bit_depth = tuple(header.shape), header.bit_depth
        self.indices = [indices for indices, _ in tensors]
        self.tensors = [tensor for _, tensor in tensors]
        self.batch_size = ceil_divide(2**22, work)  # rays; the work of a ray bounds its memory too

    def colours(self, rays: Any) -> Array:
        """Return the (n, channels) colours, from 0 to 1, of the (n, 4) `rays`."""
        rays = np.asarray(rays, np.float64).reshape(-1, 4)
        colours = np.empty((len(rays), self.shape[4]))
        for start in range(0, len(rays), self.batch_size):
            values = []
            with np.errstate(all="ignore"):  # a valid program may overflow
                for op in self.header.operations:
                    value = evaluate_operation(
                        op, rays[start : start + self.batch_size], values, self.tensors
                    )
                    values.append(np.where(abs(value) > FLOAT32_MAX, value * np.inf, value))
            colours[start : start + self.batch_size] = np.nan_to_num(
                values[self.header.colour]
            ).clip(0, 1)
        return colours

    def samples(self, rays: Any) -> Array:
        """Return the (n, channels) integer samples of the (n, 4) `rays`."""
        samples = np.floor(self.colours(rays) * (2**self.bit_depth - 1) + 0.5)
        return samples.astype(np.uint8 if self.bit_depth <= 8 else np.uint16)


def check_level(
    header: Record,
    head_size: int,
    descriptor_size: int,
    item_count: int,
    widths: list[int],
    work: int,
) -> int:
    """Return the file's level, or raise AboveLevel."""
    weights = coefficients = cells = orders = sampled = reach = 0
    for tensor_index, tensor in enumerate(header.tensors):
        if tensor.kind == "SmallTensor":
            use_count = sum(
                get_references(op, "small").count(tensor_index) for op in header.operations
            )
            weights += math.prod(tensor.shape) * max(use_count, 1)
        else:
            coefficients += math.prod(tensor.shape)
            group_count = int(GROUP_OF_PLANE[tensor.shape[0] - 1]) + 1
            cells = max(cells, *(math.prod(tier.tile) * group_count for tier in tensor.tiers))
    for op, width in zip(header.operations, widths, strict=True):
        orders += op.orders if op.kind == "embed" else 0
        if op.kind == "sample":
            sizes = zip(op.reach, header.tensors[op.planes].shape[1:], strict=True)
            sampled += width
            reach += width * math.prod(min(2 * r // op.spacing, size) + 1 for r, size in sizes)
    return max(
        check_limit("bytes of the head", head_size, 18, 22),
        check_limit("bytes of the descriptor", descriptor_size, 18, 22),
        check_limit("items", item_count, 14, 16),
        check_limit("views", header.shape[0] * header.shape[1], 10, 16),
        check_limit("height or width", max(header.shape[2:4]), 11, 14),
        check_limit("samples", math.prod(header.shape), 32, 36),
        check_limit("tensors", len(header.tensors), 6, 10),
        check_limit("operations", len(header.operations), 7, 10),
        check_limit("slots", sum(map(count_slots, header.tensors)), 14, 20),
        check_limit("elements of small tensors", weights, 21, 25),
        check_limit("elements of plane tensors", coefficients, 30, 36),
        check_limit("the cells of a tile", cells, 22, 23),
        check_limit("the width of a value", max(widths), 6, 12),
        check_limit("orders", orders, 8, 12),
        check_limit("the widths of samples", sampled, 6, 8),
        check_limit("the spans of samples", reach, 22, 25),
        check_limit("work", work, 16, 25),
    )


def decode(data: bytes, partial: bool = False) -> Decoded:
    """Validate and decode the file `data`, which may be a prefix if `partial` is true.

    Raises Invalid or AboveLevel.
    """
    file_reader = Reader(data, 3)
    require(1, b"\x89LFNF\r\n".startswith(data[:7]))
    require(2, file_reader.read_bytes(8)[7] == 1)
    head_size, head_crc = struct.unpack("<II", file_reader.read_bytes(8))
    head = file_reader.read_bytes(head_size)
    require(5, zlib.crc32(head) == head_crc)
    descriptor_reader = Reader(decompress_head(head), 8)
    header = descriptor_reader.read_value("Header")
    check_header(header)

    # This limit comes first, since each operation may double the width.
    check_limit("operations", len(header.operations), 7, 10)
    widths, work = [], 0
    for op in header.operations:
        width, op_work = check_operation(header, op, widths)
        widths, work = [*widths, width], work + op_work
    for output, width in (header.colour, header.shape[4]), (header.disparity, 1):
        require(41, output is None or widths[output : output + 1] == [width])
    level = check_level(
        header, head_size, len(descriptor_reader.data), descriptor_reader.item_count, widths, work
    )

    first_slots = np.cumsum([0, *map(count_slots, header.tensors)]).tolist()
    blocks = read_blocks(
        file_reader, descriptor_reader.data[descriptor_reader.offset :], first_slots.pop(), partial
    )
    for tensor, first_slot in zip(header.tensors, first_slots, strict=True):
        tensor_slots = range(first_slot, first_slot + len(tensor.passes))
        require(15, tensor.kind == "PlaneTensor" or all(slot in blocks for slot in tensor_slots))
    tensors = []
    for tensor, first_slot in zip(header.tensors, first_slots, strict=True):
        if tensor.kind == "SmallTensor":
            tensors.append(read_small_tensor(header, tensor, blocks, first_slot))
        else:
            tensors.append(read_plane_tensor(header, tensor, blocks, first_slot))
    # Planes may be far larger than the file, so they are allocated after every rule is checked,
    # and only if the program samples them.
    sampled = {n for op in header.operations for n in get_references(op, "planes")}
    for n, tensor in enumerate(header.tensors):
        if tensor.kind == "PlaneTensor":
            tensors[n] = synthesise_planes(tensor, *tensors[n]) if n in sampled else (None, None)
    return Decoded(header, level, work, tensors)


def render_request(decoded: Decoded, request: dict[str, Any]) -> Array:
    """Return the integer samples for the request's `rays`, `view` or `region`, or all of them."""
    if "rays" in request:
        return decoded.samples(request["rays"])
    region = request.get("region", [(0, size) for size in decoded.shape[:4]])
    axes = [np.arange(start, stop) for start, stop in region]
    if "view" in request:
        axes[:2] = [[coordinate] for coordinate in request["view"]]
    shape = (*map(len, axes), decoded.shape[4])
    samples = np.empty(shape, decoded.samples([]).dtype)
    for row, col in np.ndindex(shape[:2]):
        rays = np.stack(np.meshgrid(axes[0][row], axes[1][col], *axes[2:], indexing="ij"), axis=-1)
        samples[row, col] = decoded.samples(rays).reshape(shape[2:])
    return samples[0, 0] if "view" in request else samples


def main(arguments: list[str]) -> int:
    if len(arguments) not in (2, 3):
        print(__doc__, file=sys.stderr)
        return 2
    request = json.loads(Path(arguments[2]).read_bytes()) if len(arguments) == 3 else {}
    try:
        decoded = decode(Path(arguments[0]).read_bytes(), request.get("partial", False))
    except (Invalid, AboveLevel) as error:
        print(error, file=sys.stderr)
        return 65 if isinstance(error, Invalid) else 3
    samples = render_request(decoded, request)
    with open(arguments[1], "wb") as output:  # given a path, numpy would add ".npy"
        np.save(output, samples)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
