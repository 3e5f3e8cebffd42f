"""Rounding to an integer format by a policy: once for references, and once as formula steps."""

from fractions import Fraction

import numba
import numpy as np

from workbench.formats import Array, IntegerFormat
from workbench.formulas import Expression, xp
from workbench.ops.attributes import choice

ROUNDINGS = ("nearest_even", "toward_zero", "nearest_away", "nearest_up")
ROUNDING = choice(
    ROUNDINGS, to_nearest_even="nearest_even", to_zero="toward_zero", to_nearest_up="nearest_up"
)

# A stand-in keeps 32 whole bits, and a fraction whose last bit says whether more followed.
_WHOLE_BITS, _FRACTION_BITS = 32, 21


def scale_products(products: Array, ratio: Fraction, wraps: bool) -> Array:
    """Stand-ins for `products * ratio`, which every policy rounds, wraps and saturates alike.

    Python's integers, which an audit passes, take no short cut through float64.
    """
    if products.dtype == object:
        values, is_unsure = np.empty(len(products)), np.ones(len(products), bool)
    else:
        period = (2 * ratio).denominator
        values, is_unsure = _scale(products, float(2 * ratio), period * (period < 2**63), wraps)
    if is_unsure.any():
        distinct, copies = np.unique(products[is_unsure], return_inverse=True)
        sizes = abs(distinct.astype(object)) * ratio.numerator << _FRACTION_BITS
        steps = (sizes // ratio.denominator) | (sizes % ratio.denominator != 0).astype(object)
        limit = 2 ** (_WHOLE_BITS + _FRACTION_BITS)
        steps = steps % limit if wraps else np.minimum(steps, limit - 1)
        values[is_unsure] = (np.sign(distinct) * steps.astype(float) / 2**_FRACTION_BITS)[copies]
    return values


@numba.njit(cache=True, nogil=True)
def _scale(products: Array, twice_ratio: float, period: int, wraps: bool) -> tuple[Array, Array]:
    """Policies differ only at multiples of 1/2, which the multiples of `period` land on."""
    values, is_unsure = np.empty(len(products)), np.empty(len(products), np.bool_)
    for i in range(len(products)):
        twice = products[i] * twice_ratio
        nearest, size = np.rint(twice), abs(twice)
        is_close = abs(twice - nearest) <= 2.0**-50 * size
        is_exact = is_close and size < 2.0**48
        if is_exact and period != 1 and products[i] != 0:
            is_exact = period != 0 and products[i] % period == 0
        is_saturated = not wraps and size > 2.0**34
        values[i] = (nearest if is_exact else twice) / 2
        is_unsure[i] = (is_close or size > 2.0**32) and not (is_exact or is_saturated)
    return values, is_unsure


def round_to_integers(
    values: Array, zero_points: Array | int, rounding: str, target: IntegerFormat, wraps: bool
) -> tuple[Array, Array]:
    """Round, add the zero point, and wrap or saturate. Also gives exact minus reference."""
    zeros = np.broadcast_to(np.asarray(zero_points, np.float64), values.shape)
    limits = float(target.lowest), float(target.largest)
    return _round(values, zeros, ROUNDINGS.index(rounding), *limits, wraps)


@numba.njit(cache=True, nogil=True)
def _round(
    values: Array, zeros: Array, policy: int, lowest: float, largest: float, wraps: bool
) -> tuple[Array, Array]:
    references, residuals = np.empty(len(values), np.int64), np.empty(len(values))
    mask = np.int64(largest - lowest)
    for i in range(len(values)):
        value, zero = (0.0, 0.0) if np.isnan(values[i]) else (values[i], zeros[i])
        value = value if wraps else min(max(value, lowest - zero), largest - zero)
        whole = np.trunc(value) if policy == 1 else np.rint(value)
        if policy > 1 and abs(value - whole) == 0.5:
            whole = value + (0.5 if policy == 3 or value > 0 else -0.5)
        references[i] = (np.int64(whole + zero - lowest) & mask) + np.int64(lowest)
        residuals[i] = value - whole
    return references, residuals


def rounded_float(value: Expression, rounding: str) -> Expression:
    """Adding 0.5 and rounding down would itself round, so ties are found by comparison."""
    if rounding == "nearest_even":
        return xp.round(value)
    if rounding == "nearest_up":
        below = xp.floor(value)
        return xp.select(value - below >= 0.5, below + 1, below)
    whole = xp.trunc(value)
    if rounding == "toward_zero":
        return whole
    return xp.select(abs(value - whole) >= 0.5, whole + xp.sign(value), whole)


def rounded_quotient(value: Expression, divisor: int, rounding: str) -> Expression:
    """The same in integer arithmetic, for a divisor that is a power of two."""
    if divisor == 1:
        return value
    whole = value / divisor
    if rounding == "toward_zero":
        return whole
    rest, half = abs(value - whole * divisor), divisor // 2
    tie_goes_out = {
        "nearest_even": whole / 2 * 2 != whole,
        "nearest_away": value != 0,
        "nearest_up": value > 0,
    }[rounding]
    return xp.select((rest > half) | ((rest == half) & tie_goes_out), whole + xp.sign(value), whole)


def saturated(whole: Expression, target: IntegerFormat) -> Expression:
    return xp.min(xp.max(whole, target.lowest), target.largest)


def wrapped_float(whole: Expression, target: IntegerFormat) -> Expression:
    modulus = 2**target.bits
    rest = whole - xp.trunc(whole * (1 / modulus)) * modulus
    inside = xp.select(rest < target.lowest, rest + modulus, rest)
    return xp.select(rest >= target.largest + 1, rest - modulus, inside)
