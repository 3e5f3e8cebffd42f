"""Sums of float64 values without rounding, in a fixed-point accumulator as wide as float64."""

import math

import numba
import numpy as np

from workbench.formats import Array

# Digit k weighs 2^(26 k - 1074). Two digits fit a float64, and 2^37 terms fit an int64 digit.
_DIGIT_BITS = 26
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_DIGITS = 86


@numba.njit(cache=True, nogil=True)
def _weighed(digits: Array, place: int) -> float:
    return math.ldexp(float(digits[place]), _DIGIT_BITS * place - 1074) if place >= 0 else 0.0


@numba.njit(cache=True, nogil=True)
def sum_rows(rows: Array) -> tuple[Array, Array]:
    """Each row's sum as an exact head and a rounded tail. Non-finite terms count as garbage."""
    heads, tails = np.zeros(len(rows)), np.zeros(len(rows))
    digits = np.zeros(_DIGITS, np.int64)
    for row in range(len(rows)):
        lowest, highest = _DIGITS, 0
        for bits in rows[row].view(np.int64):
            field = (bits >> 52) & 0x7FF
            significand = (bits & ((1 << 52) - 1)) | (min(field, 1) << 52)
            if significand == 0:
                continue
            place, shift = divmod(max(field, 1) - 1, _DIGIT_BITS)
            sign, upper = -1 if bits < 0 else 1, significand >> (_DIGIT_BITS - shift)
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

        heads[row] = _weighed(digits, top) + _weighed(digits, top - 1)
        for place in range(lowest, top - 1):
            tails[row] += _weighed(digits, place)
        if not math.isfinite(heads[row]):
            tails[row] = np.nan
        digits[lowest : highest + 1] = 0
    return heads, tails
