"""The values that each exact function takes over intervals of its operands."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np

from workbench.contracts.intervals import Interval, spanning
from workbench.formats import Array

Range = Callable[..., Interval]
_ONE_STEP = 0.6 * 2.0**-52  # this share of a float64, added to it, gives its neighbour


def _rising(function: Callable[..., Array]) -> Range:
    return lambda *operands: Interval(
        function(*(each.lo for each in operands)), function(*(each.hi for each in operands))
    )


def _falling(function: Callable[[Array], Array]) -> Range:
    return lambda x: Interval(function(x.hi), function(x.lo))


def _at_corners(function: Callable[[Array, Array], Array]) -> Range:
    return lambda x, y: spanning(*(function(a, b) for a in x[:2] for b in y[:2]))


def _holds(x: Interval, point: float) -> Array:
    return (x.lo <= point) & (point <= x.hi)


def _exponential(function: Callable[[Array], Array]) -> Range:
    """Just above 1, a ULP is twice what it is at 1, so a tiny argument must not vanish."""

    def evaluate(x: Array) -> Array:
        value = function(x)
        return np.where(value == 1, 1 + np.sign(x) * _ONE_STEP, value)

    return _rising(evaluate)


def _abs(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.lo, -x.hi), 0), np.maximum(-x.lo, x.hi))


def square(x: Interval) -> Interval:
    return _rising(np.square)(_abs(x))


def _sin(x: Interval) -> Interval:
    lo, hi, _ = spanning(np.sin(x.lo), np.sin(x.hi))
    return Interval(
        np.where(_holds(x, -math.pi / 2), -1.0, lo), np.where(_holds(x, math.pi / 2), 1.0, hi)
    )


def _add(x: Interval, y: Interval) -> Interval:
    return Interval(_sum_toward(x.lo, y.lo, -1.0), _sum_toward(x.hi, y.hi, 1.0))


@numba.vectorize(cache=True)
def _sum_toward(x: Any, y: Any, side: float) -> Any:
    """Where float64 rounded away from `side`, step back, or a tiny term would be lost."""
    total = x + y
    lost = (x - (total - (total - x))) + (y - (total - x))
    return total + side * abs(total) * _ONE_STEP if lost * side > 0 else total


_neg = _falling(np.negative)

# Each need only hold inside its domain in WGSL.
RANGES: Mapping[str, Range] = {
    "add": _add,
    "sub": lambda x, y: _add(x, _neg(y)),
    "mul": _at_corners(np.multiply),
    "div": _at_corners(np.divide),
    "atan2": _at_corners(np.atan2),
    "neg": _neg,
    "abs": _abs,
    "min": _rising(np.minimum),
    "max": _rising(np.maximum),
    "round": _rising(np.rint),
    "quantize_to_f16": _rising(np.positive),
    "exp": _exponential(np.exp),
    "exp2": _exponential(np.exp2),
    "rsqrt": _falling(lambda x: 1 / np.sqrt(x)),
    "sin": _sin,
    "cos": lambda x: _falling(np.cos)(_abs(x)),
    "acos": _falling(np.acos),
    **{
        name: _rising(getattr(np, name))
        for name in ("sign", "floor", "ceil", "trunc", "log", "log2", "asin", "atan", "tanh")
    },
}
