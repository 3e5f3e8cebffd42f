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
from workbench.numerics.ball_steps import load, put
from workbench.numerics.balls import Ball
from workbench.numerics.error_free import clamp, compiled, fma, inlined, two_product, two_sum
from workbench.numerics.pair_steps import as_ball, load_pair, of_ball, put_pair, shift_of

DEGREE = 8
_PER_UNIT = 2**10
# The first four coefficients have two floats each. What the others round, and the terms left out,
# come to under 2^-85 of the value.
_DOUBLED, _ERROR = 4, 2.0**-84
_BLOCK = 128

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
                tails = [float(series[k] - heads[k]) for k in range(_DOUBLED)]
                rows.append(heads[:_DOUBLED] + tails + heads[_DOUBLED:])
        return np.array(rows)

    def __call__(self, x: Ball) -> Ball:
        """Unknown outside the table, and for a wide ball."""
        pairs, shifts = _as_pairs(x.parts)
        return Ball(_as_balls(self.on_pairs(pairs), shifts))

    def on_pairs(self, pairs: Array) -> Array:
        return _evaluate(self._table, float(self._nodes.start), pairs)


@compiled
def _as_pairs(balls: Array) -> tuple[Array, Array]:
    pairs, shifts = np.empty((3, len(balls) // 4)), np.empty(len(balls) // 4)
    for i in range(len(shifts)):
        ball = load(balls, i)
        put_pair(pairs, i, of_ball(ball))
        shifts[i] = shift_of(ball[3])
    return pairs, shifts


@compiled
def _as_balls(values: Array, shifts: Array) -> Array:
    """So near zero a function is linear, and a smaller argument only shifts its value."""
    out = np.empty(4 * len(shifts))
    for i in range(len(shifts)):
        put(out, i, as_ball(load_pair(values, i), shifts[i]))
    return out


@inlined
def _horner_step(
    high: float, low: float, h: float, head: float, tail: float
) -> tuple[float, float]:
    product, error = two_product(high, h)
    total, lost = two_sum(head, product)
    return total, lost + (error + fma(low, h, tail))


@compiled
def _evaluate(table: Array, first: float, pairs: Array) -> Array:
    out, last = np.empty_like(pairs), first + len(table) - 1
    nodes, copied, lasts = np.empty(_BLOCK), np.full(_BLOCK, np.nan), np.empty(_BLOCK)
    heads, tails, highers = np.empty(4 * _BLOCK), np.empty(4 * _BLOCK), np.empty(4 * _BLOCK)
    # The rows are copied out by a loop of their own, so that the arithmetic is vectorised.
    for start in range(0, pairs.shape[1], _BLOCK):
        highs, lows, radii = pairs[0, start:], pairs[1, start:], pairs[2, start:]
        found = out[0, start:], out[1, start:], out[2, start:]
        count = min(len(highs), _BLOCK)
        changes = 0  # a sweep's inputs ascend, so it needs the same rows again and again
        for i in range(count):
            nodes[i] = clamp(np.rint(highs[i] * _PER_UNIT), first, last)
            changes += nodes[i] != copied[i]
        for i in range(count if changes else 0):
            row, copied[i] = table[np.uint32(nodes[i] - first)], nodes[i]
            put(heads, i, load(row, 0))
            put(tails, i, load(row, 1))
            put(highers, i, load(row, 2))
            lasts[i] = row[12]
        for i in range(count):
            c, t, (c4, c5, c6, c7) = load(heads, i), load(tails, i), load(highers, i)
            h = highs[i] - nodes[i] / _PER_UNIT
            rest = fma(fma(fma(fma(lasts[i], h, c7), h, c6), h, c5), h, c4)
            high, low = _horner_step(rest, 0.0, h, c[3], t[3])
            high, low = _horner_step(high, low, h, c[2], t[2])
            high, low = _horner_step(high, low, h, c[1], t[1])
            high, low = _horner_step(high, low, h, c[0], t[0])

            slope = fma(fma(fma(fma(5 * c5, h, 4 * c4), h, 3 * c[3]), h, 2 * c[2]), h, c[1])
            reach = abs(lows[i]) + radii[i]
            radius = _ERROR * abs(high) + abs(slope) * radii[i] + reach * (2.0**-45 + 4 * reach)
            is_known = (abs(h) <= 0.5 / _PER_UNIT) & (reach < 2.0**-20)
            found[0][i], found[1][i] = two_sum(high, fma(slope, lows[i], low))
            found[2][i] = radius if is_known else np.nan
    return out
