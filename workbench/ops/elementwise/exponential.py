"""Exponentials and logarithms."""

import math
from collections.abc import Callable

import numpy as np
from gmpy2 import mpq

from workbench.formats import Array, FloatFormat
from workbench.formulas import Namespace, Step
from workbench.numerics import elementary
from workbench.numerics.balls import Ball
from workbench.numerics.elementary import LN2, LN10
from workbench.numerics.intervals import Context, Near, Real, within_reach
from workbench.numerics.rationals import rational_logarithm, rational_power
from workbench.ops.record import Op, Probes
from workbench.ops.smoothness import EXPONENTIAL, Smoothness, exponential_reach
from workbench.ops.special import Rule, values_at

INF = math.inf
_LOG_SPECIAL = values_at({0: -INF, 1: 0.0, INF: INF}, domain=(0, INF))
_LOG_SMOOTHNESS = Smoothness(lambda x: np.minimum(x / 2, 64 * np.abs(x - 1)))


def exponential_edges(inverse: Callable[[float], float]) -> Probes:
    """Where an exponential with this inverse leaves a format's range."""

    def probes(source: FloatFormat) -> dict[str, list[float]]:
        return {
            "overflow": [inverse(source.largest)],
            "underflow": [inverse(source.smallest_normal), inverse(source.smallest_subnormal)],
        }

    return probes


def _exp2_special(x: Array) -> list[Rule]:
    is_whole = (x == np.floor(x)) & (np.abs(x) < 1000)
    power = np.ldexp(1.0, np.where(is_whole, x, 0).astype(np.int32))
    return [*values_at({-INF: 0.0, INF: INF})(x), Rule(is_whole, power)]


def _exp2(x: Ball) -> Ball:
    """The whole part goes straight into the exponent, so that a power of two is exact."""
    whole = np.rint(np.nan_to_num(x.roughly()[0]).clip(-(2.0**29), 2.0**29))
    return elementary.exp((x - Ball.of(whole)) * LN2).ldexp(whole)


def exp_exact(mp: Context, x: Real) -> Real | Near:
    return Near(mp.one, mp.expm1(x)) if abs(x) < 0.5 else mp.exp(within_reach(mp, x))


def _exp2_exact(mp: Context, x: Real) -> Real | Near:
    x = within_reach(mp, x)
    with mp.extraprec(max(mp.mag(x), 0)):  # exp turns its argument's error into a relative one
        return exp_exact(mp, x * mp.ln2)


def _expm1_exact(mp: Context, x: Real) -> Real | Near:
    return Near(-mp.one, exp_exact(mp, x)) if abs(x) > 1 else mp.expm1(x)


def log_exact(mp: Context, x: Real) -> Real:
    # Given more bits than its precision, mpmath takes a number just over 1/4 for one just over 1.
    return mp.log(x if abs(x - 1) < 0.5 else +x)


def _log1p_exact(mp: Context, x: Real) -> Real:
    return mp.log1p(x) if x > -0.5 else log_exact(mp, mp.fadd(1, x, exact=True))


def _expm1_formula(xp: Namespace, x: Step) -> Step:
    # Taylor's series, where exp(x) - 1 cancels. The first term left out is under 2^-26 of x.
    series = x * xp.polynomial(x, [1 / math.factorial(n) for n in range(1, 9)])
    return xp.select(abs(x) < 0.5, series, xp.exp(x) - 1)


def _log1p_formula(xp: Namespace, x: Step) -> Step:
    # 2 atanh(s) as a series. Kahan's correction by (1 + x) - 1 would be optimised away.
    s = x / (2 + x)
    series = x - s * (x - s * s * xp.polynomial(s * s, [2 / n for n in range(3, 17, 2)]))
    return xp.select((x > -0.5) & (x < 1), series, xp.log(1 + x))


OPS = (
    Op(
        "exp",
        special=values_at({-INF: 0.0, 0: 1.0, INF: INF}),
        exact=exp_exact,
        enclose=elementary.exp,
        screen=np.exp,
        smoothness=EXPONENTIAL,
        probes=exponential_edges(math.log),
    ),
    Op(
        "exp2",
        special=_exp2_special,
        rational=lambda x: rational_power(mpq(2), x),
        exact=_exp2_exact,
        enclose=_exp2,
        screen=np.exp2,
        smoothness=EXPONENTIAL,
        probes=exponential_edges(math.log2),
    ),
    Op(
        "expm1",
        special=values_at({-INF: -1.0, INF: INF}, keeps_zero=True),
        exact=_expm1_exact,
        enclose=elementary.expm1,
        screen=np.expm1,
        smoothness=Smoothness(lambda x: np.where(x < 0, -x / 2, exponential_reach(x))),
        formula=_expm1_formula,
        probes=lambda source: {
            "overflow": [math.log(source.largest)],
            "saturation": [-(source.precision + 1) * math.log(2)],
        },
    ),
    Op(
        "log",
        special=_LOG_SPECIAL,
        exact=log_exact,
        enclose=elementary.log,
        screen=np.log,
        smoothness=_LOG_SMOOTHNESS,
        aliases=("ln",),
    ),
    Op(
        "log2",
        special=_LOG_SPECIAL,
        rational=lambda x: rational_logarithm(x, 2),
        exact=lambda mp, x: log_exact(mp, x) / mp.ln2,
        enclose=lambda x: elementary.log(x) * (1 / LN2),
        screen=np.log2,
        smoothness=_LOG_SMOOTHNESS,
        probes=lambda _: {"exact cases": [0.5, 2.0, 8.0]},
    ),
    Op(
        "log10",
        special=_LOG_SPECIAL,
        rational=lambda x: rational_logarithm(x, 10),
        exact=lambda mp, x: log_exact(mp, x) / mp.ln10,
        enclose=lambda x: elementary.log(x) * (1 / LN10),
        screen=np.log10,
        smoothness=_LOG_SMOOTHNESS,
        formula=lambda xp, x: xp.log2(x) * math.log10(2),
        probes=lambda _: {"exact cases": [10.0, 100.0, 1000.0]},
    ),
    Op(
        "log1p",
        special=values_at({-1: -INF, INF: INF}, keeps_zero=True, domain=(-1, INF)),
        exact=_log1p_exact,
        enclose=elementary.log1p,
        screen=np.log1p,
        smoothness=Smoothness(lambda x: np.minimum(np.abs(x), 1 + x) / 2),
        formula=_log1p_formula,
        probes=lambda source: {"1 + x rounds to 1": [2.0**-source.precision]},
    ),
)
