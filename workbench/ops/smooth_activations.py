"""Activations built on the exponential and the error function."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.ops.attributes import Attribute, read_coefficient
from workbench.ops.error_function import erf, erfc, erfc_exact
from workbench.ops.estimates import Estimate, choose, near, two_product
from workbench.ops.exact import Context, ExactValue, Near, Real
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POWER_LIKE, Smoothness, exponential_reach, split_at
from workbench.ops.special import Rule, nan_rule, values_at

INF = math.inf
_SQRT_HALF = math.sqrt(0.5)
# gelu_tanh(x) = x sigmoid(x (a + b x^2)), with a = sqrt(8 / pi) and b = 0.044715 a. Each is
# rounded once, because sigmoid's tail multiplies the error of its argument by up to 104.
_GELU_LINEAR, _GELU_CUBIC = 1.5957691216057308, 0.07135481627260025


def _sigmoid(x: Array) -> Array:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1.0) / (1 + decay)


def _sigmoid_exact(mp: Context, x: Real) -> Real:
    return 1 / (1 + mp.exp(-x))


def _sigmoid_refined(x: Array) -> Estimate:
    return choose(x > 1, near(1.0, -_sigmoid(-x)), near(0.5, np.tanh(x / 2) / 2))


def _gelu_argument(x: Array) -> Array:
    return x * (_GELU_LINEAR + _GELU_CUBIC * (x * x))


def _gelu_tanh_gate_exact(mp: Context, x: Real) -> Real:
    return _sigmoid_exact(mp, mp.sqrt(8 / mp.pi) * (x + 44715 * x**3 / 1_000_000))


def _exponential_tail_reach(x: Array) -> Array:
    return np.where(x > 0, x / 2, exponential_reach(x))


def _gelu_reach(x: Array) -> Array:
    return np.where(x > 0, x / 2, np.minimum(-x / 2, -3 / x))


def _gelu_tanh_reach(x: Array) -> Array:
    # The poles are 30 degrees off the real axis, and the tail falls as fast as its argument.
    return np.where(x > 0, x / 4, np.minimum(-x / 4, 2 / (_GELU_LINEAR + 5 * _GELU_CUBIC * x * x)))


def _exponential_probes(source: FloatFormat) -> dict[str, list[float]]:
    return {
        "saturation": both_signs((source.precision + 1) * math.log(2)),
        "exp overflows": both_signs(math.log(source.largest)),
        "exp underflows": [math.log(source.smallest_normal), math.log(source.smallest_subnormal)],
    }


def _gelu_probes(source: FloatFormat) -> dict[str, list[float]]:
    return {
        "minimum": [-0.7518],
        "saturation": both_signs(math.sqrt(2 * source.precision * math.log(2))),
        "underflow": [-math.sqrt(-2 * math.log(source.smallest_normal))],
        "cube overflows": both_signs(math.cbrt(source.largest)),
    }


def _gated(
    name: str,
    gate: Callable[[Array], Array],
    gate_less_half: Callable[[Array], Array],
    exact_gate: Callable[[Context, Real], Real],
    **fields: Any,
) -> Op:
    """`x * gate(x)`, for a gate that rises from 0 to 1 and has `gate(-x) = 1 - gate(x)`."""

    def exact(mp: Context, x: Real) -> ExactValue:
        return Near(x, -x * exact_gate(mp, -x)) if x > 6 else x * exact_gate(mp, x)

    def refine(x: Array) -> Estimate:
        return choose(x > 1, near(x, -x * gate(-x)), near(x / 2, x * gate_less_half(x)))

    special = values_at({-INF: -0.0, INF: INF}, keeps_zero=True)
    return Op(name, special, exact, screen=lambda x: x * gate(x), refine=refine, **fields)


def _softplus_exact(mp: Context, x: Real) -> ExactValue:
    return Near(x, mp.log1p(mp.exp(-x))) if x > 0 else mp.log1p(mp.exp(x))


def _elu_special(x: Array, alpha: float) -> list[Rule]:
    return [nan_rule(x), Rule(x >= 0, x), Rule((x == -INF) | (alpha == 0), -alpha)]


def _elu_exact(mp: Context, x: Real, alpha: Real) -> ExactValue:
    return Near(-alpha, alpha * mp.exp(x)) if x < -1 else alpha * mp.expm1(x)


def _elu_refined(x: Array, alpha: float) -> Estimate:
    slope = two_product(alpha, x)
    # The next term of the series is x^2 / 12 of the offset.
    tiny = choose(
        (x > -(2.0**-24)) & (slope.tail == 0), near(slope.head, slope.head * x * (3 + x) / 6)
    )
    return choose(x < -1, near(-alpha, alpha * np.exp(x)), tiny)


OPS = (
    Op(
        "sigmoid",
        special=values_at({-INF: 0.0, 0: 0.5, INF: 1.0}),
        exact=lambda mp, x: (
            Near(mp.one, -_sigmoid_exact(mp, -x)) if x > 6 else _sigmoid_exact(mp, x)
        ),
        screen=_sigmoid,
        smoothness=Smoothness(_exponential_tail_reach),
        refine=_sigmoid_refined,
        formula=lambda xp, x: 1 / (1 + xp.exp(-x)),
        aliases=("logistic", "expit"),
        probes=_exponential_probes,
    ),
    Op(
        "softplus",
        special=values_at({-INF: 0.0, INF: INF}),
        exact=_softplus_exact,
        screen=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
        smoothness=Smoothness(_exponential_tail_reach),
        refine=lambda x: near(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x)))),
        formula=lambda xp, x: xp.max(x, 0) + xp.log1p(xp.exp(-abs(x))),
        probes=_exponential_probes,
    ),
    _gated(
        "silu",
        _sigmoid,
        lambda x: np.tanh(x / 2) / 2,
        _sigmoid_exact,
        formula=lambda xp, x: x / (1 + xp.exp(-x)),
        smoothness=Smoothness(_exponential_tail_reach, split_at(-1.2784645427610738)),
        aliases=("swish",),
        probes=_exponential_probes,
    ),
    _gated(
        "gelu",
        lambda x: erfc(-_SQRT_HALF * x) / 2,
        lambda x: erf(_SQRT_HALF * x) / 2,
        lambda mp, x: erfc_exact(mp, -x / mp.sqrt(2)) / 2,
        formula=lambda xp, x: x * (0.5 * xp.erfc(-_SQRT_HALF * x)),  # 1 + erf would cancel
        smoothness=Smoothness(_gelu_reach, split_at(-0.7517915246935645)),
        probes=_gelu_probes,
    ),
    _gated(
        "gelu_tanh",
        lambda x: _sigmoid(_gelu_argument(x)),
        lambda x: np.tanh(_gelu_argument(x) / 2) / 2,
        _gelu_tanh_gate_exact,
        formula=lambda xp, x: x * xp.sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x * x)),
        smoothness=Smoothness(_gelu_tanh_reach, split_at(-0.7524614220710163)),
        aliases=("fast_gelu",),
        probes=_gelu_probes,
    ),
    Op(
        "elu",
        special=_elu_special,
        exact=_elu_exact,
        screen=lambda x, alpha: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
        smoothness=POWER_LIKE,
        refine=_elu_refined,
        formula=lambda xp, x, alpha: xp.select(x < 0, alpha * xp.expm1(x), x),
        attributes={"alpha": Attribute(1.0, read_coefficient)},
        probes=_exponential_probes,
    ),
)
