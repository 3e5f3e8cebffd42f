"""Exact values beside their rounding, and rounding enclosures if they are narrow enough."""

import math
from typing import NamedTuple, Self

import numpy as np
from gmpy2 import mpq

from workbench.formats import VANISHING, Array, FloatFormat, IntegerFormat, round_ratio
from workbench.numerics.ball_steps import Parts, load, of_float, pick
from workbench.numerics.balls import Ball
from workbench.numerics.error_free import (
    clamp,
    compiled,
    exponent_of,
    greatest,
    inlined,
    power_of_two,
    scaled,
)
from workbench.numerics.intervals import Interval, Value
from workbench.numerics.rationals import Ratio
from workbench.ops.record import MARGIN

# Under this many ULPs from zero, only a value's sign counts.
_NEGLIGIBLE_BITS = 200
# No enclosure proves an identity, such as that a softmax adds up to 1. One that is this many bits
# narrower than a ULP, and holds zero or a power of two, is taken to be that number.
_IDENTITY_BITS = 4500


class Truth(NamedTuple):
    """The exact values: `reference + residual * ulp` wherever the reference is finite."""

    exact: Array  # approximated in float64
    reference: Array  # widened, as in tables
    residual: Array
    ulp: Array  # of the exact value; the least there is for an exact infinity or NaN

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(*np.empty((4, count)))

    @classmethod
    def of_integers(cls, values: Array, residuals: Array | float, target: IntegerFormat) -> Self:
        """They wrap into `target`. The residuals are what their rounding left over."""
        reference = target.widen(values.astype(target.dtype))
        residuals = residuals + np.zeros(len(values))
        return cls(reference + residuals, reference, residuals, np.ones(len(values)))

    def at(self, rows: Array | slice) -> "Truth":
        return Truth(*(column[rows] for column in self))

    def put(self, rows: Array | slice, part: "Truth") -> None:
        for column, values in zip(self, part, strict=True):
            column[rows] = values


class Narrowness(NamedTuple):
    """How far from its middle a settled enclosure may reach."""

    in_ulps: float
    relative: float


ELEMENTWISE_ACCURACY, TENSOR_ACCURACY = (
    Narrowness(2.0**-20, 2.0**-20),
    Narrowness(2.0**-10, 2.0**-32),
)
_Grid = tuple[float, float, float, float, float, float]


def _grid(target: FloatFormat) -> _Grid:
    sizes = target.precision, target.emin, target.emax, target.largest, target.overflow
    return (*map(float, sizes), -0.0 if target.has_negative_zero else 0.0)  # type: ignore[return-value]


def round_screened(
    values: Array, target: FloatFormat, are_exact: Array | None
) -> tuple[Truth, Array]:
    """A screen's truth, and which rows are in doubt.

    Once `are_exact` tells the special values apart, any other zero is an underflow.
    """
    truth, doubtful = Truth.empty(len(values)), np.empty(len(values), np.bool_)
    _round_floats(np.require(values, np.float64, "CW"), are_exact, _grid(target), *truth, doubtful)
    return truth, doubtful


def round_enclosures(
    values: Array, target: FloatFormat, accuracy: Narrowness
) -> tuple[Truth, Array]:
    """The same for flat values of any rung."""
    if values.dtype.kind == "f":
        return round_screened(values, target, np.ones(len(values), np.bool_))
    if values.dtype == object:
        rows = [_round_value(each, target) for each in values]
        columns = np.array([row or (math.nan,) * 4 for row in rows]).reshape(-1, 4).T
        return Truth(*columns.copy()), np.array([row is None for row in rows], np.bool_)
    truth, doubtful = Truth.empty(len(values)), np.empty(len(values), np.bool_)
    _round_balls(Ball.of(values).parts, _grid(target), tuple(accuracy), *truth, doubtful)
    return truth, doubtful


@inlined
def _rounded(
    ball: Parts, grid: _Grid, accuracy: tuple[float, float]
) -> tuple[float, float, float, float, bool]:
    precision, emin, emax, largest, overflow, negative_zero = grid
    head, low, high, exponent = ball
    is_open, is_wide = low < high, (head == 0) & (low < high)
    sign = np.copysign(1.0, low + high if is_wide else head)
    # The magnitude is `size` and an offset from `inner` to `outer`.
    size, inner, outer = abs(head), low if sign > 0 else -high, high if sign > 0 else -low
    is_edge = (not size < np.inf) | ((size == 0) & (not is_open))

    binade = exponent - (1.0 if (size == 1) & (inner < 0) & (outer <= 0) else 0.0)
    quantum = (emin if is_edge else clamp(binade, emin, emax)) - precision + 1
    ulp, in_ulps = scaled(1.0, quantum), power_of_two(clamp(exponent - quantum, -500.0, 500.0))
    steps = np.rint(size * in_ulps)
    part, least, most = size * in_ulps - steps, inner * in_ulps, outer * in_ulps
    above, below = 0.5 - part, -0.5 - part
    goes_up = (least > above) | (is_open & (least == above))
    goes_down = (most < below) | (is_open & (most == below))
    move = 1.0 if goes_up else -1.0 if goes_down else 0.0
    rounded = (steps + move) * ulp

    residual = (part - move) + (least + most) / 2
    # What a narrow ball cannot tell from the reference, as the cube root of 27, shows no error.
    is_level = (part + least <= 0) & (part + most >= 0) & (most - least < 2.0**-24)
    residual = 0.0 if is_level else residual
    is_negligible = (exponent - quantum < -_NEGLIGIBLE_BITS) & (size + inner >= 0) & (outer < 2)
    residual = greatest(scaled(size, exponent - quantum), VANISHING) if is_negligible else residual

    is_clear = goes_up | goes_down | ((least >= below) & (most <= above))
    is_clear &= ((size - 1) + inner >= 0) | ((size - 1) + outer <= 0) | (exponent <= emin)
    is_clear &= ((size - 2) + outer <= 0) | (exponent < emin)
    is_clear &= (most - least <= 2 * accuracy[0]) & (outer - inner <= 2 * accuracy[1] * size)
    # Of a wide ball there is no float64 value to show, unless that overflows too.
    floor = exponent + exponent_of(size + inner)
    overflows = (size + inner > 0) & (floor > (1023.0 if is_wide else emax))

    reference = overflow if overflows | (rounded > largest) else rounded
    reference = (overflow if size == np.inf else size) if is_edge else reference
    exact = np.inf if is_wide & overflows else scaled(size, clamp(exponent, -2000.0, 2000.0))
    residual = sign * residual if (reference <= largest) & (not is_edge) else 0.0
    is_settled = (low == low) & (is_edge | is_clear | is_negligible | overflows)
    # Adding `negative_zero` turns -0 to +0 where the format has no -0.
    return sign * exact, sign * reference + negative_zero, residual, ulp, not is_settled


@compiled
def _round_balls(
    balls: Array,
    grid: _Grid,
    accuracy: tuple[float, float],
    exacts: Array,
    references: Array,
    residuals: Array,
    ulps: Array,
    doubtful: Array,
) -> None:
    for i in range(len(exacts)):
        found = _rounded(load(balls, i), grid, accuracy)
        exacts[i], references[i], residuals[i], ulps[i], doubtful[i] = found


@compiled
def _round_floats(
    values: Array,
    are_exact: Array | None,
    grid: _Grid,
    exacts: Array,
    references: Array,
    residuals: Array,
    ulps: Array,
    doubtful: Array,
) -> None:
    for i in range(len(values)):
        value = values[i]
        head, _, _, exponent = of_float(value)
        radius = MARGIN * abs(head) if abs(value) < np.inf else 0.0
        ball, is_exact = (head, -radius, radius, exponent), False
        if are_exact is not None:
            is_exact, tiny = are_exact[i], np.copysign(1.0, value)
            ball = pick(value == 0, (tiny, 0.0, 0.0, -1200.0 - 2.0**10), ball)
            ball = pick(is_exact, of_float(value), ball)
        found = _rounded(ball, grid, (2.0**-20, 2.0**-20))
        exacts[i], references[i], residuals[i], ulps[i] = found[:4]
        doubtful[i] = found[4] | ((not is_exact) & (not abs(ball[0]) > 0))


def _round_ratio(value: Ratio, target: FloatFormat) -> tuple[float, float, float, float]:
    top, bottom = int(value.numerator), int(value.denominator)
    try:
        exact = top / bottom
    except OverflowError:
        exact = math.inf if top > 0 else -math.inf
    return exact, *round_ratio(top, bottom, target)


def _round_value(value: Value, target: FloatFormat) -> tuple[float, float, float, float] | None:
    if value is None:
        return None
    if isinstance(value, float):
        zero = value if target.has_negative_zero else 0.0
        return value, value * target.overflow if value else zero, 0.0, target.smallest_subnormal
    if not isinstance(value, Interval):
        return _round_ratio(value, target)

    low, high = value.inner_ratios()
    (_, reference, residual, ulp), last = first = (
        _round_ratio(low, target),
        _round_ratio(high, target),
    )
    width, middle = (high - low) / mpq(ulp), _round_ratio((low + high) / 2, target)
    if reference.hex() == last[1].hex() and ulp == last[3]:
        is_negligible = max(abs(low), abs(high)) < mpq(ulp) / 2**_NEGLIGIBLE_BITS
        is_narrow = (high - low) * 2**40 < abs(low) and width * 2**24 < 1
        if is_narrow or is_negligible or (math.isinf(first[0][0]) and low * high > 0):
            touches = residual * last[2] <= 0 or min(abs(residual), abs(last[2])) < 2.0**-1000
            is_vague = is_negligible and not is_narrow
            exact = math.copysign(0.0, middle[0]) if is_vague else middle[0]
            residual = math.copysign(VANISHING, residual) if is_vague else middle[2]
            return exact, reference, 0.0 if touches and reference else residual, ulp
    if reference == last[1] and width * 2**_IDENTITY_BITS < 1 and low < reference < high:
        return _round_ratio(mpq(reference), target)
    return None
