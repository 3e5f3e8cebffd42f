"""Circular functions and their inverses."""

import math
from collections.abc import Callable
from functools import lru_cache

import numba
import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.ops.estimates import Estimate, choose, near, near_identity, quotient
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POWER_LIKE, SINGULAR_AT_ONE, Smoothness
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf
_PI_TAIL = 1.2246467991473532e-16  # pi - math.pi
_ODD_AND_PERIODIC = values_at({INF: math.nan, -INF: math.nan}, keeps_zero=True)


def _quarter_turns(first: int, source: FloatFormat) -> list[float]:
    """Every other multiple of pi/2: the first 32, then one in each binade that has room for one."""
    periods = [*range(32), *(2**n for n in range(5, source.precision))]
    return both_signs(*((first + 2 * n) * math.pi / 2 for n in periods))


def _quadrant(x: Array) -> Array:
    return np.where(np.isnan(x), 0, np.floor(x / (math.pi / 2)))


def _tan_reach(x: Array) -> Array:
    return np.minimum(32 * np.abs(np.sin(x)), np.abs(np.cos(x)) / 2)


@lru_cache(maxsize=8)
def _turns(step: float, count: int) -> Array:
    angles = step * np.arange(count)
    return np.array([np.cos(angles), np.sin(angles)])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _add_angles(
    firsts: Array, turns: Array, has_sine: bool, has_cosine: bool
) -> tuple[Array, Array]:
    """The sine, the cosine or their quotient of each first angle plus each turn; which cancel."""
    values = np.empty((len(firsts), turns.shape[1]))
    has_cancelled = np.empty(values.shape, np.bool_)
    for row, first in enumerate(firsts):
        first_sine, first_cosine = math.sin(first), math.cos(first)
        for k in range(turns.shape[1]):
            sine = first_sine * turns[0, k] + first_cosine * turns[1, k] if has_sine else 1.0
            cosine = first_cosine * turns[0, k] - first_sine * turns[1, k] if has_cosine else 1.0
            values[row, k] = sine / cosine if has_sine and has_cosine else sine * cosine
            # Each sum is right to 2^-51, which is within the margin unless it has cancelled.
            has_cancelled[row, k] = min(abs(sine), abs(cosine)) <= 2.0**-7
    return values, has_cancelled


def _by_angle_addition(function: np.ufunc) -> Callable[[Array, float, int], Array]:
    def screen_grid(firsts: Array, step: float, count: int) -> Array:
        parts = (function is not np.cos, function is not np.sin)
        values, has_cancelled = _add_angles(firsts, _turns(step, count), *parts)
        rows, columns = np.divmod(np.flatnonzero(has_cancelled), count)
        values[rows, columns] = function(firsts[rows] + step * columns)
        return values

    return screen_grid


_sin_grid, _cos_grid, _tan_grid = map(_by_angle_addition, (np.sin, np.cos, np.tan))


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
        smoothness=Smoothness(
            lambda x: np.minimum(32 * np.abs(np.sin(x)), 2), _quadrant, _sin_grid
        ),
        refine=near_identity(-1 / 6, power=3),
        probes=lambda source: {"zeros": _quarter_turns(0, source)},
    ),
    Op(
        "cos",
        special=values_at({0: 1.0, INF: math.nan, -INF: math.nan}),
        exact=lambda mp, x: mp.cos(x),
        screen=np.cos,
        smoothness=Smoothness(
            lambda x: np.minimum(32 * np.abs(np.cos(x)), 2), _quadrant, _cos_grid
        ),
        refine=lambda x: near(1.0, -2 * np.sin(x / 2) ** 2),
        probes=lambda source: {"zeros": _quarter_turns(1, source)},
    ),
    Op(
        "tan",
        special=_ODD_AND_PERIODIC,
        exact=lambda mp, x: mp.tan(x),
        screen=np.tan,
        smoothness=Smoothness(_tan_reach, _quadrant, _tan_grid),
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
        smoothness=SINGULAR_AT_ONE,
        refine=near_identity(1 / 6, power=3),
        aliases=("arcsin",),
    ),
    Op(
        "acos",
        special=values_at({1: 0.0}, domain=(-1, 1)),
        exact=lambda mp, x: mp.acos(x),
        screen=np.arccos,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arccos",),
    ),
    Op(
        "atan",
        special=values_at({}, keeps_zero=True),
        exact=lambda mp, x: mp.atan(x),
        screen=np.arctan,
        smoothness=POWER_LIKE,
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
