"""The errors of one block's results against its model, for compiled loops."""

from typing import NamedTuple

import numpy as np

from workbench.formats import EXPONENT_BITS, Array
from workbench.numerics.error_free import (
    bits_of,
    from_bits,
    greatest,
    inlined,
    least,
    loosely_inlined,
)
from workbench.sweeps.angles import turned
from workbench.sweeps.blocks import DOUBT, LARGEST_TRUNCATION, Model, polynomial, terms_of
from workbench.sweeps.sampling import BLOCK

# A turned value this many ULPs from a power of two is surely on its own side of it.
_CLEARANCE = 2.0**-16
_LAST = BLOCK - 1.0


class Reading(NamedTuple):
    """Of one block's errors, as magnitudes."""

    is_sure: bool  # the exact values' ULPs are known, and each special value is as it should be
    is_close: bool  # an error is too near half a ULP to tell the status
    inexact: int
    total: float  # in ULPs
    largest: float
    absolute: float
    relative: float  # or a little more than that


@inlined
def _exact(
    terms: tuple[float, ...], ulp: float, turns: Array | None, k: int
) -> tuple[float, float, float]:
    """Input k's exact value in ULPs, its ULP, and one over that."""
    if turns is None:
        return polynomial(terms, np.float64(k)), ulp, 1 / ulp
    value = turned(terms, turns, k)
    exponent = bits_of(value) & EXPONENT_BITS
    per_ulp = from_bits((2 * 1023 + 23 << 52) - exponent)
    return value * per_ulp, from_bits(exponent - (23 << 52)), per_ulp


@loosely_inlined
def read(values: Array, model: Model, turns: Array | None) -> Reading:
    """Unlike a maximum of floats, one of their bits is vectorised, and keeps a NaN."""
    terms, own_ulp, total = terms_of(model), model["ulp"], 0.0
    largest = absolute = relative = offset = right = 0
    nearest = np.uint64(2**63)
    for k in range(BLOCK):
        exact, ulp, per_ulp = _exact(terms, own_ulp, turns, k)
        error = abs(values[k] * per_ulp - exact)
        largest, total = max(largest, bits_of(error)), total + error
        excess = bits_of(error) - bits_of(0.5 - DOUBT)
        right, nearest = right - (excess >> 63), min(nearest, np.uint64(excess))
        if turns is not None:
            absolute = max(absolute, bits_of(error * ulp))
            # Across a binade, this chord lies above the reciprocal.
            relative = max(relative, bits_of(error * (3 * 2.0**-24 - 2.0**-47 * abs(exact))))
            offset = max(offset, bits_of(abs(abs(exact) - 3 * 2.0**22)))
    is_close = bool(nearest <= np.uint64(bits_of(0.5 + DOUBT) - bits_of(0.5 - DOUBT)))
    if turns is None:
        return _on_one_ulp(model, is_close, BLOCK - right, total, from_bits(largest))
    sizes = from_bits(largest), from_bits(absolute), from_bits(relative)
    return Reading(from_bits(offset) < 2.0**22 - _CLEARANCE, is_close, BLOCK - right, total, *sizes)


@inlined
def without_errors(is_sure: bool) -> Reading:
    return Reading(is_sure, False, 0, 0.0, 0.0, 0.0, 0.0)


@inlined
def _on_one_ulp(
    model: Model, is_close: bool, inexact: int, total: float, largest: float
) -> Reading:
    absolute, relative = largest * model["ulp"], largest / model["least"] if largest else 0.0
    return Reading(True, is_close, inexact, total, largest, absolute, relative)


@inlined
def read_modelled(values: Array, model: Model) -> Reading:
    """Most results are constant or run in step with their inputs. Then the ends tell all."""
    first, terms, strays = model["first"], terms_of(model), np.int32(0)
    if first != first:
        for k in range(BLOCK):
            strays = np.int32(strays | (values[k] == values[k]))
        return without_errors(strays == 0)

    start = values[0] / model["ulp"] - terms[0]
    end = values[BLOCK - 1] / model["ulp"] - polynomial(terms, _LAST)
    bend = polynomial((0.0, 0.0, abs(terms[2]), abs(terms[3]), abs(terms[4]), abs(terms[5])), _LAST)
    is_fixed = (abs(first) == np.inf) | (model["most"] < 0.5 - DOUBT)  # an infinity or a zero
    is_straight = is_fixed | (abs(end - start) + bend <= LARGEST_TRUNCATION)
    if is_straight:
        bits = values.view(np.int32)
        origin = np.float32(first).view(np.int32) if is_fixed else bits[0]
        step = 0 if is_fixed else (bits[BLOCK - 1] - origin) // (BLOCK - 1)
        for k in range(BLOCK):
            strays = np.int32(strays | bits[k] ^ (origin + step * k))
        # Only within a binade are bits in step with values.
        strays = np.int32(strays | (origin ^ bits[BLOCK - 1]) >> 23)
    if is_fixed and (strays or first):
        return without_errors(strays == 0)
    if strays or not is_straight or (is_fixed and bend):
        return read(values, model, None)
    low, high = least(abs(start), abs(end)), greatest(abs(start), abs(end))
    is_close = (low <= 0.5 + DOUBT) & (high >= 0.5 - DOUBT)
    return _on_one_ulp(model, is_close, BLOCK * (low > 0.5), BLOCK * (low + high) / 2, high)


@inlined
def measure_into(sizes: Array, values: Array, model: Model, turns: Array | None) -> None:
    """Each row's error by each of a tally's metrics."""
    terms, own_ulp = terms_of(model), model["ulp"]
    for k in range(BLOCK):
        exact, ulp, per_ulp = _exact(terms, own_ulp, turns, k)
        error = abs(values[k] * per_ulp - exact)
        error = error if error == error else 0.0  # an infinity or NaN that is due
        sizes[0, k], sizes[1, k] = error, error * ulp if error else 0.0
        sizes[2, k] = error / abs(exact) if error else 0.0
