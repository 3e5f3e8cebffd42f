"""Serial and compensated sums on the CPU, in any float format.

Each addition is made in float64 and rounded again. Since float64 has over twice the digits of the
narrower formats, that is the same as rounding once.
"""

import numba
import numpy as np

from workbench.formats import EXPONENT_BITS, Array, FloatFormat, as_plain
from workbench.kernels.orders import Loop, Totals

_Grid = tuple[float, float, float, float, float]


def add_in_turn(rows: Array, loop: Loop) -> Totals:
    target = loop.accumulate
    assert isinstance(target, FloatFormat)
    rounder = 0.0 if target.bits == 64 else 1.5 * 2.0 ** (53 - target.precision)
    flushed_below = target.smallest_normal * loop.flushes
    grid = (rounder, target.smallest_normal, target.largest, target.overflow, flushed_below)
    epsilon, compensates = 2.0 ** (1 - target.precision), loop.style == "compensated"
    values, stalled = _add(as_plain(rows), grid, epsilon, compensates, loop.keeps_all)
    with np.errstate(all="ignore"):
        return Totals(values.astype(target.dtype), stalled)


@numba.njit(inline="always")
def _rounded(value: float, grid: _Grid) -> float:
    rounder, smallest_normal, largest, overflow, flushed_below = grid
    size = abs(value)
    if rounder:
        binade = np.int64(np.float64(size).view(np.int64) & EXPONENT_BITS).view(np.float64)
        shift = min(max(binade, smallest_normal), 2 * largest) * rounder
        size = (size + shift) - shift
    size = overflow if size > largest else size
    return np.copysign(0.0 if size < flushed_below else size, value)


@numba.njit(cache=True, nogil=True)
def _add(
    rows: Array, grid: _Grid, epsilon: float, compensates: bool, keeps_all: bool
) -> tuple[Array, Array]:
    shape = (len(rows), rows.shape[1] if keeps_all else 1)
    totals, stalls = np.empty(shape), np.zeros(shape, np.bool_)
    for n in range(len(rows)):
        total, excess, lost, stalled = np.float64(rows[n, 0]), 0.0, 0.0, False
        totals[n, 0] = total
        for k in range(1, rows.shape[1]):
            term = _rounded(np.float64(rows[n, k]), grid) if grid[-1] else np.float64(rows[n, k])
            added = _rounded(term - excess, grid) if compensates else term
            new, new_excess = _rounded(total + added, grid), 0.0
            if compensates:
                new_excess = _rounded(_rounded(new - total, grid) - added, grid)
            lost = lost + term if new == total and new_excess == excess else 0.0
            stalled = stalled or bool(abs(lost) > epsilon * abs(total))
            total, excess = new, new_excess
            totals[n, k * keeps_all], stalls[n, k * keeps_all] = total, stalled
    return totals, stalls
