"""Shapes and axes, checked."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None
MOST_ELEMENTS = 2**28


class BadShape(BadInput):
    """Shapes or axes that do not fit."""


def common_shape(*shapes: Shape) -> Shape:
    if len(distinct := set(shapes) - {()}) < 2:
        return next(iter(distinct), ())
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise BadShape(f"Shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


def within_limit(shape: Shape) -> Shape:
    if math.prod(shape) > MOST_ELEMENTS:
        raise Unsupported(
            f"A tensor of shape {shape} is over the limit of 2^28 elements; split it, or sweep."
        )
    return shape


def resolve_axes(axes: Axes, rank: int) -> list[int]:
    """The axes counted from the first, in the order given. None is all of them."""
    if axes is None:
        return list(range(rank))
    given = list(map(operator.index, axes if np.iterable(axes) else [axes]))
    for axis in given:
        if not -rank <= axis < rank:
            raise BadShape(f"Axis {axis} is out of range for an input of rank {rank}.")
    resolved = [axis % rank for axis in given]
    if len(set(resolved)) < len(given):
        raise BadShape(f"Axes {given} name the same axis twice.")
    return resolved


def moved_last(axes: Sequence[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes] + list(axes)


def as_rows(values: Array, axes: Sequence[int]) -> Array:
    """A matrix with a column for each position on these axes."""
    moved, kept = values.transpose(moved_last(axes, values.ndim)), values.ndim - len(axes)
    return moved.reshape(math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:]))


def from_rows(rows: Array, axes: Sequence[int], shape: Shape) -> Array:
    """The reverse of `as_rows`. Reduced axes have a length of 1 in `shape`."""
    order = moved_last(axes, len(shape))
    return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def tiles(shape: Shape, most: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most so many elements that cover a shape, each in one piece in C order."""
    if math.prod(shape) <= most:
        yield (slice(None),) * len(shape)
        return
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(at, at + 1) for at in outer), slice(start, start + step))
