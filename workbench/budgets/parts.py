"""A large graph's budget, found a part at a time so that its arrays stay small."""

from dataclasses import replace

import numpy as np

from workbench.budgets.assumptions import Assumptions, as_float
from workbench.budgets.estimates import Estimate
from workbench.budgets.forms import Form
from workbench.budgets.propagation import propagate
from workbench.formats import as_plain
from workbench.formulas import CONDITIONS, Step, in_order
from workbench.formulas.boxes import Box
from workbench.formulas.shapes import tiles
from workbench.formulas.views import VIEWS

LARGEST_STEP = 2**17  # elements


def propagate_in_parts(form: Form, assumed: Assumptions, deviations: float) -> Estimate:
    """As `propagate`, but flat. The parts share no rounding, so their errors are independent."""
    parts, found = _parts(form, assumed), list[Estimate]()
    if len(parts) > 1:
        form = replace(form, inputs=[as_plain(each).astype(np.float64) for each in form.inputs])
    columns, start = np.empty((3, form.root.size)), 0
    for root in parts:
        own = propagate(replace(form, root=root), assumed, deviations)
        rows = slice(start, start := start + root.size)
        for column, values in zip(columns, (own.value, own.spread, own.drift), strict=True):
            column[rows].reshape(root.shape)[...] = values
        share = root.size / max(form.root.size, 1)
        found.append(Estimate(np.empty(0), groups=own.groups, pooled=own.pooled * share**2))
    groups, pooled = sum(x.groups for x in found), sum(x.pooled for x in found)
    return Estimate(columns[0], None, columns[1], columns[2], groups=groups, pooled=pooled)


def _parts(form: Form, assumed: Assumptions) -> list[Step]:
    steps, shape = in_order(root := form.root), form.root.shape
    count = max(root.size * LARGEST_STEP // max(1, *(each.size for each in steps)), 1)
    # An input that is narrowed is rounded once for all parts, and a planted fault names its steps.
    formats = {as_float(each.format) for each in steps if each.name == "input"} - {None}
    is_narrowed = any(x and not assumed.stored_in(x).holds(x) for x in formats) or len(formats) > 1
    if is_narrowed or assumed.input_precision or form.alter:
        return [root]
    while 2 * count <= root.size:
        first = Box(shape, dict(enumerate(next(tiles(shape, count))))).of(root)
        own = in_order(first)
        if _matrices(own) == _matrices(steps) and all(map(_is_unrounded, {*own} & {*steps})):
            return [Box(shape, dict(enumerate(tile))).of(root) for tile in tiles(shape, count)]
        count *= 2
    return [root]


def _matrices(steps: list[Step]) -> list[tuple[int, ...]]:
    """A product's rounding depends on how its rows compare, so each is kept whole."""
    return sorted(each.shape[-2:] for each in steps if each.name == "contract")


def _is_unrounded(step: Step) -> bool:
    if step.name == "data":
        return step.attrs["values"].dtype.kind != "f"
    # A constant's rounding is fixed, and is no part of the spread.
    return step.name in {"input", "constant", "count", *VIEWS, *CONDITIONS}
