"""Sums and matrix products on the CPU, in any float format.

Each step is made in float64 and rounded again. Since float64 has over twice the digits of the
narrower formats, that is the same as rounding once.
"""

import numpy as np

from workbench.formats import Array, FloatFormat, Format, as_plain, common_format
from workbench.kernels.orders import Loop, Totals
from workbench.numerics.error_free import binade_of, clamp, compiled, inlined

_Grid = tuple[float, float, float, float, float, float]
_LANES = 256  # outputs that are worked on side by side


def _grid(target: Format, flushes: bool = False) -> _Grid:
    assert isinstance(target, FloatFormat)
    rounder = 0.0 if target.bits == 64 else 1.5 * 2.0 ** (53 - target.precision)
    least, epsilon = target.smallest_normal, 2.0 ** (1 - target.precision)
    return rounder, least, target.largest, target.overflow, least * flushes, epsilon


def add_in_turn(rows: Array, loop: Loop) -> Totals:
    grid, compensates = _grid(loop.accumulate, loop.flushes), loop.style == "compensated"
    values, stalled = _add(as_plain(rows), grid, compensates, loop.keeps_all)
    with np.errstate(all="ignore"):
        return Totals(values.astype(loop.accumulate.dtype), stalled)


@np.errstate(all="ignore")
def add_products(a: Array, b: Array, compute: Format, loop: Loop) -> Totals:
    """Each run's total, for each row of `a` by each row of `b`. Both are in `compute`."""
    a, b = (np.ascontiguousarray(each, np.float64) for each in (as_plain(a), as_plain(b).T))
    shape = (len(a), -(-len(b) // loop.run), b.shape[1])
    totals, stalls, grid = np.empty(shape), np.zeros(shape, np.bool_), _grid(loop.accumulate)
    is_wide_enough = common_format([compute, loop.accumulate]) == loop.accumulate
    grids: tuple[_Grid, _Grid | None, _Grid]
    grids = _grid(compute), None if is_wide_enough else grid, grid
    for run, first in enumerate(range(0, len(b), loop.run)):
        rows, columns = a[:, first : first + loop.run].copy(), b[first : first + loop.run]
        if loop.style == "pairwise":
            _add_products_pairwise(rows, columns, *grids, run, totals)
        else:
            excesses = np.empty(_LANES) if loop.style == "compensated" else None
            _add_products_in_turn(rows, columns, *grids, excesses, run, totals, stalls)
    values, stalled = (x.swapaxes(1, 2).reshape(-1, shape[1]) for x in (totals, stalls))
    return Totals(values.astype(loop.accumulate.dtype), stalled)


@inlined
def _rounded(value: float, grid: _Grid) -> float:
    rounder, smallest_normal, largest, overflow, flushed_below, _ = grid
    size = abs(value)
    shift = clamp(binade_of(size), smallest_normal, 2 * largest) * rounder if rounder else 0.0
    size = (size + shift) - shift
    size = overflow if size > largest else size
    return np.copysign(0.0 if size < flushed_below else size, value)


@inlined
def _added(
    total: float, excess: float, lost: float, term: float, grid: _Grid, compensates: bool
) -> tuple[float, float, float, bool]:
    """The new total, Kahan's excess, the terms that have left both unchanged, and if they stall."""
    added = _rounded(term - excess, grid) if compensates else term
    new = _rounded(total + added, grid)
    new_excess = _rounded(_rounded(new - total, grid) - added, grid) if compensates else 0.0
    lost = lost + term if (new == total) & (new_excess == excess) else 0.0
    return new, new_excess, lost, abs(lost) > grid[5] * abs(total)


@compiled
def _add(rows: Array, grid: _Grid, compensates: bool, keeps_all: bool) -> tuple[Array, Array]:
    shape = (len(rows), rows.shape[1] if keeps_all else 1)
    totals, stalls = np.empty(shape), np.zeros(shape, np.bool_)
    for n in range(len(rows)):
        total, excess, lost, stalled = np.float64(rows[n, 0]), 0.0, 0.0, False
        totals[n, 0] = total
        for k in range(1, rows.shape[1]):
            term = _rounded(np.float64(rows[n, k]), grid) if grid[4] else np.float64(rows[n, k])
            total, excess, lost, stalls_now = _added(total, excess, lost, term, grid, compensates)
            stalled |= stalls_now
            totals[n, k * keeps_all], stalls[n, k * keeps_all] = total, stalled
    return totals, stalls


@inlined
def _term(x: float, y: float, compute: _Grid, narrower: _Grid | None) -> float:
    product = _rounded(x * y, compute)
    return product if narrower is None else _rounded(product, narrower)


@compiled
def _add_products_in_turn(
    a: Array,
    b: Array,
    compute: _Grid,
    narrower: _Grid | None,
    grid: _Grid,
    excesses: Array | None,
    run: int,
    totals: Array,
    stalls: Array,
) -> None:
    losses = np.empty(_LANES)
    for start in range(0, b.shape[1], _LANES):
        for m in range(len(a)):
            own, stalled = totals[m, run, start : start + _LANES], stalls[m, run, start:]
            losses[:] = 0.0
            if excesses is not None:
                excesses[:] = 0.0
            for n in range(len(own)):
                own[n] = _term(a[m, 0], b[0, start + n], compute, narrower)
            for k in range(1, len(b)):
                x, row = a[m, k], b[k, start:]
                for n in range(len(own)):
                    term = _term(x, row[n], compute, narrower)
                    if excesses is None:
                        found = _added(own[n], 0.0, losses[n], term, grid, False)
                    else:
                        found = _added(own[n], excesses[n], losses[n], term, grid, True)
                        excesses[n] = found[1]
                    own[n], losses[n] = found[0], found[2]
                    stalled[n] |= found[3]


@compiled
def _add_products_pairwise(
    a: Array, b: Array, compute: _Grid, narrower: _Grid | None, grid: _Grid, run: int, totals: Array
) -> None:
    """A stack holds the totals of whole subtrees, one for each bit of the count so far."""
    stack = np.empty((64, _LANES))
    for start in range(0, b.shape[1], _LANES):
        width = min(b.shape[1] - start, _LANES)
        for m in range(len(a)):
            depth = 0
            for k in range(len(b)):
                x, row, top = a[m, k], b[k, start:], stack[depth]
                for n in range(width):
                    top[n] = _term(x, row[n], compute, narrower)
                depth, count = depth + 1, k + 1
                while depth > 1 and (count % 2 == 0 or k == len(b) - 1):
                    left, right = stack[depth - 2], stack[depth - 1]
                    for n in range(width):
                        left[n] = _rounded(left[n] + right[n], grid)
                    depth, count = depth - 1, count // 2
            totals[m, run, start : start + width] = stack[0, :width]
