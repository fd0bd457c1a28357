import numpy as np
import pytest

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern


def test_pgx_components_require_a_matrix(tmp_path):
    rgb = create_pattern(2, 3) / 255
    luma = rgb @ [0.2126, 0.7152, 0.0722]
    blue, red = (rgb[..., 2] - luma) / 1.8556, (rgb[..., 0] - luma) / 1.5748
    for index, plane in enumerate((64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red)):
        (tmp_path / str(index)).mkdir()
        for row, col in np.ndindex(2, 3):
            data = b"PG ML +10 7 5\n" + plane[row, col].round().astype(">u2").tobytes()
            (tmp_path / f"{index}/{col:03}_{row:03}.pgx").write_bytes(data)
    with pytest.raises(errors.SourceError, match="--matrix"):
        lfnf.read(tmp_path)
    np.testing.assert_allclose(lfnf.read(tmp_path, matrix="bt709-limited"), 1023 * rgb, atol=2)
