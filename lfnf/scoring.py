"""`lfnf.score`: the quality of a light field against a reference."""

import os
from collections.abc import Sequence

from numpy.typing import ArrayLike

from lfnf.common.indexing import ArrayLikeField
from lfnf.common.progress import ProgressCallback
from lfnf.errors import ArgumentError
from lfnf.metrics.comparison import compare_fields
from lfnf.metrics.registry import DEFAULT_METRICS, METRICS
from lfnf.metrics.scores import Scores
from lfnf.sources import Source, read
from lfnf.sources.reading import read_argument


def parse_metric_names(metrics: str | Sequence[str]) -> list[str]:
    """Return the distinct names in `metrics`: "all", a comma-separated string or a sequence.

    Raises `ArgumentError` if there is no name, or an unknown one.
    """
    names = metrics.split(",") if isinstance(metrics, str) else list(metrics)
    if names == ["all"]:
        return list(METRICS)
    if not names or set(names) - set(METRICS):
        raise ArgumentError(f"metrics must be all, or any of {', '.join(METRICS)}; not {metrics!r}")
    return list(dict.fromkeys(names))


def score(
    reference: str | os.PathLike[str] | ArrayLikeField | ArrayLike,
    test: str | os.PathLike[str] | ArrayLikeField | ArrayLike,
    *,
    metrics: str | Sequence[str] = DEFAULT_METRICS,
    occluded: bool = False,
    progress: ProgressCallback | None = None,
) -> Scores:
    """Score the views and EPIs of `test` against those of `reference`.

    Each is a path, a URL, a `Source`, a `LightField` or a (rows, cols, height, width, channels)
    array. Their bit depths may differ, and either may lack alpha.

    `metrics` is "all", or names among psnr, psnr-ycbcr, ssim, gmsd, nice, nice-sobel, nice-prewitt,
    mw-psnr and nser. `occluded` scores only the quarter of the EPIs with the strongest occlusions.
    `progress` is called with the completed and the total pixel count.

    Raises `ArgumentError` for an unknown metric, `SourceError` if the shapes do not match, and the
    exceptions of `lfnf.read`.
    """
    metric_names = parse_metric_names(metrics)
    # Views that are out of place in `test` are damage to measure.
    test_source = test if isinstance(test, Source) else read(test, check=False)
    return compare_fields(read_argument(reference), test_source, metric_names, occluded, progress)
