"""What the backends that offer primitives share: choosing formats and kernel, and reducing."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.backends.base import Method, Runner
from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import FLOAT32, Array, FloatFormat, Format, IntegerFormat, common_format
from workbench.formulas import (
    CONDITIONS,
    Expression,
    Formula,
    apply,
    as_expression,
    fold,
    input_at,
    rebuilt,
    xp,
)
from workbench.ops import REDUCTION, Call, Layout, lower

ORDERS = ("pairwise", "serial")
_EMPTY_REDUCTION = {"add": 0, "mul": 1}


class Interpreter(ABC):
    """A backend that can run any formula."""

    description: str  # for messages

    @property
    @abstractmethod
    def device_labels(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def has_format(self, wanted: Format) -> bool: ...

    @abstractmethod
    def primitives(self, compute: Format) -> Container[str]:
        """The ops that are built in."""

    @abstractmethod
    def map(
        self, root: Expression, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        """Evaluate an expression without reductions on contiguous arrays of one shape."""

    @abstractmethod
    def reduce_serially(self, combine: Expression, rows: Array, accumulate: Format) -> Array:
        """Fold each row from left to right with `combine`, an expression of two inputs."""

    def prepare(self, call: Call, method: Method) -> Runner:
        compute = self._working_format("compute", method.compute, _natural_format(call))
        for each in (*call.formats, call.out_format):
            if each.bits == 64:  # nothing wider could stand in
                self._working_format("dtype", None, each)
        kernel, root = self._kernel(call, method.kernel, compute)
        root = self._lower(root, compute, method.flushes)
        labels = {**self.device_labels, "kernel": kernel, "compute": compute.name}

        if call.op.kind is not REDUCTION:
            if fold(root, lambda step, below: step.name == "reduce" or any(below)):
                raise BadInput(f"{call.op.name} is elementwise, so its formula cannot reduce.")
            return Runner(
                lambda data: self.map(root, data.operands, compute, call.out_format), labels
            )

        accumulate = self._working_format("accumulate", method.accumulate, compute)
        order = method.order or ORDERS[0]
        if order not in ORDERS:
            raise unknown_name("order", order, ORDERS)

        def run(data: Layout) -> Array:
            (terms,) = data.operands
            totals: list[Array] = []

            def cut(step: Expression, operands: Sequence[Expression]) -> Expression:
                """Run a reduction as soon as it is met, and put its totals in its place."""
                if step.name != "reduce":
                    return rebuilt(step, operands)
                spread = [np.repeat(each[:, None], terms.shape[1], axis=1) for each in totals]
                rows = self.map(operands[0], [terms, *spread], compute, accumulate)
                totals.append(self._reduce(step.value, rows, accumulate, order, method.flushes))
                return input_at(len(totals))

            rest = fold(root, cut)
            if not totals or fold(rest, lambda step, below: _is_term(step) or any(below)):
                raise BadInput(f"The formula for {call.op.name} must reduce its input.")
            return self.map(rest, [totals[0], *totals], accumulate, call.out_format)

        return Runner(run, labels | {"accumulate": accumulate.name, "order": order})

    def _working_format(self, option: str, asked: Format | None, natural: Format) -> Format:
        if asked is not None and type(asked) is not type(natural):
            kind = "an integer" if isinstance(natural, IntegerFormat) else "a float"
            raise BadInput(f"{option}= must be {kind} format for {natural} inputs, not {asked}.")
        wanted = asked or natural
        if self.has_format(wanted):
            return wanted
        if asked is None and isinstance(wanted, FloatFormat) and FLOAT32.holds(wanted):
            return FLOAT32
        narrower = "float32" if isinstance(wanted, FloatFormat) else "int32"
        fix = f'leave {option}= out, or pass "{narrower}"' if asked else f'pass dtype="{narrower}"'
        raise Unsupported(f"There is no {wanted} on {self.description}; {fix}.")

    def _kernel(
        self, call: Call, kernel: Formula | str | None, compute: Format
    ) -> tuple[str, Expression]:
        op = call.op
        inputs = [input_at(position) for position in range(op.arity)]
        if isinstance(kernel, Formula):
            return kernel.name, kernel.express(inputs, call.attrs)
        operands = [*inputs, *map(as_expression, call.parameters)]
        if op.converts:  # `map` converts its result in any case
            return "builtin", inputs[0]
        if op.name in self.primitives(compute) and kernel != "formula":
            return "builtin", Expression(op.name, tuple(operands))
        if op.formula is None or kernel == "builtin":
            what = f"{kernel} kernel for {op.name}" if kernel else op.name
            raise Unsupported(f"There is no {what} in {compute} on {self.description}.")
        return "formula", op.formula(xp, *operands)

    def _lower(self, root: Expression, compute: Format, flushes: bool) -> Expression:
        root = lower(root, self.primitives(compute), f"in {compute} on {self.description}")
        return fold(root, _then_flush) if flushes and isinstance(compute, FloatFormat) else root

    def _reduce(
        self, op_name: str, rows: Array, accumulate: Format, order: str, flushes: bool
    ) -> Array:
        if rows.shape[1] == 0:
            if op_name not in _EMPTY_REDUCTION:
                raise BadInput(f"{op_name} of no terms has no value.")
            return np.full(len(rows), _EMPTY_REDUCTION[op_name], accumulate.dtype)
        combine = self._lower(apply(op_name, input_at(0), input_at(1)), accumulate, flushes)
        if order == "serial":
            return self.reduce_serially(combine, rows, accumulate)
        while rows.shape[1] > 1:  # neighbours are combined; an odd one out waits for the next level
            paired = rows.shape[1] // 2 * 2
            pairs = [np.ascontiguousarray(rows[:, first:paired:2]) for first in (0, 1)]
            rows = np.hstack([self.map(combine, pairs, accumulate, accumulate), rows[:, paired:]])
        return rows[:, 0].copy()


def _natural_format(call: Call) -> Format:
    inputs = common_format(call.formats)
    if isinstance(inputs, IntegerFormat) and not call.op.converts:
        return common_format([inputs, call.out_format])  # so that a widening op does not wrap early
    return inputs


def _is_term(step: Expression) -> bool:
    return step.name == "input" and step.value == 0


def _then_flush(step: Expression, operands: Sequence[Expression]) -> Expression:
    step = rebuilt(step, operands)
    return step if step.name in CONDITIONS else Expression("flush", (step,))
