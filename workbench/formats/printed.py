"""What a printed number says about the float that it was printed from."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.formats.records import Array, FloatFormat

_DECIMAL = r"^[^\d.]?(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d{1,9}))?$"


class Digits(NamedTuple):
    """Of each number. Hex floats, infinities and NaNs are exact, and have none."""

    is_decimal: Array
    has_exponent: Array
    significant: Array
    last: Array  # the power of ten that the last stands for
    trailing_zeros: Array


def read_digits(texts: Sequence[str]) -> Digits:
    parts = pc.extract_regex(pa.array(texts, pa.large_string()), _DECIMAL)
    whole, fraction, exponent = (pc.fill_null(each, "") for each in parts.flatten())
    digits = pc.ascii_ltrim(
        pc.binary_join_element_wise(whole, fraction, pa.scalar("", whole.type)), "0"
    )
    count, nonzero, places, has_exponent = (
        pc.binary_length(each).to_numpy()
        for each in (digits, pc.ascii_rtrim(digits, "0"), fraction, exponent)
    )
    power = pc.ascii_lpad(exponent, 1, "0").cast(pa.int64()).to_numpy()
    is_decimal = parts.is_valid().to_numpy(zero_copy_only=False)
    return Digits(is_decimal, has_exponent > 0, count, power - places, count - nonzero)


def first_misfit(texts: Sequence[str], stored: Array, target: FloatFormat) -> int | None:
    """The first number whose float, as `stored`, does not print back the same at those digits."""
    digits, floats = read_digits(texts), target.widen(stored)
    given = nearest_floats(texts)
    last = digits.last + digits.trailing_zeros  # which may be padding
    with np.errstate(all="ignore"):
        reach = np.where(digits.is_decimal, 10.0**last / 2 - 2 * np.spacing(np.abs(given)), 0)
        is_clear = (given == floats) | (np.abs(given - floats) < reach)
    is_clear |= np.isnan(given) & np.isnan(floats)
    for row in np.flatnonzero(~is_clear).tolist():
        if not (digits.is_decimal[row] and floats[row] and np.isfinite(floats[row])):
            return int(row)
        number = Decimal(texts[row])
        is_near = (
            abs(Fraction(number) - Fraction(floats[row])) <= Fraction(10) ** int(last[row]) / 2
        )
        # At a power of two, the shortest digits that identify a float need not be the nearest.
        if not is_near and number != Decimal(str(stored[row])):
            return int(row)
    return None


def nearest_floats(texts: Sequence[str]) -> Array:
    """In float64. NaN for text that needs a closer look."""
    try:
        return np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return np.fromiter(map(_nearest_float, texts), np.float64, len(texts))


def _nearest_float(text: str) -> float:
    try:
        return float.fromhex(text) if "p" in text or "P" in text else float(text)
    except (ValueError, OverflowError):
        return np.nan
