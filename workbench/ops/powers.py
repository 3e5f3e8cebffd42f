"""Roots and powers."""

import math
from fractions import Fraction

import numba
import numpy as np

from workbench.formats import Array
from workbench.formulas import Expression, Namespace
from workbench.ops.estimates import Estimate, near, remainder_of
from workbench.ops.exact import Context, ExactValue, Real, fraction, rational_power
from workbench.ops.record import Op
from workbench.ops.smoothness import POWER_LIKE
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf


def _sqrt_refined(x: Array) -> Estimate:
    root = np.sqrt(x)
    return Estimate(root, remainder_of(x, root, root) / (2 * root))


def _cbrt_exact(mp: Context, x: Real) -> ExactValue:
    root = rational_power(fraction(abs(x)), Fraction(1, 3)) or mp.cbrt(abs(x))
    return root if x > 0 else -root


def _cbrt_formula(xp: Namespace, x: Expression) -> Expression:
    guess = xp.pow(abs(x), 1 / 3)
    root = guess + (abs(x) / (guess * guess) - guess) / 3  # a Newton step repairs the rounded 1/3
    return xp.select((x == 0) | (abs(x) == INF), x, xp.select(x < 0, -root, root))


def _hypot_special(x: Array, y: Array) -> list[Rule]:
    return [
        Rule(np.isinf(x) | np.isinf(y), INF),
        nan_rule(x, y),
        Rule((x == 0) | (y == 0), np.abs(x + y)),
    ]


def _hypot_exact(mp: Context, x: Real, y: Real) -> ExactValue:
    return rational_power(fraction(x) ** 2 + fraction(y) ** 2, Fraction(1, 2)) or mp.hypot(x, y)


def _hypot_refined(x: Array, y: Array) -> Estimate:
    short, long = np.minimum(np.abs(x), np.abs(y)), np.maximum(np.abs(x), np.abs(y))
    ratio = short / long
    return near(long, short * ratio / (1 + np.sqrt(1 + ratio * ratio)))


def _hypot_formula(xp: Namespace, x: Expression, y: Expression) -> Expression:
    x, y = abs(x), abs(y)
    short, long = xp.select(x < y, x, y), xp.select(x < y, y, x)
    ratio = short / long  # squaring the sides themselves would overflow
    length = xp.select(short == 0, long, long * xp.sqrt(1 + ratio * ratio))
    return xp.select((x == INF) | (y == INF), INF, length)


@numba.njit(cache=True, nogil=True)
def _pow_sign(x: Array, y: Array) -> Array:
    signs = np.empty(len(x))
    for i in range(len(x)):
        is_odd = (y[i] == np.floor(y[i])) & (y[i] / 2 != np.floor(y[i] / 2))
        signs[i] = np.copysign(1.0, x[i]) if is_odd else 1.0
    return signs


def _pow_screen(x: Array, y: Array) -> Array:
    """np.power is many times slower on a negative base, or where float64 cannot hold the result."""
    size = np.abs(x)
    exponent = y * np.log2(size)
    is_real = (x >= 0) | (y == np.floor(y))
    values = np.where(is_real & (exponent == exponent), np.where(exponent > 0, INF, 0.0), np.nan)
    rows = np.flatnonzero(is_real & (np.abs(exponent) < 1100))
    values[rows] = np.power(size[rows], y[rows])
    return values * _pow_sign(x, y)


def _pow_special(x: Array, y: Array) -> list[Rule]:
    size, sign = np.abs(x), _pow_sign(x, y)
    return [
        Rule((x == 1) | (y == 0), 1.0),
        nan_rule(x, y),
        Rule((x < 0) & (x > -INF) & (y != np.floor(y)), np.nan),
        Rule(x == -1, sign),
        Rule(
            (size == 0) | (size == INF) | np.isinf(y),
            np.copysign(np.where((size > 1) == (y > 0), INF, 0.0), sign),
        ),
        Rule(y == 1, x),
    ]


def _pow_exact(mp: Context, x: Real, y: Real) -> ExactValue:
    exponent = fraction(y)
    size = rational_power(fraction(abs(x)), exponent) or mp.exp(y * mp.log(abs(x)))
    return -size if x < 0 and exponent % 2 else size


def _pow_refined(x: Array, y: Array) -> Estimate:
    sign = _pow_sign(x, y)
    return near(sign, sign * np.expm1(y * np.log(np.abs(x))))


def _integer_power(x: Array, y: Array) -> Array:
    # A negative power is 1 / x^n, truncated: 0 unless |x| is 1. Dividing by 0 gives the dividend.
    inverse = np.where(x == 0, 1, np.where(np.abs(x) == 1, np.power(x, y & 1), 0))
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


OPS = (
    Op(
        "sqrt",
        special=values_at({INF: INF}, keeps_zero=True, domain=(0, INF)),
        exact=lambda mp, x: rational_power(fraction(x), Fraction(1, 2)) or mp.sqrt(x),
        screen=np.sqrt,
        smoothness=POWER_LIKE,
        refine=_sqrt_refined,
        probes=lambda _: {"squares": [4.0, 9.0, 576.0]},
    ),
    Op(
        "rsqrt",
        special=lambda x: [Rule(~(x >= 0), np.nan), Rule((x == 0) | (x == INF), 1 / x)],
        exact=lambda mp, x: rational_power(fraction(x), Fraction(-1, 2)) or 1 / mp.sqrt(x),
        screen=lambda x: 1 / np.sqrt(x),
        smoothness=POWER_LIKE,
        formula=lambda xp, x: 1 / xp.sqrt(x),
        aliases=("inverse_sqrt",),
        probes=lambda _: {"squares": [0.25, 4.0]},
    ),
    Op(
        "cbrt",
        special=values_at({INF: INF, -INF: -INF}, keeps_zero=True),
        exact=_cbrt_exact,
        screen=np.cbrt,
        smoothness=POWER_LIKE,
        formula=_cbrt_formula,
        probes=lambda _: {"cubes": [8.0, 27.0, -27.0]},
    ),
    Op(
        "hypot",
        special=_hypot_special,
        exact=_hypot_exact,
        screen=np.hypot,
        refine=_hypot_refined,
        formula=_hypot_formula,
        arity=2,
        probes=lambda source: {
            "square overflows": [math.sqrt(source.largest)],
            "square underflows": [math.sqrt(source.smallest_normal)],
        },
    ),
    Op(
        "pow",
        special=_pow_special,
        exact=_pow_exact,
        screen=_pow_screen,
        refine=_pow_refined,
        integer=_integer_power,
        arity=2,
        aliases=("power",),
        probes=lambda _: {"exact cases": [-3.0, -2.0, -0.5, 0.5, 1.5, 2.0, 3.0, 10.0, 576.0]},
    ),
)
