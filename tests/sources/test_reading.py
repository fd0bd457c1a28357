import subprocess
import sys
from pathlib import Path

import lfnf

COPY_ARRAY = """
import sys
import numpy as np
import lfnf
lfnf.write(np.zeros((2, 2, 4, 4, 3), np.uint8), sys.argv[1])
lfnf.read(sys.argv[1])[...]
print(sorted({"PIL", "h5py", "imagecodecs", "simplejpeg", "tifffile"} & set(sys.modules)))
"""


def test_arrays_load_no_image_or_hdf5_library(tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-c", COPY_ARRAY, tmp_path / "a.npy"],
        cwd=Path(lfnf.__file__).parents[1],
        text=True,
    )
    assert output.strip() == "[]"
