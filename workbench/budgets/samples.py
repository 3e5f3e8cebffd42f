"""A part of a large faulty result that is a call of its own, on which to try suspects first."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.budgets.basis import Basis
from workbench.budgets.budget import Comparison, Target
from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.formulas.boxes import Box

OUTPUTS = 2**14  # about so many are kept
FEWEST_FAULTY = 256  # of those, so that a suspect that explains none of them explains too little
LEAST_SAVING = 4


class Sample(NamedTuple):
    basis: Basis
    rows: Array  # its outputs' places among the whole call's, in its own shape

    def of(self, found: Comparison) -> Comparison:
        rows, budget = self.rows.ravel(), found.budget
        parts = {name: getattr(budget, name)[rows] for name in ("values", "spread", "drift")}
        target = Target(*(each[rows] for each in found.target))
        return Comparison(found.result[rows], target, replace(budget, **parts))


def faulty_sample(basis: Basis, found: Comparison) -> Sample | None:
    """Cut along each axis in turn, where cutting the inputs cuts the outputs alike."""
    if (count := len(found.result)) < LEAST_SAVING * OUTPUTS:
        return None
    sample = Sample(basis, np.arange(count).reshape(basis.form.root.shape))
    for axis, length in enumerate(sample.rows.shape):
        width = max(length * OUTPUTS // sample.rows.size, 1)
        if 2 * width > length:
            continue
        faulty = np.moveaxis(found.is_over[sample.rows], axis, 0).reshape(length, -1).sum(1)
        runs = np.add.reduceat(faulty, np.arange(0, length, width))
        # Positions count from the start, as under a causal mask, so the first run serves oftenest.
        for run in dict.fromkeys([0, int(runs.argmax())]):
            cut = slice(run * width, (run + 1) * width)
            if runs[run] >= max(runs.max() / 2, FEWEST_FAULTY) and (
                part := _cut(sample, axis, cut)
            ):
                sample = part
                break
    # Equal outputs are one piece of evidence.
    distinct = np.unique(found.target.exact[sample.rows[found.is_over[sample.rows]]])
    is_useful = len(distinct) >= FEWEST_FAULTY and LEAST_SAVING * sample.rows.size <= count
    return sample if is_useful else None


def _cut(sample: Sample, axis: int, cut: slice) -> Sample | None:
    whole, place = sample.basis, (*[slice(None)] * axis, cut)
    inputs = Box(sample.rows.shape, {axis: cut}).of_inputs(whole.form.root, whole.form.inputs)
    shapes = () if whole.call.op.is_elementwise else tuple(each.shape for each in inputs)
    with suppress(BadInput):
        call = replace(whole.call, shapes=shapes)
        basis = Basis(call, call.arrange(inputs), whole.declared)
        basis.assumed, due = whole.assumed, whole.form.values.reshape(sample.rows.shape)[place]
        if basis.form.root.shape == due.shape and _agree(basis.form.values, due.ravel()):
            return Sample(basis, sample.rows[place])
    return None


def _agree(values: Array, due: Array) -> bool:
    """But for the order of float64 sums."""
    size = abs(due[np.isfinite(due)]).max(initial=0)
    return np.allclose(values, due, rtol=0, atol=2.0**-40 * size, equal_nan=True)
