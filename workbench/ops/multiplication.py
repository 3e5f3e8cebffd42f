"""Scaled and quantized multiplication, as in Arm Compute Library, and `linear`."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import (
    FLOAT32,
    FORMATS,
    Array,
    FloatFormat,
    Format,
    IntegerFormat,
    common_format,
)
from workbench.formulas import Expression, Namespace
from workbench.ops import smooth_activations
from workbench.ops.attributes import (
    Attribute,
    choice,
    read_coefficient,
    read_element,
    read_nonnegative,
)
from workbench.ops.enclosures import signs, split_product
from workbench.ops.estimates import Estimate, choose, product_plus, two_product
from workbench.ops.exact import Context, ExactValue, Real, fraction, rational
from workbench.ops.integer_rounding import (
    ROUNDING,
    round_to_integers,
    rounded_float,
    rounded_quotient,
    saturated,
    scale_products,
    wrapped_float,
)
from workbench.ops.kinds import Attrs
from workbench.ops.record import Call, Formats, Mixed, Op, ruled_out
from workbench.ops.special import Rule, is_edge, no_rules

_SIGMOID = next(op for op in smooth_activations.OPS if op.name == "sigmoid")
_INT32, _INT64 = FORMATS["int32"], FORMATS["int64"]
_SCALE = Attribute(1.0, read_nonnegative)
_QUANTS = ("x_quant", "y_quant", "out_quant")


def _activate(value: Array, activation: str, bound: float) -> Array:
    if activation == "logistic":
        assert _SIGMOID.screen is not None
        return _SIGMOID.screen(value)
    return np.clip(value, 0, bound) + 0.0 if activation == "bounded_relu" else value


def _special(
    x: Array, y: Array, scale: float, activation: str, bound: float, *_: str
) -> list[Rule]:
    product = signs(x) * signs(y) * signs(scale)
    is_cut = ((product < 0) | (bound == 0)) & (activation == "bounded_relu")
    return [Rule(is_edge(product) | is_cut, _activate(product, activation, bound))]


def _refined(x: Array, y: Array, scale: float, activation: str, bound: float, *_: str) -> Estimate:
    product, error = split_product(x, y)
    if activation == "logistic":
        assert _SIGMOID.refine is not None
        return choose(np.isfinite(error), _SIGMOID.refine(product * scale))
    head, low, _margin = two_product(product, scale)
    tail = low + error * scale
    is_accurate = (abs(tail) >= abs(error * scale) / 64) & ((error == 0) | (tail != 0))
    estimate = choose(is_accurate, Estimate(head, tail))
    if activation == "bounded_relu":
        return choose(is_accurate & ((head - bound) + tail >= 0), Estimate(bound), estimate)
    return estimate


def _exact(
    mp: Context, x: Real, y: Real, scale: Real, activation: str, bound: Real, *_: str
) -> ExactValue:
    product = mp.fmul(mp.fmul(x, y, exact=True), scale, exact=True)
    if activation == "logistic":
        return _SIGMOID.exact(mp, product)
    return fraction(min(product, bound) if activation == "bounded_relu" else product)


def _check_integers(name: str, formats: Formats) -> None:
    for each in formats:
        if not (isinstance(each, IntegerFormat) and each.largest < 2**31):
            raise Unsupported(
                f"{name} with an integer output takes integers up to int32, not {each}; "
                'pass a format such as dtype="uint8".'
            )


def _scaled_formats(given: Formats, out: Format | None, attrs: Attrs) -> tuple[Formats, Format]:
    out = out or common_format(given)
    if isinstance(out, IntegerFormat):
        if attrs["activation"] != "none":
            raise BadInput(f"An activation needs a float output, and this one is {out}.")
        _check_integers("scaled_mul", (*given, out))
    return given, out


def _rounded(call: Call, products: Array, ratio: Fraction, zero: int) -> tuple[Array, Array]:
    assert isinstance(call.out_format, IntegerFormat)
    wraps = call.attrs.get("overflow") == "wrap"
    values = scale_products(products, ratio, wraps)
    return round_to_integers(values, zero, call.attrs["rounding"], call.out_format, wraps)


def _scaled_rounded(call: Call, x: Array, y: Array) -> tuple[Array, Array]:
    return _rounded(call, x * y, Fraction(call.attrs["scale"]), 0)


def _scaled_compute(call: Call) -> Format:
    """As in the library: integers if the scale is a shift, and otherwise float32."""
    if isinstance(call.out_format, FloatFormat):
        inputs = common_format(call.formats)
        return (
            inputs if isinstance(inputs, FloatFormat) else common_format([FLOAT32, call.out_format])
        )
    numerator, denominator = call.attrs["scale"].as_integer_ratio()
    if numerator != 1 or denominator > 2**30:
        return FLOAT32
    return _INT32 if math.prod(int(each.largest) for each in call.formats) < 2**31 else _INT64


def _scaled_formula(
    xp: Namespace, call: Call, compute: Format, x: Expression, y: Expression
) -> Expression:
    attrs, out = call.attrs, call.out_format
    if isinstance(out, FloatFormat):
        value = x * y * attrs["scale"]
        if attrs["activation"] == "bounded_relu":
            return xp.min(xp.max(value, 0), attrs["bound"])
        return xp.sigmoid(value) if attrs["activation"] == "logistic" else value
    wraps = attrs.get("overflow") == "wrap"
    if isinstance(compute, FloatFormat):
        whole = rounded_float(x * y * attrs["scale"], attrs["rounding"])
        return wrapped_float(whole, out) if wraps else saturated(whole, out)
    whole = rounded_quotient(x * y, round(1 / attrs["scale"]), attrs["rounding"])
    return whole if wraps else saturated(whole, out)


def _read_quant(value: Any, source: Format) -> tuple[float, int]:
    if np.shape(value) != (2,):
        raise BadInput(f"it must be a pair, (scale, zero point), not {value!r}.")
    if not (scale := read_coefficient(value[0], source)) > 0:
        raise BadInput(f"its scale must be positive, not zero or negative, and is {value[0]}.")
    return scale, int(read_element(value[1], _INT32))


def _quantized_formats(given: Formats, out: Format | None, attrs: Attrs) -> tuple[Formats, Format]:
    out = out or common_format(given)
    for name, each in zip(_QUANTS, (*given, out), strict=True):
        if not isinstance(each, IntegerFormat) or (
            each.bits > 16 and (name, each) != ("out_quant", _INT32)
        ):
            raise Unsupported(
                f"quantized_mul works on integers of up to 16 bits, and may give int32; "
                f'got {each}. Pass a format such as dtype="uint8".'
            )
        if not each.lowest <= (zero := attrs[name][1]) <= each.largest:
            raise BadInput(f"The zero point of {name}, {zero}, is outside the range of {each}.")
        if zero and out == _INT32:
            raise BadInput(
                f"An int32 output is the raw product, so {name} needs a zero point of 0."
            )
    return given, out


def _quantized_rounded(call: Call, x: Array, y: Array) -> tuple[Array, Array]:
    if call.out_format == _INT32:
        return _scaled_rounded(call, x, y)
    (x_scale, x_zero), (y_scale, y_zero), (out_scale, out_zero) = map(
        call.attrs.__getitem__, _QUANTS
    )
    ratio = (
        Fraction(x_scale) * Fraction(y_scale) * Fraction(call.attrs["scale"]) / Fraction(out_scale)
    )
    return _rounded(call, (x - x_zero) * (y - y_zero), ratio, out_zero)


def _quantized_formula(
    xp: Namespace, call: Call, compute: Format, x: Expression, y: Expression
) -> Expression:
    if call.out_format == _INT32:
        return _scaled_formula(xp, call, compute, x, y)
    assert isinstance(call.out_format, IntegerFormat)
    (x_scale, x_zero), (y_scale, y_zero), (out_scale, out_zero) = map(
        call.attrs.__getitem__, _QUANTS
    )
    value = ((x - x_zero) * x_scale) * ((y - y_zero) * y_scale) * call.attrs["scale"] / out_scale
    return saturated(rounded_float(value, call.attrs["rounding"]) + out_zero, call.out_format)


OPS = (
    Op(
        "linear",
        special=lambda x, alpha, beta: [Rule(is_edge(x, alpha), alpha * x + beta)],
        exact=rational(lambda x, alpha, beta: alpha * x + beta),
        refine=lambda x, alpha, beta: product_plus(alpha, x, beta),
        formula=lambda xp, x, alpha, beta: alpha * x + beta,
        attributes={
            "alpha": Attribute(1.0, read_coefficient),
            "beta": Attribute(0.0, read_coefficient),
        },
    ),
    Op(
        "scaled_mul",
        special=_special,
        exact=_exact,
        screen=lambda x, y, scale, activation, bound, *_: _activate(
            x * y * scale, activation, bound
        ),
        refine=_refined,
        mixed=Mixed(_scaled_formats, _scaled_rounded, _scaled_compute, _scaled_formula),
        converts=True,
        arity=2,
        attributes={
            "scale": _SCALE,
            "activation": choice(("none", "bounded_relu", "logistic"), sigmoid="logistic"),
            "bound": Attribute(0.75, read_nonnegative),
            "rounding": ROUNDING,
            "overflow": choice(("saturate", "wrap")),
        },
        aliases=("pixel_wise_multiplication",),
    ),
    Op(
        "quantized_mul",
        special=no_rules,
        exact=ruled_out,
        mixed=Mixed(
            _quantized_formats,
            _quantized_rounded,
            lambda call: _scaled_compute(call) if call.out_format == _INT32 else FLOAT32,
            _quantized_formula,
        ),
        converts=True,
        arity=2,
        attributes={
            **dict.fromkeys(_QUANTS, Attribute((1.0, 0), _read_quant)),
            "scale": _SCALE,
            "rounding": ROUNDING,
        },
    ),
)
