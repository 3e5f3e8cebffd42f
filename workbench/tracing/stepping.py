"""Running a formula's steps one by one, each on a backend and in mpmath."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends import prepare_runners
from workbench.formats import FLOAT64, Array, FloatFormat
from workbench.formulas import CONDITIONS, Step, fold
from workbench.kernels.conversions import constant, convert
from workbench.ops import INPUT_NAMES, Call, Method, find_op, make_call
from workbench.ops.exact import Context, Real
from workbench.references import find_truth
from workbench.tables.error_tables import score_rows
from workbench.tables.scoring import Errors
from workbench.tracing.unrounded import unrounded_step

_SPELLINGS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    "logical_not": "~{}",
}


@dataclass(eq=False)
class Step:
    """One step, for every element."""

    name: str
    symbol: str  # what later steps call it
    text: str
    operands: Sequence["Step"]
    value: Array  # as computed: in the compute format, or booleans
    exact: list[Real]  # had nothing been rounded
    own: Errors  # against the exact op on the operands as computed
    is_shown: bool = True


@dataclass(frozen=True)
class Stepper:
    backend: Any
    compute: FloatFormat
    mp: Context

    def run(self, root: Step, call: Call, operands: Sequence[Array]) -> list[Step]:
        """Operands come before their users, and the result is last."""
        steps: list[Step] = []
        count, computed = len(operands[0]), 0

        def visit(step: Step, before: Sequence[Step]) -> Step:
            nonlocal computed
            if step.name == "input":
                given = call.formats[step.value].widen(operands[step.value]).astype(np.float64)
                made = self._leaf(
                    "input", INPUT_NAMES[step.value], given, convert(given, self.compute)
                )
            elif step.name == "constant":
                stored = np.full(count, constant(step.value, self.compute))
                given = np.full(count, float(step.value))
                made = self._leaf("constant", f"{float(step.value):.9g}", given, stored)
                made.is_shown = bool(count) and float(stored[0]) != given[0]
            else:
                computed += 1
                made = self._operation(step.name, f"v{computed}", before)
            steps.append(made)
            return made

        with np.errstate(all="ignore"):
            fold(root, visit).is_shown = True
        return steps

    def _leaf(self, name: str, symbol: str, given: Array, stored: Array) -> Step:
        own = score(make_call(find_op("cast"), FLOAT64, self.compute), [given], stored)
        return Step(name, symbol, symbol, (), stored, list(map(self.mp.mpf, given.tolist())), own)

    def _operation(self, name: str, symbol: str, before: Sequence[Step]) -> Step:
        values = [each.value for each in before]
        if name in CONDITIONS or name == "select":
            value = np.where(*values) if name == "select" else getattr(np, name)(*values)
            own = Errors.empty(len(value))
            for column in own:
                column[:] = 0
        else:
            call = make_call(find_op(name, len(values)), self.compute)
            (runner,) = prepare_runners(call, self.backend, None, Method(compute=self.compute))
            value = runner.run(call.arrange(values))
            own = score(call, values, value)
        rows = zip(*(each.exact for each in before), strict=True)
        exact = [unrounded_step(self.mp, name, row) for row in rows]
        spelling = _SPELLINGS.get(name, f"{name}({', '.join(['{}'] * len(before))})")
        text = f"{symbol} = {spelling.format(*(each.symbol for each in before))}"
        return Step(name, symbol, text, before, value, exact, own)


def score(call: Call, operands: Sequence[Array], result: Array) -> Errors:
    inputs = [each.widen(x) for each, x in zip(call.formats, operands, strict=True)]
    errors = Errors.empty(len(result))
    score_rows(errors, call, inputs, find_truth(call, inputs), call.out_format.widen(result))
    return errors
