"""Powers and logarithms, where they are rational. Only such a value can be a tie."""

import math
from typing import Any

import gmpy2
from gmpy2 import mpq

Ratio = Any  # gmpy2's mpq

# A rational power with more bits than this is neither a tie nor a power of two in any format.
_LARGEST_POWER_BITS = 2**14


def rational_power(base: Ratio, exponent: Ratio) -> Ratio | None:
    """`base ** exponent` for a positive base, if it is rational and small enough to matter."""
    if exponent.denominator > _LARGEST_POWER_BITS:
        return None
    top, top_is_exact = gmpy2.iroot(base.numerator, exponent.denominator)
    bottom, bottom_is_exact = gmpy2.iroot(base.denominator, exponent.denominator)
    bits = abs(exponent.numerator) * (top.bit_length() + bottom.bit_length() - 2)
    if not (top_is_exact and bottom_is_exact) or bits > _LARGEST_POWER_BITS:
        return None
    return mpq(top, bottom) ** exponent.numerator if bits else mpq(1)


def rational_logarithm(value: Ratio, base: int) -> Ratio | None:
    nearest = round(math.log(int(value.numerator), base) - math.log(int(value.denominator), base))
    return mpq(nearest) if mpq(base) ** nearest == value else None
