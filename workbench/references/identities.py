"""Textbook forms that cancel against a limit, rewritten as the same value without cancelling.

Far in its tail, 1 + erf(x) would otherwise need thousands of bits, and so would an average in
which one weight dwarfs the others.
"""

from collections.abc import Callable, Sequence

from workbench.formulas import Step, fold, rebuilt, xp
from workbench.formulas.steps import contract

# Of odd functions f that tend to 1: 1 - f(x).
_COMPLEMENTS: dict[str, Callable[[Step], Step]] = {
    "erf": lambda x: xp.erfc(x),
    "tanh": lambda x: 2 / (1 + xp.exp(2 * x)),
}
_NEARLY_ALL = 1 - 2.0**-20


def _name(step: Step) -> str:
    return step.op.name if step.op and step.op.scope is None else step.name


def _is_one(step: Step) -> bool:
    return step.name == "constant" and step.attrs["value"] == 1 and step.attrs.get("exact") is None


def uncancelled(root: Step) -> Step:
    def visit(step: Step, operands: Sequence[Step]) -> Step:
        if (name := _name(step)) in ("add", "sub"):
            one, other = operands[::-1] if name == "add" and _is_one(operands[1]) else operands
            if _is_one(one) and (complement := _COMPLEMENTS.get(_name(other))):
                return complement(-other.operands[0] if name == "add" else other.operands[0])
        return rebuilt(step, operands)

    return fold(root, visit)


def pivoted(root: Step) -> Step:
    """Each `weights @ values / sum(weights)`, counted from a value that has nearly all the weight.

    What the others add then keeps its sign, which says on which side of a power of two it lies.
    """

    def visit(step: Step, operands: Sequence[Step]) -> Step:
        step = rebuilt(step, operands)
        if _name(step) != "div" or (sums := operands[0]).name != "contract":
            return step
        weights, values = sums.operands
        if operands[1] is not (total := _row_sums(weights)):
            return step
        is_top = weights > _NEARLY_ALL * total
        top, others = xp.where(is_top, 1, 0), xp.where(is_top, 0, weights)
        pivot = contract(top, values)
        rest = (contract(others, values) - pivot * _row_sums(others)) / total
        applies = (_row_sums(top) == 1) & (total > 0) & (pivot != 0) & xp.isfinite(step)
        return xp.where(applies, pivot + rest, step)

    return fold(root, visit)


def _row_sums(x: Step) -> Step:
    return xp.sum(x, -1, keepdims=True)
