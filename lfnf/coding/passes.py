"""Passes: successive refinements of a tensor's indices, from the largest divisor to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from lfnf.errors import require

MAX_PASSES = 8  # per tensor
MAX_DIVISOR_RATIO = 64  # between consecutive passes


@dataclass(frozen=True)
class PassPlan:
    """The header's record of one pass."""

    divisor: int  # after this pass, indices are known in multiples of this
    coding: int  # index into the header's `models`, or into its `codes` for a small tensor


def check_passes(plans: Sequence[PassPlan], coding_count: int) -> None:
    """Raise MalformedError unless the divisors are nested and each coding is below `coding_count`.

    `plans` are the passes of one tensor, in order.
    """
    divisors = [plan.divisor for plan in plans]
    require(1 <= len(divisors) <= MAX_PASSES and divisors[-1] == 1, "the last divisor is 1")
    is_nested = min(divisors) == 1 and all(
        coarse % fine == 0 and fine < coarse <= MAX_DIVISOR_RATIO * fine
        for coarse, fine in pairwise(divisors)
    )
    require(is_nested, "each divisor is 2 to 64 times the next")
    require(all(plan.coding < coding_count for plan in plans), "a pass's code or model exists")
