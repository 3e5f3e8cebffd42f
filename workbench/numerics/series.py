"""The elementary functions near zero, by their Taylor coefficients at any point."""

import math
from itertools import cycle, islice

import gmpy2

from workbench.numerics.taylor import DEGREE, Number, Taylor

_FACTORIALS = [math.factorial(k) for k in range(DEGREE + 1)]


def _of_derivatives(first: Number, derivatives: list[Number]) -> list[Number]:
    """The series of a function whose derivatives repeat."""
    repeating = islice(cycle(derivatives), DEGREE)
    return [
        first,
        *(x / factorial for x, factorial in zip(repeating, _FACTORIALS[1:], strict=True)),
    ]


def _sin_series(a: Number) -> list[Number]:
    sine, cosine = gmpy2.sin_cos(a)
    return _of_derivatives(sine, [cosine, -sine, -cosine, sine])


def _riccati_series(value: Number, sign: int) -> list[Number]:
    """Of y' = 1 + sign y^2: the tangent and its hyperbolic twin."""
    c = [value]
    for k in range(DEGREE):
        c.append(((k == 0) + sign * gmpy2.fsum(map(gmpy2.mul, c, c[::-1]))) / (k + 1))
    return c


def _atan_series(a: Number) -> list[Number]:
    slopes = [0, 1 / (1 + a * a)]  # from (1 + x^2) y' = 1
    for _ in range(DEGREE - 1):
        slopes.append(-(2 * a * slopes[-1] + slopes[-2]) * slopes[1])
    return [gmpy2.atan(a), *(slopes[k] / k for k in range(1, DEGREE + 1))]


def _erf_series(a: Number) -> list[Number]:
    slopes = [0, 2 * gmpy2.exp(-a * a) / gmpy2.sqrt(gmpy2.const_pi())]  # from y'' = -2 x y'
    for k in range(1, DEGREE):
        slopes.append(-2 * (a * slopes[-1] + slopes[-2]) / k)
    return [gmpy2.erf(a), *(slopes[k] / k for k in range(1, DEGREE + 1))]


def _erfc_tail_series(a: Number) -> list[Number]:
    """Of y = exp(x^2) erfc(x) in t = 1 / x, from t^3 y' = 2 t / sqrt(pi) - 2 y."""
    # Each step divides by a^3, and cancels as many bits.
    with gmpy2.context(precision=128 + 3 * DEGREE * (1 - gmpy2.get_exp(a))):
        gain = 2 / gmpy2.sqrt(gmpy2.const_pi())
        size = abs(a)  # the series is odd
        c = [0, 0, gmpy2.exp(1 / size**2) * gmpy2.erfc(1 / size) * gmpy2.sign(a) if a else a]
        for k in range(DEGREE):
            if a:
                known = (3 * a * a * k + 2) * c[-1] + 3 * a * (k - 1) * c[-2] + (k - 2) * c[-3]
                c.append((gain * (a * (k == 0) + (k == 1)) - known) / (a**3 * (k + 1)))
            else:
                c.append((gain * (k == 0) - (k - 1) * c[-2]) / 2)
    return c[2:]


expm1 = Taylor(-0.35, 0.35, lambda a: _of_derivatives(gmpy2.expm1(a), [gmpy2.exp(a)]))
log1p = Taylor(
    -0.25,
    0.5,
    lambda a: [gmpy2.log1p(a), *(-((-1 / (1 + a)) ** k) / k for k in range(1, DEGREE + 1))],
)
sin = Taylor(-math.pi / 2, math.pi / 2, _sin_series)
tan = Taylor(-math.pi / 4, math.pi / 4, lambda a: _riccati_series(gmpy2.tan(a), 1))
tanh = Taylor(-1, 1, lambda a: _riccati_series(gmpy2.tanh(a), -1))
atan = Taylor(-1, 1, _atan_series)
erf = Taylor(-1, 1, _erf_series)
erfc_tail = Taylor(0, 1, _erfc_tail_series)
