"""Textbook forms that cancel against a limit, rewritten as the same value without cancelling.

Far in its tail, 1 + erf(x) would otherwise need thousands of bits.
"""

from collections.abc import Callable, Sequence

from workbench.formulas import Step, fold, rebuilt, xp

# Of odd functions f that tend to 1: 1 - f(x).
_COMPLEMENTS: dict[str, Callable[[Step], Step]] = {
    "erf": lambda x: xp.erfc(x),
    "tanh": lambda x: 2 / (1 + xp.exp(2 * x)),
}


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
