"""The Gegenbauer recurrence in blocks of orders.

Evaluating one order at a time would take longer than the rest of a small network.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

ORDERS_PER_BLOCK = 16  # also the highest degree of a factor


def compute_gegenbauer_blocks(order_count: int, alpha: float) -> Iterator[NDArray[np.float64]]:
    """Yield a (2, orders in the block, terms) array for each block of orders from 1 on.

    Each order is a combination of the two orders that precede its block, the nearer one first. The
    array holds the two factors, which are polynomials, as Chebyshev coefficients: these are well
    conditioned from -1 to 1.
    """
    term_count = min(order_count, ORDERS_PER_BLOCK) + 1
    multiply_by_x = (np.eye(term_count, k=1) + np.eye(term_count, k=-1)) / 2
    multiply_by_x[0, 1] = 1
    for first_order in range(1, order_count + 1, ORDERS_PER_BLOCK):
        rows = [np.outer(factors, np.eye(term_count)[0]) for factors in ((0, 1), (1, 0))]
        for n in range(first_order, min(first_order + ORDERS_PER_BLOCK, order_count + 1)):
            previous_weight, second_previous_weight = (
                2 * (n + alpha - 1) / n,
                (n + 2 * alpha - 2) / n,
            )
            with np.errstate(all="ignore"):
                rows.append(
                    previous_weight * rows[-1] @ multiply_by_x - second_previous_weight * rows[-2]
                )
        yield np.stack(rows[2:], 1)
