"""For each output, the element of each step to show, and whether its error reached that output."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.formats import Array
from workbench.formulas import ACCUMULATING
from workbench.formulas.restriction import passed_on
from workbench.tracing.diagnosis import Diagnosis
from workbench.tracing.stepping import TracedStep
from workbench.tracing.totals import Gate

Diagnoses = Mapping[TracedStep, Diagnosis]
Gates = Mapping[TracedStep, Sequence[Gate]]


class Reach(NamedTuple):
    """Each has an element for each output."""

    places: Array  # flat, or -1 where the output draws on nothing of the step
    used: Array  # it is not in a branch left aside
    harmful: Array  # a chain of wrong values leads from it to the output


def reach_of(steps: Sequence[TracedStep], found: Diagnoses) -> dict[TracedStep, Reach]:
    """Of the steps that are shown."""
    taken = {each: [Gate(True, x) for x in _branches(each)] for each in steps}
    harming = {
        each: [
            Gate(gate.sources, gate.targets & branch.targets & found[each].is_wrong)
            for gate, branch in zip(found[each].gates, taken[each], strict=True)
        ]
        for each in steps
    }
    shown, last = [each for each in steps if each.is_shown], steps[-1].step
    if last.ndim == 1 and all(x.step.is_elementwise for x in steps):  # one walk back serves all
        used, harmful = _reaching(steps, taken), _reaching(steps, harming)
        places = np.arange(last.size)
        return {
            x: Reach(places * (x.step.size > 1), used[x], harmful[x] & found[x].is_wrong)
            for x in shown
        }

    every = {x: [Gate()] * len(x.operands) for x in steps}
    direct = {x: [Gate(True, x.step.name not in ACCUMULATING)] * len(x.operands) for x in steps}

    def reach(source: TracedStep) -> Reach:
        diagnosis = found[source]
        keys = np.abs(source.own.ulp_error), diagnosis.drift.relative, diagnosis.event != 0
        # Worse elements rank higher, and so does the first of equals. A rank of 0 is no element.
        order = np.lexsort([-np.arange(source.step.size), *map(np.ravel, keys)])
        ranks = np.argsort(order).reshape(source.step.shape) + 1
        harmful = _carried_forward(steps, source, ranks * diagnosis.is_wrong, harming)
        used, drawn, nearest = (
            _carried_forward(steps, source, ranks, gates) for gates in (taken, every, direct)
        )
        rank = np.where(harmful > 0, harmful, np.where(used > 0, used, drawn))
        places = np.append(-1, order)
        # Of equals, the one that the output draws on directly says the most.
        is_equal = (nearest > 0) & (harmful == 0) & (used == drawn)
        for key in keys if source.step.size else ():
            is_equal &= key.ravel()[places[nearest]] == key.ravel()[places[rank]]
        return Reach(places[np.where(is_equal, nearest, rank)], used > 0, harmful > 0)

    return {each: reach(each) for each in shown}


def _branches(traced: TracedStep) -> list[Array | bool]:
    if traced.step.name != "select":
        return [True] * len(traced.operands)
    return [True, traced.operands[0].stored, ~traced.operands[0].stored]


def _reaching(steps: Sequence[TracedStep], gates: Gates) -> dict[TracedStep, Array]:
    reaches = {each: np.full(steps[-1].step.size, each is steps[-1]) for each in steps}
    for each in reversed(steps):
        for operand, gate in zip(each.operands, gates[each], strict=True):
            reaches[operand] |= reaches[each] & gate.targets
    return reaches


def _carried_forward(
    steps: Sequence[TracedStep], source: TracedStep, ranks: Array, gates: Gates
) -> Array:
    """For each output, the highest rank that reaches it through the gates."""
    marks, nothing = {source: ranks}, np.zeros((), ranks.dtype)
    for each in steps:
        for n, (operand, gate) in enumerate(zip(each.operands, gates[each], strict=True)):
            if operand in marks:
                alone = [nothing] * len(each.operands)
                alone[n] = marks[operand] * gate.sources
                passed = passed_on(each.step, alone, np.maximum) * gate.targets
                marks[each] = np.maximum(marks.get(each, nothing), passed)
    return np.broadcast_to(marks[steps[-1]], steps[-1].step.shape).ravel()
