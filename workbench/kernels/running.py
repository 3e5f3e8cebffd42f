"""Running a lowered graph on a backend that offers primitives.

Elementwise steps wait, and run as one expression when an array is needed or inside the loop that
adds them up. So the terms of a product are never all held at once. The host moves and sorts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array, FloatFormat, Format, as_plain, find_format, store
from workbench.formulas import CONDITIONS, Step, fold, in_order, input_at, make_step
from workbench.formulas.indexing import located, sorted_positions
from workbench.formulas.restriction import passed_on
from workbench.formulas.shapes import Shape, from_rows, moved_last, tiles, within_limit
from workbench.formulas.steps import OF_NO_TERMS
from workbench.formulas.views import VIEWS
from workbench.kernels.conversions import constant, convert
from workbench.kernels.orders import Folder, Loop, Terms, reduce, scan
from workbench.ops import Method
from workbench.ops.lowering import SELECTIONS


class Event(IntEnum):
    """What happened inside an op that accumulates. An output has the last that applies."""

    none = 0
    stalled = 1  # additions in a row left a total unchanged, though their terms made over a ULP
    overflow = 2  # a total of finite inputs is not finite
    unknown = 3  # the result came from elsewhere


# An element's marks are the events of all that it draws on, as bits, and this one.
_INPUT_NOT_FINITE = 4
_UNMARKED = np.zeros((), np.int8)
_MOST_ARRAYS = 5  # in one expression: WebGPU promises 8 buffers, and a loop takes 3 of its own
_MAKE_ARRAYS = ("data", "count", "convert", "cast")
Mapper = Callable[[Sequence[Array]], Array]


class Machine(Folder, Protocol):
    def terms_at_once(self, terms: Terms, loop: Loop) -> int:
        """How many terms to work on at a time, unless one row has more."""


class Pending(NamedTuple):
    """Elementwise steps in one format, whose leaves are constants and arrays."""

    root: Step
    marks: Array = _UNMARKED
    arrays: frozenset[Step] = frozenset()

    @classmethod
    def of(cls, values: Array, source: Format | None, marks: Array = _UNMARKED) -> "Pending":
        """The values are converted to `source` as they are read."""
        leaf = make_step("data", attrs={"values": values}, format=source)
        return cls(leaf, marks, frozenset({leaf}))

    @property
    def format(self) -> Format:
        assert self.root.format is not None
        return self.root.format

    @property
    def events(self) -> Array:
        bits = self.marks & (Event.stalled | Event.overflow)
        return np.minimum(bits, np.int8(Event.overflow)).astype(np.int8)


@dataclass(frozen=True)
class Run:
    machine: Machine
    method: Method
    inputs: Sequence[Array]

    def visit(self, step: Step, operands: Sequence[Pending]) -> Pending:
        if step.name == "lookup":
            step = located(step, list(map(self.stored, operands[1:])))
        marks = _UNMARKED
        if any(each.marks is not _UNMARKED for each in operands):
            marks = passed_on(step, [each.marks for each in operands], np.bitwise_or)
        assert step.format is not None
        match step.name:
            case "input":
                return self._input(step)
            case "data":  # rounded here, as constants are, since a device may round either way
                return Pending.of(store(step.attrs["values"], step.format), step.format)
            case "count":
                count = convert(np.array(step.attrs["value"]), step.format)
                is_finite = np.isfinite(as_plain(count))
                return Pending.of(
                    count, step.format, marks if is_finite else np.array(Event.overflow)
                )
            case "convert":
                return Pending.of(self.stored(operands[0]), step.format, marks)
            case "cast":
                return Pending.of(self.computed(operands[0], step.format), step.format, marks)
            case "reduce" | "scan":
                (terms,) = step.operands
                return self._totals(step, operands[0], terms.shape, step.attrs["axes"], marks)
            case "contract":
                rows, columns = map(self._read, step.operands, operands)
                pair = rows[..., :, None, :], columns[..., None, :, :]
                factors = [Pending.of(each, operands[0].format).root for each in pair]
                terms = make_step("mul", factors, format=operands[0].format)
                shape = (*step.shape, rows.shape[-1])
                return self._totals(step, Pending(terms), shape, [step.ndim], marks)
            case "lookup":
                x, places = self._read(step.operands[0], operands[0]), step.attrs["places"]
                return Pending.of(
                    VIEWS["gather"](x, places, step.attrs["axis"]), step.format, marks
                )
            case "argsort":
                x = np.broadcast_to(self.stored(operands[0]), step.operands[0].shape)
                x = operands[0].format.flush(x) if self.method.flushes else x
                return Pending.of(sorted_positions(step, x).astype(np.int32), step.format, marks)
            case name if name in VIEWS:
                arrays = list(map(self._read, step.operands, operands))
                if len({each.dtype for each in arrays}) > 1:
                    arrays = [convert(each, step.format) for each in arrays]
                return Pending.of(VIEWS[name](*arrays, **step.attrs), step.format, marks)
        if len(_arrays_of(operands)) > _MOST_ARRAYS:
            operands = [self._as_array(each) for each in operands]
        root = make_step(step.name, [x.root for x in operands], step.attrs, format=step.format)
        return Pending(root, marks, _arrays_of(operands))

    def as_one_map(self, root: Step, out_format: Format) -> Mapper | None:
        """The same run for any flat inputs of these dtypes, if no step needs an array."""
        steps = in_order(root)
        if not all(x.is_elementwise and x.name not in _MAKE_ARRAYS for x in steps):
            return None
        if self.method.order or not 0 < sum(x.name == "input" for x in steps) <= _MOST_ARRAYS:
            return None
        expression, arrays = self._expression(value := fold(root, self.visit))
        places = {id(x): n for n, x in enumerate(self.inputs)}
        if not all(id(x) in places for x in arrays):
            return None
        used, compute, machine = [places[id(x)] for x in arrays], value.format, self.machine
        return lambda inputs: machine.map(
            expression, [inputs[n] for n in used], compute, out_format
        )

    def _as_array(self, value: Pending) -> Pending:
        waits = value.root.operands and value.root.name not in CONDITIONS
        return Pending.of(self.stored(value), value.format) if waits else value

    def _input(self, step: Step) -> Pending:
        values = self.inputs[step.attrs["position"]]
        if self.method.order is None or (is_finite := np.isfinite(as_plain(values))).all():
            return Pending.of(values, step.format)
        return Pending.of(values, step.format, ~is_finite * np.int8(_INPUT_NOT_FINITE))

    def _read(self, step: Step, value: Pending) -> Array:
        """In the step's shape, and not yet converted if it is only an array."""
        values = value.root.attrs["values"] if value.root.name == "data" else self.stored(value)
        return values if values.shape == step.shape else np.broadcast_to(values, step.shape)

    def stored(self, value: Pending) -> Array:
        """In its own format. It broadcasts to its step's shape."""
        root = value.root
        if root.name == "constant":
            return constant(root.attrs["value"], value.format)
        if root.name == "data" and root.attrs["values"].dtype == value.format.dtype:
            return root.attrs["values"]
        return self.computed(value, value.format)

    def computed(self, value: Pending, out_format: Format, shape: Shape = ()) -> Array:
        root, arrays = self._expression(value)
        shape = within_limit(np.broadcast_shapes(shape, *(each.shape for each in arrays)))
        spread = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
        return self.machine.map(root, spread, value.format, out_format)

    def _expression(self, value: Pending) -> tuple[Step, list[Array]]:
        """The steps on numbered inputs, and the arrays that those are."""
        arrays: list[Array] = []

        def visit(step: Step, operands: Sequence[Step]) -> Step:
            if step.name == "data":
                values = step.attrs["values"]
                arrays.append(values.astype(find_format(values.dtype).dtype, copy=False))
                return input_at(len(arrays) - 1)
            return make_step(step.name, operands, step.attrs)

        root = self._flushed(fold(value.root, visit), value.format)
        return root, arrays or [np.zeros((), value.format.dtype)]

    def _flushed(self, root: Step, compute: Format) -> Step:
        def visit(step: Step, operands: Sequence[Step]) -> Step:
            step = make_step(step.name, operands, step.attrs)
            return step if step.name in CONDITIONS else make_step("flush", [step])

        return (
            fold(root, visit) if self.method.flushes and isinstance(compute, FloatFormat) else root
        )

    def _totals(
        self, step: Step, terms: Pending, shape: Shape, axes: Sequence[int], marks: Array
    ) -> Pending:
        combine, order, target = step.attrs["combine"], self.method.order, step.format
        assert order is not None
        assert target is not None
        if order.name == "compensated" and combine not in ("add", *SELECTIONS):
            raise Unsupported(f"Only sums can be compensated, not a reduction by {combine}.")
        root, arrays = self._expression(terms)
        arrays = [_terms_last(each, shape, axes) for each in arrays]
        rows = (1, *(length for axis, length in enumerate(shape) if axis not in axes))
        length, is_scan = math.prod(shape[axis] for axis in axes), step.name == "scan"
        totals = np.empty(within_limit((*rows, length if is_scan else 1)), target.dtype)
        stalled = np.zeros(totals.shape, bool)
        if length:
            joined = self._flushed(step.attrs["joined"], target)
            loop = Loop(combine, joined, target, self.method.flushes)
            everything = Terms(root, arrays, terms.format, (*rows, length))
            most = self.machine.terms_at_once(everything, loop)
            for tile in tiles(rows, max(most // length, 1)) if totals.size else ():
                parts, size = [_part(each, tile) for each in arrays], totals[tile].shape
                part = Terms(root, parts, terms.format, (*size[:-1], length))
                found = (scan if is_scan else reduce)(self.machine, part, loop, order)
                totals[tile], stalled[tile] = (each.reshape(size) for each in found)
        elif combine in OF_NO_TERMS:
            totals[...] = convert(np.array(OF_NO_TERMS[combine]), target)
        else:
            raise BadInput(f"{combine} of no terms has no value.")

        if step.name == "contract":
            totals, stalled = totals.reshape(step.shape), stalled.reshape(step.shape)
        else:
            totals, stalled = (from_rows(each, axes, step.shape) for each in (totals, stalled))
        if combine not in SELECTIONS:
            marks = with_events(marks, totals, stalled)
        return Pending.of(totals, target, marks)


def with_events(marks: Array, totals: Array, stalled: Array) -> Array:
    """The marks of what the totals draw on, and of what happened while they were added up."""
    overflowed = ~np.isfinite(as_plain(totals)) & (marks & _INPUT_NOT_FINITE == 0)
    if overflowed.any() or stalled.any():
        return marks | stalled | overflowed * np.int8(Event.overflow)
    return marks


def _arrays_of(values: Sequence[Pending]) -> frozenset[Step]:
    return frozenset[Step]().union(*(each.arrays for each in values))


def _terms_last(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """Contiguous, with one axis of terms at the end and one of length 1 at the start."""
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
    if any(x.shape[axis] != 1 for axis in axes):
        x = np.broadcast_to(x, [(shape if n in axes else x.shape)[n] for n in range(x.ndim)])
    moved, kept = x.transpose(moved_last(axes, x.ndim)), x.ndim - len(axes)
    return np.ascontiguousarray(moved).reshape(
        1, *moved.shape[:kept], math.prod(moved.shape[kept:])
    )


def _part(x: Array, tile: tuple[slice, ...]) -> Array:
    return x[tuple(cut if n > 1 else slice(None) for cut, n in zip(tile, x.shape, strict=False))]
