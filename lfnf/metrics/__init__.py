"""Quality metrics. Each exported metric compares two 2-D planes on a scale of 0 to 255."""

from lfnf.metrics.edges import nice, nser
from lfnf.metrics.morphology import mw_psnr
from lfnf.metrics.planes import luma
from lfnf.metrics.similarity import epi_gmsd, gmsd, ssim

__all__ = ["epi_gmsd", "gmsd", "luma", "mw_psnr", "nice", "nser", "ssim"]
