"""From a quantised model to a file, with the size of each of its tensors."""

import json
from dataclasses import dataclass

from lfnf.common.indexing import has_alpha
from lfnf.container.header import Alpha, Header, Transfer
from lfnf.writer.bitstream import PassDivisors, write_bitstream
from lfnf.writer.pass_selection import read_back_index, write_file
from lfnf.writer.quantised_model import QuantisedModel


@dataclass(frozen=True)
class EncodedFile:
    data: bytes
    tensor_bytes: dict[str, int]  # of all blocks of each tensor, by name


def _create_header(model: QuantisedModel) -> Header:
    """Return the header without its tensors, codes and models."""
    field = model.field
    alpha = Alpha.STRAIGHT if has_alpha(field.shape[4]) else Alpha.NONE
    profile, transfer = field.meta.get("colour_profile"), Transfer.UNKNOWN
    if isinstance(profile, dict) and ("srgb" in profile or profile.get("gamma") == 1):
        transfer = Transfer.SRGB if "srgb" in profile else Transfer.LINEAR
    meta = json.dumps(field.meta, separators=(",", ":")) if field.meta else ""
    return Header(
        field.shape, field.bit_depth, transfer, alpha, model.rig, model.program, (), (), (), meta
    )


def write_model(model: QuantisedModel, is_draft: bool = False) -> EncodedFile:
    """A draft has the same pixels and a single pass, so it is quicker to write."""
    arguments = _create_header(model), list(model.tensors.values())
    data = write_bitstream(*arguments, PassDivisors()) if is_draft else write_file(*arguments)
    file_index = read_back_index(data)
    tensor_bytes = {
        name: sum(extent.stop - extent.start for extent in file_index.get_tensor_extents(index))
        for index, name in enumerate(model.tensors)
    }
    return EncodedFile(data, tensor_bytes)
