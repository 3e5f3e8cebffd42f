"""What a unary op promises about its shape, so that a few float32 inputs can stand for many."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.formats import Array

GROWTH = 256


class Smoothness(NamedTuple):
    """Each function takes float64 arrays of float32 inputs, then the op's attributes."""

    # A radius within which the op, continued to complex numbers, is analytic and at most GROWTH
    # times its size at x. Cauchy's estimate then bounds every derivative. A polynomial has inf.
    reach: Callable[..., Array | float]

    # Between two inputs of one sign that have the same piece, the op is monotonic, has one
    # definition, and is NaN throughout if it is at both.
    piece: Callable[..., Array] = lambda x, *_: np.zeros_like(x)

    # A sine, cosine or tangent: where the reach is too short, angle addition serves.
    is_circular: bool = False


def half_way_to_zero(x: Array, *_: float) -> Array:
    """For an op that is like a power of x, or like a constant, on each side of zero."""
    return np.abs(x) / 2


def exponential_reach(x: Array) -> Array:
    return np.minimum(np.abs(x) / 2, 4)  # e^4 is 55


def split_at(*points: float) -> Callable[..., Array]:
    return lambda x, *_: np.searchsorted(points, x)


POLYNOMIAL = Smoothness(lambda *_: np.inf)
POWER_LIKE = Smoothness(half_way_to_zero)
EXPONENTIAL = Smoothness(exponential_reach)
SINGULAR_AT_ONE = Smoothness(lambda x: np.minimum(np.abs(x), np.abs(1 - np.abs(x))) / 2)
