"""Running a formula that reduces, a tile of outputs at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from workbench.backends.orders import Folder, Loop, Order, Terms, Totals, reduce, scan
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array, FloatFormat, Format, IntegerFormat, as_plain, common_format
from workbench.formulas import CONDITIONS, Expression, apply, fold, input_at, rebuilt
from workbench.metrics import Event
from workbench.ops import Accumulating, Call

_OF_NO_TERMS = {"add": 0, "mul": 1, "min": math.inf, "max": -math.inf}
_SELECTIONS = ("min", "max")  # they never round, so they need no accumulator


class Machine(Folder, Protocol):
    @property
    def most_terms(self) -> int: ...

    def lower(self, root: Expression, compute: Format, flushes: bool) -> Expression: ...


@dataclass(frozen=True)
class TensorKernel:
    backend: Machine
    call: Call
    root: Expression
    compute: Format
    accumulate: Format
    order: Order
    flushes: bool

    @property
    def is_per_term(self) -> bool:
        return isinstance(kind := self.call.op.kind, Accumulating) and kind.is_per_term

    def run(self, arrays: Sequence[Array]) -> tuple[Array, Array]:
        """The results and their events, laid out as the terms are."""
        *rows, length = np.broadcast_shapes(*(each.shape for each in arrays[:2]))
        shape = (*rows, length if self.is_per_term else 1)
        results, events = np.empty(shape, self.call.out_format.dtype), np.empty(shape, np.int8)
        most_rows = max(self.backend.most_terms // max(length, 1), 1)
        for tile in _tiles(rows, most_rows) if results.size else ():
            run = _TileRun(self, [_part(each, tile) for each in arrays], length)
            results[tile], events[tile] = run.result(), run.events
        return results, events


def _tiles(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(at, at + 1) for at in outer), slice(start, start + step))


def _part(x: Array, tile: tuple[slice, ...]) -> Array:
    return x[tuple(cut if n > 1 else slice(None) for cut, n in zip(tile, x.shape, strict=False))]


class _Value(NamedTuple):
    root: Expression  # of the arrays so far
    is_per_term: bool
    follows_total: bool  # so that it is computed in the accumulator's format, if that is wider


class _TileRun:
    """Each reduction runs as soon as it is met, and its totals join the arrays."""

    def __init__(self, kernel: TensorKernel, inputs: Sequence[Array], length: int) -> None:
        self.kernel, self.inputs, self.arrays = kernel, inputs, list(inputs)
        self.shape = (*np.broadcast_shapes(*(each.shape[:-1] for each in inputs)), length)
        self.wide = common_format([kernel.compute, kernel.accumulate])
        self.events = np.zeros(self._shape(kernel.is_per_term), np.int8)

    def result(self) -> Array:
        value, op = fold(self.kernel.root, self._visit), self.kernel.call.op
        if value.is_per_term and not self.kernel.is_per_term:
            raise BadInput(f"The formula for {op.name} must reduce its input.")
        return self._map(value, self.kernel.call.out_format)

    def _visit(self, step: Expression, operands: Sequence[_Value]) -> _Value:
        if step.name == "input":  # a product's addend has no terms
            return _Value(step, self.kernel.is_per_term or step.value < 2, False)
        if step.name == "count":
            return self._count()
        if step.name in ("reduce", "scan"):
            return self._combine(step, operands[0])
        follows_total = any(each.follows_total for each in operands)
        if follows_total and self.wide != self.kernel.compute:
            operands = [self._rounded(each) for each in operands]
        root = rebuilt(step, [each.root for each in operands])
        return _Value(root, any(each.is_per_term for each in operands), follows_total)

    def _rounded(self, value: _Value) -> _Value:
        """Finish a value's steps in the compute format, before it meets a wider one."""
        if value.follows_total or value.root.name in {"constant", *CONDITIONS}:
            return value
        return self._joined(self._map(value, self.kernel.compute), value.is_per_term, False)

    def _count(self) -> _Value:
        with np.errstate(all="ignore"):
            count = np.full([1] * len(self.shape), self.shape[-1]).astype(self.wide.dtype)
        if not np.isfinite(as_plain(count)).all():
            self.events[:] = Event.overflow
        return self._joined(count, False, True)

    def _combine(self, step: Expression, value: _Value) -> _Value:
        kernel, op, is_scan = self.kernel, step.value, step.name == "scan"
        if is_scan and not kernel.is_per_term:
            raise BadInput(f"{kernel.call.op.name} has one output per row, so it cannot scan.")
        if kernel.order.name == "compensated" and op not in ("add", *_SELECTIONS):
            raise Unsupported(f"Only sums can be compensated, not a reduction by {op}.")
        selects = op in _SELECTIONS
        accumulate = self._format(value) if selects else kernel.accumulate
        if self.shape[-1] == 0:
            totals = Totals.unstalled(_of_no_terms(op, accumulate, self._shape(False)))
        else:
            combine = apply(op, input_at(0), input_at(1))
            combine = kernel.backend.lower(combine, accumulate, kernel.flushes)
            loop = Loop(op, combine, accumulate, kernel.flushes)
            terms = self._terms(value, self.shape)
            totals = (scan if is_scan else reduce)(kernel.backend, terms, loop, kernel.order)
        values, stalled = (each.reshape(self._shape(is_scan)) for each in totals)
        if not selects:
            self._note(values, stalled, is_scan)
        return self._joined(values, is_scan, value.follows_total or not selects)

    def _note(self, totals: Array, stalled: Array, is_scan: bool) -> None:
        events = np.where(stalled, Event.stalled, Event.none)
        if (overflowed := ~np.isfinite(as_plain(totals))).any():
            for each in self.inputs:
                so_far = np.logical_and.accumulate(np.isfinite(as_plain(each)), axis=-1)
                overflowed &= so_far if is_scan else so_far[..., -1:]
            events[overflowed] = Event.overflow
        np.maximum(self.events, events, out=self.events, casting="unsafe")

    def _joined(self, array: Array, is_per_term: bool, follows_total: bool) -> _Value:
        self.arrays.append(array)
        return _Value(input_at(len(self.arrays) - 1), is_per_term, follows_total)

    def _shape(self, is_per_term: bool) -> tuple[int, ...]:
        return self.shape if is_per_term else (*self.shape[:-1], 1)

    def _format(self, value: _Value) -> Format:
        return self.wide if value.follows_total else self.kernel.compute

    def _terms(self, value: _Value, shape: tuple[int, ...]) -> Terms:
        """The value in primitives, on just those arrays that it uses."""
        used: dict[int, int] = {}

        def renumber(step: Expression, operands: Sequence[Expression]) -> Expression:
            if step.name == "input":
                return input_at(used.setdefault(step.value, len(used)))
            return rebuilt(step, operands)

        compute = self._format(value)
        root = self.kernel.backend.lower(fold(value.root, renumber), compute, self.kernel.flushes)
        arrays = [self.arrays[n] for n in used] or [np.zeros([1] * len(shape), compute.dtype)]
        return Terms(root, arrays, compute, shape)

    def _map(self, value: _Value, out_format: Format) -> Array:
        root, arrays, compute, shape = self._terms(value, self._shape(value.is_per_term))
        spread = [np.broadcast_to(each, shape) for each in arrays]
        return self.kernel.backend.map(root, spread, compute, out_format)


def _of_no_terms(op: str, target: Format, shape: tuple[int, ...]) -> Array:
    if op not in _OF_NO_TERMS:
        raise BadInput(f"{op} of no terms has no value.")
    value = np.full(shape, _OF_NO_TERMS[op], np.float64)
    if isinstance(target, IntegerFormat):
        return target.truncate(value)
    assert isinstance(target, FloatFormat)
    return value.astype(target.dtype)
