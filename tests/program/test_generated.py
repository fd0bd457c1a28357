"""Random valid files, decoded by the package and by the specification's reference decoder."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import lfnf
from spec import plain
from tests.generated import assert_field_matches, draw_file


@given(draw_file(), st.floats(0, 1))
def test_every_rendering_path_matches_the_reference_decoder(data, fraction):
    info, rng = lfnf.open(data).info(), np.random.default_rng(0)
    data = data[
        : round(info.required_bytes + min(2 * fraction, 1) * (len(data) - info.required_bytes))
    ]
    expected = plain.decode(data, partial=True)
    assert info.level == expected.level
    for backend in ("jit", "onnx"):
        assert_field_matches(
            lfnf.open(data, partial=True, threads=1, backend=backend), expected, rng
        )
