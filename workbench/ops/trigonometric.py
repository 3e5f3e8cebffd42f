"""Circular functions and their inverses."""

import math

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.ops.estimates import Estimate, choose, near, near_identity, quotient
from workbench.ops.record import Op, both_signs
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf
_PI_TAIL = 1.2246467991473532e-16  # pi - math.pi
_ODD_AND_PERIODIC = values_at({INF: math.nan, -INF: math.nan}, keeps_zero=True)


def _quarter_turns(first: int, source: FloatFormat) -> list[float]:
    """Every other multiple of pi/2: the first 32, then one in each binade that has room for one."""
    periods = [*range(32), *(2**n for n in range(5, source.precision))]
    return both_signs(*((first + 2 * n) * math.pi / 2 for n in periods))


def _atan2_special(y: Array, x: Array) -> list[Rule]:
    def eighth_turns(where: Array, count: Array | int) -> Rule:
        # math.pi ends in three zero bits, so the head is exact.
        quarters = np.copysign(count, y) / 4
        return Rule(where, quarters * math.pi, quarters * _PI_TAIL)

    is_behind = np.signbit(x)
    return [
        nan_rule(y, x),
        eighth_turns(np.isinf(y) & np.isinf(x), np.where(is_behind, 3, 1)),
        eighth_turns((y == 0) | np.isinf(x), np.where(is_behind, 4, 0)),
        eighth_turns(np.isinf(y) | (x == 0), 2),
    ]


def _atan2_refined(y: Array, x: Array) -> Estimate:
    slope = quotient(y, x)
    return choose((x > 0) & (slope.tail == 0), near_identity(-1 / 3, power=3)(y / x))


OPS = (
    Op(
        "sin",
        special=_ODD_AND_PERIODIC,
        exact=lambda mp, x: mp.sin(x),
        screen=np.sin,
        refine=near_identity(-1 / 6, power=3),
        probes=lambda source: {"zeros": _quarter_turns(0, source)},
    ),
    Op(
        "cos",
        special=values_at({0: 1.0, INF: math.nan, -INF: math.nan}),
        exact=lambda mp, x: mp.cos(x),
        screen=np.cos,
        refine=lambda x: near(1.0, -2 * np.sin(x / 2) ** 2),
        probes=lambda source: {"zeros": _quarter_turns(1, source)},
    ),
    Op(
        "tan",
        special=_ODD_AND_PERIODIC,
        exact=lambda mp, x: mp.tan(x),
        screen=np.tan,
        refine=near_identity(1 / 3, power=3),
        probes=lambda source: {
            "poles": _quarter_turns(1, source),
            "zeros": _quarter_turns(0, source),
        },
    ),
    Op(
        "asin",
        special=values_at({}, keeps_zero=True, domain=(-1, 1)),
        exact=lambda mp, x: mp.asin(x),
        screen=np.arcsin,
        refine=near_identity(1 / 6, power=3),
        aliases=("arcsin",),
    ),
    Op(
        "acos",
        special=values_at({1: 0.0}, domain=(-1, 1)),
        exact=lambda mp, x: mp.acos(x),
        screen=np.arccos,
        aliases=("arccos",),
    ),
    Op(
        "atan",
        special=values_at({}, keeps_zero=True),
        exact=lambda mp, x: mp.atan(x),
        screen=np.arctan,
        refine=near_identity(-1 / 3, power=3),
        aliases=("arctan",),
    ),
    Op(
        "atan2",
        special=_atan2_special,
        exact=lambda mp, y, x: mp.atan2(y, x),
        screen=np.arctan2,
        refine=_atan2_refined,
        arity=2,
        aliases=("arctan2",),
    ),
)
