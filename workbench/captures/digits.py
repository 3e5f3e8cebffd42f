"""Telling a kernel's error from that of a printer or spreadsheet that dropped digits."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.captures.text import plain
from workbench.formats import Array, FloatFormat, store
from workbench.ops import Call
from workbench.references import find_reference

_DECIMAL = re.compile(r"[+-]?(\d*)(?:\.(\d*))?([eE][+-]?\d+)?")
# Inputs are usually cut short too, and an op magnifies that.
_MAGNIFICATION = 100
_LARGE = 4  # steps: more than a good kernel is off by


def short_results(table: pd.DataFrame, texts: Sequence[str], target: FloatFormat) -> Array:
    """The rows whose error may come from the few digits that the results were written with.

    One short number proves nothing, since 0.5 is a float's whole name. It takes a whole column of
    them, or else errors that are mostly just what rounding each to its last digit would cause.
    """
    distances, errors = table.ulp_distance.to_numpy(), table.abs_error.to_numpy()

    def explains(rows: Array, fewest_digits: int = 0) -> Array:
        digits, units = _last_digits(texts, rows)
        step = errors[rows] / distances[rows]
        return (digits >= fewest_digits) & (units > 2 * step) & (errors[rows] <= units / 2 + step)

    found = _in_a_short_column(table, texts, target)
    # A kernel that returns 0 or 1 in error has few digits too, so those are no evidence.
    if any(_mostly(explains(_some(distances, least), 2)) for least in (0, _LARGE)):
        rows = _wrong(distances, 0)
        found[rows] |= explains(rows)
    return found


def short_inputs(
    table: pd.DataFrame, texts: Sequence[str], position: int, call: Call, inputs: Sequence[Array]
) -> Array:
    """The same for one input, if many errors are large and within reach of its lost digits."""
    distances, source = table.ulp_distance.to_numpy(), call.formats[position]
    found, rows = np.zeros(len(table), bool), _wrong(distances, _LARGE)
    if len(rows) < len(table) / 5 or not len(rows) or not isinstance(source, FloatFormat):
        return found
    digits, units = _last_digits(texts, _some(distances, _LARGE))
    if not 5 <= digits.max() < _enough(source) - 1:  # shorter ones were chosen, not cut
        return found
    moved, x = [each[rows] for each in inputs], source.widen(inputs[position][rows])
    with np.errstate(all="ignore"):
        unit = np.maximum(10.0 ** (np.floor(np.log10(abs(x))) + 1 - digits.max()), units.min())
        ends = []
        for half in -unit / 2, unit / 2:
            moved[position] = store(x + half, source)
            ends.append(call.out_format.widen(find_reference(call, moved)))
        shares = table.abs_error.to_numpy()[rows] / np.abs(ends[1] - ends[0])
    found[rows] = shares <= 1
    return found & _mostly((shares <= 1) & (shares > 0.05))


def _wrong(distances: Array, least: float) -> Array:
    return np.flatnonzero((distances > least) & np.isfinite(distances))


def _some(distances: Array, least: float) -> Array:
    rows = _wrong(distances, least)
    return rows[:: len(rows) // 1000 + 1]


def _mostly(flags: Array) -> bool:
    return bool(flags.sum() >= max(3, len(flags) / 2))


def _enough(target: FloatFormat) -> int:
    return math.ceil(1 + target.precision * math.log10(2))


def _last_digits(texts: Sequence[str], rows: Array) -> tuple[Array, Array]:
    """How many significant digits each has, and what its last is worth. Hex floats have none."""
    digits, units = np.zeros((2, len(rows)))
    for n, row in enumerate(rows):
        if match := _DECIMAL.fullmatch(plain(texts[row])):
            whole, fraction, exponent = match.groups("")
            digits[n] = len((whole + fraction).strip("0"))
            units[n] = float(f"1e{int(exponent[1:9] or 0) - len(fraction)}")
    return digits, units


def _in_a_short_column(table: pd.DataFrame, texts: Sequence[str], target: FloatFormat) -> Array:
    """The longest of the column shows how many digits its writer would give."""
    is_wrong = ((table.ulp_distance > 0) & np.isfinite(table.ulp_distance)).to_numpy()
    enough, significant, decimals = _enough(target), 0, set()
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
