"""Ops whose value is a float again: abs, floor, min, clamp, cast."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from gmpy2 import mpq

from workbench.exceptions import BadInput
from workbench.formats import FLOAT16, Array, FloatFormat, Format, IntegerFormat, round_ratio
from workbench.formulas import Namespace, Step
from workbench.numerics.intervals import Value, exact_value
from workbench.numerics.rationals import Ratio
from workbench.ops.attributes import Attribute, Attrs, read_bound, read_flag
from workbench.ops.record import Formats, Op, both_signs
from workbench.ops.smoothness import POLYNOMIAL, Smoothness
from workbench.ops.special import Rule, as_ieee, is_edge

# Every float32 from 2^23 on is a whole number.
_STAIRCASE = Smoothness(lambda x: np.where(np.abs(x) >= 2**23, np.inf, 0))
_WHOLE_STEPS = 2.0**50


def minimum(x: Array, y: Array | float) -> Array:
    """IEEE 754's: NaN is passed on, and -0 is less than +0."""
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def maximum(x: Array, y: Array | float) -> Array:
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def _extreme(
    name: str, function: Callable[..., Array], integer: np.ufunc, is_first: Callable[..., Step]
) -> Op:
    def special(x: Array, y: Array) -> list[Rule]:
        return [Rule(np.isnan(x) | np.isnan(y) | ((x == 0) & (y == 0)), function(x, y))]

    return Op(
        name,
        lambda xp, x, y: xp.select(is_first(x, y) | xp.isnan(x), x, y),
        special=special,
        unrounded=function,
        integer=integer,
        arity=2,
        aliases=(f"{name}imum",),
    )


def _to_integer(name: str, function: np.ufunc, whole: Callable[[Ratio], int], *aliases: str) -> Op:
    def probes(source: FloatFormat) -> dict[str, list[float]]:
        return {"steps": both_signs(0.5, 1.5, 2.0, 2.5, 2.0 ** (source.precision - 1))}

    return Op(
        name,
        rational=lambda x: mpq(whole(x)) or (-0.0 if x < 0 else 0.0),
        stepped_below=_WHOLE_STEPS,
        special=as_ieee(function),
        unrounded=function,
        integer=np.copy,
        smoothness=_STAIRCASE,
        aliases=aliases,
        probes=probes,
    )


@cache
def rounding_to(target: Format) -> Op:
    """The primitive behind `xp.astype`. To an integer it truncates and saturates."""

    def unrounded(x: Array) -> Array:
        wide = x.astype(np.float64, copy=False)
        if isinstance(target, IntegerFormat):
            return target.widen(target.truncate(wide))
        return wide.astype(target.dtype).astype(np.float64)

    def rational(x: Ratio) -> Value:
        if isinstance(target, IntegerFormat):
            return mpq(min(max(math.trunc(x), target.lowest), target.largest))
        return exact_value(round_ratio(int(x.numerator), int(x.denominator), target).reference)

    is_float = isinstance(target, FloatFormat)
    return Op(
        f"to {target}",
        rational=rational,
        stepped_below=_WHOLE_STEPS if not is_float else math.inf if target.bits < 64 else 0.0,
        # The largest integer may be no float, so no rule can give it.
        special=lambda x: [Rule(is_edge(x) & (is_float | (x != math.inf)), unrounded(x))],
        unrounded=unrounded,
    )


def _cast(xp: Namespace, x: Step, out_format: Format, saturate: bool = False) -> Step:
    if saturate and isinstance(out_format, FloatFormat):
        x = xp.clamp(x, -out_format.largest, out_format.largest)
    return xp.astype(x, out_format)


def _cast_signature(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    if out is None:
        raise BadInput("cast needs out_dtype=, the format to convert to.")
    return given, out


_CLAMP = Op(
    "clamp",
    lambda xp, x, min, max: xp.min(xp.max(x, min), max),
    unrounded=lambda x, low, high: minimum(maximum(x, low), high),
    smoothness=POLYNOMIAL._replace(piece=lambda x, low, high: (x > low) + 2 * (x > high)),
    integer=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    attributes={
        "min": Attribute(-math.inf, read_bound, aliases=("minValue", "min_value")),
        "max": Attribute(math.inf, read_bound, aliases=("maxValue", "max_value")),
    },
    aliases=("clip",),
)

OPS = (
    Op(
        "abs",
        lambda xp, x: xp.select(x < 0, -x, x),
        special=as_ieee(np.abs),
        unrounded=np.abs,
        smoothness=POLYNOMIAL,
        integer=np.abs,
        aliases=("absolute", "fabs"),
    ),
    Op(
        "neg",
        rational=operator.neg,
        enclose=operator.neg,
        special=as_ieee(np.negative),
        unrounded=np.negative,
        smoothness=POLYNOMIAL,
        integer=np.negative,
        aliases=("negative",),
    ),
    Op(
        "sign",
        lambda xp, x: xp.select(x < 0, -1, xp.select(x > 0, 1, x)),
        special=as_ieee(np.sign),
        unrounded=np.sign,
        smoothness=POLYNOMIAL,
        integer=np.sign,
    ),
    _to_integer("floor", np.floor, math.floor),
    _to_integer("ceil", np.ceil, math.ceil),
    _to_integer("round", np.rint, round, "rint", "round_even"),
    _to_integer("trunc", np.trunc, math.trunc, "fix"),
    _extreme("min", minimum, np.minimum, operator.lt),
    _extreme("max", maximum, np.maximum, operator.gt),
    _CLAMP,
    # The bounds as inputs, as ONNX and WGSL have them.
    replace(_CLAMP, arity=3, attributes={}, smoothness=None),
    Op(
        "cast",
        _cast,
        smoothness=POLYNOMIAL,
        defines_integers=True,
        signature=_cast_signature,
        compute=lambda call: call.formats[0],
        attributes={"saturate": Attribute(None, read_flag, is_optional=True)},
        aliases=("astype", "convert"),
    ),
    replace(
        rounding_to(FLOAT16),
        name="quantize_to_f16",
        smoothness=Smoothness(np.zeros_like),  # monotonic, but in steps
        probes=lambda _: {
            "overflow": both_signs(FLOAT16.largest, 65520.0),
            "underflow": both_signs(FLOAT16.smallest_normal, FLOAT16.smallest_subnormal / 2),
            "ties": both_signs(2049.0, 2051.0),
        },
    ),
    Op("identity", lambda xp, x: x, integer=np.copy),
)
