"""The error function and its complement."""

import math

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.formulas import Namespace, Step
from workbench.numerics import elementary
from workbench.numerics.intervals import LARGEST_ARGUMENT_BITS, Context, Near, Real, within_reach
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import POWER_LIKE, Smoothness
from workbench.ops.special import values_at

INF = math.inf

# erfc(x) exp(x^2) / t as a polynomial in 2t - 1, where t = 2 / (2 + x): mpmath's chebyfit with
# 11 terms on [-1, 1], which covers every x >= 0 to within 3e-8 of the value.
_SCALED_ERFC = (
    0.510791353,
    0.343580313,
    0.139735946,
    0.0182217491,
    -0.0107533109,
    -0.00324373307,
    0.00153384704,
    0.000431040022,
    -0.000304719086,
    -3.67643616e-05,
    4.42884147e-05,
)
# Taylor's series of erf(x) / x in x^2. Below |x| = 0.75 the next term is under 2^-26.
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(8)
]


def erf(x: Array) -> Array:
    from scipy import special  # a quarter of a second to import, and few ops need it

    return special.erf(x)


def _erf_screen(x: Array) -> Array:
    values, rows = np.copysign(1.0, x), np.flatnonzero(~(np.abs(x) >= 6))  # 1 in float64 beyond
    values[rows] = erf(x[rows])
    return values


def erfc(x: Array) -> Array:
    from scipy import special

    return special.erfc(x)


def _tail(mp: Context, x: Real) -> Real:
    """erfc of the magnitude."""
    size = within_reach(mp, x if x > 0 else mp.fneg(x, exact=True), LARGEST_ARGUMENT_BITS // 2)
    if size < 2**16:
        return mp.erfc(size)
    # mpmath fails here, where the asymptotic series gains 16 bits a term or more.
    square, term, total, count = mp.fmul(size, size, exact=True), mp.one, mp.zero, 1
    while abs(term) > mp.eps:
        total, term, count = total + term, -term * count / (2 * square), count + 2
    return mp.exp(mp.fneg(square, exact=True)) * total / (size * mp.sqrt(mp.pi))


def _erf_exact(mp: Context, x: Real) -> Real | Near:
    return mp.erf(x) if abs(x) < 6 else Near(mp.sign(x), -mp.sign(x) * _tail(mp, x))


def _erfc_exact(mp: Context, x: Real) -> Real | Near:
    if abs(x) < 1:
        return Near(mp.one, -mp.erf(x))
    return _tail(mp, x) if x > 0 else Near(mp.mpf(2), -_tail(mp, x))


def _erf_formula(xp: Namespace, x: Step) -> Step:
    size = 1 - xp.erfc(abs(x))
    series = x * xp.polynomial(x * x, _ERF_SERIES)
    return xp.select(abs(x) < 0.75, series, xp.select(x < 0, -size, size))


def _erfc_formula(xp: Namespace, x: Step) -> Step:
    t = 2 / (2 + abs(x))
    tail = xp.exp(-x * x) * (t * xp.polynomial(2 * t - 1, _SCALED_ERFC))
    return xp.select(x < 0, 2 - tail, tail)


def _probes(source: FloatFormat) -> dict[str, list[float]]:
    from scipy.special import erfcinv

    return {
        "saturation": both_signs(erfcinv(2.0 ** -(source.precision + 1))),
        "erfc underflows": [erfcinv(source.smallest_normal), erfcinv(source.smallest_subnormal)],
    }


OPS = (
    Op(
        "erf",
        special=values_at({INF: 1.0, -INF: -1.0}, keeps_zero=True),
        exact=_erf_exact,
        enclose=elementary.erf,
        screen=_erf_screen,
        smoothness=POWER_LIKE,
        formula=_erf_formula,
        probes=_probes,
    ),
    Op(
        "erfc",
        special=values_at({-INF: 2.0, 0: 1.0, INF: 0.0}),
        exact=_erfc_exact,
        enclose=elementary.erfc,
        screen=erfc,
        smoothness=Smoothness(lambda x: np.where(x < 0, -x / 2, np.minimum(x / 2, 1.5 / x))),
        formula=_erfc_formula,
        probes=_probes,
    ),
)
