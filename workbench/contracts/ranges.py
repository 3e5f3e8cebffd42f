"""The values that each exact function takes over intervals of its operands."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from workbench.contracts.intervals import ONE_STEP, Extent, spanning, sum_toward
from workbench.formats import Array

Range = Callable[..., Extent]


def _rising(function: Callable[..., Array]) -> Range:
    return lambda *operands: Extent(
        function(*(each.lo for each in operands)), function(*(each.hi for each in operands))
    )


def _falling(function: Callable[[Array], Array]) -> Range:
    return lambda x: Extent(function(x.hi), function(x.lo))


def _at_corners(function: Callable[[Array, Array], Array]) -> Range:
    return lambda x, y: spanning(*(function(a, b) for a in x[:2] for b in y[:2]))


def _holds(x: Extent, point: float) -> Array:
    return (x.lo <= point) & (point <= x.hi)


def _exponential(function: Callable[[Array], Array]) -> Range:
    """Just above 1, a ULP is twice what it is at 1, so a tiny argument must not vanish."""

    def evaluate(x: Array) -> Array:
        value = function(x)
        return np.where(value == 1, 1 + np.sign(x) * ONE_STEP, value)

    return _rising(evaluate)


def _abs(x: Extent) -> Extent:
    return Extent(np.maximum(np.maximum(x.lo, -x.hi), 0), np.maximum(-x.lo, x.hi))


def square(x: Extent) -> Extent:
    return _rising(np.square)(_abs(x))


def _sin(x: Extent) -> Extent:
    lo, hi, _ = spanning(np.sin(x.lo), np.sin(x.hi))
    return Extent(
        np.where(_holds(x, -math.pi / 2), -1.0, lo), np.where(_holds(x, math.pi / 2), 1.0, hi)
    )


def _add(x: Extent, y: Extent) -> Extent:
    return Extent(sum_toward(x.lo, y.lo, -1.0), sum_toward(x.hi, y.hi, 1.0))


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
