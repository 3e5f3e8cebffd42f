"""One ball of moderate size, as `(high, low, radius)`: within `radius` of `high + low`.

Such a pair has no exponent and rounds to nearest, so its steps take a fraction of a ball's work.
The elementary functions work in pairs inside. A radius of NaN means that nothing is known.
"""

import numpy as np

from workbench.formats import Array
from workbench.numerics.ball_steps import Parts, is_number, rescaled
from workbench.numerics.error_free import (
    fma,
    greatest,
    inlined,
    least,
    power_of_two,
    two_product,
    two_sum,
)

Pair = tuple[float, float, float]
_LEAST_EXPONENT = -400.0
_ROUNDINGS = 2.0**-50  # eight of them


@inlined
def load_pair(pairs: Array, i: int) -> Pair:
    return pairs[0, i], pairs[1, i], pairs[2, i]


@inlined
def put_pair(pairs: Array, i: int, pair: Pair) -> None:
    pairs[0, i], pairs[1, i], pairs[2, i] = pair


@inlined
def pick_pair(condition: bool, a: Pair, b: Pair) -> Pair:
    return a[0] if condition else b[0], a[1] if condition else b[1], a[2] if condition else b[2]


@inlined
def shift_of(exponent: float) -> float:
    """A pair stands for a smaller number times 2 to this power."""
    return least(exponent - _LEAST_EXPONENT, 0.0)


@inlined
def of_ball(ball: Parts) -> Pair:
    factor = power_of_two(greatest(ball[3], _LEAST_EXPONENT))
    low = (ball[1] + ball[2]) / 2
    radius = (ball[2] - ball[1]) * 0.501 + abs(low) * _ROUNDINGS
    is_known = is_number(ball) & (ball[3] <= 1023)
    return ball[0] * factor, low * factor, radius * factor if is_known else np.nan


@inlined
def _ends(pair: Pair) -> tuple[float, float]:
    radius = fma(abs(pair[1]) + pair[2], _ROUNDINGS, pair[2])
    return pair[1] - radius, pair[1] + radius


@inlined
def as_ball(pair: Pair, exponent: float) -> Parts:
    low, high = _ends(pair)
    return rescaled((pair[0], low, high, exponent), pair[2] <= abs(pair[0]) * 2.0**-10)


@inlined
def times_exactly(pair: Pair, factor: float) -> Pair:
    """By a power of two of either sign."""
    return pair[0] * factor, pair[1] * factor, pair[2] * abs(factor)


@inlined
def one_plus(pair: Pair) -> Pair:
    high, lost = two_sum(1.0, pair[0])
    low = lost + pair[1]
    total = high + low  # exact with what follows, since the high part is the larger
    return total, low - (total - high), fma(abs(low), _ROUNDINGS, pair[2])


@inlined
def ball_of_one_plus(pair: Pair, exponent: float) -> Parts:
    """`(1 + pair) * 2^exponent`. If the pair may stand for a smaller one, only its sign counts."""
    total, is_overstated = one_plus(pair), abs(pair[0]) < 2.0 ** (_LEAST_EXPONENT + 2)
    low, high = _ends(total)
    low = least(low, 0.0) if is_overstated else low
    high = greatest(high, 0.0) if is_overstated else high
    return rescaled((total[0], low, high, exponent), total[2] <= 2.0**-12)


@inlined
def _is_tight(pair: Pair) -> bool:
    return (abs(pair[1]) <= abs(pair[0]) * 2.0**-50) & (pair[2] <= abs(pair[0]) * 2.0**-10)


@inlined
def product(a: Pair, b: Pair) -> Pair:
    high, error = two_product(a[0], b[0])
    radius = (a[2] * abs(b[0]) + b[2] * abs(a[0])) * 1.01 + abs(high) * 2.0**-96
    high, low = two_sum(high, fma(a[0], b[1], fma(a[1], b[0], error)))
    return high, low, radius if _is_tight(a) & _is_tight(b) else np.nan


@inlined
def quotient(a: Pair, b: Pair) -> Pair:
    inverse = 1 / b[0]
    high = a[0] * inverse
    low = (fma(-high, b[0], a[0]) + fma(-high, b[1], a[1])) * inverse
    radius = (a[2] + abs(high) * b[2]) * abs(inverse) * 1.01 + abs(high) * 2.0**-96
    high, low = two_sum(high, low)
    return high, low, radius if _is_tight(a) & _is_tight(b) else np.nan
