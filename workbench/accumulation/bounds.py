"""What theory and WebNN allow a reduction of a given length.

The bounds are shares of the sum of magnitudes. They hold while every step rounds to nearest and
nothing overflows or underflows.
"""

import math
from typing import NamedTuple

from workbench.contracts.webnn_table import TOLERANCES, Absolute, Steps
from workbench.formats import FLOAT16, FLOAT32, FloatFormat
from workbench.ops import Order

# Azuma's inequality: independent roundings pass this many times the root of their summed squares
# with a probability under 1 in 1,000.
_DEVIATIONS = math.sqrt(2 * math.log(2000))


class Profile(NamedTuple):
    inputs: int
    # Roundings of each term, and after the sum. None: the op has a function that rounds as it may.
    roundings: tuple[int, int] | None
    webnn: Steps | Absolute


PROFILES = {
    "reduce_sum": Profile(1, (0, 0), TOLERANCES["reduce_sum"]),
    "reduce_mean": Profile(1, (0, 2), TOLERANCES["reduce_mean"]),  # the count, and the quotient
    "reduce_l1": Profile(1, (0, 0), TOLERANCES["reduce_l1"]),
    "reduce_sum_square": Profile(1, (1, 0), TOLERANCES["reduce_sum_square"]),
    "reduce_l2": Profile(1, (1, 1), TOLERANCES["reduce_l2"]),
    "reduce_log_sum_exp": Profile(1, None, TOLERANCES["reduce_log_sum_exp"]),
    "softmax": Profile(1, None, TOLERANCES["softmax"]),
    **dict.fromkeys(("dot", "vecdot", "matmul"), Profile(2, (1, 0), TOLERANCES["matmul"])),
}


def _depth(order: Order, length: int, roundoff: float) -> float:
    """The most roundings that one term goes through in the sum."""
    if order.name == "pairwise":
        return (length - 1).bit_length()
    if order.name == "blocked":
        return min(length, order.block) + math.ceil(length / order.block) - 2
    if order.name == "compensated":
        return 3 + 4 * length * roundoff  # to second order
    return length - 1


def error_bounds(
    profile: Profile, length: int, order: Order, stored: FloatFormat, *working: FloatFormat
) -> tuple[float, float]:
    """The worst case, and the statistical bound, for a compute and an accumulate format."""
    if profile.roundings is None:
        return math.nan, math.nan
    compute, accumulate = working
    steps = [
        (accumulate, _depth(order, length, 2.0**-accumulate.precision)),
        (accumulate, not accumulate.holds(compute)),
        (compute, sum(profile.roundings) + (not compute.holds(stored))),
        (stored, not (stored.holds(compute) and stored.holds(accumulate))),
    ]
    growth = sum(count * 2.0**-each.precision for each, count in steps)
    spread = math.sqrt(sum(count * 4.0**-each.precision for each, count in steps))
    worst = math.expm1(growth) if growth < 700 else math.inf
    return worst, min(worst, math.expm1(min(_DEVIATIONS * spread, 700)))


def webnn_ulps(profile: Profile, length: int, stored: FloatFormat) -> float:
    """WebNN's budget, in steps of the output. NaN for a format that it lacks."""
    assert isinstance(profile.webnn, Steps)
    fixed = {FLOAT32: profile.webnn.float32, FLOAT16: profile.webnn.float16}.get(stored, math.nan)
    return fixed + profile.webnn.per_term * length
