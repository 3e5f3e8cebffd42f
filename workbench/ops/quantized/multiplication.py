"""Scaled and quantized multiplication, as in Arm Compute Library."""

import math
from typing import TYPE_CHECKING, Any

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
from workbench.formulas import Namespace, Step
from workbench.ops.attributes import (
    Attribute,
    Attrs,
    choice,
    read_coefficient,
    read_element,
    read_nonnegative,
)
from workbench.ops.elementwise.smooth_activations import sigmoid
from workbench.ops.integer_rounding import ROUNDING, rounded_quotient, saturated, to_integer
from workbench.ops.record import Formats, Op

if TYPE_CHECKING:
    from workbench.ops.call import Call

_INT32, _INT64 = FORMATS["int32"], FORMATS["int64"]
_SCALE = Attribute(1.0, read_nonnegative)
_QUANTS = ("x_quant", "y_quant", "out_quant")


def _screen(x: Array, y: Array, scale: float, activation: str, bound: float, *_: str) -> Array:
    value = x * y * scale
    if activation == "logistic":
        return sigmoid(value)
    return np.clip(value, 0, bound) if activation == "bounded_relu" else value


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


def _scaled_compute(call: "Call") -> Format:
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


def scaled_mul(xp: Namespace, x: Step, y: Step, out_format: Format, **attrs: Any) -> Step:
    value = x * y * attrs["scale"]
    if isinstance(out_format, IntegerFormat):
        wraps = attrs.get("overflow") == "wrap"
        return to_integer(value, 0, out_format, attrs["rounding"], wraps=wraps)
    if attrs["activation"] == "bounded_relu":
        return xp.min(xp.max(value, 0), attrs["bound"])
    return xp.sigmoid(value) if attrs["activation"] == "logistic" else value


def _scaled_formula(
    xp: Namespace, x: Step, y: Step, out_format: Format, compute: Format, **attrs: Any
) -> Step:
    if isinstance(compute, FloatFormat) or isinstance(out_format, FloatFormat):
        return scaled_mul(xp, x, y, out_format, **attrs)
    whole = rounded_quotient(x * y, round(1 / attrs["scale"]), attrs["rounding"])
    return whole if attrs.get("overflow") == "wrap" else saturated(whole, out_format)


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


def quantized_mul(xp: Namespace, x: Step, y: Step, out_format: IntegerFormat, **attrs: Any) -> Step:
    if out_format == _INT32:
        return scaled_mul(xp, x, y, out_format, **attrs)
    (x_scale, x_zero), (y_scale, y_zero), (out_scale, out_zero) = map(attrs.__getitem__, _QUANTS)
    value = ((x - x_zero) * x_scale) * ((y - y_zero) * y_scale) * attrs["scale"] / out_scale
    return to_integer(value, out_zero, out_format, attrs["rounding"])


def _quantized_formula(
    xp: Namespace, x: Step, y: Step, out_format: IntegerFormat, **attrs: Any
) -> Step:
    return (_scaled_formula if out_format == _INT32 else quantized_mul)(
        xp, x, y, out_format, **attrs
    )


OPS = (
    Op(
        "scaled_mul",
        scaled_mul,
        screen=_screen,
        formula=_scaled_formula,
        defines_integers=True,
        signature=_scaled_formats,
        compute=_scaled_compute,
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
        quantized_mul,
        formula=_quantized_formula,
        defines_integers=True,
        signature=_quantized_formats,
        compute=lambda call: _scaled_compute(call) if call.out_format == _INT32 else FLOAT32,
        arity=2,
        attributes={
            **dict.fromkeys(_QUANTS, Attribute((1.0, 0), _read_quant)),
            "scale": _SCALE,
            "rounding": ROUNDING,
        },
    ),
)
