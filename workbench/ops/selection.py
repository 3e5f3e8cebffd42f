"""Ops whose value is a float again, so that nothing is rounded: abs, floor, min, clamp, cast."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.ops.attributes import Attribute, read_bound
from workbench.ops.estimates import Estimate, error_free, two_sum
from workbench.ops.exact import fraction, keeping_sign, rational
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POLYNOMIAL, Smoothness
from workbench.ops.special import Rule, as_ieee, is_edge


def unrounded(name: str, function: Callable[..., Array], **fields: Any) -> Op:
    """An op that `function` computes exactly in float64, special values included."""
    return Op(name, special=as_ieee(function), refine=error_free(function), **fields)


# Every float32 from 2^23 on is a whole number.
_STAIRCASE = Smoothness(lambda x: np.where(np.abs(x) >= 2**23, np.inf, 0))


def minimum(x: Array, y: Array | float) -> Array:
    """IEEE 754's: NaN is passed on, and -0 is less than +0."""
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def maximum(x: Array, y: Array | float) -> Array:
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def _clamp(x: Array, low: Array | float, high: Array | float) -> Array:
    return minimum(maximum(x, low), high)


def _to_integer(
    name: str, function: Callable[..., Array], exact: Callable[[Fraction], int], *aliases: str
) -> Op:
    def probes(source: FloatFormat) -> dict[str, list[float]]:
        return {"steps": both_signs(0.5, 1.5, 2.0, 2.5, 2.0 ** (source.precision - 1))}

    return unrounded(
        name,
        function,
        exact=keeping_sign(exact),
        integer=np.copy,
        smoothness=_STAIRCASE,
        aliases=aliases,
        probes=probes,
    )


def _split_integers(x: Array) -> Estimate:
    """A 64-bit integer does not fit float64, but each half of it does."""
    if x.dtype.kind == "f":
        return Estimate(x)
    low = x & 0xFFFF_FFFF
    return two_sum((x - low).astype(np.float64), low.astype(np.float64))


def _clamp_special(x: Array, low: Array | float, high: Array | float) -> list[Rule]:
    value = _clamp(x, low, high)
    return [Rule(is_edge(value), value)]


_CLAMP = Op(
    "clamp",
    special=_clamp_special,
    exact=lambda mp, x, low, high: fraction(min(max(x, low), high)),
    refine=error_free(_clamp),
    smoothness=POLYNOMIAL._replace(piece=lambda x, low, high: (x > low) + 2 * (x > high)),
    integer=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    formula=lambda xp, x, low, high: xp.min(xp.max(x, low), high),
    attributes={
        "min": Attribute(-math.inf, read_bound, aliases=("minValue", "min_value")),
        "max": Attribute(math.inf, read_bound, aliases=("maxValue", "max_value")),
    },
    aliases=("clip",),
)

OPS = (
    unrounded(
        "abs",
        np.abs,
        exact=rational(abs),
        smoothness=POLYNOMIAL,
        integer=np.abs,
        aliases=("absolute", "fabs"),
    ),
    unrounded(
        "neg",
        np.negative,
        exact=rational(lambda x: -x),
        smoothness=POLYNOMIAL,
        integer=np.negative,
        aliases=("negative",),
    ),
    unrounded(
        "sign",
        np.sign,
        exact=rational(lambda x: 1 if x > 0 else -1),
        smoothness=POLYNOMIAL,
        integer=np.sign,
    ),
    _to_integer("floor", np.floor, math.floor),
    _to_integer("ceil", np.ceil, math.ceil),
    _to_integer("round", np.rint, round, "rint", "round_even"),
    _to_integer("trunc", np.trunc, math.trunc, "fix"),
    unrounded(
        "min", minimum, exact=rational(min), integer=np.minimum, arity=2, aliases=("minimum",)
    ),
    unrounded(
        "max", maximum, exact=rational(max), integer=np.maximum, arity=2, aliases=("maximum",)
    ),
    _CLAMP,
    replace(
        _CLAMP, arity=3, attributes={}, smoothness=None
    ),  # the bounds as inputs, as ONNX and WGSL have them
    Op(
        "cast",
        special=as_ieee(np.copy),
        exact=rational(lambda x: x),
        refine=_split_integers,
        smoothness=POLYNOMIAL,
        integer=np.copy,
        formula=lambda xp, x: x,
        aliases=("astype", "convert"),
        converts=True,
    ),
)
