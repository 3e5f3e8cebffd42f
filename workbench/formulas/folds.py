"""Walking a graph of steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from workbench.formats import Array
from workbench.formulas.steps import Step, make_step
from workbench.formulas.views import VIEWS

T = TypeVar("T")


def in_order(*roots: Step) -> list[Step]:
    """Each distinct step once, after its operands."""
    done: dict[Step, None] = {}
    pending = list(reversed(roots))
    while pending:
        if waiting := [each for each in pending[-1].operands if each not in done]:
            pending.extend(reversed(waiting))
        else:
            done[pending.pop()] = None
    return list(done)


def fold_all(roots: Sequence[Step], visit: Callable[[Step, Sequence[T]], T]) -> list[T]:
    """Call `visit(step, its operands' values)` in order. A value is freed after its last use."""
    steps = in_order(*roots)
    last_users = {x: step for step in steps for x in step.operands} | dict.fromkeys(roots)
    values: dict[Step, T] = {}
    for step in steps:
        values[step] = visit(step, [values[each] for each in step.operands])
        for operand in step.operands:
            if last_users[operand] is step:
                values.pop(operand, None)
    return [values[root] for root in roots]


def fold(root: Step, visit: Callable[[Step, Sequence[T]], T]) -> T:
    return fold_all([root], visit)[0]


def rebuilt(step: Step, operands: Sequence[Step]) -> Step:
    """The same step on other operands of the same shapes."""
    return make_step(step.name, operands, step.attrs, step.shape, step.format, step.op)


def substituted(root: Step, replacements: Mapping[Step, Step]) -> Step:
    return fold(root, lambda step, operands: replacements.get(step, rebuilt(step, operands)))


def moved(root: Step, inputs: Sequence[Array]) -> Array:
    """The value of a graph that only takes views of its inputs."""

    def visit(step: Step, operands: Sequence[Array]) -> Array:
        is_input = step.name == "input"
        return (
            inputs[step.attrs["position"]]
            if is_input
            else VIEWS[step.name](*operands, **step.attrs)
        )

    return fold(root, visit)
