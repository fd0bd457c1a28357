"""A file's shaders, the layout of their textures, and the tensors that fill those."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from lfnf.coding import small_tensors, wavelet
from lfnf.coding.codebooks import Uniform
from lfnf.coding.plane_tensors import FilteredPlaneTensor
from lfnf.common.worker_pool import WorkerPool
from lfnf.container.header import Header
from lfnf.container.reader import BlockReader
from lfnf.decoder.backends.onnx.tile_decoder import ArrayTileDecoder, load_coefficients
from lfnf.decoder.cache import Cache, CachePartition
from lfnf.decoder.export.webgl import payload
from lfnf.decoder.export.webgl.glsl import count_texels
from lfnf.decoder.export.webgl.lowering import lower_output
from lfnf.decoder.export.webgl.resources import (
    TEXTURE_ROW_TEXELS,
    ShaderResources,
    check_shader_limit,
)
from lfnf.decoder.tensors.tile_store import TileStore

MAX_MULTIPLY_ADDS = 1 << 18  # for one ray, apart from mixing; a view then takes a GPU about 1 s
MAX_TEXTURE_EDGE = 8192  # texels; most phones support this
MAX_TEXTURE_BYTES = 2 << 30  # in all the textures of views and planes
MAX_ARRAY_TEXELS = TEXTURE_ROW_TEXELS * MAX_TEXTURE_EDGE
TEXEL_BYTES = 16
VIEW_TEXTURE_COUNT = 3  # two for the sum over an aperture, and the result
TEXTURES_PER_MIXTURE = 4  # the result, and the intermediate ones of all levels

type JsonObject = dict[str, Any]
type EncodedTensor = tuple[JsonObject, list[bytes]]  # its record and its streams


@dataclass(frozen=True)
class ShaderScene:
    """The input of the page's `renderer.js`. `streams` follow the order of the tensors' records."""

    manifest: JsonObject
    streams: list[bytes]


def _count_shader_multiply_adds(header: Header) -> int:
    """Return the largest work of an output for one ray. Planes are mixed once for a view."""
    program, context = header.program, header.shape_context
    return max(
        sum(program.ops[index].count_multiply_adds(context) for index in indices)
        - sum(op.count_multiply_adds(context) for op in program.get_sample_ops(output))
        for output in (program.colour, program.disparity)
        if output is not None and (indices := program.get_dependency_indices(output))
    )


def _check_texture_limits(header: Header, resources: ShaderResources) -> None:
    mixtures = [texture.mixture for texture in resources.plane_textures]
    tensors = [header.plane_tensors[op.planes] for op in mixtures]
    paddings = [2 * max(len(op.prefilter) - 1, 0) for op in mixtures]
    edges = [max(t.shape[1:]) + padding for t, padding in zip(tensors, paddings, strict=True)]
    filtered = {tensor for tensor in tensors if isinstance(tensor, FilteredPlaneTensor)}
    edges += [max(tensor.shape[1:]) + 2 * tensor.filter.reach for tensor in filtered]
    max_edge = max(*header.shape[2:4], *edges)
    check_shader_limit("samples along an edge of a view or plane", max_edge, MAX_TEXTURE_EDGE)
    texel_count = VIEW_TEXTURE_COUNT * math.prod(header.shape[2:4])
    texel_count += TEXTURES_PER_MIXTURE * sum(math.prod(tensor.shape[1:]) for tensor in tensors)
    for tensor in filtered:  # each convolution's results, and its partial sums
        count = sum(count_texels(each.outputs) + 2 for each in tensor.filter.convolutions)
        texel_count += count * math.prod(tensor.shape[1:])
    check_shader_limit("bytes of textures", TEXEL_BYTES * texel_count, MAX_TEXTURE_BYTES)
    check_shader_limit("texels of weights", resources.constant_texel_count, MAX_ARRAY_TEXELS)
    for shapes in map(payload.get_level_shapes, tensors):
        sample_count = sum(map(math.prod, shapes))
        check_shader_limit("samples in the levels of a plane", sample_count, MAX_ARRAY_TEXELS - 1)


def _encode_plane_tensor(tile_store: TileStore, tensor_index: int) -> EncodedTensor:
    tensor = tile_store.header.plane_tensors[tensor_index]
    coefficients = load_coefficients(tile_store, tensor_index)
    check_shader_limit("coefficients in a tensor", len(coefficients[0]), MAX_ARRAY_TEXELS)
    record = {"sliceCount": tensor.shape[0], "levelShapes": payload.get_level_shapes(tensor)}
    return record, payload.encode_coefficients(tensor, *coefficients)


def _encode_small_tensor(reader: BlockReader, tensor_index: int) -> EncodedTensor:
    """Encode the values before the inverse DCT, which are sparse and have few magnitudes."""
    header, tensor = reader.header, reader.header.small_tensors[tensor_index]
    slots = list(takewhile(reader.has_block, header.get_slots(tensor_index)))
    blocks = reader.read_blocks(slots)
    indices = small_tensors.read_indices(tensor, header.codes, [blocks[slot] for slot in slots])
    has_slice_steps = isinstance(tensor.codebook, Uniform) and any(tensor.codebook.finer)
    slice_count = tensor.shape[0] if has_slice_steps else 1
    is_spectrum = tensor.transform == small_tensors.Transform.DCT
    record = {"sliceCount": slice_count, "shape": tensor.shape, "isSpectrum": is_spectrum}
    return record, payload.encode_dense_array(tensor.codebook.dequantise(indices), slice_count)


def _encode_tensors(
    reader: BlockReader, tile_store: TileStore, resources: ShaderResources
) -> dict[int, EncodedTensor]:
    """Return, by index, the tensors that the page reads."""
    header, mixtures = reader.header, [texture.mixture for texture in resources.plane_textures]
    indices = {*resources.constant_offsets, *resources.table_offsets}
    indices |= {index for op in mixtures for index in (op.planes, op.weights)}
    if header.rig is not None:
        indices.add(header.rig.positions)

    def encode_tensor(index: int) -> EncodedTensor:
        if index in header.plane_tensors:
            return _encode_plane_tensor(tile_store, index)
        if index in header.small_tensors:
            return _encode_small_tensor(reader, index)
        matrix = resources.matrices[~index]
        return {"sliceCount": 1, "shape": matrix.shape}, payload.encode_dense_array(matrix, 1)

    return {index: encode_tensor(index) for index in sorted(indices)}


def _add_filter(
    tensor: FilteredPlaneTensor, tile_store: TileStore, resources: ShaderResources
) -> list[JsonObject]:
    """Return the record of each convolution, whose matrix has its weights and then its bias."""
    records = []
    parameters = tile_store.get_small_tensors()[tensor.parameters]
    for weights, biases in tensor.filter.unpack_parameters(parameters):
        inputs, edge, _, outputs = weights.shape
        offset = resources.add_matrix(
            np.nan_to_num(np.vstack([weights.reshape(-1, outputs), biases]).T)
        )
        records.append(
            {"inputs": inputs, "outputs": outputs, "radius": edge // 2, "offset": offset}
        )
    return records


def export_scene(reader: BlockReader, pool: WorkerPool) -> ShaderScene:
    """Return the file of `reader` for WebGL2. Raises `LimitError` if it is too large."""
    header, resources = reader.header, ShaderResources()
    multiply_add_count = _count_shader_multiply_adds(header)
    check_shader_limit("multiply-adds for each pixel", multiply_add_count, MAX_MULTIPLY_ADDS)
    tile_store = TileStore(reader, CachePartition(Cache()), ArrayTileDecoder(header, pool))
    outputs = {"colour": header.program.colour, "disparity": header.program.disparity}
    shaders = {
        name: lower_output(header.program, output, tile_store.get_small_tensors(), resources)
        for name, output in outputs.items()
        if output is not None
    }
    sampled_indices = {texture.mixture.planes for texture in resources.plane_textures}
    filters = {
        index: _add_filter(tensor, tile_store, resources)
        for index, tensor in header.filtered_tensors.items()
        if index in sampled_indices
    }
    _check_texture_limits(header, resources)
    tensors = _encode_tensors(reader, tile_store, resources)
    manifest = {
        "shaders": {
            name: {"source": shader.source, "planeTextures": shader.plane_texture_indices}
            for name, shader in shaders.items()
        },
        "planeTextures": [
            {
                "planes": texture.mixture.planes,
                "weights": texture.mixture.weights,
                "firstChannel": texture.first_channel,
                "spacing": texture.mixture.spacing,
                "prefilter": texture.mixture.filter_stages[0],
            }
            for texture in resources.plane_textures
        ],
        "filters": filters,
        "tensors": [record | {"index": index} for index, (record, _) in tensors.items()],
        "constantOffsets": resources.constant_offsets,
        "constantTexelCount": resources.constant_texel_count,
        "tableOffsets": resources.table_offsets,
        "tableTexelCount": resources.table_texel_count,
        "cameraPositions": header.rig and header.rig.positions,
        "synthesisTaps": [wavelet.SYNTHESIS_LOW, wavelet.SYNTHESIS_HIGH],
        "multiplyAddCount": multiply_add_count,
    }
    return ShaderScene(manifest, [stream for _, streams in tensors.values() for stream in streams])
