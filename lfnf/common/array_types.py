"""Type aliases for arrays and their shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Shape = tuple[int, int, int, int, int]  # of a light field: rows, cols, height, width, channels
