"""ONNX's Resize, one axis after another. Coordinates and weights are exact fractions."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array, Format
from workbench.formulas import Namespace, Step, as_step, xp
from workbench.formulas.shapes import BadShape, resolve_axes, within_limit
from workbench.ops.attributes import (
    Attribute,
    Attrs,
    choice,
    read_coefficient,
    read_flag,
)
from workbench.ops.record import tensor_op
from workbench.ops.windows import INTEGERS, taken_or_zero

_HALF = Fraction(1, 2)


class _Scaling(NamedTuple):
    axis: int
    length: int
    size: int  # of the output
    scale: Fraction
    start: Fraction  # of the region, as a share of the axis
    end: Fraction


def _half_pixel(n: int, along: _Scaling) -> Fraction:
    return (n + _HALF) / along.scale - _HALF


def _in_region(n: int, along: _Scaling) -> Fraction:
    share = Fraction(n, along.size - 1) if along.size > 1 else _HALF
    return (along.start + share * (along.end - along.start)) * (along.length - 1)


# Where in the input an output lies.
_COORDINATES: Mapping[str, Callable[[int, _Scaling], Fraction]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda n, x: _half_pixel(n, x) + (x.length - x.size / x.scale) / 2,
    "pytorch_half_pixel": lambda n, x: _half_pixel(n, x) * (x.size > 1),
    "align_corners": lambda n, x: Fraction(n * (x.length - 1), max(x.size - 1, 1)),
    "asymmetric": lambda n, x: n / x.scale,
    "tf_crop_and_resize": _in_region,
}
_NEAREST: Mapping[str, Callable[[Fraction], int]] = {
    "round_prefer_floor": lambda at: math.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: math.floor(at + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _scalings(x: Step, attrs: Attrs) -> list[_Scaling]:
    axes, scales, sizes = resolve_axes(attrs["axes"], x.ndim), attrs["scales"], attrs["sizes"]
    lengths, count = [x.shape[axis] for axis in axes], len(axes)
    if bool(scales) == bool(sizes):
        raise BadInput("resize needs either scales= or sizes=.")
    if len(given := scales or sizes) != count or min(given) <= 0:
        name = "scales" if scales else "sizes"
        raise BadShape(f"{name} needs a positive number for each of {count} axes, not {given}.")
    roi = [0] * count + [1] * count
    if attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
        if scales:  # ONNX's text scales the region, and its reference code the whole axis
            raise BadInput("tf_crop_and_resize needs sizes=, not scales=.")
        if len(roi := attrs["roi"] or roi) != 2 * count:
            raise BadShape(f"roi needs {2 * count} numbers, all starts first, not {roi}.")
    if scales:
        scales = list(map(Fraction, scales))
        sizes = [math.floor(n * scale) for n, scale in zip(lengths, scales, strict=True)]
    elif 0 in lengths:
        raise BadShape(f"An empty axis of shape {x.shape} cannot be resized to {sizes}.")
    else:
        scales = list(map(Fraction, sizes, lengths))
        if (policy := attrs["keep_aspect_ratio_policy"]) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * count
            sizes = [math.floor(n * scales[0] + _HALF) for n in lengths]
    within_limit(tuple((dict(enumerate(x.shape)) | dict(zip(axes, sizes, strict=True))).values()))
    region = list(map(Fraction, roi))
    return list(map(_Scaling, axes, lengths, sizes, scales, region[:count], region[count:]))


def _weights(at: Fraction, along: _Scaling, attrs: Attrs) -> dict[int, Fraction]:
    """By place in the input. They add up to 1, and none is zero."""
    last = along.length - 1
    if attrs["mode"] == "nearest":
        return {min(max(_NEAREST[attrs["nearest_mode"]](at), 0), last): Fraction(1)}
    squeeze = min(along.scale, Fraction(1)) if attrs["antialias"] else Fraction(1)
    reach, a = (2 if attrs["mode"] == "cubic" else 1) / squeeze, Fraction(attrs["cubic_coeff_a"])
    weights: dict[int, Fraction] = {}
    for place in range(math.floor(at - reach) + 1, math.ceil(at + reach)):
        if 0 <= place <= last or not attrs["exclude_outside"]:
            distance, edge = abs(place - at) * squeeze, min(max(place, 0), last)
            weight = _cubic(distance, a) if attrs["mode"] == "cubic" else 1 - distance
            weights[edge] = weights.get(edge, 0) + weight
    if not (total := sum(weights.values())):
        raise BadInput(f"The weights at coordinate {at} add up to zero.")
    return {place: weight / total for place, weight in weights.items() if weight}


def _cubic(t: Fraction, a: Fraction) -> Fraction:
    """Keys' kernel, for a distance under 2."""
    return ((a + 2) * t - (a + 3)) * t * t + 1 if t <= 1 else a * (t - 1) * (t - 2) ** 2


def _resized(x: Step, attrs: Attrs, total: Callable[[Step, Array, int], Step]) -> Step:
    """`total` adds terms along an axis, with weights that are an array of fractions."""
    mode, is_outside = attrs["coordinate_transformation_mode"], np.zeros((), bool)
    for along in sorted(_scalings(x, attrs), reverse=True):
        axis, trailing = along.axis, [1] * (x.ndim - along.axis - 1)
        coordinates = [_COORDINATES[mode](n, along) for n in range(along.size)]
        if mode == "tf_crop_and_resize":
            inside = [min(max(at, Fraction(0)), Fraction(along.length - 1)) for at in coordinates]
            is_outside = is_outside | (np.array(inside) != coordinates).reshape(-1, *trailing)
            coordinates = inside
        rows = [_weights(at, along, attrs) for at in coordinates]
        if (taps := max(map(len, rows), default=1)) > 1:
            table = np.array(
                [[*row.items(), *[(0, 0)] * (taps - len(row))] for row in rows], object
            )
            places, weights = table[..., 0].astype(int), table[..., 1]
            terms = taken_or_zero(x, places, weights != 0, axis)
            x = total(terms, weights.reshape(*weights.shape, *trailing), axis + 1)
        elif (nearest := [place for row in rows for place in row]) != list(range(along.length)):
            x = xp.take(x, nearest, axis=axis)
    return xp.where(is_outside, attrs["extrapolation_value"], x) if is_outside.any() else x


def _exact_total(terms: Step, weights: Array, axis: int) -> Step:
    denominators = np.vectorize(lambda each: each.denominator, [object])(weights)
    common = np.lcm.reduce(denominators, axis=1)
    return xp.sum(terms * _whole(weights * common[:, None]), axis) / _whole(common)


def _whole(numbers: Array) -> Step:
    """Integers of any size, as a sum of float64 arrays."""
    head = numbers.astype(np.float64)
    rest = numbers - np.vectorize(int, [object])(head)
    return as_step(head) + _whole(rest) if rest.any() else as_step(head)


def _rounded_total(terms: Step, weights: Array, axis: int) -> Step:
    return xp.sum(terms * weights.astype(np.float64), axis)


def resize(xp: Namespace, x: Step, **attrs: Any) -> Step:
    return _resized(x, attrs, _exact_total)


def _with_rounded_weights(xp: Namespace, x: Step, **attrs: Any) -> Step:
    return _resized(x, attrs, _rounded_total)


def _read_numbers(value: Any, source: Format) -> Sequence[float] | None:
    if value is None:
        return None
    return tuple(read_coefficient(x, source) for x in (value if np.iterable(value) else [value]))


OPS = (
    tensor_op(
        "resize",
        resize,
        formula=_with_rounded_weights,
        attributes={
            "scales": Attribute(None, _read_numbers),
            "sizes": INTEGERS,
            "axes": INTEGERS,
            "mode": choice(("nearest", "linear", "cubic")),
            "coordinate_transformation_mode": choice(list(_COORDINATES)),
            "nearest_mode": choice(list(_NEAREST)),
            "keep_aspect_ratio_policy": choice(("stretch", "not_larger", "not_smaller")),
            "antialias": Attribute(False, read_flag),
            "exclude_outside": Attribute(False, read_flag),
            "cubic_coeff_a": Attribute(-0.75, read_coefficient),
            "roi": Attribute(None, _read_numbers),
            "extrapolation_value": Attribute(0.0, read_coefficient),
        },
    ),
)
