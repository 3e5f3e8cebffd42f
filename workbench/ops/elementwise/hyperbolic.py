"""Hyperbolic functions and their inverses."""

import math

import numpy as np

from workbench.formats import FloatFormat
from workbench.numerics import elementary
from workbench.numerics.balls import Ball
from workbench.numerics.elementary import even, expm1, log1p, odd
from workbench.numerics.intervals import Context, Near, Real, within_reach
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import EXPONENTIAL, POWER_LIKE, SINGULAR_AT_ONE
from workbench.ops.special import values_at

INF = math.inf
_ODD_AND_UNBOUNDED = values_at({INF: INF, -INF: -INF}, keeps_zero=True)


def _overflow_probes(source: FloatFormat) -> dict[str, list[float]]:
    edge = math.log(source.largest)
    return {"overflow": both_signs(edge + math.log(2)), "exp overflows": both_signs(edge)}


def _square_probes(source: FloatFormat) -> dict[str, list[float]]:
    return {"square overflows": both_signs(math.sqrt(source.largest))}


def _tanh_probes(source: FloatFormat) -> dict[str, list[float]]:
    edge = math.log(source.largest)
    return {
        "saturation": both_signs((source.precision + 2) * math.log(2) / 2),
        "exp overflows": both_signs(edge / 2, edge),
        "exp underflows": both_signs(math.log(source.smallest_normal) / 2),
    }


def _tanh_exact(mp: Context, x: Real) -> Real | Near:
    if abs(x) < 20:
        return mp.tanh(x)
    decay = mp.exp(within_reach(mp, mp.fmul(x, -2 if x > 0 else 2, exact=True)))
    return Near(mp.sign(x), -2 * mp.sign(x) * decay / (1 + decay))


def _cosh_exact(mp: Context, x: Real) -> Near:
    return Near(mp.one, 2 * mp.sinh(mp.ldexp(within_reach(mp, x), -1)) ** 2)


def _acosh_exact(mp: Context, x: Real) -> Real:
    excess = x - 1  # mpmath's own cancels near 1
    return mp.log1p(excess + mp.sqrt(excess * (x + 1)))


# On balls, each is for positive arguments, in a form that does not cancel.


def _sinh(x: Ball) -> Ball:
    growth = expm1(x)
    return (growth + 1 / (1 + 1 / growth)).ldexp(-1)


def _cosh(x: Ball) -> Ball:
    half = _sinh(x.ldexp(-1))
    return 1 + (half * half).ldexp(1)


def _asinh(x: Ball) -> Ball:
    square = x * x
    return log1p(x + square / (1 + (1 + square).sqrt()))


def _acosh(x: Ball) -> Ball:
    excess = x - 1
    return log1p(excess + (excess * (x + 1)).sqrt())


def _atanh(x: Ball) -> Ball:
    return log1p(x.ldexp(1) / (1 - x)).ldexp(-1)


OPS = (
    Op(
        "sinh",
        special=_ODD_AND_UNBOUNDED,
        exact=lambda mp, x: mp.sinh(within_reach(mp, x)),
        enclose=lambda x: odd(_sinh, x),
        screen=np.sinh,
        smoothness=EXPONENTIAL,
        probes=_overflow_probes,
    ),
    Op(
        "cosh",
        special=values_at({0: 1.0, INF: INF, -INF: INF}),
        exact=_cosh_exact,
        enclose=lambda x: even(_cosh, x),
        screen=np.cosh,
        smoothness=EXPONENTIAL,
        probes=_overflow_probes,
    ),
    Op(
        "tanh",
        special=values_at({INF: 1.0, -INF: -1.0}, keeps_zero=True),
        exact=_tanh_exact,
        enclose=elementary.tanh,
        screen=np.tanh,
        smoothness=POWER_LIKE,
        probes=_tanh_probes,
    ),
    Op(
        "asinh",
        special=_ODD_AND_UNBOUNDED,
        exact=lambda mp, x: mp.asinh(x),
        enclose=lambda x: odd(_asinh, x),
        screen=np.arcsinh,
        smoothness=POWER_LIKE,
        aliases=("arcsinh",),
        probes=_square_probes,
    ),
    Op(
        "acosh",
        special=values_at({1: 0.0, INF: INF}, domain=(1, INF)),
        exact=_acosh_exact,
        enclose=_acosh,
        screen=np.arccosh,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arccosh",),
        probes=_square_probes,
    ),
    Op(
        "atanh",
        special=values_at({1: INF, -1: -INF}, keeps_zero=True, domain=(-1, 1)),
        exact=lambda mp, x: mp.atanh(x),
        enclose=lambda x: odd(_atanh, x),
        screen=np.arctanh,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arctanh",),
    ),
)
