"""The tightest tolerance of two digits that covers an envelope."""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

from workbench.checking.envelopes import Envelope
from workbench.exceptions import BadInput
from workbench.fixtures.rules import Rule, Tolerance
from workbench.formats import Array

HEADROOM = 2.0
_TWO_DIGITS = Context(prec=2, rounding=ROUND_CEILING)
_MOST_SIZES = 4096


def check_headroom(headroom: float) -> None:
    if not 1 <= headroom < math.inf:
        raise BadInput(f"The headroom multiplies the error, so it is 1 or more, not {headroom}.")


def rounded_up(value: float) -> float:
    """To two significant digits.

    >>> rounded_up(1.21e-7), rounded_up(0.1)
    (1.3e-07, 0.1)
    """
    return float(_TWO_DIGITS.create_decimal(repr(float(value))))


def propose(rule: Rule, need: Envelope, sizes: Array) -> Tolerance:
    """One part alone covers each element, so it holds whether the parts add or the larger counts.

    The absolute part takes the elements below some size and the relative part the rest. Of all such
    splits, this is the one that allows least, in the geometric mean over the expected `sizes`.
    """
    if not len(need):
        return Tolerance(rule, 0.0)
    splits = [Tolerance(rule, rounded_up(need.distances[-1]))]
    if rule.counts_steps:
        return Tolerance(rule, float(np.ceil(splits[0].absolute)))
    sizes = np.sort(sizes[sizes > 0])
    if not rule.has_relative or not len(sizes):
        return splits[0]
    sizes = sizes[:: len(sizes) // _MOST_SIZES + 1]
    with np.errstate(divide="ignore", over="ignore"):
        # One step up, or a quotient that was rounded down could leave the product short.
        shares = np.nextafter(need.distances / need.sizes, np.inf)
    relatives = np.maximum.accumulate(shares[::-1])[::-1]
    for absolute, relative in zip(np.append(0.0, need.distances), relatives, strict=False):
        if relative < 1:  # or it would pass a result of zero
            splits.append(Tolerance(rule, rounded_up(absolute), rounded_up(relative)))

    def looseness(split: Tolerance) -> tuple[float, float]:
        """Within the rounding to two digits, the relative form wins: it suits other inputs too."""
        allowed = np.maximum(split.allowed(sizes), np.finfo(np.float64).smallest_subnormal)
        return np.log(allowed).mean() + 0.1 * (split.relative == 0), split.absolute

    return min(splits, key=looseness)
