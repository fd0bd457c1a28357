import numpy as np
import pytest

import lfnf
from lfnf.container.byte_sources import MemorySource
from lfnf.container.limits import Limits
from lfnf.container.reader import BlockReader
from lfnf.decoder.tensors import windows
from lfnf.metrics.access import compute_access_fractions


def read_index(data):
    return BlockReader(MemorySource(data), Limits(), partial=False).file_index


def measure_fraction(data, key):
    with lfnf.open(data) as field:
        field[key]
        return field.bytes_read / len(data)


def test_pixel_fraction_is_the_most_that_the_decoder_reads_in_one_phase(tiled_file, monkeypatch):
    monkeypatch.setattr(windows, "MIN_TWO_PHASE_FETCH_BYTES", np.inf)
    file_index = read_index(tiled_file.data)
    header, fractions = file_index.header, compute_access_fractions(file_index)
    output_windows = windows.OutputWindows(header, header.program.colour)

    def get_tiles(y, x):
        return frozenset(windows.get_tile_keys(output_windows.get_windows(((y, y), (x, x)))))

    def count_bytes(position):
        slots = {
            header.get_slot(tensor_index, tile_index) + pass_index
            for tensor_index, tile_index, last_pass in get_tiles(*position)
            for pass_index in range(last_pass + 1)
        }
        extents = filter(None, map(file_index.block_extents.get, slots))
        return sum(extent.stop - extent.start for extent in extents)

    ys = {get_tiles(y, 0): y for y in range(header.shape[2])}.values()
    xs = {get_tiles(0, x): x for x in range(header.shape[3])}.values()
    worst_position = max(((y, x) for y in ys for x in xs), key=count_bytes)
    assert fractions.pixel == pytest.approx(
        measure_fraction(tiled_file.data, (1, 2, *worst_position))
    )
    assert measure_fraction(tiled_file.data, (0, 0, 0, 0)) < fractions.pixel < fractions.view
    assert fractions.view == pytest.approx(measure_fraction(tiled_file.data, (1, 2)))
