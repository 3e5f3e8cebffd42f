"""Hyperbolic functions and their inverses."""

import math

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.ops.estimates import Estimate, choose, near, near_identity
from workbench.ops.exact import Context, ExactValue, Near, Real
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


def _tanh_exact(mp: Context, x: Real) -> ExactValue:
    if abs(x) < 20:
        return mp.tanh(x)
    return Near(mp.sign(x), -2 * mp.sign(x) / (mp.exp(2 * abs(x)) + 1))


def _tanh_refined(x: Array) -> Estimate:
    sign, decay = np.sign(x), np.exp(-2 * np.abs(x))
    saturated = near(sign, -2 * sign * decay / (1 + decay))
    return choose(np.abs(x) > 1, saturated, near_identity(-1 / 3, power=3)(x))


OPS = (
    Op(
        "sinh",
        special=_ODD_AND_UNBOUNDED,
        exact=lambda mp, x: mp.sinh(x),
        screen=np.sinh,
        smoothness=EXPONENTIAL,
        refine=near_identity(1 / 6, power=3),
        probes=_overflow_probes,
    ),
    Op(
        "cosh",
        special=values_at({0: 1.0, INF: INF, -INF: INF}),
        exact=lambda mp, x: mp.cosh(x),
        screen=np.cosh,
        smoothness=EXPONENTIAL,
        refine=lambda x: near(1.0, 2 * np.sinh(x / 2) ** 2),
        probes=_overflow_probes,
    ),
    Op(
        "tanh",
        special=values_at({INF: 1.0, -INF: -1.0}, keeps_zero=True),
        exact=_tanh_exact,
        screen=np.tanh,
        smoothness=POWER_LIKE,
        refine=_tanh_refined,
        probes=_tanh_probes,
    ),
    Op(
        "asinh",
        special=_ODD_AND_UNBOUNDED,
        exact=lambda mp, x: mp.asinh(x),
        screen=np.arcsinh,
        smoothness=POWER_LIKE,
        refine=near_identity(-1 / 6, power=3),
        aliases=("arcsinh",),
        probes=_square_probes,
    ),
    Op(
        "acosh",
        special=values_at({1: 0.0, INF: INF}, domain=(1, INF)),
        exact=lambda mp, x: mp.acosh(x),
        screen=np.arccosh,
        smoothness=SINGULAR_AT_ONE,
        aliases=("arccosh",),
        probes=_square_probes,
    ),
    Op(
        "atanh",
        special=values_at({1: INF, -1: -INF}, keeps_zero=True, domain=(-1, 1)),
        exact=lambda mp, x: mp.atanh(x),
        screen=np.arctanh,
        smoothness=SINGULAR_AT_ONE,
        refine=near_identity(1 / 3, power=3),
        aliases=("arctanh",),
    ),
)
