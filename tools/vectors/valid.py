"""Valid files: some from the encoder, and others that the format allows but it never writes."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import zstandard

import lfnf
from lfnf.coding import wavelet
from lfnf.coding.codebooks import Uniform
from lfnf.coding.plane_tensors import Tier
from lfnf.coding.small_tensors import Coder, SmallTensor, Transform, apply_dct
from lfnf.container.file_index import Chunk
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.encoder.settings import EFFORTS
from lfnf.encoder.training.wavelet import TORCH_FILTERS
from lfnf.program import ops
from lfnf.program.graph import Program
from lfnf.sources.demo import DemoScene
from lfnf.writer import bitstream, tiling
from lfnf.writer.bitstream import PassDivisors
from lfnf.writer.kmeans import cluster_weights
from lfnf.writer.quantised_model import QuantisedPlanes, QuantisedSmall
from tools.vectors import example, invalid
from tools.vectors.definitions import ValidVector
from tools.vectors.drafts import (
    EditableFile,
    assemble_file,
    encode_literals,
    encode_runs,
    write_body,
    write_tile_block,
)

# By name: the description for the manifest, and a function that builds the file.
Vectors = dict[str, tuple[str, Callable[[], bytes]]]
# These vectors are also tested with rays, regions, intermediate views and prefixes.
RANDOM_ACCESS_VECTORS = (
    "layered",
    "layered-row",
    "fura",
    "lookup",
    "tiles",
    "passes",
    "table-passes",
    "taps-6",
    "prefilter",
    "overflow",
    "layered-head",
    "operations-16",
    "large-planes",
    "small-planes",
    "offset-planes",
)


def _pack_scene(scene: DemoScene, channels: Any = slice(None), **options: Any) -> bytes:
    views = np.asarray(scene.create_source())[..., channels]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "vector.lfnf")
        lfnf.pack(views, path, bit_depth=scene.bit_depth, **options)
        return path.read_bytes()


def _pack_with_residual_network() -> bytes:
    # A scene this small would not justify the network's bytes.
    with mock.patch.dict(EFFORTS, default=replace(EFFORTS["default"], head_gain=1e3)):
        return _pack_scene(DemoScene((3, 3), (30, 34), 2), psnr=35)


def _get_encoder_vectors() -> Vectors:
    row = DemoScene((1, 5), (20, 28), alpha=True, bit_depth=10)
    fura_options = {"model": "fura", "width": 8, "depth": 3, "bits": 5, "epochs": 400}
    return {
        "layered": (
            "the layered model, RGB",
            partial(_pack_scene, DemoScene((3, 4), (28, 36), 3), psnr=33),
        ),
        "layered-head": ("the layered model with a head", _pack_with_residual_network),
        "layered-row": ("one row of views, RGBA, 10 bits", partial(_pack_scene, row, psnr=34)),
        "layered-column": (
            "one column of views, grey, 16 bits",
            partial(_pack_scene, DemoScene((4, 1), (25, 17), bit_depth=16), [1], psnr=36),
        ),
        "single-view": (
            "1x1 views, grey and alpha",
            partial(_pack_scene, replace(row, grid=(1, 1)), [1, 3]),
        ),
        "fura": (
            "the fura model",
            partial(_pack_scene, DemoScene((2, 3), (12, 16), grain=0), **fura_options),
        ),
    }


def _quantise_small_tensor(values: Any, step: float = 2.0**-8) -> QuantisedSmall:
    return QuantisedSmall(np.rint(np.divide(values, step)).astype(np.int64), Uniform(step))


def _quantise_planes(
    images: np.ndarray, levels: int, step: float, is_required: bool = False
) -> QuantisedPlanes:
    coefficients = wavelet.analyse_planes(
        TORCH_FILTERS, torch.tensor(images, dtype=torch.float32), levels
    )
    indices = np.rint(coefficients.numpy() / step).astype(np.int64)
    coordinates = np.nonzero(indices)
    return QuantisedPlanes(
        indices.shape, levels, step, is_required, *coordinates, indices[coordinates]
    )


def _write_file(
    shape: tuple[int, ...],
    operations: list[Any],
    tensors: list[Any],
    bit_depth: int = 8,
    passes: tuple[int, ...] = (1,),
    choose_tiers: Callable[[QuantisedPlanes, int], tuple[Tier, ...]] = tiling.choose_tiers,
) -> bytes:
    alpha = Alpha.NONE if shape[4] % 2 else Alpha.PREMULTIPLIED
    program = Program(tuple(operations), len(operations) - 1, None)
    header = Header(shape, bit_depth, Transfer.LINEAR, alpha, None, program, (), (), (), "")
    return bitstream.write_bitstream(
        header, tensors, PassDivisors(passes, tables=passes), choose_tiers=choose_tiers
    )


def _create_view_tensors(
    grid: tuple[int, int], size: tuple[int, int], levels: int, step: float
) -> list[Any]:
    """Return planes and weights that hold a demo scene, with one plane per view and channel."""
    views = np.asarray(DemoScene(grid, size).create_source()) / 255
    images = np.moveaxis(views, 4, 2).reshape(-1, *size)
    weights = np.moveaxis(np.eye(len(images)).reshape(-1, *grid, 3), 3, 1)
    return [_quantise_planes(images, levels, step), _quantise_small_tensor(weights, 1)]


def _get_coding_vectors() -> Vectors:
    operations = [invalid.SAMPLE_OP]

    def create_tiered_file(*tiers: Tier, **options: Any) -> bytes:
        tensors = _create_view_tensors(
            (1, 2), (37, 45), sum(tier.levels for tier in tiers), 2.0**-5
        )
        return _write_file(
            (1, 2, 37, 45, 3), operations, tensors, choose_tiers=lambda *_: tiers, **options
        )

    def create_finer_planes_file() -> bytes:
        file = EditableFile.from_bytes(create_tiered_file(Tier(2, (37, 45))))
        return bytes(file.replace_tensor(0, codebook=Uniform(2.0**-5, (0, 1, 2, 3, 0, 5))))

    tiers = Tier(1, (10, 14)), Tier(2, (8, 12)), Tier(2, (5, 6))
    planes, weights = _create_view_tensors((1, 2), (9, 11), 2, 2.0**-8)
    weights = replace(_quantise_small_tensor(0.8 * weights.dequantise() + 0.03), is_required=False)
    return {
        "tiles": ("many tiles in three tiers; some overhang", lambda: create_tiered_file(*tiers)),
        "passes": (
            "four passes",
            lambda: create_tiered_file(tiers[1], Tier(2, (10, 12)), passes=(24, 8, 2, 1)),
        ),
        "groups": (
            "147 planes, so every size of group, in two passes",
            lambda: _write_file(
                (7, 7, 6, 7, 3),
                operations,
                _create_view_tensors((7, 7), (6, 7), 2, 2.0**-4),
                passes=(3, 1),
            ),
        ),
        "deep-levels": (
            "12 levels, most of one sample",
            lambda: _write_file(
                (2, 1, 3, 21, 3), operations, _create_view_tensors((2, 1), (3, 21), 12, 2.0**-6)
            ),
        ),
        "table-passes": (
            "weights in three passes, the last of which also takes away",
            lambda: _write_file((1, 2, 9, 11, 3), operations, [planes, weights], passes=(60, 6, 1)),
        ),
        "finer-planes": ("a step for each plane", create_finer_planes_file),
    }


def _create_lookup_file() -> bytes:
    rng = np.random.default_rng(0)
    tensors = [
        _quantise_small_tensor([[1, 0, 0.5, 0], [0, 0.75, 0, 0.5]]),
        _quantise_small_tensor(rng.uniform(-3, 3, (6, 3, 5))),
        _quantise_small_tensor(rng.uniform(-0.1, 0.2, (3, 12))),
    ]
    operations = [
        *(ops.Embed(axis, 1, 0.5, 1, -1.25) for axis in range(4)),
        ops.Concatenate((0, 1, 2, 3)),
        ops.Dense(4, 0, None),
        ops.Lookup(1, 5),
        ops.Activate(6, ops.Function.ERF),
        ops.Activate(6, ops.Function.SOFTPLUS),
        ops.Concatenate((7, 8)),
        ops.Dense(9, 2, None),
    ]
    return _write_file((2, 3, 9, 13, 3), operations, tensors)


def _create_overflow_file() -> bytes:
    huge = _quantise_small_tensor(np.reshape([1, -1], (2, 1, 1)) * 2.0**80, 2.0**64)
    operations = [
        ops.Table(0),
        ops.Slice(0, 0, 1),
        ops.Multiply(0, 1),
        ops.Slice(2, 0, 1),
        ops.Slice(2, 1, 1),
        ops.Add(3, 4),
        ops.Activate(3, ops.Function.SIGMOID),
        ops.Concatenate((2, 5, 6)),
    ]
    return _write_file((1, 2, 3, 40, 4), operations, [huge])


def _get_plane_range_vectors() -> Vectors:
    """Return vectors whose planes are representable in float32 but not in float16."""
    shape = (1, 1, 24, 32, 1)
    image = np.asarray(DemoScene((1, 1), shape[2:4]).create_source())[0, 0, ..., 1] / 255
    sample = ops.Sample(0, 1, None, (0, 0), (0, 0), 1, (256, 128))

    def create_file(gain: float, offset: float = 0) -> bytes:
        planes = np.stack([image + offset, np.full_like(image, offset)]) * gain
        weights = _quantise_small_tensor(np.reshape([1, -1], (2, 1, 1, 1)) / gain, 1 / gain)
        return _write_file(shape, [sample], [_quantise_planes(planes, 2, gain / 64), weights])

    return {
        "large-planes": ("planes near 2^20, with small weights", lambda: create_file(2.0**20)),
        "small-planes": ("planes near 2^-30, with large weights", lambda: create_file(2.0**-30)),
        "offset-planes": (
            "two planes whose common offset of 500 cancels",
            lambda: create_file(1, 500),
        ),
    }


def _get_operation_vectors() -> Vectors:
    rng, shape = np.random.default_rng(0), (2, 3, 14, 18, 3)
    flow = [
        _quantise_planes(3 * np.cos(np.indices((4, 5)).sum(0))[None], 1, 2.0**-4, is_required=True),
        _quantise_small_tensor(rng.standard_normal((1, 2, 1, 3))),
    ]

    def create_sample_file(
        taps: tuple[int, ...], spacing: int, prefilter: tuple[int, ...] = ()
    ) -> bytes:
        displacement_op = ops.Sample(2, 3, None, (0, 0), (-2, -1), 5, ())
        operations = [
            displacement_op,
            ops.Sample(0, 1, 0, (1, 3), (2, -1), spacing, taps, prefilter),
        ]
        return _write_file(
            shape,
            operations,
            [*_create_view_tensors((2, 3), (12 // spacing, 17 // spacing), 2, 2.0**-6), *flow],
        )

    spectrum = apply_dct(rng.random((2, 2, 2, 3)))
    finer = Uniform(2.0**-6, (0, 3))
    table = QuantisedSmall(np.rint(spectrum / finer.get_steps(4)).astype(int), finer, Transform.DCT)
    codebook, indices = cluster_weights(rng.standard_normal((6, 28)) / 3, 4, 2.0**-8)
    tensors = [
        table,
        QuantisedSmall(indices, codebook),
        _quantise_small_tensor(rng.random(6)),
        _quantise_small_tensor([[[0.4], [0.9]]]),
    ]
    operations = [
        *(
            ops.Embed(axis, n, a, 2.0**-4, -0.5)
            for axis, n, a in ((0, 1, 1), (1, 2, 0.25), (2, 3, 1.5), (3, 18, 0.5))
        ),
        ops.Table(0),
        ops.Concatenate((0, 1, 2, 3, 4)),
        ops.Dense(5, 1, 2),
        ops.Activate(6, ops.Function.SIN),
        ops.LayerNorm(7, 2, 2, 2.0**-6),
        ops.Activate(8, ops.Function.RELU),
        ops.Table(3),
        ops.Multiply(10, 9),
        ops.Activate(6, ops.Function.SIGMOID),
        ops.Add(7, 10),
        ops.Blend(11, 13, 12),
    ]

    def create_operations_file(channels: int, bit_depth: int) -> bytes:
        return _write_file(
            (*shape[:4], channels), [*operations, ops.Slice(14, 1, channels)], tensors, bit_depth
        )

    filters = {
        0: (),
        2: (256, 128),
        6: (256, 156, 0, -36, 0, 8),
        8: (250, 157, 3, -40, 0, 15, 0, -4),
    }
    level_2_operations = [
        ops.Embed(3, 65, 0.5, 2.0**-11, -0.5),
        ops.Slice(0, 1, 1),
        ops.Activate(1, ops.Function.SIGMOID),
    ]
    return {
        **{
            f"taps-{count}": (
                f"{count} taps; a displacement that is limited, and leaves the planes",
                partial(create_sample_file, taps, 1 + count % 3),
            )
            for count, taps in filters.items()
        },
        **{
            f"operations-{bit_depth}": (
                f"every operation but sample; {channels} channels of {bit_depth} bits",
                partial(create_operations_file, channels, bit_depth),
            )
            for channels, bit_depth in ((3, 8), (1, 1), (2, 5), (4, 12), (3, 16))
        },
        "prefilter": (
            "a prefilter, whose output reaches beyond the planes",
            lambda: create_sample_file((156, 117, 50, 11), 1, (600, -234, 79, -17)),
        ),
        "overflow": (
            "both infinities, NaN, and one that a sigmoid takes back",
            _create_overflow_file,
        ),
        "level-2": (
            "no tensors; a view and a value too wide for level 1",
            lambda: _write_file((1, 1, 1, 2049, 1), level_2_operations, []),
        ),
    }


def _get_container_vectors() -> Vectors:
    valid_file = invalid.VALID_FILE
    unused_tensor = SmallTensor(
        (2,), Transform.NONE, Uniform(1.0), Coder.PLAIN, invalid.SINGLE_PASS
    )
    meta = '{"unknown": ["é", 1], "unknown": ' + "[" * 63 + "]" * 63 + "}"
    unusual_file = (
        valid_file.replace_header(
            tensors=(*valid_file.header.tensors, unused_tensor), meta=meta, transfer=200
        )
        .replace_block(5, write_body(encode_literals(7, 4095)))
        .extend_program(ops.Embed(0, 2, 0.5, 1, 0))
        .replace_block(
            invalid.SECOND_PASS_SLOT,
            write_tile_block(
                1, encode_runs({1: -1, 9: 3}), invalid.EMPTY_STREAM, encode_literals(3), padding=127
            ),
        )
    )
    padded_descriptor = b"\x81\x80\x00" + valid_file.descriptor[1:]
    largest_index_file = valid_file.replace_tensor(1, codebook=Uniform(2.0**-24)).replace_block(
        invalid.WEIGHTS_SLOT, write_body(encode_runs({0: 1 << 24, 1: 1 << 23}))
    )
    return {
        "example": ("the file of the specification's example", example.create_example_file),
        "sound": ("the file that the invalid ones are made from", lambda: bytes(valid_file)),
        "skippable": (
            "unknown odd chunks, one of them empty",
            lambda: bytes(
                valid_file.prepend_chunk(Chunk(2, b"skip me", kind=1)).prepend_chunk(
                    Chunk(9999, b"", kind=255)
                )
            ),
        ),
        "any-order": (
            "chunks in reverse",
            lambda: bytes(replace(valid_file, chunks=valid_file.chunks[::-1])),
        ),
        "absent-block": (
            "a first pass that the index leaves out",
            lambda: bytes(
                valid_file.replace_block(invalid.FIRST_PASS_SLOT, None).replace_block(
                    invalid.SECOND_PASS_SLOT,
                    write_tile_block(
                        1, invalid.EMPTY_STREAM, encode_runs({0: 3}), encode_literals()
                    ),
                )
            ),
        ),
        "oddities": (
            "an unused tensor and operation, an unknown transfer, the deepest metadata, "
            "padding of ones, class 0 coding other classes' cells",
            lambda: bytes(unusual_file),
        ),
        "long-integer": (
            "a uint that is longer than it need be",
            lambda: assemble_file(zstandard.compress(padded_descriptor), valid_file.chunk_data),
        ),
        "largest-index": ("an index of 2^24", lambda: bytes(largest_index_file)),
    }


def get_vectors() -> Iterator[ValidVector]:
    """Yield the vectors. No file is built until its function is called."""
    vectors = (
        _get_container_vectors()
        | _get_coding_vectors()
        | _get_plane_range_vectors()
        | _get_operation_vectors()
        | _get_encoder_vectors()
        | {"lookup": ("a lookup, beyond each edge too; erf and softplus", _create_lookup_file)}
    )
    for name, (about, build_file) in vectors.items():
        yield ValidVector(name, about, build_file, has_every_request=name in RANDOM_ACCESS_VECTORS)
