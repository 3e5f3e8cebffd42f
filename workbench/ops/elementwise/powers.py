"""Roots and powers."""

import math

import numba
import numpy as np
from gmpy2 import mpq

from workbench.formats import Array
from workbench.formulas import Namespace, Step
from workbench.numerics.balls import Ball
from workbench.numerics.elementary import even, exp, log, odd
from workbench.numerics.intervals import LARGEST_ARGUMENT_BITS, Context, Near, Real
from workbench.numerics.rationals import Ratio, rational_power
from workbench.ops.elementwise.exponential import exp_exact, log_exact
from workbench.ops.record import Op
from workbench.ops.smoothness import POWER_LIKE
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf


def _signed(size: Ratio | None, is_negative: bool) -> Ratio | None:
    return -size if size and is_negative else size


def _cbrt_formula(xp: Namespace, x: Step) -> Step:
    guess = xp.pow(abs(x), 1 / 3)
    root = guess + (abs(x) / (guess * guess) - guess) / 3  # a Newton step repairs the rounded 1/3
    return xp.select((x == 0) | (abs(x) == INF), x, xp.select(x < 0, -root, root))


def _hypot_special(x: Array, y: Array) -> list[Rule]:
    return [
        Rule(np.isinf(x) | np.isinf(y), INF),
        nan_rule(x, y),
        Rule((x == 0) | (y == 0), np.abs(x + y)),
    ]


def _hypot_exact(mp: Context, x: Real, y: Real) -> Near:
    short, long = sorted(each if each > 0 else mp.fneg(each, exact=True) for each in (x, y))
    return Near(long, short * short / (long + mp.hypot(x, y)))


def _hypot_formula(xp: Namespace, x: Step, y: Step) -> Step:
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
    is_extreme = ((size == 0) | (size == INF) | np.isinf(y)) & ~np.isnan(y)
    extreme = np.copysign(np.where((size > 1) == (y > 0), INF, 0.0), sign)
    return [
        Rule((x == 1) | (y == 0), 1.0),
        # An enclosure is tried at 0, if it holds that, and then not at 1.
        Rule(np.isnan(y), np.nan, needs_floats=True),
        Rule(np.isnan(x) | (np.isnan(y) & (x != 0)), np.nan),
        Rule((x < 0) & (x > -INF) & (y != np.floor(y)), np.nan),
        # No nearby float tells whether an exponent is odd.
        Rule(x == -1, sign, needs_floats=True),
        Rule(is_extreme, extreme, needs_floats=True),
        Rule(is_extreme & (x != -1) & (np.isinf(y) | ~np.signbit(x)), extreme),
        Rule(y == 1, x),
    ]


def _pow_rational(x: Ratio, y: Ratio) -> Ratio | float | None:
    if x < 0 and y.denominator > 1:
        return math.nan
    return _signed(rational_power(abs(x), y), x < 0 and y % 2 == 1)


def _pow_exact(mp: Context, x: Real | float, y: Real) -> Real | Near | float:
    is_odd = mp.isint(y) and not mp.isint(mp.ldexp(y, -1))
    if isinstance(x, float):  # -0 or -inf
        return (INF if (x != 0) == (y > 0) else 0.0) * (-1 if is_odd else 1)
    if x < 0 and not mp.isint(y):
        return math.nan
    size = x if x > 0 else mp.fneg(x, exact=True)
    # exp turns its argument's error into a relative one.
    with mp.extraprec(min(max(mp.mag(y * log_exact(mp, size)), 0), LARGEST_ARGUMENT_BITS)):
        power = exp_exact(mp, y * log_exact(mp, size))
    if x > 0 or not is_odd:
        return power
    return Near(-power.limit, -power.offset) if isinstance(power, Near) else -power


def _pow_strays(mp: Context, x_low: Real, x_high: Real, low: Real, high: Real) -> Real:
    """A power of a negative base jumps at each whole exponent, and between them at -inf."""
    is_signed = math.copysign(1, x_low) < 0 if isinstance(x_low, float) else x_low < 0
    if not is_signed or (low == high and (mp.isint(low) or mp.isinf(low))):
        return mp.zero
    is_between = high - low < 1 and mp.floor(low, prec=0) == mp.floor(high, prec=0)
    return mp.zero if is_between and not -INF == x_low < x_high else mp.inf


def _pow(x: Ball, y: Ball) -> Ball:
    exponents, _, is_float = y.ends()
    first = exponents[0] if len(y) and is_float.all() else math.nan
    if first in range(1, 9) and (exponents == first).all():  # products keep what is exact
        return math.prod([x] * (int(first) - 1), start=x)
    is_negative = x.is_negative
    size = even(lambda x: exp(y * log(x)), x)
    size = size.unknown_where(is_negative & ~(is_float & (exponents % 1 == 0)))
    return size.negated_where(is_negative & (exponents % 2 == 1))


def _integer_power(x: Array, y: Array) -> Array:
    # A negative power is 1 / x^n, truncated: 0 unless |x| is 1. Dividing by 0 gives the dividend.
    inverse = np.where(x == 0, 1, np.where(np.abs(x) == 1, np.power(x, y & 1), 0))
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


OPS = (
    Op(
        "sqrt",
        special=values_at({INF: INF}, keeps_zero=True, domain=(0, INF)),
        rational=lambda x: rational_power(x, mpq(1, 2)),
        exact=lambda mp, x: mp.sqrt(x),
        enclose=Ball.sqrt,
        screen=np.sqrt,
        smoothness=POWER_LIKE,
        probes=lambda _: {"squares": [4.0, 9.0, 576.0]},
    ),
    Op(
        "rsqrt",
        lambda xp, x: 1 / xp.sqrt(x),
        special=lambda x: [Rule(~(x >= 0), np.nan), Rule((x == 0) | (x == INF), 1 / x)],
        screen=lambda x: 1 / np.sqrt(x),
        smoothness=POWER_LIKE,
        aliases=("inverse_sqrt",),
        probes=lambda _: {"squares": [0.25, 4.0]},
    ),
    Op(
        "cbrt",
        special=values_at({INF: INF, -INF: -INF}, keeps_zero=True),
        rational=lambda x: _signed(rational_power(abs(x), mpq(1, 3)), x < 0),
        exact=lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
        enclose=lambda x: odd(lambda x: exp(log(x) / 3), x),
        screen=np.cbrt,
        smoothness=POWER_LIKE,
        formula=_cbrt_formula,
        probes=lambda _: {"cubes": [8.0, 27.0, -27.0]},
    ),
    Op(
        "hypot",
        special=_hypot_special,
        rational=lambda x, y: rational_power(x * x + y * y, mpq(1, 2)),
        exact=_hypot_exact,
        enclose=lambda x, y: (x * x + y * y).sqrt(),
        screen=np.hypot,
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
        rational=_pow_rational,
        exact=_pow_exact,
        strays=_pow_strays,
        enclose=_pow,
        screen=_pow_screen,
        integer=_integer_power,
        arity=2,
        aliases=("power",),
        probes=lambda _: {"exact cases": [-3.0, -2.0, -0.5, 0.5, 1.5, 2.0, 3.0, 10.0, 576.0]},
    ),
)
