"""Real numbers at any precision: a rational where one will do, or else an open interval.

As in a ball, the ends are left out, so that rounding outward never loses the side of a limit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from gmpy2 import mpq
from mpmath import libmp
from mpmath.libmp import finf, fninf, fzero, mpf_add, mpf_lt, mpf_neg, mpf_shift, mpf_sign

from workbench.numerics.rationals import Ratio

Context = Any  # an mpmath context
Real = Any  # an mpmath number
End = tuple[int, Any, int, int]  # its insides: the sign, the digits, the power of two, the length

# mpmath aims at the last bit or two, and a primitive's own steps cost a few more.
GUARD_BITS = 32
# It works with more bits than an end has, so that its error cannot carry an end past a limit.
SPARE_BITS = 2 * GUARD_BITS
# An argument beyond this is moved to it, and of a value beyond 2 to a far smaller power only that
# is believed. Without such a limit, exp(exp(1e30)) would never return.
LARGEST_ARGUMENT_BITS, _LARGEST_POWER = 2**12, 2**4000
# As a rational, a number with a larger exponent would be needlessly long.
_MODERATE = 2**15
_LARGEST_FLOAT = math.nextafter(math.inf, 0)


class Near(NamedTuple):
    """`limit + offset`, for a value that may be closer to its limit than any precision shows."""

    limit: Real  # exact
    offset: Real


def _sum(a: End, b: End, precision: int, way: str) -> End:
    """mpmath may round the wrong way if an operand has more bits than it is asked for."""
    return libmp.mpf_pos(mpf_add(a, b, max(a[3], b[3], precision), way), precision, way)


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Interval", other: "Interval | Ratio") -> "Interval | None":
        other = other if isinstance(other, Interval) else Interval.around(other, self.precision)
        left, right = (other, self) if reflected else (self, other)
        if function is libmp.mpi_div and right.has_zero:
            return None
        low, high = function((left.low, left.high), (right.low, right.high), self.precision)
        return Interval(low, high, self.precision).opened()

    return method


class Interval:
    __slots__ = ("high", "low", "precision")

    def __init__(self, low: End, high: End, precision: int) -> None:
        self.low, self.high, self.precision = low, high, precision

    @classmethod
    def around(cls, value: Ratio, precision: int) -> Self:
        """Its ends are equal if the value has so few bits. It is then no open interval."""
        top, bottom = value.numerator, value.denominator
        low, high = (libmp.from_rational(top, bottom, precision, way) for way in "fc")
        return cls(low, high, precision)

    @classmethod
    def near(cls, value: Near, precision: int) -> Self:
        """For what mpmath computed with `SPARE_BITS` more than this precision."""
        limit, offset, wide = value.limit._mpf_, value.offset._mpf_, precision + SPARE_BITS
        sign, size = offset[0], libmp.mpf_abs(offset)
        doubt, power = mpf_shift(size, GUARD_BITS - wide), offset[2] + offset[3]
        least, most = libmp.mpf_sub(size, doubt), mpf_add(size, doubt)
        if abs(power) > _LARGEST_POWER:
            edge = mpf_shift(libmp.fone, _LARGEST_POWER * (1 if power > 0 else -1))
            least, most = (edge, finf) if power > 0 else (fzero, edge)
        low, high = (mpf_neg(most), mpf_neg(least)) if sign else (least, most)
        return cls(_sum(limit, low, precision, "f"), _sum(limit, high, precision, "c"), precision)

    @property
    def has_zero(self) -> bool:
        return mpf_sign(self.low) * mpf_sign(self.high) < 0 or self.low == self.high == fzero

    def hull(self, other: "Interval") -> "Interval":
        low = self.low if mpf_lt(self.low, other.low) else other.low
        high = self.high if mpf_lt(other.high, self.high) else other.high
        return Interval(low, high, self.precision)

    def widened(self, by: End | None = None) -> "Interval":
        """Its ends are then inside it. By default it grows by next to nothing."""
        if by is None:
            powers = [end[2] + end[3] for end in (self.low, self.high) if end[1]]
            by = mpf_shift(libmp.fone, max(powers, default=0) - _MODERATE)
        low = libmp.mpf_sub(self.low, by, self.precision, "f")
        return Interval(low, mpf_add(self.high, by, self.precision, "c"), self.precision)

    def opened(self) -> "Interval":
        return self.widened() if self.low == self.high else self

    def inner_integer(self) -> int | None:
        """The one nearest to zero, which is where an op may turn or have a special value."""
        if self.has_zero:
            return 0
        if mpf_sign(self.high) <= 0:
            mirrored = (-self).inner_integer()
            return mirrored and -mirrored
        if (top := self.low[2] + self.low[3]) > _MODERATE:
            return None
        above = 1 if top <= 0 else libmp.to_int(self.low, "f") + 1  # a huge shift would overflow
        return int(above) if mpf_lt(libmp.from_int(above), self.high) else None

    def inner_ratios(self) -> tuple[Ratio, Ratio]:
        """Points inside it that no format can tell from its ends."""
        return _inner_ratio(self.low, 1), _inner_ratio(self.high, -1)

    def __neg__(self) -> "Interval":
        return Interval(mpf_neg(self.high), mpf_neg(self.low), self.precision)

    __add__ = __radd__ = _operator(libmp.mpi_add)
    __mul__ = __rmul__ = _operator(libmp.mpi_mul)
    __sub__, __rsub__ = _operator(libmp.mpi_sub), _operator(libmp.mpi_sub, reflected=True)
    __truediv__, __rtruediv__ = _operator(libmp.mpi_div), _operator(libmp.mpi_div, reflected=True)


# A float is a signed zero, an infinity or NaN. None is not known.
Value = float | Ratio | Interval | None


def exact_value(number: float) -> Value:
    return mpq(number) if number and math.isfinite(number) else float(number)


def as_ratio(end: End) -> Ratio | None:
    """None for an infinity, and for a number too large or small to be worth it."""
    if end in (finf, fninf) or abs(end[2] + end[3]) > _MODERATE:
        return None
    return mpq(*libmp.to_rational(end))


def _inner_ratio(end: End, inward: int) -> Ratio:
    if end == fzero:
        return mpq(inward, 2 ** (_MODERATE + 1))
    if (ratio := as_ratio(end)) is not None:
        return ratio + mpq(inward, ratio.denominator << 1200)
    sign, is_huge = mpf_sign(end), end in (finf, fninf) or end[2] > 0
    # Two ends that are out of reach stay apart, since what lies between them is not known.
    return sign * mpq(2) ** ((_MODERATE if is_huge else -_MODERATE) - sign * inward)


def odd_float(end: End, inward: int) -> float:
    """As `ball_steps.odd_end`. An `inward` of 0 is for the value itself."""
    negative, digits, power, length = end
    sign = -1 if negative else 1
    if not digits:
        return inward * 5e-324 if end == fzero else math.copysign(_LARGEST_FLOAT, mpf_sign(end))
    if not -1073 <= (top := power + length) <= 1024:
        return sign * (_LARGEST_FLOAT if top > 0 else 5e-324)
    digits, power = (int(digits) << 64) + sign * inward, power - 64
    dropped = max(digits.bit_length() - 53, -1074 - power)
    kept = digits >> dropped | (digits % (1 << dropped) != 0)
    return math.ldexp(sign * kept, power + dropped)


def within_reach(mp: Context, x: Real, bits: int = LARGEST_ARGUMENT_BITS) -> Real:
    """The argument of a function that grows or decays at least as fast as exp."""
    return x if mp.mag(x) <= bits else mp.ldexp(mp.sign(x), bits)
