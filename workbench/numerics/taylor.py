"""Functions on balls, from tables of Taylor polynomials at every multiple of 2^-10.

Each function is zero at zero, so its relative error is as small there as anywhere. MPFR makes a
table at its first use, which leaves mpmath free to audit the results.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import gmpy2
import numpy as np

from workbench.formats import Array
from workbench.numerics.ball_steps import is_number, is_wide, load, put, rescaled
from workbench.numerics.balls import Ball
from workbench.numerics.error_free import (
    clamp,
    compiled,
    fma,
    greatest,
    inlined,
    power_of_two,
    two_product,
    two_sum,
)

DEGREE = 8
_PER_UNIT = 2**10
# The first four coefficients have two floats each. What the others round, and the terms left out,
# come to under 2^-85 of the value.
_DOUBLED, _ERROR = 4, 2.0**-84
_COLUMNS = DEGREE + 1 + _DOUBLED
_BLOCK = 256

Number = Any  # of MPFR


class Taylor:
    def __init__(self, first: float, last: float, series: Callable[[Number], list[Number]]) -> None:
        """`series(a)` gives the coefficients at `a`. No second derivative may pass 8."""
        self._nodes = range(round(first * _PER_UNIT) - 1, round(last * _PER_UNIT) + 2)
        self._series = series

    @cached_property
    def _table(self) -> Array:
        rows = []
        with gmpy2.context(precision=128):
            for node in self._nodes:
                series = self._series(gmpy2.mpfr(node) / _PER_UNIT)
                heads = list(map(float, series))
                rows.append(heads + [float(series[k] - heads[k]) for k in range(_DOUBLED)])
        return np.array(rows)

    def __call__(self, x: Ball) -> Ball:
        """Unknown outside the table, and for a wide ball."""
        return Ball(_evaluate(self._table, float(self._nodes.start), x.parts))


@inlined
def _horner_step(
    high: float, low: float, h: float, head: float, tail: float
) -> tuple[float, float]:
    product, error = two_product(high, h)
    total, lost = two_sum(head, product)
    return total, lost + (error + fma(low, h, tail))


@compiled
def _evaluate(table: Array, first: float, balls: Array) -> Array:
    out, last = np.empty(len(balls)), first + len(table) - 1
    nodes, c = np.empty(_BLOCK), np.empty((_COLUMNS, _BLOCK))
    # The rows are copied out by a loop of their own, so that the arithmetic is vectorised.
    for start in range(0, len(balls), 4 * _BLOCK):
        given, found = balls[start : start + 4 * _BLOCK], out[start : start + 4 * _BLOCK]
        count = len(given) // 4
        for i in range(count):
            head, _, _, exponent = load(given, i)
            nodes[i] = clamp(np.rint(head * power_of_two(exponent + 10)), first, last)
        for i in range(count):
            row = np.uint32(nodes[i] - first)
            for k in range(_COLUMNS):
                c[k, i] = table[row, k]
        for i in range(count):
            ball = load(given, i)
            # Under 2^-200 the function is linear, so a smaller argument only shifts its value.
            exponent = greatest(ball[3], -200.0)
            factor = power_of_two(exponent)
            h = ball[0] * factor - nodes[i] / _PER_UNIT
            rest = fma(fma(fma(fma(c[8, i], h, c[7, i]), h, c[6, i]), h, c[5, i]), h, c[4, i])
            high, low = _horner_step(rest, 0.0, h, c[3, i], c[12, i])
            high, low = _horner_step(high, low, h, c[2, i], c[11, i])
            high, low = _horner_step(high, low, h, c[1, i], c[10, i])
            high, low = _horner_step(high, low, h, c[0, i], c[9, i])

            slope = fma(fma(5 * c[5, i], h, 4 * c[4, i]), h, 3 * c[3, i])
            slope = fma(fma(slope, h, 2 * c[2, i]), h, c[1, i])
            middle, width = (ball[1] + ball[2]) / 2 * factor, (ball[2] - ball[1]) / 2 * factor
            reach = abs(middle) + width
            radius = _ERROR * abs(high) + abs(slope) * width + reach * (2.0**-45 + 4 * reach)
            high, low = two_sum(high, fma(slope, middle, low))
            is_known = is_number(ball) & (not is_wide(ball)) & (abs(h) <= 0.5 / _PER_UNIT)
            is_known &= (reach < 2.0**-20) & (radius <= abs(high) * 2.0**-10)
            parts = high, low - radius, low + radius, ball[3] - exponent
            put(found, i, rescaled(parts, is_known))
    return out
