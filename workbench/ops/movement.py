"""Ops that only move elements. Their operand is already moved, so what is left is `identity`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.ops.attributes import (
    Attribute,
    choice,
    read_axes,
    read_element,
    read_flag,
    read_integer,
    read_required,
)
from workbench.ops.estimates import error_free
from workbench.ops.exact import rational
from workbench.ops.kinds import Attrs, Kind, Layout, common_shape, resolve_axes, within_limit
from workbench.ops.record import Op
from workbench.ops.special import as_ieee

Integers = Sequence[int]


class Movement(Kind):
    def __init__(self, name: str, move: Callable[..., Array], **attributes: Attribute) -> None:
        super().__init__(name, **attributes)
        self.move = move

    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout:
        try:
            moved = np.asarray(self.move(*inputs, **attrs))
        except BadInput:
            raise
        except ValueError as error:
            shapes = " and ".join(str(each.shape) for each in inputs)
            raise BadInput(f"Cannot {self.name} shape {shapes}: {error}.") from None
        return Layout(tuple(inputs), (moved.ravel(),), moved.shape)


def _reshape(x: Array, shape: Integers, allowzero: bool) -> Array:
    """Without `allowzero`, as is ONNX's default, a 0 keeps that axis's length."""
    kept = {} if allowzero else dict(enumerate(x.shape))
    return x.reshape([length or kept.get(axis, 0) for axis, length in enumerate(shape)])


def _transpose(x: Array, perm: Integers | None) -> Array:
    return x.transpose(None if perm is None else resolve_axes(perm, x.ndim))


def _split(x: Array, sizes: Integers | None, parts: int | None, axis: int, output: int) -> Array:
    length = x.shape[resolve_axes([axis], x.ndim)[0]]
    if (sizes is None) == (parts is None) or (parts is not None and parts < 1):
        raise BadInput("split needs either sizes= or a positive number of parts=.")
    if parts:  # as in ONNX, only the last part may be shorter
        size = -(-length // parts)
        sizes = [size] * (parts - 1) + [length - size * (parts - 1)]
    assert sizes is not None
    if sum(sizes) != length or min(sizes, default=-1) < 0:
        raise BadInput(f"Sizes {list(sizes)} do not split an axis of length {length}.")
    if not 0 <= output < len(sizes):
        raise BadInput(f"There is no output {output} among {len(sizes)} parts.")
    return np.split(x, list(accumulate(sizes)), axis)[output]


def _concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, resolve_axes([axis], inputs[0].ndim)[0])


def _slice(
    x: Array, starts: Integers, ends: Integers, axes: Integers | None, steps: Integers | None
) -> Array:
    axes = resolve_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise BadInput("starts, ends, axes and steps must have one length.")
    cuts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def _pad(x: Array, pads: Integers, axes: Integers | None, mode: Any, value: float) -> Array:
    axes = resolve_axes(axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise BadInput(
            f"pads needs {2 * len(axes)} numbers, all beginnings first; got {len(pads)}."
        )
    if not axes:
        return x
    widths = np.zeros((x.ndim, 2), int)
    widths[axes] = np.reshape(pads, (2, -1)).T
    within_limit(tuple((x.shape + np.maximum(widths, 0).sum(axis=1)).tolist()))
    # A negative width removes elements: of the input, or with a constant also of the padding.
    kept = tuple(slice(start, -end or None) for start, end in np.maximum(-widths, 0))
    if mode == "constant":
        return np.pad(x, np.maximum(widths, 0), constant_values=np.array(value, x.dtype))[kept]
    return np.pad(x[kept], np.maximum(widths, 0), mode)


_IDENTITY = Op(
    "identity",
    special=as_ieee(np.copy),
    exact=rational(lambda x: x),
    refine=error_free(np.copy),
    integer=np.copy,
    formula=lambda xp, x: x,
)
_SHAPE = Attribute(None, read_required, aliases=("newShape", "new_shape"))
_LIST, _REQUIRED = Attribute(None, read_axes), Attribute(None, read_required)
_ZERO = Attribute(0, read_integer)


def _moving(name: str, move: Callable[..., Array], *aliases: str, **attributes: Attribute) -> Op:
    return replace(_IDENTITY, name=name, kind=Movement(name, move, **attributes), aliases=aliases)


OPS = (
    _IDENTITY,
    _moving("reshape", _reshape, shape=_SHAPE, allowzero=Attribute(True, read_flag)),
    _moving("transpose", _transpose, perm=replace(_LIST, aliases=("permutation", "axes"))),
    _moving(
        "split",
        _split,
        sizes=replace(_LIST, aliases=("split", "splits")),
        parts=Attribute(None, read_integer, aliases=("num_outputs",)),
        axis=_ZERO,
        output=_ZERO,
    ),
    replace(_moving("concat", _concat, "concatenate", axis=_ZERO), is_variadic=True),
    _moving("slice", _slice, starts=_REQUIRED, ends=_REQUIRED, axes=_LIST, steps=_LIST),
    _moving(
        "expand",
        lambda x, shape: np.broadcast_to(x, within_limit(common_shape(x.shape, shape))),
        "broadcast_to",
        shape=_SHAPE,
    ),
    _moving(
        "pad",
        _pad,
        pads=_REQUIRED,
        axes=_LIST,
        mode=choice(("constant", "edge", "reflect", "symmetric", "wrap"), reflection="reflect"),
        value=Attribute(0, read_element, aliases=("constant_value",)),
    ),
)
