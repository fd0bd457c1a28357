"""The layered model in the form that the fitting kernels take."""

import numpy as np
import torch
from torch import Tensor

from lfnf.common.array_types import Ints
from lfnf.encoder.layered import model
from lfnf.encoder.layered.model import HeadParameters, PlaneFrame
from lfnf.encoder.training.pixel_grids import PixelGrids
from lfnf.kernels.fitting.layers import SceneRecord
from lfnf.kernels.fitting.sampling import Lattice
from lfnf.kernels.render.filters import pad_prefilter_taps
from lfnf.kernels.render.sampling import get_tap_knots
from lfnf.program.ops import TAP_UNIT

COLOUR_KNOTS = get_tap_knots(tuple(tap / TAP_UNIT for tap in model.COLOUR_TAPS))
PREFILTER_TAPS = pad_prefilter_taps([tap / TAP_UNIT for tap in model.COLOUR_PREFILTER])


def create_lattice_record(frame: PlaneFrame, spacing: int) -> Ints:
    top, left = frame.margin
    return np.array(Lattice(*frame.get_plane_shape(spacing), -top, -left, spacing))


def create_scene_record(
    frame: PlaneFrame, layer_count: int, component_count: int, grids: PixelGrids
) -> Ints:
    """The spacing of colour is `grids.shrink`."""
    scene = SceneRecord(layer_count, component_count, *frame.reach, *grids.size, grids.stride)
    spacings = model.FLOW_SPACING, model.COVERAGE_SPACING, grids.shrink
    return np.concatenate([scene, *(create_lattice_record(frame, each) for each in spacings)])


def flatten_head(head: HeadParameters) -> tuple[Ints, Tensor]:
    """Return the widths and the parameters of the dense layers, which include the input gains."""
    matrices = head.matrices[0] * head.input_gains.flatten(), *head.matrices[1:]
    widths = np.array([matrices[0].shape[1], *map(len, matrices)])
    pairs = zip(matrices, head.biases, strict=True)
    return widths, torch.cat([tensor.flatten() for pair in pairs for tensor in pair])
