"""Rewriting a formula in the primitives that one backend has."""

from collections.abc import Container, Sequence

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FLOAT32, Format
from workbench.formulas import (
    CONDITIONS,
    Expression,
    Formula,
    as_expression,
    fold,
    input_at,
    rebuilt,
    xp,
)
from workbench.ops.call import read_attrs
from workbench.ops.catalogue import find_op
from workbench.ops.kinds import ELEMENTWISE, Accumulating
from workbench.ops.record import Call

_ACCUMULATING = {"reduce", "scan", "count"}
# Steps that are not ops. Every backend that offers primitives has them.
STRUCTURAL = CONDITIONS | {"input", "constant", "select"} | _ACCUMULATING


def choose_kernel(
    call: Call,
    kernel: Formula | str | None,
    compute: Format,
    primitives: Container[str],
    place: str,
) -> tuple[str, Expression]:
    """The kernel's name and its steps, not yet lowered. None asks for the built-in, if any."""
    name, root = _named_steps(call, kernel, compute, primitives, place)
    reduces = fold(root, lambda step, below: step.name in _ACCUMULATING or any(below))
    if reduces and not isinstance(call.op.kind, Accumulating):
        raise BadInput(f"{call.op.name} is elementwise, so its formula cannot reduce.")
    return name, root


def _named_steps(
    call: Call,
    kernel: Formula | str | None,
    compute: Format,
    primitives: Container[str],
    place: str,
) -> tuple[str, Expression]:
    op = call.op
    inputs = [input_at(position) for position in range(op.arity)]
    if isinstance(kernel, Formula):
        return kernel.name, kernel.express(inputs, call.attrs)
    if op.mixed and kernel != "builtin":
        return "formula", op.mixed.formula(xp, call, compute, *inputs)
    if op.formula and isinstance(op.kind, Accumulating) and kernel != "builtin":
        return "formula", op.formula(xp, *inputs, **call.settings)
    operands = [] if op.mixed else [*inputs, *map(as_expression, call.parameters)]
    if op.converts:  # whoever runs the steps converts their result in any case
        return "builtin", inputs[0]
    if op.name in primitives and kernel != "formula":
        return "builtin", Expression(op.name, tuple(operands))
    if op.formula is None or kernel == "builtin":
        what = f"{kernel} kernel for {op.name}" if kernel else op.name
        raise Unsupported(f"There is no {what} {place}.")
    return "formula", op.formula(xp, *operands)


def steps_of(
    call: Call,
    kernel: Formula | str | None,
    compute: Format,
    primitives: Container[str],
    place: str,
) -> Expression:
    """The primitives that a kernel comes down to, for tracing or bounding them."""
    if call.op.mixed:
        raise Unsupported(f"{call.op.name} mixes formats, so its steps are not traced or bounded.")
    return lower(choose_kernel(call, kernel, compute, primitives, place)[1], primitives, place)


def lower(root: Expression, primitives: Container[str], place: str) -> Expression:
    """Replace each op that is not among `primitives` by its default formula.

    `place` names the backend and format in the error for an op that has neither.
    """

    def visit(step: Expression, operands: Sequence[Expression]) -> Expression:
        if step.name in STRUCTURAL:
            return rebuilt(step, operands)
        op = find_op(step.name, len(operands))
        if op.kind is not ELEMENTWISE or op.converts:
            raise BadInput(f"{op.name} cannot be a step of a formula.")
        defaults = map(as_expression, read_attrs(op, {}, FLOAT32).values())
        operands = (*operands, *defaults)
        if op.name in primitives:
            return Expression(op.name, operands)
        if op.formula is None:
            raise Unsupported(f"There is no {op.name} {place}.")
        return lower(op.formula(xp, *operands), primitives, place)

    return fold(root, visit)
