"""C's fmod, 50 bits of the quotient at a time. Some C libraries take one bit at a time."""

import math

import numpy as np

from workbench.formats import Array
from workbench.numerics.error_free import compiled, fma, for_loops


def fmod(x: Array, y: Array) -> Array:
    return _fmod(*(for_loops(each, np.float64) for each in (x, y)))


@compiled
def _fmod(dividends: Array, divisors: Array) -> Array:
    out = np.empty(len(dividends))
    for i in range(len(out)):
        rest, divisor = abs(dividends[i]), abs(divisors[i])
        rest = rest if rest < np.inf and divisor > 0 else np.nan
        while rest >= divisor:
            step = math.ldexp(divisor, max(math.frexp(rest)[1] - math.frexp(divisor)[1] - 50, 0))
            # The quotient is at most one too large, so what is left is a float.
            rest = fma(-np.floor(rest / step), step, rest)
            rest += step if rest < 0 else 0.0
        out[i] = np.copysign(rest, dividends[i])
    return out
