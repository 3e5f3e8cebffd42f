"""How an op's outputs draw on its inputs.

Every kind lays the inputs out as operands, so that references, backends and tables need not know
about shapes. Outputs are always numbered in C order.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array
from workbench.ops.attributes import Attribute, read_axes, read_flag

CHUNK = 2**15
MOST_ELEMENTS = 2**28
Attrs = Mapping[str, Any]


class Layout(NamedTuple):
    inputs: tuple[Array, ...]  # in their own shapes; broadcast, if the op is elementwise
    operands: tuple[Array, ...]  # as the kind describes them
    shape: tuple[int, ...]  # of the output


def chunks(operands: Sequence[Array]) -> Iterator[slice]:
    """Runs of rows whose float64 temporaries stay in the CPU's cache."""
    count, *row_shape = operands[0].shape
    step = max(CHUNK // max(math.prod(row_shape), 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class Kind(ABC):
    """Unless it is Accumulating, each operand is flat, with an element per output."""

    @property
    def is_plain(self) -> bool:
        """Whether the inputs just broadcast, so that a table can show them beside each output."""
        return type(self) is Elementwise

    def __init__(self, name: str, **attributes: Attribute) -> None:
        self.name, self.attributes = name, attributes
        _KINDS[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_kind, (self.name,)  # kinds are compared by identity, in any process

    @abstractmethod
    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout: ...


_KINDS: dict[str, Kind] = {}


def _find_kind(name: str) -> Kind:
    return _KINDS[name]


class Elementwise(Kind):
    def spread(self, inputs: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        """The inputs in shapes that broadcast."""
        return inputs

    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout:
        aligned = self.spread(inputs, attrs)
        shape = within_limit(common_shape(*(each.shape for each in aligned)))
        spread = tuple(np.broadcast_to(each, shape) for each in aligned)
        shown = spread if self.is_plain else tuple(inputs)
        return Layout(shown, tuple(each.ravel() for each in spread), shape)


class Accumulating(Kind):
    """Outputs combine terms, in an order and a format that a kernel chooses."""

    is_per_term = False  # whether there is an output for each term, or one for each row

    def terms(self, operands: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        """Contiguous arrays of one rank that broadcast, with the terms along the last axis."""
        return operands

    def flatten(self, values: Array, operands: Sequence[Array], attrs: Attrs) -> Array:
        """Outputs that are laid out as `terms` is, in their own C order."""
        return values.ravel()


class Reduction(Accumulating):
    """The operand has a row per output, which holds its terms in C order."""

    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout:
        (x,) = inputs
        reduced = sorted(resolve_axes(attrs["axes"], x.ndim))
        shape = tuple(
            1 if axis in reduced else length
            for axis, length in enumerate(x.shape)
            if axis not in reduced or attrs["keepdims"]
        )
        return Layout((x,), (_as_rows(x, reduced),), shape)


class Rowwise(Accumulating):
    """The operands have the output's shape, and each output draws on a whole row of them."""

    is_per_term = True

    def axes(self, rank: int, attrs: Attrs) -> list[int]:
        return resolve_axes([attrs["axis"]], rank)

    def spread(self, parameter: Array, x: Array, attrs: Attrs) -> Array:
        """A further input in a shape that broadcasts to that of `x`."""
        return parameter

    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout:
        x, *others = inputs
        self.axes(x.ndim, attrs)
        spread = (stretch(self.spread(each, x, attrs), x.shape) for each in others)
        return Layout(tuple(inputs), (x, *spread), x.shape)

    def terms(self, operands: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        return [_as_rows(each, sorted(self.axes(each.ndim, attrs))) for each in operands]

    def flatten(self, values: Array, operands: Sequence[Array], attrs: Attrs) -> Array:
        shape = operands[0].shape
        order = _moved_last(sorted(self.axes(len(shape), attrs)), len(shape))
        moved = values.reshape([shape[axis] for axis in order])
        return moved.transpose(np.argsort(order)).ravel()


def _moved_last(axes: list[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes] + axes


def _as_rows(x: Array, axes: list[int]) -> Array:
    moved, kept = x.transpose(_moved_last(axes, x.ndim)), x.ndim - len(axes)
    shape = math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:])
    return np.ascontiguousarray(moved).reshape(shape)


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise BadInput(f"Shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


def within_limit(shape: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(shape) > MOST_ELEMENTS:
        raise Unsupported(
            f"A tensor of shape {shape} is over the limit of 2^28 elements; split it, or sweep."
        )
    return shape


def stretch(x: Array, shape: tuple[int, ...]) -> Array:
    if common_shape(x.shape, shape) != shape:
        raise BadInput(f"Shape {x.shape} does not broadcast to {shape}.")
    return np.broadcast_to(x, shape)


def along(values: Array, x: Array, axis: int) -> Array:
    """One value, or one for each position on an axis of `x`, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    (axis,) = resolve_axes([axis], x.ndim)
    if values.shape != (x.shape[axis],):
        raise BadInput(
            f"Axis {axis} of shape {x.shape} needs {x.shape[axis]} values, not {values.shape}."
        )
    return values.reshape(len(values), *[1] * (x.ndim - axis - 1))


def resolve_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """The axes counted from the first, in the order given. None is all of them."""
    if axes is None:
        return list(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise BadInput(f"Axis {axis} is out of range for an input of rank {rank}.")
    resolved = [axis % rank for axis in axes]
    if len(set(resolved)) < len(axes):
        raise BadInput(f"Axes {list(axes)} name the same axis twice.")
    return resolved


ELEMENTWISE = Elementwise("elementwise")
REDUCTION = Reduction(
    "reduction",
    axes=Attribute(None, read_axes, aliases=("axis",)),
    keepdims=Attribute(False, read_flag, aliases=("keepDimensions",)),
)
