import io
from dataclasses import replace

import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.writer.bitstream import PassDivisors, write_bitstream
from spec import plain
from tests import synthetic


class CountingFile(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        data = super().read(size)
        self.bytes_read += len(data)
        return data


@pytest.fixture(scope="module")
def expected_view(tiled_file):
    return (
        tiled_file.compute_expected(synthetic.get_view_rays(tiled_file.shape, 2, 3)).reshape(
            tiled_file.shape[2:]
        )
        * 255
    )


def test_tiled_view_is_correct_for_any_cache_size_and_thread_count(
    tiled_file, expected_view, backend
):
    for options in ({}, {"cache_bytes": 0, "threads": 1}, {"cache_bytes": 500_000, "threads": 3}):
        field = lfnf.open(tiled_file.data, backend=backend, **options)
        np.testing.assert_allclose(field[2, 3], expected_view, atol=0.7)
        assert field.bytes_cached <= options.get("cache_bytes", np.inf)


def test_open_reads_only_the_header_and_a_pixel_reads_few_blocks(tiled_file):
    file = CountingFile(tiled_file.data)
    field = lfnf.open(file)
    assert field.bytes_read == file.bytes_read == field.info().header_bytes
    field[0, 0, 20, 20]
    assert (
        field.info().header_bytes < field.bytes_read == file.bytes_read < len(tiled_file.data) / 4
    )
    initial_bytes_read = file.bytes_read
    field[2, 1, 21, 22]
    assert file.bytes_read == initial_bytes_read


def test_region_decodes_correctly_from_a_subset_of_blocks(tiled_file, expected_view, backend):
    rng = np.random.default_rng(0)
    for _ in range(12):
        y, x = rng.integers(0, 385), rng.integers(0, 505)
        field = lfnf.open(tiled_file.data, backend=backend)
        np.testing.assert_allclose(
            field[2, 3, y : y + 15, x : x + 15], expected_view[y : y + 15, x : x + 15], atol=0.7
        )
        assert field.bytes_read < len(tiled_file.data) * 0.7


def test_single_pixels_are_correct_before_and_after_prefetch(tiled_file, expected_view, backend):
    field = lfnf.open(tiled_file.data, backend=backend)
    for _ in range(2):
        for y, x in np.random.default_rng(0).integers((400, 520), size=(40, 2)):
            np.testing.assert_allclose(field[2, 3, y, x], expected_view[y, x], atol=0.8)
        field.prefetch()


@pytest.mark.parametrize("is_integer", [True, False])
@pytest.mark.parametrize(("ray_count", "cache_bytes"), [(20_000, 1 << 28), (400, 0)])
def test_scattered_rays_of_a_tiled_file_match_expected_pixels(
    tiled_file, is_integer, ray_count, cache_bytes, backend
):
    rng = np.random.default_rng(0)
    rays = synthetic.create_random_rays(rng, tiled_file.shape, ray_count, is_integer)
    rays[::2, :2] = rays[0, :2]  # half of them share a view
    np.testing.assert_allclose(
        lfnf.open(tiled_file.data, backend=backend, cache_bytes=cache_bytes).pixels(rays),
        tiled_file.compute_expected(rays) * 255,
        atol=0.8,
    )


def test_prefetched_selection_needs_no_further_read(tiled_file, backend):
    field = lfnf.open(tiled_file.data, backend=backend)
    field.prefetch(np.s_[:, :, 100:150, 200:260])
    initial_bytes_read = field.bytes_read
    field[1, :, 100:150, 200:260], field[0, 0, 149, 259]
    assert field.info().header_bytes < initial_bytes_read == field.bytes_read < len(tiled_file.data)


def test_verify_detects_corruption_in_the_last_block(tiled_file):
    lfnf.open(tiled_file.data).verify()
    field = lfnf.open(tiled_file.data[:-1] + bytes([tiled_file.data[-1] ^ 1]))
    with pytest.raises(errors.CorruptError, match="checksum"):
        field.verify()


def test_quality_rises_as_bytes_arrive(tiled_file, expected_view, backend):
    decoder, chunk_bytes, mean_squared_errors = (
        lfnf.IncrementalDecoder(backend=backend),
        len(tiled_file.data) // 8 + 1,
        [],
    )
    assert not decoder.feed(tiled_file.data[:10])
    with pytest.raises(errors.CorruptError, match="not arrived"):
        _ = decoder.light_field
    for start in range(10, len(tiled_file.data), chunk_bytes):
        assert not decoder.complete
        assert decoder.feed(tiled_file.data[start : start + chunk_bytes])
        image = decoder.light_field[2, 3]
        np.testing.assert_array_equal(
            image,
            lfnf.open(tiled_file.data[: start + chunk_bytes], backend=backend, partial=True)[2, 3],
        )
        decoder.light_field.prefetch()
        np.testing.assert_allclose(decoder.light_field[2, 3, 200, 300], image[200, 300], atol=1)
        mean_squared_errors.append(np.mean((image - expected_view) ** 2))
    assert decoder.complete
    assert (np.diff(mean_squared_errors) < 0).all()
    assert mean_squared_errors[-1] < 0.1


def test_tables_are_refined_as_their_passes_arrive(backend):
    synthetic_file = synthetic.create_layered_file(np.random.default_rng(0), (2, 3, 20, 24, 3), 0.1)
    tensors = [
        replace(tensor, is_required=False) if index == 3 else tensor
        for index, tensor in enumerate(synthetic_file.tensors)
    ]
    header = lfnf.open(synthetic_file.data, backend=backend)._header
    data = write_bitstream(header, tensors, PassDivisors(colour=(2, 1), tables=(64 * 64, 64, 1)))
    stops = [extent.stop for extent in lfnf.open(data)._reader.file_index.get_tensor_extents(3)]
    rays = synthetic.create_random_rays(np.random.default_rng(0), synthetic_file.shape, 400)
    decoder, renders, start = lfnf.IncrementalDecoder(backend=backend), [], 0
    for stop in (stops[1] - 1, stops[1], stops[2], len(data)):
        assert decoder.feed(data[start:stop])
        field, start = decoder.light_field, stop
        reference = plain.decode(data[:stop], partial=True)
        renders.append(field.pixels(rays, dtype=np.float32))
        np.testing.assert_allclose(renders[-1], reference.colours(rays), atol=1e-3)
        expected = reference.colours(synthetic.get_view_rays(synthetic_file.shape, 0.5, 1.5))
        np.testing.assert_allclose(field.view(0.5, 1.5).reshape(-1, 3), 255 * expected, atol=0.7)
    assert np.abs(renders[1] - renders[0]).max() > 0.01
    np.testing.assert_allclose(renders[-1], synthetic_file.compute_expected(rays), atol=1e-3)


def test_cached_tiles_survive_the_arrival_of_a_finer_table():
    synthetic_file = synthetic.create_layered_file(np.random.default_rng(0), (2, 3, 20, 24, 3), 0.1)
    tensors = list(synthetic_file.tensors)
    tensors[3] = replace(tensors[3], is_required=False)
    header = lfnf.open(synthetic_file.data)._header
    data = write_bitstream(header, tensors, PassDivisors(colour=(2, 1), tables=(64 * 64, 64, 1)))
    stop = lfnf.open(data)._reader.file_index.get_tensor_extents(3)[1].stop
    decoder = lfnf.IncrementalDecoder()
    decoder.feed(data[: stop - 1])
    decoder.light_field.prefetch(pixels=False)
    cached_bytes = decoder.light_field.bytes_cached
    decoder.feed(data[stop - 1 : stop])
    assert decoder.light_field.bytes_cached == cached_bytes > 0
    expected = lfnf.open(data[:stop], partial=True)[1, 2]
    np.testing.assert_array_equal(decoder.light_field[1, 2], expected)


def test_prefix_without_geometry_reports_the_required_bytes(tiled_file):
    required_bytes = lfnf.open(tiled_file.data).info().required_bytes
    assert lfnf.open(tiled_file.data[:required_bytes], partial=True)[0, 0].shape == (400, 520, 3)
    with pytest.raises(errors.CorruptError, match=f"{required_bytes:,} are needed"):
        lfnf.open(tiled_file.data[: required_bytes - 1], partial=True)[0, 0]


def test_two_phase_fetch_reads_fewer_bytes(tiled_file, monkeypatch, backend):
    long_reach_ops = [
        replace(op, reach=(99, 99)) if index == 2 else op
        for index, op in enumerate(tiled_file.program.ops)
    ]
    synthetic_file = replace(
        tiled_file, program=replace(tiled_file.program, ops=tuple(long_reach_ops))
    )

    def measure_bytes_read(threshold):
        monkeypatch.setattr("lfnf.decoder.tensors.windows.MIN_TWO_PHASE_FETCH_BYTES", threshold)
        field = lfnf.open(synthetic_file.data, backend=backend)
        np.testing.assert_allclose(field[2, 3, 200, 250], expected, atol=0.8)
        return field.bytes_read

    [expected] = 255 * synthetic_file.compute_expected([[2, 3, 200, 250]])
    assert measure_bytes_read(0) < 0.8 * measure_bytes_read(np.inf)
