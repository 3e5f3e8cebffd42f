"""How an op's outputs draw on its inputs.

Every kind lays the inputs out with one row per output element, in C order, so that references,
backends and tables need not know about shapes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.ops.attributes import Attribute, read_axes, read_flag

CHUNK = 2**15


class Layout(NamedTuple):
    inputs: tuple[Array, ...]  # in their own shapes, but broadcast
    operands: tuple[Array, ...]  # contiguous, each with a row per output element
    shape: tuple[int, ...]  # of the output


def chunks(operands: Sequence[Array]) -> Iterator[slice]:
    """Runs of rows whose float64 temporaries stay in the CPU's cache."""
    count, *row_shape = operands[0].shape
    step = max(CHUNK // max(math.prod(row_shape), 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class Elementwise:
    """A row is one element of each input, after broadcasting."""

    name = "elementwise"
    attributes: ClassVar[Mapping[str, Attribute]] = {}

    def arrange(self, inputs: Sequence[Array], attrs: Mapping[str, Any]) -> Layout:
        try:
            shape = np.broadcast_shapes(*(each.shape for each in inputs))
        except ValueError:
            shapes = " and ".join(str(each.shape) for each in inputs)
            raise BadInput(f"Shapes {shapes} do not broadcast.") from None
        spread = tuple(np.broadcast_to(each, shape) for each in inputs)
        return Layout(spread, tuple(each.ravel() for each in spread), shape)


class Reduction:
    """A row holds the terms of one output, in C order."""

    name = "reduction"
    attributes: ClassVar[Mapping[str, Attribute]] = {
        "axes": Attribute(None, read_axes, aliases=("axis",)),
        "keepdims": Attribute(False, read_flag, aliases=("keepDimensions",)),
    }

    def arrange(self, inputs: Sequence[Array], attrs: Mapping[str, Any]) -> Layout:
        (x,) = inputs
        reduced = _resolve_axes(attrs["axes"], x.ndim)
        kept = [axis for axis in range(x.ndim) if axis not in reduced]
        outputs, terms = (math.prod(x.shape[axis] for axis in axes) for axes in (kept, reduced))
        rows = np.ascontiguousarray(x.transpose(kept + reduced)).reshape(outputs, terms)
        shape = tuple(
            length if axis in kept else 1
            for axis, length in enumerate(x.shape)
            if axis in kept or attrs["keepdims"]
        )
        return Layout((x,), (rows,), shape)


def _resolve_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    for axis in axes:
        if not -rank <= axis < rank:
            raise BadInput(f"Axis {axis} is out of range for an input of rank {rank}.")
    resolved = sorted({axis % rank for axis in axes})
    if len(resolved) < len(axes):
        raise BadInput(f"Axes {list(axes)} name the same axis twice.")
    return resolved


Kind = Elementwise | Reduction
ELEMENTWISE = Elementwise()
REDUCTION = Reduction()
