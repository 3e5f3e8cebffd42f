"""What an op's exact function may return, and help in writing one.

An mpmath number is taken as an approximation, so it never settles a tie. A value that could be a
tie or a power of two must therefore come back as a Fraction.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import gmpy2

Context = Any  # an mpmath context
Real = Any  # an mpmath number


class Near(NamedTuple):
    """`limit + offset`, for a value closer to its limit than any precision could show."""

    limit: Real  # exact
    offset: Real


ExactValue = Real | Near | Fraction | float  # a float only for -0, an infinity or NaN

# A rational power with more bits than this is neither a tie nor a power of two in any format.
_LARGEST_POWER_BITS = 5000


def fraction(x: Real) -> Fraction:
    negative, significand, exponent, _ = x._mpf_
    numerator = int(-significand if negative else significand)
    return Fraction(numerator << exponent) if exponent >= 0 else Fraction(numerator, 1 << -exponent)


def rational(function: Callable[..., Fraction | int]) -> Callable[..., ExactValue]:
    """The exact function of an op that needs only rational arithmetic."""
    return lambda mp, *inputs: Fraction(function(*map(fraction, inputs)))


def keeping_sign(function: Callable[..., Fraction | int]) -> Callable[..., ExactValue]:
    """Like `rational`, but a zero result has the sign of the first input."""
    exact = rational(function)
    return lambda mp, x, *others: exact(mp, x, *others) or (-0.0 if x < 0 else Fraction(0))


def total(terms: Iterable[float | Fraction]) -> Fraction:
    return Fraction(*map(int, gmpy2.mpq(sum(map(gmpy2.mpq, terms))).as_integer_ratio()))


def real(mp: Context, value: Fraction) -> Real:
    return mp.mpf(value.numerator) / value.denominator


def square_root(mp: Context, value: Fraction) -> Fraction | Real:
    """A Fraction if the root is rational."""
    if gmpy2.is_square(value.numerator) and gmpy2.is_square(value.denominator):
        return Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    return mp.sqrt(real(mp, value))


def rational_power(base: Fraction, exponent: Fraction | int) -> Fraction | None:
    """`base ** exponent` for a positive base, if it is rational and small enough to matter."""
    if exponent.denominator > _LARGEST_POWER_BITS:
        return None
    top, top_is_exact = gmpy2.iroot(base.numerator, exponent.denominator)
    bottom, bottom_is_exact = gmpy2.iroot(base.denominator, exponent.denominator)
    bits = abs(exponent.numerator) * (top.bit_length() + bottom.bit_length() - 2)
    if not (top_is_exact and bottom_is_exact) or bits > _LARGEST_POWER_BITS:
        return None
    return Fraction(int(top), int(bottom)) ** exponent.numerator
