"""Circular functions and their inverses."""

import math
from collections.abc import Callable

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.numerics import elementary
from workbench.numerics.balls import Ball, piecewise
from workbench.numerics.elementary import PI, atan, odd
from workbench.numerics.intervals import Context, Near, Real
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POWER_LIKE, SINGULAR_AT_ONE, Smoothness
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf
_ODD_AND_PERIODIC = values_at({INF: math.nan, -INF: math.nan}, keeps_zero=True)


def _quarter_turns(first: int, source: FloatFormat) -> list[float]:
    """Every other multiple of pi/2: the first 32, then one in each binade that has room for one."""
    periods = [*range(32), *(2**n for n in range(5, source.precision))]
    return both_signs(*((first + 2 * n) * math.pi / 2 for n in periods))


def _quadrant(x: Array) -> Array:
    return np.where(np.isnan(x), 0, np.floor(x / (math.pi / 2)))


def _circular(reach: Callable[[Array], Array]) -> Smoothness:
    return Smoothness(reach, _quadrant, is_circular=True)


def _tan_reach(x: Array) -> Array:
    return np.minimum(32 * np.abs(np.sin(x)), np.abs(np.cos(x)) / 2)


def _strays(slope: str, at_pole: bool = False) -> Callable[[Context, Real, Real], Real]:
    """A sine or a tangent is monotonic until this function changes sign."""

    def strays(mp: Context, low: Real, high: Real) -> Real:
        if high - low > 3:
            return mp.inf if at_pole else mp.mpf(2)
        if getattr(mp, slope)(low) * getattr(mp, slope)(high) >= 0:
            return mp.zero
        return mp.inf if at_pole else (high - low) ** 2

    return strays


def _cos_exact(mp: Context, x: Real) -> Real | Near:
    return Near(mp.one, -2 * mp.sin(mp.ldexp(x, -1)) ** 2) if abs(x) < 1 else mp.cos(x)


def _asin(x: Ball) -> Ball:
    return atan(x / (1 + ((1 - x) * (1 + x)).sqrt())).ldexp(1)


def _acos(x: Ball) -> Ball:
    def ahead(x: Ball) -> Ball:
        return atan(((1 - x) / (1 + x)).sqrt()).ldexp(1)

    return piecewise(x.is_negative, lambda x: PI - ahead(-x), ahead, x)


def _atan2(y: Ball, x: Ball) -> Ball:
    def behind(y: Ball, x: Ball) -> Ball:
        return odd(lambda y: PI + atan(y / x), y).unknown_where(y.heads == 0)

    return piecewise(x.is_negative, behind, lambda y, x: atan(y / x), y, x)


def _atan2_special(y: Array, x: Array) -> list[Rule]:
    is_level = (y == 0) | (np.isfinite(y) & np.isinf(x))
    return [nan_rule(y, x), Rule(is_level & ~np.signbit(x), np.copysign(0.0, y))]


def _atan2_exact(mp: Context, y: Real | float, x: Real | float) -> Real:
    """Zeros and infinities come as floats, and give a multiple of pi / 4."""
    if not (isinstance(y, float) or isinstance(x, float)):
        return mp.atan2(y, x)
    angle = math.atan2(*(v if isinstance(v, float) else float(mp.sign(v)) for v in (y, x)))
    return round(angle / (math.pi / 4)) * mp.pi / 4


OPS = (
    Op(
        "sin",
        special=_ODD_AND_PERIODIC,
        exact=lambda mp, x: mp.sin(x),
        strays=_strays("cos"),
        enclose=elementary.sin,
        screen=np.sin,
        smoothness=_circular(lambda x: np.minimum(32 * np.abs(np.sin(x)), 2)),
        probes=lambda source: {"zeros": _quarter_turns(0, source)},
    ),
    Op(
        "cos",
        special=values_at({0: 1.0, INF: math.nan, -INF: math.nan}),
        exact=_cos_exact,
        strays=_strays("sin"),
        enclose=elementary.cos,
        screen=np.cos,
        smoothness=_circular(lambda x: np.minimum(32 * np.abs(np.cos(x)), 2)),
        probes=lambda source: {"zeros": _quarter_turns(1, source)},
    ),
    Op(
        "tan",
        special=_ODD_AND_PERIODIC,
        exact=lambda mp, x: mp.tan(x),
        strays=_strays("cos", at_pole=True),
        enclose=elementary.tan,
        screen=np.tan,
        smoothness=_circular(_tan_reach),
        probes=lambda source: {
            "poles": _quarter_turns(1, source),
            "zeros": _quarter_turns(0, source),
        },
    ),
    Op(
        "asin",
        special=values_at({}, keeps_zero=True, domain=(-1, 1)),
        exact=lambda mp, x: mp.asin(x),
        enclose=_asin,
        screen=np.arcsin,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arcsin",),
    ),
    Op(
        "acos",
        special=values_at({1: 0.0}, domain=(-1, 1)),
        exact=lambda mp, x: mp.acos(x),
        enclose=_acos,
        screen=np.arccos,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arccos",),
    ),
    Op(
        "atan",
        special=values_at({}, keeps_zero=True),
        exact=lambda mp, x: mp.atan(x),
        enclose=atan,
        screen=np.arctan,
        smoothness=POWER_LIKE,
        aliases=("arctan",),
    ),
    Op(
        "atan2",
        special=_atan2_special,
        exact=_atan2_exact,
        enclose=_atan2,
        screen=np.arctan2,
        arity=2,
        aliases=("arctan2",),
    ),
)
