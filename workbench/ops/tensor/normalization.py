"""Ops that subtract a mean and divide by a spread, and may then scale and shift."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Format, find_format
from workbench.formulas import Namespace, Step, xp
from workbench.formulas.shapes import Axes, BadShape, common_shape, resolve_axes
from workbench.ops.attributes import Attribute, read_axes, read_integer, read_nonnegative
from workbench.ops.record import tensor_op

_EPSILON = {"epsilon": Attribute(1e-5, read_nonnegative, aliases=("eps",))}
_PER_CHANNEL = _EPSILON | {"axis": Attribute(1, read_integer)}


def _normalized(xp: Namespace, x: Step, axes: Sequence[int], epsilon: float) -> Step:
    deviation = x - xp.mean(x, axes, keepdims=True)
    return deviation / xp.sqrt(xp.mean(deviation * deviation, axes, keepdims=True) + epsilon)


def _affine(value: Step, scale: Step | None = None, bias: Step | None = None) -> Step:
    value = value if scale is None else value * scale
    return value if bias is None else value + bias


def layer_normalization(
    xp: Namespace, x: Step, *affine: Step, epsilon: float, axes: Axes, axis: int | None
) -> Step:
    over = layer_axes(x.ndim, axes, axis)
    return _affine(_normalized(xp, x, over, epsilon), *(over_axes(y, x, over) for y in affine))


def instance_normalization(
    xp: Namespace, x: Step, *affine: Step, epsilon: float, axis: int
) -> Step:
    over = sorted(set(range(x.ndim)) - set(resolve_axes([0, axis], x.ndim)))
    return _affine(_normalized(xp, x, over, epsilon), *(along(y, x, axis) for y in affine))


def batch_normalization(xp: Namespace, x: Step, *others: Step, epsilon: float, axis: int) -> Step:
    """A scale and a bias, if there are any, come before the mean and the variance."""
    if x.ndim > 1:
        resolve_axes(axis, x.ndim)
    *affine, mean, variance = (along(each, x, axis) for each in others)
    return _affine((x - mean) / xp.sqrt(variance + epsilon), *affine)


def standardize(xp: Namespace, x: Step, axes: Axes) -> Step:
    """By default over all axes but the batch, of which a vector has none."""
    over = resolve_axes(axes, x.ndim)[axes is None and x.ndim > 1 :]
    deviation = x - xp.mean(x, over, keepdims=True)
    norm = xp.sqrt(xp.sum(deviation * deviation, over, keepdims=True))
    return deviation / (norm / xp.size(x, over))


def _stashed(
    xp: Namespace, x: Step, *affine: Step, epsilon: float, axes: Axes, axis: int | None, **more: Any
) -> Step:
    """With ONNX's `stash_type`: the statistics in that format, and later steps in the input's."""
    stash, own = more.get("stash_type"), x.format
    if stash is None or own is None or stash == own.name:
        return layer_normalization(xp, x, *affine, epsilon=epsilon, axes=axes, axis=axis)
    over = layer_axes(x.ndim, axes, axis)
    value = xp.astype(_normalized(xp, xp.astype(x, stash), over, epsilon), own)
    for step, each in zip((xp.mul, xp.add), affine, strict=False):
        value = xp.astype(step(value, over_axes(each, x, over)), own)
    return value


def layer_axes(rank: int, axes: Axes, axis: int | None) -> list[int]:
    """`axes`, or as in ONNX all from `axis` on. By default the last."""
    if axis is None:
        return resolve_axes(-1 if axes is None else axes, rank)
    if axes is not None:
        raise BadInput("Give axes=, or axis= for all axes from that one on, but not both.")
    return list(range(resolve_axes(axis, rank)[0], rank))


def over_axes(values: Step, x: Step, axes: Sequence[int]) -> Step:
    """Values that have just these axes of `x`, in this order, or else that broadcast to it."""
    if values.shape == tuple(x.shape[axis] for axis in axes):
        others = [axis for axis in range(x.ndim) if axis not in axes]
        return xp.expand_dims(xp.permute_dims(values, np.argsort(axes).tolist()), others)
    if common_shape(values.shape, x.shape) != x.shape:
        raise BadShape(f"Shape {values.shape} does not broadcast to {x.shape}.")
    return values


def along(values: Step, x: Step, axis: int) -> Step:
    """One value, or one for each position on an axis of `x`, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    (axis,) = resolve_axes(axis, x.ndim)
    if values.shape != (x.shape[axis],):
        raise BadShape(
            f"Axis {axis} of shape {x.shape} needs {x.shape[axis]} values, not {values.shape}."
        )
    return values.reshape(-1, *[1] * (x.ndim - axis - 1))


def _read_format(value: Any, _: Format) -> str:
    return find_format(value).name


_LAYER = tensor_op(
    "layer_normalization",
    layer_normalization,
    formula=_stashed,
    attributes={
        **_EPSILON,
        "axes": Attribute(None, read_axes),
        "axis": Attribute(None, read_integer),
        "stash_type": Attribute(None, _read_format, is_optional=True),
    },
    aliases=("layer_norm",),
)
_INSTANCE, _BATCH = (
    tensor_op(
        f"{name}_normalization", definition, attributes=_PER_CHANNEL, aliases=(f"{name}_norm",)
    )
    for name, definition in (("instance", instance_normalization), ("batch", batch_normalization))
)

OPS = (
    *(replace(op, arity=arity) for op in (_LAYER, _INSTANCE) for arity in (1, 2, 3)),
    *(replace(_BATCH, arity=arity) for arity in (5, 3)),
    tensor_op(
        "standardize",
        standardize,
        attributes={"axes": Attribute(None, read_axes, aliases=("axis",))},
        aliases=("standardization",),
    ),
)
