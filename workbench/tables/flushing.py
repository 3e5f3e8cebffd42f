"""Which results come of reading subnormal inputs as zeros."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from workbench.formats import Array
from workbench.formulas import Step, fold
from workbench.formulas.restriction import passed_on
from workbench.ops import Call
from workbench.references import find_truth
from workbench.tables.scoring import Errors, Status


def mark_flushed_inputs(errors: Errors, call: Call, inputs: Sequence[Array], result: Array) -> None:
    """All values are widened. A tensor op is tried with all an input's subnormals gone at once."""
    subnormal = [each.is_subnormal(x) for each, x in zip(call.formats, inputs, strict=True)]
    if not (positions := [n for n, each in enumerate(subnormal) if each.any()]):
        return
    if not (is_open := errors.status > Status.flushed_input.value).any():
        return
    reached = {n: _reached(call, n, subnormal[n]) for n in positions}

    for size in range(1, len(positions) + 1):
        for chosen in combinations(positions, size):
            rows = np.flatnonzero(np.logical_and.reduce([is_open, *(reached[n] for n in chosen)]))
            # A near tie that went the other way would match too.
            rows = rows[(result[rows] == 0) | (np.abs(errors.ulp_error[rows]) >= 1)]
            if len(rows):
                due, got = _flushed_reference(call, inputs, chosen, rows), result[rows]
                rows = rows[(due == got) | (np.isnan(due) & np.isnan(got))]
                errors.status[rows], is_open[rows] = Status.flushed_input, False


def _reached(call: Call, position: int, marked: Array) -> Array:
    """The outputs that draw on a marked element of one input."""
    if call.op.is_elementwise:
        return marked

    def visit(step: Step, operands: Sequence[Array]) -> Array:
        if step.name == "input" and step.attrs["position"] == position:
            return marked
        return passed_on(step, operands, np.logical_or) if operands else np.array(False)

    return np.broadcast_to(fold(call.graph, visit), call.shape).ravel()


def _flushed_reference(
    call: Call, inputs: Sequence[Array], chosen: Sequence[int], rows: Array
) -> Array:
    if call.op.is_elementwise:
        inputs = [each[rows] for each in inputs]
    flushed = [call.formats[n].flush(x) if n in chosen else x for n, x in enumerate(inputs)]
    return find_truth(call, flushed, outputs=None if call.op.is_elementwise else rows).reference
