"""Which errors could come from a printer or spreadsheet that dropped digits.

A printed number stands for every float that would have been printed the same. A row's error could
come from that if some of those inputs give one of those results.
"""

from collections.abc import Sequence
from decimal import Decimal
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.formats import Array, FloatFormat, Format, from_ranks, store, to_ranks
from workbench.formats.printed import nearest_floats, read_digits
from workbench.ops import Call
from workbench.references import find_reference

_OWN_STEPS = 4  # that a good kernel may add to the error of the printing
_GRID, _ZOOMS = np.linspace(0, 1, 5), 53  # each zoom halves a box


class Spread(NamedTuple):
    """The least and the greatest float that each number of a column may stand for."""

    low: Array
    high: Array


@np.errstate(all="ignore")
def spread_of(texts: Sequence[str], stored: Array, source: Format, is_saved: bool) -> Spread:
    """A column that `wb.save` wrote has lost nothing, unless it was printed again since."""
    values = source.widen(stored)
    if not isinstance(source, FloatFormat) or _are_exact(texts, values):
        return Spread(values, values)
    printed = nearest_floats(texts)
    if is_saved and np.array_equal(printed, values, equal_nan=True):
        return Spread(values, values)
    half = _units(texts) / 2
    ends = []
    for side in -1, 1:
        nearest = store(end := printed + side * half, source)
        is_outside = side * source.widen(nearest) > side * end
        ranks = to_ranks(nearest, source).view(np.int64) - side * is_outside
        ends.append(source.widen(from_ranks(ranks, source)))
    is_open = (half > 0) & np.isfinite(values)
    low, high = np.fmin(ends[0], values), np.fmax(ends[1], values)
    return Spread(np.where(is_open, low, values), np.where(is_open, high, values))


def _are_exact(texts: Sequence[str], values: Array) -> bool:
    """Rounded decimals do not all land on floats, as 0.125 and 2.5 do, unless they are whole."""
    finite = np.flatnonzero(np.isfinite(values))
    return bool((values[finite] % 1).any()) and all(
        "x" in texts[row].lower() or Decimal(texts[row]) == float(values[row])
        for row in finite.tolist()
    )


def _units(texts: Sequence[str]) -> Array:
    """What each number's last digit would be worth at the column's precision.

    That is the most significant digits, as of %g, and the most decimals, as of %f, in any row.
    """
    digits, units = read_digits(texts), np.zeros(len(texts))
    groups = [digits.is_decimal]
    # A spreadsheet gives the numbers that need an exponent a fixed width of their own.
    if len(widths := np.unique(digits.significant[digits.has_exponent])) == 1 and widths[0] > 1:
        groups = [digits.has_exponent, digits.is_decimal & ~digits.has_exponent]
    for rows in filter(np.any, groups):
        count, last = digits.significant[rows], digits.last[rows]
        relative = np.where(count > 0, last + count - count.max(), last.min())
        units[rows] = 10.0 ** np.maximum(relative, last.min())
    return units


@np.errstate(all="ignore")
def could_be_printing(table: pd.DataFrame, call: Call, spreads: Sequence[Spread]) -> Array:
    """For each row. `spreads` are those of the inputs and then of the result."""
    *inputs, result = spreads
    is_wrong = (table.ulp_distance != 0).to_numpy() & (table.status != "correct").to_numpy()
    has_open_input = np.any([each.low < each.high for each in inputs], axis=0)
    if not call.op.is_elementwise and has_open_input.any():  # any output may depend on any input
        return is_wrong
    reference = table.reference.to_numpy()
    found = is_wrong & _meet(Spread(reference, reference), result, call.out_format)

    rows = np.flatnonzero(is_wrong & has_open_input & ~found)
    boxes = [Spread(each.low[rows], each.high[rows]) for each in inputs]
    for _ in range(_ZOOMS):  # toward the result, since a pole or a peak may lie between samples
        if not len(rows):
            break
        points, values = _sampled(call, boxes)
        wanted = Spread(result.low[rows], result.high[rows])
        reached = Spread(np.fmin.reduce(values), np.fmax.reduce(values))
        meets = _meet(reached, wanted, call.out_format)
        found[rows] = meets | (np.isnan(wanted.low) & np.isnan(values).any(axis=0))
        gaps = np.abs(values.astype(np.float64) - wanted.low)
        gaps = np.where(np.isnan(gaps), np.inf, gaps)
        # Where the op is nearly constant, nothing between the samples comes much closer.
        is_flat = reached.high - reached.low <= np.fmin(abs(reached.low) / 64, gaps.min(axis=0))
        best, left = gaps.argmin(axis=0), ~(found[rows] | is_flat | np.isinf(gaps).all(axis=0))
        boxes = [
            _around(x[best, np.arange(len(rows))], box, left)
            for x, box in zip(points, boxes, strict=True)
        ]
        rows = rows[left]
    return found


def _sampled(call: Call, boxes: Sequence[Spread]) -> tuple[list[Array], Array]:
    """Each input and the reference on a grid over the boxes, with a column for each box."""
    axes = [
        [np.where(low < high, low + share * (high - low), low) for share in _GRID]
        if (low < high).any()
        else [low]
        for low, high in boxes
    ]
    points = [np.stack(each) for each in zip(*product(*axes), strict=True)]
    stored = [store(x.ravel(), each) for x, each in zip(points, call.formats, strict=True)]
    return points, call.out_format.widen(find_reference(call, stored)).reshape(points[0].shape)


def _around(centre: Array, box: Spread, rows: Array) -> Spread:
    if centre.dtype.kind != "f":
        return Spread(centre[rows], centre[rows])
    step = np.where(box.low < box.high, box.high - box.low, 0) * _GRID[1]
    return Spread(
        np.maximum(centre - step, box.low)[rows], np.minimum(centre + step, box.high)[rows]
    )


def _meet(one: Spread, other: Spread, target: Format) -> Array:
    """Whether they overlap, or miss by a few steps that are little beside their own widths."""
    slack: Array | int = 0
    if isinstance(target, FloatFormat):
        size = np.clip(np.abs(other.low), target.smallest_normal, target.largest)
        step = np.ldexp(1.0, np.frexp(size)[1] - target.precision)
        slack = np.fmin(_OWN_STEPS * step, (one.high - one.low + other.high - other.low) / 2)
    return (one.low <= other.high + slack) & (other.low <= one.high + slack)
