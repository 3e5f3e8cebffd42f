"""Exact values of tensor ops, enclosed in float64 arrays."""

from typing import NamedTuple

import numpy as np

from workbench.formats import Array
from workbench.ops.estimates import two_product

FEW_ROUNDINGS = 2.0**-49  # sixteen of float64's
# Between this and its reciprocal, a product of four values neither overflows nor underflows.
_TAME = 2.0**200


class Enclosure(NamedTuple):
    """The exact value is `head + tail`, to within `bound` and a few roundings of the tail.

    Where both are zero, the head is the exact value. Where either is NaN, nothing is known.
    """

    head: Array
    tail: Array | float = 0.0
    bound: Array | float = 0.0
    magnitude: Array | None = None  # the output's size if nothing cancelled; None: nothing does

    def fixed(self, where: Array | np.bool_, value: Array | float) -> "Enclosure":
        """The same, except that `value` is exact where `where` holds."""
        if not where.any():
            return self
        tail, bound = (np.where(where, 0.0, each) for each in (self.tail, self.bound))
        return Enclosure(np.where(where, value, self.head), tail, bound, self.magnitude)


def is_wild(x: Array) -> Array:
    """Where a value is not finite, or is so large or small that float64 steps may lose it."""
    if x.dtype != np.float64:
        return ~np.isfinite(x)
    size = np.abs(x)
    return ~(size < _TAME) | ((size < 1 / _TAME) & (size > 0))


def signs(x: Array | float) -> Array:
    """Stand-ins that give the same zeros, infinities and NaN in a product, but cannot overflow."""
    return np.where(np.isfinite(x) & (x != 0), np.sign(x), x)


def split_product(x: Array | float, y: Array | float) -> tuple[Array, Array]:
    """`two_product`, which also knows that a zero factor leaves no error."""
    product, error, _ = two_product(x, y)
    return np.asarray(product), np.where((x == 0) | (y == 0), 0.0, error)
