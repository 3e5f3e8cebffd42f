"""Rounding float64 estimates to a format, and telling which of them are too close to call."""

import numba
import numpy as np

from workbench.formats import EXPONENT_BITS, VANISHING, Array, FloatFormat
from workbench.metrics import Truth

# A settled estimate is within this share of both the exact value and its ULP.
_ACCURACY = 2.0**-20
# An enclosure may be off by this share of a ULP, and of the exact value.
_BOUND_IN_ULPS, _BOUND_RELATIVE = 2.0**-10, 2.0**-32
# Below this, a tail that underflowed in float64 could be off by a noticeable part of a ULP.
_SMALLEST_SAFE_ULP = 2.0**-1040
_LARGEST_FLOAT64 = float(np.finfo(np.float64).max)


def settle(
    heads: Array | None,
    tails: Array,
    margin: float,
    target: FloatFormat,
    truth: Truth,
    bounds: Array | None = None,
) -> Array:
    """Round `heads + tails` into `truth`, and return the rows that `margin` leaves in doubt.

    Without heads, the tails are a screen's values, whose zeros are in doubt too. `bounds` are
    absolute errors, on top of the margin.
    """
    doubtful = np.empty(len(tails), np.bool_)
    grid = (2.0 ** (1 - target.precision), target.smallest_normal, 2.0**target.emax)
    ends = (target.largest, target.overflow, -0.0 if target.has_negative_zero else 0.0)
    _settle(heads, tails, bounds, margin, grid, ends, *truth, doubtful)
    return np.flatnonzero(doubtful)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _settle(
    heads: Array | None,
    tails: Array,
    bounds: Array | None,
    margin: float,
    grid: tuple[float, float, float],
    ends: tuple[float, float, float],
    exacts: Array,
    references: Array,
    residuals: Array,
    ulps: Array,
    doubtful: Array,
) -> None:
    epsilon, smallest_normal, top_binade = grid
    largest, overflow, negative_zero = ends
    # `&` and `|` in place of `and` and `or` leave no branch, so that the loop is vectorised.
    for i in range(len(tails)):
        tail = tails[i]
        if heads is None:
            total, low, is_exact = tail, 0.0, False
        else:
            head, is_exact = heads[i], tail == 0
            total = head if is_exact else head + tail
            low = (head - (total - (total - head))) + (tail - (total - head))

        # The estimate's magnitude is `size + outward`, without rounding.
        sign, size = np.copysign(1.0, total), abs(total)
        outward = low * sign
        binade = np.int64(np.float64(size).view(np.int64) & EXPONENT_BITS).view(np.float64)
        binade = binade / 2 if (size == binade) & (outward < 0) else binade
        ulp = min(max(binade, smallest_normal), top_binade) * epsilon

        scaled = size / ulp
        steps = np.rint(scaled)
        part = scaled - steps
        past_midpoint = ((part == 0.5) & (outward > 0)) | ((part == -0.5) & (outward < 0))
        steps = steps + 2 * part if past_midpoint else steps
        part = -part if past_midpoint else part

        rounded = steps * ulp
        is_finite = rounded <= largest
        reference = sign * (overflow if rounded > largest else rounded)
        references[i] = reference + negative_zero  # turns -0 to +0 where the format has no -0
        ulps[i] = ulp

        has_vanished = (size == VANISHING) & (not is_exact)
        exacts[i] = sign * 0.0 if has_vanished else total
        beyond = outward / ulp if abs(outward) > VANISHING else 0.0
        residual = VANISHING if has_vanished & (steps == 0) else part + beyond
        residuals[i] = sign * residual if is_finite else 0.0

        # Every comparison with NaN is false, so an estimate that is not known stays in doubt.
        doubt = margin * min(abs(tail), _LARGEST_FLOAT64)
        is_accurate = doubt <= _ACCURACY * min(ulp, size)
        if bounds is not None:
            is_exact &= bounds[i] == 0
            doubt += bounds[i]
            is_accurate = doubt <= min(_BOUND_IN_ULPS * ulp, _BOUND_RELATIVE * size)
        toward_midpoint = abs(outward) if part == 0 else outward if part > 0 else -outward
        to_midpoint = abs((0.5 - abs(part)) * ulp - toward_midpoint)
        to_power_of_two = min(abs(size - binade + outward), abs(2 * binade - size - outward))
        is_clear = (to_midpoint >= doubt) & (
            (to_power_of_two >= doubt) | (size < 1.5 * smallest_normal)
        )
        is_accurate &= (size > 0) & ((ulp > _SMALLEST_SAFE_ULP) | (margin == 0))
        overflows = size - doubt > 2 * top_binade
        doubtful[i] = not (is_exact | overflows | (is_clear & is_accurate))
