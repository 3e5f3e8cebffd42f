"""Exact values estimated in float64 arrays, as an exact head plus a small tail."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.formats import VANISHING, Array

# The relative error allowed to a screen or a tail: 512 float64 roundings. It is also the most
# that keeps a float32 ulp_error right to 2^-20.
MARGIN = 2.0**-44

# Below this, the rounding error of a product or a quotient may itself underflow.
_SAFE_FROM_UNDERFLOW = 2.0**-900


class Estimate(NamedTuple):
    """The exact value is `head + tail`, to within `margin * |tail|`.

    A zero tail means that the head is the exact value. A NaN tail means "not known".
    """

    head: Array | float
    tail: Array | float = 0.0
    margin: float = MARGIN


UNKNOWN = Estimate(0.0, np.nan)


def near(limit: Array | float, offset: Array) -> Estimate:
    """A value that is never exactly `limit`. An offset that underflowed keeps its sign."""
    return Estimate(limit, np.copysign(np.maximum(np.abs(offset), VANISHING), offset))


def choose(condition: Array, if_true: Estimate, if_false: Estimate = UNKNOWN) -> Estimate:
    return Estimate(
        np.where(condition, if_true.head, if_false.head),
        np.where(condition, if_true.tail, if_false.tail),
    )


def error_free(function: Callable[..., Array]) -> Callable[..., Estimate]:
    """For an op that float64 computes without rounding."""
    return lambda *inputs: Estimate(function(*inputs))


def near_identity(coefficient: float, power: int) -> Callable[[Array], Estimate]:
    """For `x + coefficient * x^power + ...`, where the next term is 2^-46 of that one or less."""

    def refine(x: Array) -> Estimate:
        ratio = x * x if power == 3 else x
        return choose(np.abs(ratio) < 2.0**-46, near(x, coefficient * ratio * x))

    return refine


def two_sum(x: Array | float, y: Array | float) -> Estimate:
    """Knuth's error-free sum. Overflow leaves a NaN tail."""
    total = np.add(x, y)
    y_part = total - x
    return Estimate(total, (x - (total - y_part)) + (y - y_part), margin=0.0)


def two_product(x: Array | float, y: Array | float) -> Estimate:
    """Dekker's error-free product. Overflow or underflow leaves a NaN tail."""
    product = np.multiply(x, y)
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    error = ((x_high * y_high - product) + x_high * y_low + x_low * y_high) + x_low * y_low
    is_safe = (np.abs(product) > _SAFE_FROM_UNDERFLOW) & np.isfinite(error)
    return Estimate(product, np.where(is_safe, error, np.nan), margin=0.0)


def _halves(x: Array | float) -> tuple[Array, Array]:
    scaled = np.multiply(x, 2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def remainder_of(x: Array, y: Array, z: Array) -> Array:
    """`x - y * z` without rounding, where `y * z` is within a rounding of `x`."""
    product, error, _ = two_product(y, z)
    return (x - product) - error


def quotient(x: Array, y: Array) -> Estimate:
    head = x / y
    tail = remainder_of(x, head, y) / y
    return choose(np.abs(head) > _SAFE_FROM_UNDERFLOW, Estimate(head, tail))


def product_plus(x: Array | float, y: Array | float, z: Array | float) -> Estimate:
    """`x * y + z`. Only the last addition rounds, so any cancellation is harmless."""
    product, product_error, _ = two_product(x, y)
    total, total_error, _ = two_sum(product, z)
    errors, lowest, _ = two_sum(total_error, product_error)
    head, low, _ = two_sum(total, errors)
    return Estimate(head, low + lowest)
