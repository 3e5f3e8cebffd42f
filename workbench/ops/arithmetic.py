"""The basic operations."""

import math
import operator

import numpy as np

from workbench.formats import Array
from workbench.ops.estimates import error_free, product_plus, quotient, two_product, two_sum
from workbench.ops.exact import keeping_sign, rational
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POWER_LIKE
from workbench.ops.special import Rule, as_ieee, is_edge, nan_rule


def _integer_remainder(x: Array, y: Array) -> Array:
    # A divisor of 0 acts as 1, as in WGSL.
    return np.fmod(x, np.where(y == 0, 1, y))


def _integer_quotient(x: Array, y: Array) -> Array:
    return (x - _integer_remainder(x, y)) // np.where(y == 0, 1, y)


def _fma_special(x: Array, y: Array, z: Array) -> list[Rule]:
    return [Rule(is_edge(x, y), x * y + z), Rule(~np.isfinite(z), z)]


def _fmod_special(x: Array, y: Array) -> list[Rule]:
    return [nan_rule(x, y), Rule(np.isinf(x) | (y == 0), np.nan), Rule(is_edge(x, y), x)]


OPS = (
    Op(
        "add",
        special=as_ieee(np.add),
        exact=rational(operator.add),
        refine=two_sum,
        integer=np.add,
        arity=2,
    ),
    Op(
        "sub",
        special=as_ieee(np.subtract),
        exact=rational(operator.sub),
        refine=lambda x, y: two_sum(x, -y),
        integer=np.subtract,
        arity=2,
        aliases=("subtract",),
    ),
    Op(
        "mul",
        special=as_ieee(np.multiply),
        exact=rational(operator.mul),
        screen=np.multiply,
        refine=two_product,
        integer=np.multiply,
        arity=2,
        aliases=("multiply",),
        probes=lambda source: {"square overflows": [math.sqrt(source.largest)]},
    ),
    Op(
        "div",
        special=as_ieee(np.divide),
        exact=rational(operator.truediv),
        screen=np.divide,
        refine=quotient,
        integer=_integer_quotient,
        arity=2,
        aliases=("divide", "true_divide"),
        probes=lambda source: {"reciprocal is subnormal": [1 / source.smallest_normal]},
    ),
    Op(
        "reciprocal",
        special=as_ieee(np.reciprocal),
        exact=rational(lambda x: 1 / x),
        screen=np.reciprocal,
        smoothness=POWER_LIKE,
        refine=lambda x: quotient(np.ones_like(x), x),
        formula=lambda xp, x: 1 / x,
        probes=lambda source: {
            "overflow": both_signs(1 / source.largest),
            "underflow": both_signs(1 / source.smallest_normal),
        },
    ),
    Op(
        "fma",
        special=_fma_special,
        exact=rational(lambda x, y, z: x * y + z),
        refine=product_plus,
        integer=lambda x, y, z: x * y + z,
        formula=lambda xp, x, y, z: x * y + z,
        arity=3,
    ),
    Op(
        "fmod",
        special=_fmod_special,
        exact=keeping_sign(lambda x, y: x - y * math.trunc(x / y)),
        refine=error_free(np.fmod),
        integer=_integer_remainder,
        arity=2,
        probes=lambda _: {"whole quotients": [2.0, 3.0, 6.0, -6.0]},
    ),
)
