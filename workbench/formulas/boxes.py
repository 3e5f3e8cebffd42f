"""A box of a graph's outputs, found by a smaller graph of the same form.

Unlike a restriction to single outputs, it needs no array of places, and a product stays a product.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from workbench.formats import Array
from workbench.formulas.folds import in_order
from workbench.formulas.namespace import xp
from workbench.formulas.shapes import Shape, tiles, within_limit
from workbench.formulas.steps import LEAVES, Step, make_step

# For each axis of a step, the axis of the box that cuts it.
_Along = tuple[int | None, ...]
_IN_PLACE = frozenset({"slice", "transpose", "broadcast", "window"})
_MOST_REPEATED = 1.25  # the work of all tiles, over that of the whole


class Box:
    def __init__(self, shape: Shape, cuts: Mapping[int, slice | Array]) -> None:
        """Each cut is a slice of an axis of `shape`, or ascending positions on it."""
        lengths = {n: len(np.arange(shape[n])[cut]) for n, cut in cuts.items()}
        self._cuts = {n: cut for n, cut in cuts.items() if lengths[n] < shape[n]}
        self.shape = tuple(lengths.get(n, length) for n, length in enumerate(shape))
        self._along = tuple(n if n in self._cuts else None for n in range(len(shape)))
        self._parts: dict[tuple[Step, _Along], Step] = {}

    def of(self, root: Step) -> Step:
        """This part of a step that broadcasts to the whole shape."""
        pending = [wanted := (root, _aligned(self._along, root.shape))]
        while pending:
            step, along = key = pending[-1]
            if not any(axis is not None for axis in along):
                self._parts[key] = step
            if key in self._parts:
                pending.pop()
            elif (passed := _passed_down(step, along)) is None:
                self._parts[key] = self._taken(step, along)
            else:
                keys = list(zip(step.operands, passed, strict=True))
                pending.extend(missing := [each for each in keys if each not in self._parts])
                if not missing:
                    self._parts[key] = self._rebuilt(step, along, [self._parts[x] for x in keys])
        return self._parts[wanted]

    def of_inputs(self, root: Step, inputs: Sequence[Array]) -> list[Array]:
        """Each cut as this part of a graph reads it. One that it reads in two ways stays whole."""
        self.of(root)
        ways: list[set[_Along]] = [set() for _ in inputs]
        for step, along in self._parts:
            if step.name == "input":
                ways[step.attrs["position"]].add(along)
        pairs = zip(inputs, ways, strict=True)
        return [self._of_array(x, *own) if len(own) == 1 else x for x, own in pairs]

    def _taken(self, step: Step, along: _Along) -> Step:
        for n, axis in enumerate(along):
            if isinstance(cut := self._cuts.get(-1 if axis is None else axis), slice):
                step = step[*[slice(None)] * n, cut]
            elif cut is not None:
                step = xp.take(step, cut, axis=n)
        return step

    def _of_array(self, values: Array, along: _Along) -> Array:
        for n, axis in enumerate(along):
            values = values if axis is None else values[*[slice(None)] * n, self._cuts[axis]]
        return values

    def _rebuilt(self, step: Step, along: _Along, operands: Sequence[Step]) -> Step:
        pairs, attrs = zip(step.shape, along, strict=True), dict(step.attrs)
        shape = tuple(length if axis is None else self.shape[axis] for length, axis in pairs)
        if step.name in ("reshape", "broadcast"):
            attrs["shape"] = shape
        elif step.name == "data":
            attrs["values"] = self._of_array(attrs["values"], along)
        elif step.name == "gather":
            indices = attrs["indices"]
            attrs["indices"] = self._of_array(indices, along[attrs["axis"] or 0 :][: indices.ndim])
        return make_step(step.name, operands, attrs, shape, step.format, step.op)


def _aligned(along: _Along, shape: Shape) -> _Along:
    """For a shape that broadcasts."""
    pairs = zip(along[len(along) - len(shape) :], shape, strict=True)
    return tuple(axis if length > 1 else None for axis, length in pairs)


def _passed_down(step: Step, along: _Along) -> list[_Along] | None:
    """How each operand is cut, unless the step has to be found whole."""
    shapes, attrs = [each.shape for each in step.operands], step.attrs
    match step.name:
        case "data":
            return []
        case "reduce" | "scan" if all(along[n] is None for n in attrs["axes"]):
            return [along]
        case "concat" if along[attrs["axis"]] is None:
            return [along] * len(shapes)
        case "contract" if "outputs" not in attrs:
            pairs = zip(along[-2:], shapes, strict=True)
            return [_aligned((*along[:-2], axis, None), shape) for axis, shape in pairs]
        case "transpose":
            return [tuple(along[n] for n in np.argsort(np.mod(attrs["axes"], len(along))))]
        case "gather" if (axis := attrs["axis"]) is not None:
            return [(*along[:axis], None, *along[axis + attrs["indices"].ndim :])]
        case "slice":
            kept = _kept(attrs["key"], ndim := len(shapes[0]))
            if all(axis is None for axis in along[kept:]):
                return [along[:kept] + (None,) * (ndim - kept)]
        case "reshape":
            cut = {x: axis for x, axis in zip(_places(step.shape), along, strict=True) if x[1] > 1}
            passed = tuple(map(cut.get, _places(shapes[0])))
            return [passed] if {*passed, None} == {*along, None} else None
    if step.name == "broadcast" or (step.is_elementwise and shapes):
        return [_aligned(along, shape) for shape in shapes]
    return None


def _kept(key: tuple[Any, ...], ndim: int) -> int:
    """How many leading axes a slice leaves alone."""
    whole = len(list(takewhile(lambda each: each == slice(None), key)))
    if key[whole : whole + 1] == (...,):
        return ndim - sum(each is not None for each in key[whole + 1 :])
    return whole


def _places(shape: Shape) -> list[tuple[int, int]]:
    """What a reshape keeps of an axis that it leaves alone."""
    return [(math.prod(shape[:n]), length) for n, length in enumerate(shape)]


def around(root: Step, outputs: Array) -> tuple[Step, Array]:
    """The least box that holds the outputs at these ascending places, and their places in it."""
    if not root.ndim or not len(outputs):
        return root, outputs
    index, cuts = list(np.unravel_index(outputs, root.shape)), {}
    for axis, length in enumerate(root.shape):
        is_used = np.bincount(index[axis], minlength=length) > 0
        if 2 * is_used.sum() <= length:  # or the copy would cost more than it saves
            cuts[axis], index[axis] = np.flatnonzero(is_used), is_used.cumsum()[index[axis]] - 1
    box = Box(root.shape, cuts)
    return box.of(root), np.asarray(np.ravel_multi_index(index, box.shape))


def _held(root: Step) -> list[Step]:
    return [x for x in in_order(root) if x.name not in LEAVES and x.name not in _IN_PLACE]


def _work(root: Step) -> int:
    """The elements written, and those that products read."""
    factors = (each for x in in_order(root) if x.name == "contract" for each in x.operands)
    return sum(x.size for x in (*_held(root), *factors))


def tiled(root: Step, most: int) -> Iterator[Box]:
    """Boxes in order, whose steps have about `most` elements, or more if they would repeat work."""
    largest = max((x.shape for x in _held(root)), key=math.prod, default=())
    count = max(root.size * most // max(math.prod(within_limit(largest)), 1), 1)
    while count < root.size:
        first = Box(root.shape, dict(enumerate(next(tiles(root.shape, count))))).of(root)
        if _work(first) * root.size <= _MOST_REPEATED * _work(root) * first.size:
            break
        count *= 2
    return (Box(root.shape, dict(enumerate(tile))) for tile in tiles(root.shape, count))
