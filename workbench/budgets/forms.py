"""A call as the primitive steps that kernels commonly take, and those steps' float64 values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from workbench.formats import FLOAT64, Array, Format, IntegerFormat, as_plain
from workbench.formulas import (
    CONDITIONS,
    Namespace,
    Operand,
    Step,
    fold,
    input_at,
    rebuilt,
)
from workbench.formulas.indexing import looked_up, sorted_positions
from workbench.formulas.shapes import as_rows, common_shape, from_rows, within_limit
from workbench.formulas.steps import OF_NO_TERMS
from workbench.formulas.views import VIEWS
from workbench.ops import Call
from workbench.ops.call import applied
from workbench.ops.elementwise.selection import rounding_to
from workbench.ops.integer_rounding import TO_INTEGER, round_to_integers
from workbench.references import truth_of_steps

Forms = Mapping[str, Callable[..., Operand]]
# Is shown each step, its operands and its value, and gives the value to go on with.
Alteration = Callable[[Step, Sequence[Array], Array], Array]

COMBINERS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
ARITHMETIC = frozenset({"add", "sub", "mul"})


def _elu(xp: Namespace, x: Step, alpha: float, rate: float = 1) -> Step:
    return xp.select(x < 0, alpha * (xp.exp(x if rate == 1 else x / rate) - 1), x)


def _gelu_tanh(xp: Namespace, x: Step) -> Step:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


# Definitions avoid cancellation and underflow, but stock kernels do not.
COMMON_FORMS: Forms = {
    "gelu": lambda xp, x: 0.5 * x * (1 + xp.erf(x * math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda xp, x: x * xp.sigmoid(x),
    "quick_gelu": lambda xp, x, alpha: x * xp.sigmoid(alpha * x),
    "swiglu": lambda xp, x, y, alpha: xp.quick_gelu(x, alpha=alpha) * y,
    "elu": _elu,
    "selu": lambda xp, x, alpha, gamma: gamma * _elu(xp, x, alpha),
    "celu": lambda xp, x, alpha: _elu(xp, x, alpha, alpha),
    "hard_swish": lambda xp, x: x * xp.clamp(x * (1 / 6) + 0.5, 0, 1),
}


@dataclass(frozen=True, eq=False)
class Form:
    """A graph of primitives on its inputs."""

    root: Step
    inputs: Sequence[Array]
    out_format: Format
    alter: Alteration | None = None  # plants a fault

    @classmethod
    def of(cls, call: Call, operands: Sequence[Array], forms: Forms = COMMON_FORMS) -> Self:
        def written(step: Step, below: Sequence[Step]) -> Step:
            if not is_op(step) or (form := _form(Call.of(step), forms)) is None:
                return rebuilt(step, below)
            return applied(fold(form, written), below, step.shape)

        shapes = [each.shape for each in operands]
        inputs = list(map(input_at, range(len(shapes)), shapes, call.formats))
        return cls(written(call.on(inputs), inputs), operands, call.out_format)

    def visit(self, step: Step, operands: Sequence[Array]) -> Array:
        value = value_of(step, operands, self.inputs)
        return np.asarray(self.alter(step, operands, value)) if self.alter else value

    @cached_property
    def values(self) -> Array:
        """Flat, in plain float64."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(fold(self.root, self.visit), self.root.shape).ravel()


def source_of(step: Step) -> Step:
    """The step that this is a view of."""
    while step.name in VIEWS and len(step.operands) == 1:
        step = step.operands[0]
    return step


def is_op(step: Step) -> bool:
    is_other = step.name in CONDITIONS or step.name in ("select", "cast", "convert")
    is_plain = bool(step.operands) and step.is_elementwise and not is_other
    return is_plain or step.name == "call"


def _form(call: Call, forms: Forms) -> Step | None:
    op = call.op
    if op.scope is None and op.name in forms:
        return call.express(forms[op.name])
    if op.definition is None or op.unrounded or op is TO_INTEGER:
        return None
    if op.scope is None and op.name in ("attention", "log_softmax") and callable(op.formula):
        return call.express(op.formula)
    return call.definition


def value_of(step: Step, operands: Sequence[Array], inputs: Sequence[Array] = ()) -> Array:
    """One step in float64. A condition is 1 or 0."""
    return np.asarray(_value_of(step, operands, inputs), np.float64)


def _value_of(step: Step, operands: Sequence[Array], inputs: Sequence[Array]) -> Any:
    attrs = step.attrs
    match step.name:
        case "input":
            return as_plain(inputs[attrs["position"]])
        case "data":
            return attrs["values"]
        case "constant" | "count":
            return float(attrs["value"])
        case "convert":
            return operands[0]
        case "select":
            return np.where(operands[0] != 0, *operands[1:])
        case "reduce" if attrs["combine"] in COMBINERS:
            start = OF_NO_TERMS[attrs["combine"]]
            combine = COMBINERS[attrs["combine"]]
            return combine.reduce(operands[0], attrs["axes"], keepdims=True, initial=start)
        case "scan" if attrs["combine"] in COMBINERS:
            rows = COMBINERS[attrs["combine"]].accumulate(as_rows(operands[0], attrs["axes"]), 1)
            return from_rows(rows, attrs["axes"], step.shape)
        case "contract":
            within_limit(step.shape)
            return operands[0] @ operands[1].swapaxes(-1, -2)
        case "lookup":
            return looked_up(step, *operands)
        case "argsort":
            return sorted_positions(step, operands[0])
        case "cast":
            assert step.format is not None
            return rounding_to(step.format).unrounded(operands[0])  # type: ignore[misc]
        case name if name in CONDITIONS:
            return getattr(np, name)(*operands)
        case name if name in VIEWS:
            return VIEWS[name](*operands, **attrs)
    if step.op is TO_INTEGER:
        assert isinstance(step.format, IntegerFormat)
        values, zeros = (np.broadcast_to(each, step.shape).flatten() for each in operands)
        found = round_to_integers(values, zeros, step.format, attrs["rounding"], attrs["wraps"])
        return found[0].reshape(step.shape)
    if is_op(step) and (function := (call := Call.of(step)).op.unrounded or call.op.screen):
        if isinstance(function, np.ufunc):
            return function(*operands)
        shape = common_shape(*(each.shape for each in operands))
        flat = (np.broadcast_to(each, shape).ravel() for each in operands)
        return function(*flat, *call.parameters).reshape(shape)
    alone = rebuilt(step, [input_at(n, each.shape) for n, each in enumerate(step.operands)])
    spread = [np.broadcast_to(x, y.shape) for x, y in zip(operands, step.operands, strict=True)]
    return truth_of_steps([alone], spread, FLOAT64).exact.reshape(step.shape)
