"""Activations made of rational pieces."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from workbench.formats import Array
from workbench.ops.attributes import Attribute, read_coefficient
from workbench.ops.estimates import Estimate, choose, near, product_plus, two_product
from workbench.ops.exact import rational
from workbench.ops.record import Op
from workbench.ops.selection import maximum, unrounded
from workbench.ops.smoothness import POLYNOMIAL, POWER_LIKE, split_at
from workbench.ops.special import Rule, is_edge, nan_rule, values_at

INF = math.inf


def _sloped(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def _sloped_special(x: Array, slope: Array | float) -> list[Rule]:
    # With no slope the limit at -inf is a zero, where IEEE multiplication would give NaN.
    is_flat = np.equal(slope, 0)
    return [Rule(~(x < 0), x), Rule(is_flat, -slope), Rule(is_edge(x, slope), x * slope)]


def _softsign_refined(x: Array) -> Estimate:
    size, sign = np.abs(x), np.sign(x)
    return choose(size > 1, near(sign, -sign / (1 + size)), near(x, -x * size / (1 + size)))


def _hard_sigmoid_special(x: Array, alpha: float, beta: float) -> list[Rule]:
    line = alpha * (x if alpha else np.zeros_like(x)) + beta
    return [nan_rule(x), Rule(is_edge(x, alpha), maximum(np.minimum(line, 1.0), 0.0))]


def _hard_sigmoid_refined(x: Array, alpha: float, beta: float) -> Estimate:
    line = product_plus(alpha, x, beta)
    rising = choose(np.less(line.head, 0), Estimate(0.0), line)
    return choose(np.subtract(line.head, 1) + line.tail >= 0, Estimate(1.0), rising)


def _hard_sigmoid_piece(x: Array, alpha: float, beta: float) -> Array:
    return np.searchsorted([0, 1], alpha * x + beta)


def _unit_clamp(x: Fraction) -> Fraction:
    return min(max(x, Fraction(0)), Fraction(1))


_PRELU = Op(
    "prelu",
    special=_sloped_special,
    exact=rational(lambda x, slope: x * slope),
    screen=_sloped,
    refine=two_product,
    integer=_sloped,
    formula=lambda xp, x, slope: xp.select(x < 0, x * slope, x),
    arity=2,
)

OPS = (
    unrounded(
        "relu",
        lambda x: maximum(x, 0.0),
        exact=rational(lambda x: max(x, 0)),
        smoothness=POLYNOMIAL,
        integer=lambda x: np.maximum(x, 0),
        formula=lambda xp, x: xp.max(x, 0),
    ),
    _PRELU,
    replace(
        _PRELU,
        name="leaky_relu",
        smoothness=POLYNOMIAL,
        integer=None,
        arity=1,
        attributes={"alpha": Attribute(0.01, read_coefficient)},
    ),
    Op(
        "softsign",
        special=values_at({INF: 1.0, -INF: -1.0}, keeps_zero=True),
        exact=rational(lambda x: x / (1 + abs(x))),
        screen=lambda x: x / (1 + np.abs(x)),
        smoothness=POWER_LIKE,
        refine=_softsign_refined,
        formula=lambda xp, x: x / (1 + abs(x)),
        probes=lambda source: {"saturation": [2.0**source.precision]},
    ),
    Op(
        "hard_sigmoid",
        special=_hard_sigmoid_special,
        exact=rational(lambda x, alpha, beta: _unit_clamp(alpha * x + beta)),
        refine=_hard_sigmoid_refined,
        smoothness=POLYNOMIAL._replace(piece=_hard_sigmoid_piece),
        formula=lambda xp, x, alpha, beta: xp.clamp(alpha * x + beta, 0, 1),
        attributes={
            "alpha": Attribute(0.2, read_coefficient),
            "beta": Attribute(0.5, read_coefficient),
        },
        probes=lambda _: {"corners": [-3.0, -2.5, 2.5, 3.0]},
    ),
    Op(
        "hard_swish",
        special=lambda x: [Rule(x <= -3, -0.0), Rule(~(x < 3) | (x == 0), x)],
        exact=rational(lambda x: x * _unit_clamp(x / 6 + Fraction(1, 2))),
        screen=lambda x: x * (np.clip(x + 3, 0, 6) / 6),
        smoothness=POLYNOMIAL._replace(piece=split_at(-3, -1.5, 3)),
        refine=lambda x: near(x / 2, x * x / 6),
        formula=lambda xp, x: x * (xp.clamp(x + 3, 0, 6) / 6),
        probes=lambda source: {"corners": [-3.0, 3.0], "6 x overflows": [source.largest / 6]},
    ),
)
