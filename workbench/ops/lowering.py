"""Rewriting a formula in the primitives that one backend has."""

from collections.abc import Container, Sequence

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FLOAT32
from workbench.formulas import CONDITIONS, Expression, as_expression, fold, rebuilt, xp
from workbench.ops.call import read_attrs
from workbench.ops.catalogue import find_op
from workbench.ops.kinds import ELEMENTWISE

# Steps that are not ops. Every backend that offers primitives has them.
STRUCTURAL = CONDITIONS | {"input", "constant", "select", "reduce", "scan", "count"}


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
