"""The expression tree of a formula, and the fold that every interpreter is written with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

from workbench.exceptions import BadInput

T = TypeVar("T")


def _operator(name: str, *, reflected: bool = False) -> Callable[..., "Expression"]:
    def method(*operands: Any) -> "Expression":
        return apply(name, *(reversed(operands) if reflected else operands))

    return method


@dataclass(frozen=True, eq=False)
class Expression:
    """One step. `name` is an op, a primitive such as `select`, `input` or `constant`."""

    name: str
    operands: tuple["Expression", ...] = ()
    value: Any = None  # an input's position, a constant's number, or the op that `reduce` repeats

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators below
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("less", reflected=True), _operator("less_equal", reflected=True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __invert__ = _operator("logical_not")

    def __bool__(self) -> bool:
        raise BadInput("A formula cannot branch on a value; use xp.select(condition, a, b).")


# Steps that give a condition, not a number, and how many of a step's first operands are conditions.
CONDITIONS = frozenset(
    {"less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_not"}
)
_CONDITION_OPERANDS = {"select": 1, "logical_and": 2, "logical_or": 2, "logical_not": 1}


def input_at(position: int) -> Expression:
    return Expression("input", value=position)


def as_expression(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    if not isinstance(value, Real):
        raise BadInput(f"A formula works on its inputs and on numbers, not on {value!r}.")
    return Expression("constant", value=value)


def apply(name: str, *operands: Any) -> Expression:
    steps = tuple(map(as_expression, operands))
    for position, step in enumerate(steps):
        wants_condition = position < _CONDITION_OPERANDS.get(name, 0)
        if wants_condition != (step.name in CONDITIONS):
            wanted = "a condition, such as x < 0" if wants_condition else "a number"
            raise BadInput(f"Operand {position + 1} of {name} must be {wanted}.")
    return Expression(name, steps)


def fold(root: Expression, visit: Callable[[Expression, Sequence[T]], T]) -> T:
    """Call `visit(step, its operands' values)` once per distinct step, operands first."""
    values: dict[int, T] = {}
    pending = [root]
    while pending:
        step = pending[-1]
        if waiting := [each for each in step.operands if id(each) not in values]:
            pending.extend(reversed(waiting))
        elif id(pending.pop()) not in values:
            values[id(step)] = visit(step, [values[id(each)] for each in step.operands])
    return values[id(root)]


def rebuilt(step: Expression, operands: Sequence[Expression]) -> Expression:
    """The same step on other operands."""
    return Expression(step.name, tuple(operands), step.value)
