"""A mock decoder that injects one defect: `faulty_decoder.py DEFECT INPUT OUTPUT`."""

import os
import sys
import time
from pathlib import Path

defect, input_path, output_path = sys.argv[1:]
vector_directory = Path(__file__).parents[2] / "lfnf/conformance/vectors"
is_valid = Path(input_path).read_bytes() == (vector_directory / "layered.lfnf").read_bytes()
if defect == "hang":
    time.sleep(60)
if defect == "crash":
    os.abort()
if defect == "exception":
    print("first line\n\x1b[2Jsecond line", *["filler"] * 100, sep="\n", file=sys.stderr)
    raise ValueError("last line")
if defect == "endless-log":
    sys.exit("start" + "x" * (2 << 20) + "end")
if defect in ("rejects-all", "above-level") or (not is_valid and defect != "accepts-all"):
    sys.exit(3 if defect == "above-level" else 65)
if defect == "no-output":
    sys.exit()

import numpy as np  # noqa: E402  # only now, as it takes most of the time

expected = np.load(vector_directory / "layered.npz")["whole"]
with_nan, with_pixel_error = expected / 255, expected.copy()
with_nan[2, 1, 0, 3, 1] = np.nan
with_pixel_error[0, 0, 0, 0, 0] ^= 2
with_pixel_error[1, 3, 20, 7, 2] ^= 4
outputs = {
    "none": expected,
    "floats": expected / 255,
    "accepts-all": expected,
    "nan": with_nan,
    "two-pixels": with_pixel_error,
    "rounds-down": expected - (np.indices(expected.shape).sum(0) % 2) * (expected > 0),
    "swapped-axes": expected.swapaxes(0, 1),
    "swapped-and-reshaped": expected.swapaxes(0, 1).reshape(expected.shape),
    "mirrored": expected[:, ::-1],
    "half-pixel": (
        expected / 255 + np.concatenate([expected[..., 1:, :], expected[..., -1:, :]], 3) / 255
    )
    / 2,
    "swapped-channels": expected[..., ::-1],
}
np.save(output_path, outputs[defect])
