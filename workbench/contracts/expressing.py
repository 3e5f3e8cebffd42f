"""The steps that a kernel comes down to, where only some ops are built in."""

from collections.abc import Container

from workbench.exceptions import Unsupported
from workbench.formulas import Expression, Formula, as_expression, input_at, xp
from workbench.ops import Call, lower


def steps_of(
    call: Call, kernel: Formula | str | None, primitives: Container[str], place: str
) -> Expression:
    op = call.op
    inputs = [input_at(position) for position in range(op.arity)]
    operands = (*inputs, *map(as_expression, call.parameters))
    if isinstance(kernel, Formula):
        return lower(kernel.express(inputs, call.attrs), primitives, place)
    if op.converts:
        return inputs[0]
    if op.name in primitives and kernel != "formula":
        return Expression(op.name, operands)
    if op.formula is None or kernel == "builtin":
        raise Unsupported(f"There is no {kernel or 'built-in'} kernel for {op.name} {place}.")
    return lower(op.formula(xp, *operands), primitives, place)
