"""The sine, cosine or tangent of a block's inputs, from the first of them and a table of turns.

With A = tan(a) and B = tan(b), sin(a + b) is cos(a) cos(b) (A + B), and cos(a + b) is
cos(a) cos(b) (1 - A B). Only the brackets cancel, so only the tangents need a second float.
"""

import numpy as np

from workbench.formats import Array
from workbench.numerics import elementary
from workbench.numerics.balls import Ball
from workbench.numerics.error_free import fma, inlined

FUNCTIONS = ("sin", "cos", "tan")
_SINE, _TANGENT = float(FUNCTIONS.index("sin")), float(FUNCTIONS.index("tan"))
# No float32 above 1 is within 2^-30 of a multiple of pi / 2, so a bracket keeps 49 of these bits.
_TANGENT_ACCURACY = 2.0**-80


def angle_parts(angles: Array) -> Array:
    """Three rows: the tangent's head and tail, and the cosine. A doubtful tangent is NaN."""
    heads, lows, highs, exponents = elementary.tan(Ball.of(angles)).parts.reshape(-1, 4).T
    scales = np.where(highs - lows <= _TANGENT_ACCURACY, np.exp2(exponents), np.nan)
    return np.array([heads * scales, (lows + highs) / 2 * scales, np.cos(angles)])


@inlined
def turned(first: tuple[float, ...], turns: Array, k: int) -> float:
    """`first` is an angle's parts and its function's place in FUNCTIONS; `turns` are parts too."""
    head, tail, cosine, function = first[:4]
    sine_part = (head + turns[0, k]) + (tail + turns[1, k])
    cosine_part = fma(-head, turns[0, k], 1.0) - fma(head, turns[1, k], tail * turns[0, k])
    if function == _TANGENT:
        return sine_part / cosine_part
    return cosine * turns[2, k] * (sine_part if function == _SINE else cosine_part)
