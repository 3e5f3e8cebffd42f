"""Arrays of double-double balls. `ball_steps` says what one ball is."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.formats import LARGEST_SAFE_INTEGER, Array
from workbench.numerics import ball_steps as one
from workbench.numerics.ball_steps import load, put
from workbench.numerics.error_free import (
    add_down,
    add_up,
    compiled,
    fma,
    for_loops,
    greatest,
    scaled,
)

# To NumPy a ball is 32 bytes, so balls are moved, gathered and broadcast as any elements are.
BALL = np.dtype("V32")


class Ends(NamedTuple):
    """Floats that stand in for the ends of enclosures, as `ball_steps.odd_end` rounds them."""

    low: Array  # NaN where nothing is known
    high: Array
    is_float: Array  # both are the value itself, which may be NaN


def _operator(loop: Callable[..., Array], *, reflected: bool = False) -> Callable[..., "Ball"]:
    def method(self: "Ball", other: Any) -> "Ball":
        pair = self, self.beside(other)
        return Ball(loop(*(each.parts for each in (pair[::-1] if reflected else pair))))

    return method


@compiled
def _of_floats(values: Array, zero: float) -> Array:
    """The stores of a constant zero would be merged, and the loop then not vectorised."""
    out = np.empty(4 * len(values))
    for i in range(len(values)):
        head, _, _, exponent = one.of_float(values[i])
        put(out, i, (head, zero, zero, exponent))
    return out


@compiled
def _around(heads: Array, tails: Array, radii: Array) -> Array:
    out = np.empty(4 * len(heads))
    for i in range(len(heads)):
        head, tail, radius = heads[i], tails[i], radii[i]
        ball = head, add_down(tail, -radius), add_up(tail, radius), 0.0
        is_known = max(abs(head), abs(tail), radius) < 2.0**1000
        is_known &= max(abs(head), abs(tail), radius) > 2.0**-1000
        is_float = (tail == 0) & (radius == 0)
        put(out, i, one.pick(is_float, one.of_float(head), one.normalized(ball, is_known)))
    return out


@compiled
def _add(a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        put(out, i, one.add(load(a, i), load(b, i)))
    return out


@compiled
def _mul(a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        put(out, i, one.mul(load(a, i), load(b, i)))
    return out


@compiled
def _div(a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        put(out, i, one.div(load(a, i), load(b, i)))
    return out


@compiled
def _sqrt(a: Array) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        put(out, i, one.sqrt(load(a, i)))
    return out


@compiled
def _hull(a: Array, b: Array, is_closed: bool) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        put(out, i, one.hull(load(a, i), load(b, i), is_closed))
    return out


@compiled
def _negated(a: Array, where: Array) -> Array:
    out = np.empty(len(a))
    for i in range(len(a) // 4):
        ball = load(a, i)
        put(out, i, one.pick(where[i], one.negated(ball), ball))
    return out


@compiled
def _ends(a: Array) -> tuple[Array, Array, Array]:
    count = len(a) // 4
    lows, highs, are_floats = np.empty(count), np.empty(count), np.empty(count, np.bool_)
    for i in range(count):
        ball = load(a, i)
        lows[i], highs[i] = one.odd_end(ball, ball[1], 1.0), one.odd_end(ball, ball[2], -1.0)
        back = one.of_float(lows[i])
        is_same = (back[0] == ball[0]) & (back[3] == ball[3])
        is_edge = (ball[0] == 0) | (not abs(ball[0]) < np.inf)
        are_floats[i] = (ball[1] == 0) & (ball[2] == 0) & (is_same | is_edge)
    return lows, highs, are_floats


@compiled
def _bounds(a: Array) -> tuple[Array, Array]:
    lower, upper = np.empty(len(a)), np.empty(len(a))
    for i in range(len(a) // 4):
        head, low, high, exponent = ball = load(a, i)
        for out, end in (lower, low), (upper, high):
            finite = one.normalized((head, end, end, exponent), one.is_number(ball))
            is_infinite = (abs(end) == np.inf) & one.is_number(ball)
            put(out, i, one.pick(is_infinite, one.of_float(end), finite))
    return lower, upper


@compiled
def _roughly(a: Array) -> tuple[Array, Array]:
    middles, radii = np.empty(len(a) // 4), np.empty(len(a) // 4)
    for i in range(len(middles)):
        head, low, high, exponent = load(a, i)
        middles[i] = scaled(head, exponent) if low == low else np.nan
        radius = scaled(greatest(abs(low), abs(high)), exponent)
        radii[i] = fma(radius, 2.0**-50, radius)
    return middles, radii


@compiled
def _suspects(a: Array) -> Array:
    found = np.empty(len(a) // 4, np.bool_)
    for i in range(len(found)):
        head, low, high, exponent = load(a, i)
        is_power = (abs(head) == 1) & (low < 0) & (high > 0)
        is_known = low + exponent == low + exponent  # loading all four parts is the quickest
        found[i] = is_power | (not ((abs(head) >= 1) & (abs(head) < 2) & is_known))
    return found


class Ball:
    """A flat array of balls, with arithmetic. What IEEE would call an exception is unknown."""

    __array_ufunc__ = None

    def __init__(self, parts: Array) -> None:
        self.parts = parts  # four float64 values to a ball

    @classmethod
    def of(cls, values: Array) -> Self:
        """Balls that are packed as elements, or exact floats or integers."""
        if values.dtype == BALL:
            return cls(for_loops(values.ravel()).view(np.float64))
        if is_long(values):  # each half of a 64-bit integer is a float
            low = values.ravel() & 0xFFFF_FFFF
            return cls.around((values.ravel() - low).astype(np.float64), low.astype(np.float64))
        return cls(_of_floats(for_loops(values.ravel(), np.float64), 0.0))

    @classmethod
    def around(cls, heads: Array, tails: Array | float = 0.0, radii: Array | float = 0.0) -> Self:
        """`heads + tails`, to within less than `radii`. Near float64's limits it is unknown."""
        flat = (x if np.ndim(x) else np.full(heads.size, x) for x in (heads, tails, radii))
        return cls(_around(*map(np.ravel, flat)))

    @classmethod
    def of_ratio(cls, value: Fraction) -> Self:
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        value /= Fraction(2) ** exponent
        head = float(value)
        tail = float(value - Fraction(head))
        radius = 0.0 if value == Fraction(head) + Fraction(tail) else 2.0**-105
        return cls.around(np.array([head]), tail, radius).ldexp(exponent)

    @property
    def packed(self) -> Array:
        return self.parts.view(BALL)

    @property
    def heads(self) -> Array:
        return self.parts[::4]

    @property
    def exponents(self) -> Array:
        """Of a narrow ball, the power of two at or below its head."""
        return self.parts[3::4]

    @property
    def is_unknown(self) -> Array:
        return np.isnan(self.parts[1::4])

    @property
    def is_negative(self) -> Array:
        """Whether the head is, or else the middle."""
        return np.where(self.heads == 0, self.parts[1::4] + self.parts[2::4], self.heads) < 0

    def suspects(self) -> Array:
        """The rows that may be special values: all but narrow balls clear of a power of two."""
        return np.flatnonzero(_suspects(self.parts))

    def ends(self) -> Ends:
        return Ends(*_ends(self.parts))

    def bounds(self) -> tuple["Ball", "Ball"]:
        """The two ends as exact values."""
        lower, upper = _bounds(self.parts)
        return Ball(lower), Ball(upper)

    def roughly(self) -> tuple[Array, Array]:
        """The heads as floats, and how far from them the values may be, barring underflow."""
        return _roughly(self.parts)

    def hull(self, other: "Ball", *, is_closed: bool) -> "Ball":
        return Ball(_hull(self.parts, other.parts, is_closed))

    def sqrt(self) -> "Ball":
        return Ball(_sqrt(self.parts))

    def negated_where(self, where: Array) -> "Ball":
        return Ball(_negated(self.parts, where))

    def unknown_where(self, where: Array) -> "Ball":
        parts = self.parts.copy()
        parts[1::4][where] = np.nan
        return Ball(parts)

    def ldexp(self, exponents: Array | int) -> Self:
        parts = self.parts.copy()
        parts[3::4] += exponents
        return type(self)(parts)

    def beside(self, other: "Ball | Fraction | float") -> "Ball":
        """A number, or a single ball, repeated to this length."""
        if not isinstance(other, Ball):
            is_ratio = isinstance(other, Fraction)
            other = Ball.of_ratio(Fraction(other)) if is_ratio else Ball.of(np.array(float(other)))
        return other if len(other) == len(self) else Ball.of(other.packed.repeat(len(self)))

    def __len__(self) -> int:
        return len(self.parts) // 4

    def __getitem__(self, rows: Array) -> "Ball":
        return Ball.of(self.packed.take(rows))

    def __neg__(self) -> "Ball":
        return self.negated_where(np.ones(len(self), bool))

    def __sub__(self, other: Any) -> "Ball":
        return self + -other

    def __rsub__(self, other: Any) -> "Ball":
        return -self + other

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_mul)
    __truediv__, __rtruediv__ = _operator(_div), _operator(_div, reflected=True)


def is_long(values: Array) -> bool:
    """Whether these are integers of which float64 would round some."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return max(-int(values.min()), int(values.max())) > LARGEST_SAFE_INTEGER


def piecewise(
    where: Array, inside: Callable[..., Ball], outside: Callable[..., Ball], *operands: Ball
) -> Ball:
    """Each function is given only its own rows."""
    if (count := np.count_nonzero(where)) in (0, len(where)):
        return (inside if count else outside)(*operands)
    packed = np.empty(len(where), BALL)
    for rows, function in (np.flatnonzero(where), inside), (np.flatnonzero(~where), outside):
        packed.put(rows, function(*(each[rows] for each in operands)).packed)
    return Ball.of(packed)
