"""Intervals in float64, and the three ways in which WGSL widens one.

An interval whose ends are NaN is unbounded, so that having no promise spreads by itself.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numba
import numpy as np

from workbench.formats import EXPONENT_BITS, Array, FloatFormat

_Grid = tuple[float, float, float]  # the step at 1, the smallest normal, the largest value
ONE_STEP = 0.6 * 2.0**-52  # this share of a float64, added to it, gives its neighbour


class Extent(NamedTuple):
    lo: Array
    hi: Array
    is_enclosed: bool = False  # `enclose` would not change it


def hull(*intervals: Extent) -> Extent:
    lows, highs, are_enclosed = zip(*intervals, strict=True)
    return Extent(reduce(np.minimum, lows), reduce(np.maximum, highs), all(are_enclosed))


def spanning(*values: Array) -> Extent:
    return Extent(reduce(np.minimum, values), reduce(np.maximum, values))


def each_end(function: Callable[..., Array], *intervals: Extent) -> Extent:
    return Extent(function(*(x.lo for x in intervals)), function(*(x.hi for x in intervals)))


def only_where(condition: Array, interval: Extent) -> Extent:
    """Unbounded elsewhere."""
    return Extent(
        np.where(condition, interval.lo, np.nan), np.where(condition, interval.hi, np.nan)
    )


def enclose(exact: Extent, target: FloatFormat, error: float = 0.0) -> Extent:
    """Round either way and maybe flush, then allow an absolute error. Overflow is unbounded."""
    if exact.is_enclosed and not error:
        return exact
    shape, (lo, hi) = _flat(exact.lo, exact.hi)
    lo, hi = _enclose(lo, hi, error, _grid(target))
    return Extent(lo.reshape(shape), hi.reshape(shape), is_enclosed=not error)


def within_ulps(
    exact: Extent, target: FloatFormat, at_lo: Array | float, at_hi: Array | float
) -> Extent:
    """Allow so many of WGSL's ULPs at each end, from either neighbour of any value between."""
    shape, arrays = _flat(exact.lo, exact.hi, at_lo, at_hi)
    lo, hi = _within_ulps(arrays[0], arrays[1], arrays[2], arrays[3], _grid(target))
    return Extent(lo.reshape(shape), hi.reshape(shape))


def running_sums(terms: Extent, target: FloatFormat) -> Extent:
    """Along each row, from the left. Every operand and total is enclosed."""
    ends = (np.ascontiguousarray(each, np.float64) for each in terms[:2])
    return Extent(*_running_sums(*ends, _grid(target)))


@numba.vectorize(cache=True)
def sum_toward(x: Any, y: Any, side: float) -> Any:
    """Where float64 rounded away from `side`, step back, or a tiny term would be lost."""
    total = x + y
    lost = (x - (total - (total - x))) + (y - (total - x))
    return total + side * abs(total) * ONE_STEP if lost * side > 0 else total


def _grid(target: FloatFormat) -> _Grid:
    return 2.0 ** (1 - target.precision), target.smallest_normal, target.largest


def _flat(*values: Array | float) -> tuple[tuple[int, ...], list[Array]]:
    shape = np.broadcast_shapes(*map(np.shape, values))
    return shape, [np.ravel(x if np.shape(x) == shape else np.full(shape, x)) for x in values]


@numba.njit(inline="always")
def _binade(value: float) -> float:
    return np.int64(np.float64(value).view(np.int64) & EXPONENT_BITS).view(np.float64)


@numba.njit(inline="always")
def _round_down(value: float, grid: _Grid) -> float:
    step = max(_binade(value), grid[1]) * grid[0]
    return np.floor(value / step) * step


@numba.njit(inline="always")
def _maybe_flushed(low_end: float, grid: _Grid) -> float:
    return 0.0 if (low_end > 0) & (low_end < grid[1]) else low_end


@numba.njit(inline="always")
def _least_sum(x: float, y: float, grid: _Grid) -> float:
    x, y = _maybe_flushed(x, grid), _maybe_flushed(_round_down(y, grid), grid)
    return _maybe_flushed(_round_down(sum_toward(_round_down(x, grid), y, -1.0), grid), grid)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _running_sums(los: Array, his: Array, grid: _Grid) -> tuple[Array, Array]:
    new_los, new_his = los.copy(), his.copy()
    for row in range(len(los)):
        down, up = los[row, 0], his[row, 0]
        for k in range(1, los.shape[1]):
            down, up = _least_sum(down, los[row, k], grid), -_least_sum(-up, -his[row, k], grid)
            if not (abs(down) <= grid[2] and abs(up) <= grid[2]):
                down = up = np.nan
            new_los[row, k], new_his[row, k] = down, up
    return new_los, new_his


@numba.njit(inline="always")
def _ulp(value: float, grid: _Grid) -> float:
    """The lower gap at a power of two, and below the normal range the smallest normal itself."""
    gap = max(_binade(value * (1 - grid[0] / 4)), grid[1]) * grid[0]
    return grid[1] if abs(value) < grid[1] else gap


@numba.njit(inline="always")
def _lowest(lo: float, hi: float, at_lo: float, most: float, grid: _Grid) -> float:
    """The least of `value - ulps * ulp(value)`. Inside the interval, it dips where ULPs grow."""
    epsilon, tiny, _ = grid
    first, last = _maybe_flushed(_round_down(lo, grid), grid), -_round_down(-hi, grid)
    least = first - at_lo * _ulp(first, grid)

    power = max(2 * _binade(first * (1 - epsilon / 4)), tiny)
    past_power = power * (1 + epsilon)
    dip = past_power - most * power * epsilon
    least = min(least, dip) if (first > 0) & (past_power <= last) else least

    subnormal = max(first, -tiny * (1 - epsilon))
    has_subnormals = (first < tiny) & (subnormal <= last)
    least = min(least, subnormal - most * tiny) if has_subnormals else least
    return _maybe_flushed(least, grid)


# `&` in place of `and` leaves no branch, so that the loops are vectorised.
@numba.njit(cache=True, nogil=True, error_model="numpy")
def _enclose(los: Array, his: Array, error: float, grid: _Grid) -> tuple[Array, Array]:
    new_los, new_his = np.empty(len(los)), np.empty(len(los))
    for i in range(len(los)):
        down = _maybe_flushed(_maybe_flushed(_round_down(los[i], grid), grid) - error, grid)
        up = -_maybe_flushed(_maybe_flushed(_round_down(-his[i], grid), grid) - error, grid)
        is_finite = (abs(down) <= grid[2]) & (abs(up) <= grid[2])
        new_los[i], new_his[i] = (down if is_finite else np.nan), (up if is_finite else np.nan)
    return new_los, new_his


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _within_ulps(
    los: Array, his: Array, at_los: Array, at_his: Array, grid: _Grid
) -> tuple[Array, Array]:
    new_los, new_his = np.empty(len(los)), np.empty(len(los))
    for i in range(len(los)):
        lo, hi, most = los[i], his[i], max(at_los[i], at_his[i])
        down, up = _lowest(lo, hi, at_los[i], most, grid), -_lowest(-hi, -lo, at_his[i], most, grid)
        is_finite = (abs(lo) <= grid[2]) & (abs(hi) <= grid[2])
        is_finite &= (abs(down) <= grid[2]) & (abs(up) <= grid[2])
        new_los[i], new_his[i] = (down if is_finite else np.nan), (up if is_finite else np.nan)
    return new_los, new_his
