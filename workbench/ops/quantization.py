"""Linear quantization, with a scale and a zero point per tensor, per axis or per block."""

from collections.abc import Sequence
from dataclasses import replace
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
from workbench.ops.attributes import Attribute, read_integer
from workbench.ops.estimates import remainder_of, two_product
from workbench.ops.exact import rational
from workbench.ops.integer_rounding import ROUNDING, round_to_integers, rounded_float, saturated
from workbench.ops.kinds import Attrs, Elementwise, resolve_axes
from workbench.ops.record import Call, Formats, Mixed, Op, ruled_out
from workbench.ops.special import Rule, is_edge, no_rules


class _Blockwise(Elementwise):
    def spread(self, inputs: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        x, *others = inputs
        return [x, *(_over_blocks(each, x, attrs["axis"], attrs["block_size"]) for each in others)]


def _over_blocks(values: Array, x: Array, axis: int, block_size: int) -> Array:
    if block_size < 0:
        raise BadInput(f"block_size must not be negative, and {block_size} is.")
    if values.size == 1:
        return values.reshape(())
    if values.ndim > x.ndim:
        raise BadInput(f"Shape {x.shape} cannot take scales or zero points of {values.shape}.")
    if values.ndim == 1 < x.ndim:
        values = values.reshape(-1, *[1] * (x.ndim - 1 - resolve_axes([axis], x.ndim)[0]))
    values = np.array(values, ndmin=x.ndim)
    blocked = resolve_axes([axis], x.ndim) if block_size else []
    for each, (count, length) in enumerate(zip(values.shape, x.shape, strict=True)):
        # Without a block size, as in WebNN, the values divide every axis evenly.
        size = block_size if each in blocked else max(length // max(count, 1), 1)
        fits = count == -(-length // size) and (each in blocked or length % size == 0)
        if not (fits or (count == 1 and each not in blocked)):
            raise BadInput(
                f"{count} scales or zero points do not fit axis {each} of shape {x.shape}"
                + (f" in blocks of {size}." if each in blocked else " evenly.")
            )
        if count > 1:
            values = values.take(np.arange(length) // size, axis=each)
    return values


def _parameter_formats(given: Formats) -> Formats:
    """The scale is a float32 value, and the zero point an integer."""
    zero = (each if _is_quantized(each) else FORMATS["int32"] for each in given[2:])
    return (given[0], FLOAT32, *zero)


def _is_quantized(source: Format | None) -> bool:
    return isinstance(source, IntegerFormat) and source.bits <= 32


def _quantize_formats(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    out = out or (given[2] if len(given) > 2 else FORMATS["uint8"])
    if not _is_quantized(out):
        raise BadInput(
            "quantize_linear gives integers of up to 32 bits; "
            'pass out_dtype=, such as "int8", or a zero point in that format.'
        )
    if isinstance(given[0], IntegerFormat) and not _is_quantized(given[0]):
        raise Unsupported(f'quantize_linear does not take {given[0]}; pass dtype="float32".')
    return _parameter_formats(given), out


def _quantized(call: Call, x: Array, scale: Array, zero: Any = 0) -> tuple[Array, Array]:
    target = call.out_format
    assert isinstance(target, IntegerFormat)
    if np.any((zero < target.lowest) | (zero > target.largest)):
        raise BadInput(f"A zero point is outside the range of {target}.")
    values = x / scale
    # A quotient that was rounded onto a multiple of 1/2 steps off it, toward the exact one.
    near = np.flatnonzero((2 * values == np.rint(2 * values)) & ~is_edge(values))
    side = np.nan_to_num(remainder_of(x[near], values[near], scale[near]) / scale[near])
    values[near] = np.nextafter(values[near], values[near] + np.sign(side))
    return round_to_integers(values, zero, call.attrs["rounding"], target, wraps=False)


def _quantize_formula(
    xp: Namespace, call: Call, compute: Format, x: Expression, scale: Expression, *zero: Expression
) -> Expression:
    assert isinstance(call.out_format, IntegerFormat)
    return saturated(sum(zero, rounded_float(x / scale, call.attrs["rounding"])), call.out_format)


def _dequantize_formats(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    if not _is_quantized(given[0]):
        raise Unsupported(
            f"dequantize_linear takes integers of up to 32 bits, not {given[0]}; "
            'pass a format such as dtype="int8".'
        )
    if isinstance(out, IntegerFormat):
        raise BadInput(f"dequantize_linear gives floats, not {out}.")
    is_narrow = isinstance(given[1], FloatFormat) and given[1].bits < 32
    return _parameter_formats(given), out or (given[1] if is_narrow else FLOAT32)


_BLOCKWISE = _Blockwise(
    "blockwise", axis=Attribute(1, read_integer), block_size=Attribute(0, read_integer)
)
_QUANTIZE = Op(
    "quantize_linear",
    special=no_rules,
    exact=ruled_out,
    mixed=Mixed(
        _quantize_formats, _quantized, lambda call: common_format(call.formats), _quantize_formula
    ),
    kind=_BLOCKWISE,
    attributes={"rounding": ROUNDING},
    aliases=("quantize",),
)
_DEQUANTIZE = Op(
    "dequantize_linear",
    special=lambda x, scale, zero=0: [Rule(is_edge(x - zero, scale), (x - zero) * scale)],
    exact=rational(lambda x, scale, zero=0: (x - zero) * scale),
    refine=lambda x, scale, zero=0: two_product(x - zero, scale),
    mixed=Mixed(
        _dequantize_formats,
        ruled_out,
        lambda call: common_format([FLOAT32, call.out_format]),
        lambda xp, call, compute, x, scale, zero=0: (x - zero) * scale,
    ),
    kind=_BLOCKWISE,
    aliases=("dequantize",),
)

OPS = tuple(replace(op, arity=arity) for op in (_QUANTIZE, _DEQUANTIZE) for arity in (3, 2))
