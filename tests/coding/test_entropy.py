import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

from lfnf.coding import run_length, small_tensors, tiles
from lfnf.coding.contexts import NO_COEFFICIENTS, Coefficients, TileShape
from lfnf.coding.huffman import Code
from lfnf.errors import MalformedError


def test_canonical_code_words_match_the_deflate_example():
    code = Code((bytes([3, 3, 3, 3, 3, 2, 4, 4]),))  # RFC 1951, section 3.2.2
    assert code.words[:8].tolist() == [0b010, 0b011, 0b100, 0b101, 0b110, 0b00, 0b1110, 0b1111]


def test_overlapping_code_words_are_rejected():
    with pytest.raises(MalformedError, match="overlap"):
        Code((bytes([1, 1, 2]),)).check()


@given(st.dictionaries(st.integers(0, 2**31), st.integers(-(2**24), 2**24).filter(bool)))
def test_sparse_sequence_round_trips_through_a_block(entries):
    positions = np.array(sorted(entries), np.int64)
    values = np.array([entries[p] for p in sorted(entries)], np.int64)
    symbols = run_length.Symbols.from_runs(run_length.SparseStream(positions, values))
    codes = [Code.from_symbols(symbols.symbols)]
    _, decoded_positions, decoded_values = run_length.read_runs(
        [run_length.read_block(run_length.write_block([symbols], codes), codes)], 1
    )
    assert dict(zip(decoded_positions.tolist(), decoded_values.tolist(), strict=True)) == entries


@pytest.mark.parametrize("density", [0.002, 0.05, 0.5])
def test_run_length_coding_is_within_three_percent_of_the_entropy(density):
    rng = np.random.default_rng(0)
    sequence = (rng.random(400_000) < density) * rng.choice([-1, 1], 400_000)
    fraction = np.count_nonzero(sequence) / len(sequence)
    entropy = (
        len(sequence)
        * (fraction - fraction * np.log2(fraction) - (1 - fraction) * np.log2(1 - fraction))
        / 8
    )
    symbols = run_length.Symbols.from_runs(run_length.SparseStream.from_dense(sequence))
    assert (
        entropy * 0.99
        < len(run_length.write_block([symbols], [Code.from_symbols(symbols.symbols)]))
        < entropy * 1.03
    )


@given(
    size=st.tuples(st.integers(1, 19), st.integers(1, 19)),
    levels=st.integers(1, 4),
    planes=st.sampled_from([1, 3, 20, 140]),
    divisors=st.sampled_from([(1,), (3, 1), (10, 2, 1)]),
    thresholds=st.sets(st.integers(1, 31), max_size=5).map(sorted),
    density=st.sampled_from([0.003, 0.1, 0.9]),
)
def test_tiles_round_trip_after_each_pass(size, levels, planes, divisors, thresholds, density):
    rng, shape = np.random.default_rng(0), TileShape(size, levels, has_low_band=True)
    dense = np.round(rng.laplace(0, 6, (3, planes, size[0] * size[1]))).astype(np.int64)
    dense *= rng.random(dense.shape) < density
    decoded, plane_counts = NO_COEFFICIENTS, np.full(3, planes)
    for index, divisor in enumerate(divisors):
        ratio = divisors[index - 1] // divisor if index else None
        expected = np.abs(dense) // divisor * np.sign(dense)
        encoder = tiles.PassEncoder(
            shape, 3, Coefficients(*np.nonzero(expected), expected[expected != 0]), ratio
        )
        tile_streams = encoder.encode_symbols(thresholds)
        codes = [
            Code.from_symbols(np.concatenate([stream.symbols for stream in column]))
            for column in zip(*tile_streams, strict=True)
        ]
        model = tiles.Model(tuple(thresholds), tuple(codes))
        blocks = [
            tiles.write_block(int(in_use), streams, model)
            for in_use, streams in zip(encoder.in_use, tile_streams, strict=True)
        ]
        first_tile = tiles.read_pass(
            shape, plane_counts[:1], blocks[:1], model, decoded[decoded.tile_indices == 0], ratio
        )
        decoded = tiles.read_pass(shape, plane_counts, blocks, model, decoded, ratio)
        for coefficients, tile_count in ((decoded, 3), (first_tile, 1)):
            result = np.zeros_like(dense[:tile_count])
            result[
                coefficients.tile_indices, coefficients.plane_indices, coefficients.positions
            ] = coefficients.values
            np.testing.assert_array_equal(result, expected[:tile_count])


def test_apply_dct_matches_the_orthonormal_dct():
    table = np.random.default_rng(0).standard_normal((2, 1, 5, 4))
    expected = scipy.fft.dctn(table, axes=(2, 3), norm="ortho")
    np.testing.assert_allclose(small_tensors.apply_dct(table), expected, atol=1e-12)
