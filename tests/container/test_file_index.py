import zlib
from dataclasses import replace

import numpy as np
import pytest
import zstandard

import lfnf
from lfnf import errors
from lfnf.conformance.cases import VECTOR_DIRECTORY
from lfnf.container.byte_sources import MemorySource
from lfnf.container.file_index import (
    FORMAT_VERSION,
    MAGIC,
    PREAMBLE,
    PREAMBLE_BYTES,
    Chunk,
    serialise_file,
)
from lfnf.container.reader import BlockReader
from lfnf.program import ops


def parse_file(data):
    reader = BlockReader(MemorySource(data), lfnf.Limits(), partial=False)
    return reader.header, [
        Chunk(*item) for item in reader.read_blocks(reader.file_index.block_extents).items()
    ]


def prepend_preamble(head):
    preamble = {
        "magic": MAGIC,
        "version": FORMAT_VERSION,
        "size": len(head),
        "crc": zlib.crc32(head),
    }
    return PREAMBLE.build(preamble) + head


def test_file_round_trips_byte_for_byte(tiled_file):
    assert serialise_file(*parse_file(tiled_file.data)) == tiled_file.data


def test_every_truncation_is_an_error(tiny_file):
    for size in range(len(tiny_file.data)):
        with pytest.raises(errors.CorruptError, match="cut short"):
            lfnf.open(tiny_file.data[:size])


def test_every_flipped_bit_is_an_error():
    data = (VECTOR_DIRECTORY / "sound.lfnf").read_bytes()
    for offset, bit in np.ndindex(len(data), 8):
        corrupted = bytearray(data)
        corrupted[offset] ^= 1 << bit
        with pytest.raises(lfnf.LfnfError), lfnf.open(corrupted, threads=1) as field:
            field[0, 0]


def test_malformed_file_error_gives_the_location():
    with pytest.raises(errors.MalformedError, match=r"tensor 1, bytes \d+ to \d+"):
        lfnf.open(VECTOR_DIRECTORY / "invalid-62.lfnf").verify()
    with pytest.raises(errors.MalformedError, match="tensor 0, tile 0"):
        lfnf.open(VECTOR_DIRECTORY / "invalid-66.lfnf").verify()
    with pytest.raises(errors.MalformedError, match="operation 2"):
        lfnf.open(VECTOR_DIRECTORY / "invalid-54.lfnf")
    with pytest.raises(errors.MalformedError, match="tensor 2"):
        lfnf.open(VECTOR_DIRECTORY / "invalid-30.lfnf")


def test_corruption_with_a_valid_checksum_gives_pixels_or_an_lfnf_error(tiny_file):
    rng, (header, chunks) = np.random.default_rng(0), parse_file(tiny_file.data)
    head_size = PREAMBLE.parse(tiny_file.data).size
    head = tiny_file.data[PREAMBLE_BYTES:][:head_size]
    body = tiny_file.data[PREAMBLE_BYTES + head_size :]
    descriptor = zstandard.ZstdDecompressor().decompressobj().decompress(head)

    def flip_random_bit(data):
        changed = bytearray(data)
        changed[rng.integers(len(data))] ^= 1 << rng.integers(8)
        return bytes(changed)

    rejected_count = 0
    for trial in range(160):
        if trial % 2:
            data = prepend_preamble(zstandard.compress(flip_random_bit(descriptor))) + body
        else:
            selected_chunk = chunks[rng.integers(len(chunks))]
            data = serialise_file(
                header,
                [
                    replace(c, data=flip_random_bit(c.data)) if c is selected_chunk else c
                    for c in chunks
                ],
            )
        try:
            with lfnf.open(data, threads=1) as field:
                assert field[0, 0].shape == field.shape[2:]
        except lfnf.LfnfError:
            rejected_count += 1
    assert 40 < rejected_count < 160


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not an lfnf file"),
        (MAGIC + b"\x63" + bytes(40), "version 99"),
        (prepend_preamble(b"no zstd frame"), "one Zstandard frame"),
        (prepend_preamble(zstandard.compress(bytes(1 << 26))), "header_bytes"),
    ],
    ids=["other-format", "newer-version", "invalid-frame", "decompression-bomb"],
)
def test_unreadable_file_error_gives_the_cause(data, message):
    with pytest.raises(lfnf.LfnfError, match=message):
        lfnf.open(data)


def test_bytes_after_the_last_chunk_are_rejected(tiny_file):
    with pytest.raises(errors.MalformedError, match="follows"):
        lfnf.open(tiny_file.data + b"\0")


def test_unknown_chunk_is_skipped_only_if_its_kind_is_odd(tiny_file):
    header, chunks = parse_file(tiny_file.data)
    skippable = serialise_file(header, [Chunk(0, b"later", kind=7), *chunks])
    np.testing.assert_array_equal(lfnf.open(skippable), lfnf.open(tiny_file.data))
    with pytest.raises(errors.CorruptError):
        lfnf.open(skippable.replace(b"later", b"latex")).verify()
    with pytest.raises(errors.UnsupportedError, match="kind 8"):
        lfnf.open(serialise_file(header, [Chunk(0, b"later", kind=8), *chunks]))


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        (ops.Add(0, 9), "inputs come earlier"),
        (ops.Add(0, 2), "matching widths"),
        (ops.Dense(0, 8, None), "fits its input"),
        (ops.Table(0), "small tensors"),
        (ops.Slice(0, 1, 2), "within its input"),
        (ops.Sample(1, 1, None, (0, 0), (0, 0), 1, ()), "reads planes"),
        (ops.Sample(2, 1, None, (0, 0), (0, 0), 1, ()), "weights for each plane"),
        (ops.Sample(0, 1, 2, (0, 0), (0, 0), 1, ()), "width 2"),
        (ops.Sample(0, 1, None, (0, 0), (0, 0), 0, ()), "spacing"),
    ],
)
def test_invalid_program_is_rejected_at_open(tiny_file, op, rule):
    header, chunks = parse_file(tiny_file.data)
    program = replace(header.program, ops=(*header.program.ops, op))
    with pytest.raises(errors.MalformedError, match=rule):
        lfnf.open(serialise_file(replace(header, program=program), chunks))
