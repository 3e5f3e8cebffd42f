"""Sums and inner products without rounding.

Long rows are first added in vector lanes of two float64 values each, which notice any bit that
they lose. The lanes, or else the terms themselves, then go into a fixed-point accumulator as wide
as float64.
"""

import math

import numba
import numpy as np

from workbench.formats import Array
from workbench.numerics.balls import Ball
from workbench.numerics.error_free import for_loops, two_product, two_sum

# Digit k weighs 2^(26 k - 1074). Two digits fit a float64, and 2^37 terms fit an int64 digit.
_DIGIT_BITS = 26
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_DIGITS = 86
_WEIGHTS = np.array(
    [2.0**power if power < 1024 else np.inf for power in range(-1074, 1200, _DIGIT_BITS)]
)
_FEWEST_LANES, _MOST_LANES = 32, 256


def sum_rows(rows: Array) -> tuple[Ball, Array]:
    """The sum of each row of floats, with IEEE's special values, and the sum of its magnitudes."""
    *parts, magnitudes = _sum_rows(for_loops(rows))
    return Ball.around(*parts), magnitudes


def dot_rows(a: Array, b: Array, a_rows: Array, b_rows: Array) -> Ball:
    """The inner product of `a[a_rows[n]]` and `b[b_rows[n]]`, for each n."""
    is_wide = np.float64 in (a.dtype, b.dtype)
    a, b = (for_loops(each, np.float64 if is_wide else np.float32) for each in (a, b))
    return Ball.around(*_dot_rows(a, b, a_rows, b_rows, is_wide)[:3])


@numba.njit(cache=True, nogil=True, forceinline=True)
def add_to_lanes(terms: Array, highs: Array, lows: Array, losses: Array) -> None:
    """Add a term to each lane. `highs + lows` stays within `losses` of the exact total."""
    for lane in range(len(terms)):
        highs[lane], error = two_sum(highs[lane], np.float64(terms[lane]))
        lows[lane], lost = two_sum(lows[lane], error)
        losses[lane] += abs(lost)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _magnitude(terms: Array) -> float:
    total = 0.0
    for at in range(len(terms)):
        total += abs(np.float64(terms[at]))
    return total


@numba.njit(inline="always")
def _weighed(digits: Array, place: int) -> float:
    return digits[place] * _WEIGHTS[place] if place >= 0 and digits[place] else 0.0


@numba.njit(cache=True, nogil=True)
def _sum_in_digits(terms: Array, digits: Array) -> tuple[float, float, float]:
    """A head, a tail and a radius."""
    lowest, highest, special, negative_zeros = _DIGITS, 0, 0.0, 0
    for term in terms:
        bits = int(np.float64(term).view(np.int64))
        field = (bits >> 52) & 0x7FF
        significand = (bits & ((1 << 52) - 1)) | (min(field, 1) << 52)
        if field == 0x7FF:
            special += term
        elif significand == 0:
            negative_zeros += bits < 0
        else:
            place, shift = divmod(max(field, 1) - 1, _DIGIT_BITS)
            sign, upper = 1 | bits >> 63, significand >> (_DIGIT_BITS - shift)
            digits[place] += sign * ((significand << shift) & _DIGIT_MASK)
            digits[place + 1] += sign * (upper & _DIGIT_MASK)
            digits[place + 2] += sign * (upper >> _DIGIT_BITS)
            lowest, highest = min(lowest, place), max(highest, place + 4)

    # Carry to digits of either sign, so that 1 - 1e-30 keeps a head of 1 and a tiny tail.
    top = -1
    for place in range(lowest, highest + 1):
        carry = (digits[place] + (1 << _DIGIT_BITS - 1)) >> _DIGIT_BITS
        digits[place] -= carry << _DIGIT_BITS
        digits[place + 1] += carry
        top = place if digits[place] else top

    head, error = two_sum(
        _weighed(digits, top) + _weighed(digits, top - 1),
        _weighed(digits, top - 2) + _weighed(digits, top - 3),
    )
    rest = 0.0
    for place in range(lowest, top - 3):
        rest += _weighed(digits, place)
    digits[lowest : highest + 1] = 0
    if special != 0:
        return special, 0.0, 0.0
    if not math.isfinite(head):
        return 0.0, np.nan, np.nan
    radius = 2.0**-49 * (abs(error) + abs(rest)) + 5e-324 if rest else 0.0
    return -0.0 if 0 < negative_zeros == len(terms) else head, error + rest, radius


@numba.njit(cache=True, nogil=True)
def _sum(terms: Array, scratch: Array, digits: Array) -> tuple[float, float, float, float]:
    """The same and the sum of magnitudes, in one pass over memory if possible."""
    if len(terms) >= 4 * _FEWEST_LANES:
        width = min(_FEWEST_LANES * (1 + len(terms) // 1024), _MOST_LANES)
        scratch[: 3 * width] = 0.0
        highs, lows, losses = scratch[:width], scratch[width : 2 * width], scratch[2 * width :]
        magnitude = 0.0
        for first in range(0, len(terms), 16 * _MOST_LANES):
            block = terms[first : first + 16 * _MOST_LANES]
            magnitude += _magnitude(block)
            for start in range(0, len(block), width):
                add_to_lanes(block[start : start + width], highs, lows, losses)
        if magnitude > 0 and _magnitude(losses[:width]) == 0:
            head, tail, radius = _sum_in_digits(scratch[: 2 * width], digits)
            return head, tail, radius, magnitude
    head, tail, radius = _sum_in_digits(terms, digits)
    return head, tail, radius, _magnitude(terms)


@numba.njit(cache=True, nogil=True)
def _sum_rows(rows: Array) -> Array:
    sums = np.empty((4, len(rows)))
    scratch, digits = np.empty(3 * _MOST_LANES), np.zeros(_DIGITS, np.int64)
    for n in range(len(rows)):
        sums[0, n], sums[1, n], sums[2, n], sums[3, n] = _sum(rows[n], scratch, digits)
    return sums


@numba.njit(cache=True, nogil=True)
def _split_products(x: Array, y: Array, terms: Array) -> bool:
    """Write each float64 product as two terms. False if one is out of float64's safe range."""
    is_safe = True
    for k in range(len(x)):
        product, error = two_product(x[k], y[k])
        if not (x[k] and y[k] and math.isfinite(x[k]) and math.isfinite(y[k])):
            error = product  # a zero, an infinity or NaN counts the same twice over
        elif not 2.0**-900 < abs(product) < np.inf:
            product, error, is_safe = 0.0, 0.0, False
        terms[2 * k], terms[2 * k + 1] = product, error
    return is_safe


@numba.njit(cache=True, nogil=True)
def _dot_rows(a: Array, b: Array, a_rows: Array, b_rows: Array, is_wide: bool) -> Array:
    sums = np.empty((4, len(a_rows)))
    scratch, digits = np.empty(3 * _MOST_LANES), np.zeros(_DIGITS, np.int64)
    terms = np.empty(a.shape[1] * (1 + is_wide))
    for n in range(len(a_rows)):
        x, y, is_safe = a[a_rows[n]], b[b_rows[n]], True
        if is_wide:
            is_safe = _split_products(x, y, terms)
        else:
            for k in range(len(x)):
                terms[k] = np.float64(x[k]) * np.float64(y[k])
        sums[0, n], sums[1, n], sums[2, n], sums[3, n] = _sum(terms, scratch, digits)
        if not is_safe and math.isfinite(sums[0, n]):
            sums[1, n] = np.nan
    return sums
