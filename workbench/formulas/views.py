"""Steps that only move elements. Each is a NumPy call, so it moves values of any kind."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.formats import Array
from workbench.formulas.shapes import BadShape, Shape

_NOTHING = np.dtype([])  # elements of no bytes, so that an array of them is only a shape

VIEWS: Mapping[str, Callable[..., Array]] = {
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": lambda x, key: x[key if Ellipsis in key else (*key, ...)],
    "gather": lambda x, indices, axis: x.take(indices.ravel(), axis).reshape(
        indices.shape if axis is None else x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    ),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "window": lambda x, sizes, axes: sliding_window_view(x, sizes, axes),
}


def shape_after(view: str, shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Shape:
    try:
        return VIEWS[view](*(np.empty(shape, _NOTHING) for shape in shapes), **attrs).shape
    except (ValueError, IndexError, TypeError) as error:
        named = " and ".join(map(str, shapes))
        raise BadShape(f"Cannot {view} shape {named}: {error}.") from None
