"""Telling a kernel's error from that of a printer or spreadsheet that dropped digits."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.captures.text import plain
from workbench.formats import Array, FloatFormat

_DECIMAL = re.compile(r"[+-]?(\d*)(?:\.(\d*))?([eE][+-]?\d+)?")
# Inputs are usually cut short too, and an op magnifies that.
_MAGNIFICATION = 100


def lost_digits(table: pd.DataFrame, texts: Sequence[str], target: FloatFormat) -> Array:
    """The rows whose error may come from the few digits that the column was written with.

    One short number proves nothing, since 0.5 is a float's whole name. The longest of the column
    shows how many digits its writer would give.
    """
    is_wrong = ((table.ulp_distance > 0) & np.isfinite(table.ulp_distance)).to_numpy()
    enough, significant, decimals = math.ceil(1 + target.precision * math.log10(2)), 0, set()
    for text in texts if is_wrong.any() else ():
        if match := _DECIMAL.fullmatch(plain(text)):
            whole, fraction, exponent = match.groups("")
            significant = max(significant, len((whole + fraction).lstrip("0")))
            decimals.add(0 if exponent else len(fraction))
            if significant >= enough and len(decimals) > 1:
                break
    if not decimals or (significant == enough - 1 and _are_shortest(texts, target)):
        return np.zeros(len(table), bool)

    with np.errstate(all="ignore"):
        size = np.abs(table.result.to_numpy())
        last_digit = 10.0 ** (np.floor(np.log10(size)) + 1 - significant)
        if len(decimals) == 1 and min(decimals) > 1:  # as %f writes them
            last_digit = np.maximum(last_digit, 10.0 ** -min(decimals))
        step = 2.0 ** (np.maximum(np.floor(np.log2(size)), target.emin) + 1 - target.precision)
        explained = last_digit * (_MAGNIFICATION if significant > 3 else 1)
    return is_wrong & (last_digit > step) & (table.abs_error.to_numpy() <= explained)


def _are_shortest(texts: Sequence[str], target: FloatFormat) -> bool:
    """Whether each has just the digits that identify it, which a fixed precision would not give."""
    numbers = (float(each) for each in map(plain, texts) if _DECIMAL.fullmatch(each))
    with np.errstate(over="ignore"):
        return all(float(str(target.dtype.type(each))) == each for each in numbers)
