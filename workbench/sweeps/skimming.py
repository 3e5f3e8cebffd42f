"""The quick look at modelled blocks. Every result is read, but few blocks need scoring in full.

A block is plain if each result is clearly `correct` or clearly `inexact`. All that a tally needs of
it are a count and a sum, unless it may hold a witness or one of the largest errors.
"""

from typing import NamedTuple

import numba
import numpy as np

from workbench.formats import FLOAT32, Array
from workbench.metrics import Status
from workbench.sampling import BLOCK
from workbench.sweeps.blocks import DOUBT, Models, in_registers, polynomial
from workbench.sweeps.tally import MOST_WORST, Tally, size_key

_SIGN, _INFINITY = 0x8000_0000, 0x7F80_0000
# Errors under this are zero to within the accuracy of ulp_error, so their order means nothing.
_NEGLIGIBLE = 1e-7


class Skim(NamedTuple):
    is_plain: Array
    largest: Array  # of the ULP errors' magnitudes
    total: Array
    inexact: Array


def skim(models: Models, blocks: Array, results: Array) -> Skim:
    count = len(blocks)
    found = Skim(np.zeros(count, bool), np.zeros(count), np.zeros(count), np.zeros(count, np.int64))
    _skim(results.astype(np.float32, copy=False).reshape(-1, BLOCK), *models[:4], *found)
    # Only there can an inexact result be a flushed_input.
    has_subnormals = FLOAT32.is_subnormal(blocks[:, 1])
    found.is_plain[has_subnormals & (found.inexact > 0)] = False
    return found


def needs_scoring(found: Skim, models: Models, starts: Array) -> Array:
    """The blocks that are not plain, or that may hold a witness. A bin begins at each start."""
    needed = ~found.is_plain
    errors = np.where(needed, -1.0, found.largest)
    _mark_witnesses(needed, starts, errors, models.ulps, models.sizes)
    worst = np.argsort(-errors, kind="stable")[:MOST_WORST]
    needed[worst[errors[worst] > _NEGLIGIBLE]] = True
    return needed


def add_plain(tally: Tally, found: Skim, bins: Array, is_left: Array) -> None:
    """Count the blocks that were not scored in full."""
    at, inexact = tally.bins.searchsorted(bins[is_left]), found.inexact[is_left]
    np.add.at(tally.counts[:, Status.inexact], at, inexact)
    np.add.at(tally.counts[:, Status.correct], at, BLOCK - inexact)
    np.add.at(tally.finite, at, BLOCK)
    np.add.at(tally.total, at, found.total[is_left])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _mark_witnesses(needed: Array, starts: Array, errors: Array, ulps: Array, sizes: Array) -> None:
    for n in range(len(starts) - 1):
        own = slice(starts[n], starts[n + 1])
        needed[starts[n] + np.argmax(errors[own])] = True
        if errors[own].max() > _NEGLIGIBLE:
            counts = errors[own] > 0
            needed[starts[n] + np.argmax(np.where(counts, errors[own] * ulps[own], 0.0))] = True
            # A block's largest relative error is between these.
            at_least = np.where(counts, errors[own] / sizes[own, 1], 0.0)
            at_most = np.where(counts, errors[own] / sizes[own, 0], 0.0)
            needed[starts[n] + np.argmax(at_least)] = True
            needed[own] |= at_most > at_least.max() * (1 + 2.0**-10)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _skim(
    results: Array,
    holds: Array,
    firsts: Array,
    ulps: Array,
    coefficients: Array,
    is_plain: Array,
    largest: Array,
    total: Array,
    inexact: Array,
) -> None:
    for block in np.flatnonzero(holds):
        values, first = results[block], firsts[block]
        lowest, highest = np.uint32(0xFFFF_FFFF), np.uint32(0)
        bits = values.view(np.uint32)
        for k in range(BLOCK):
            lowest, highest = min(lowest, bits[k]), max(highest, bits[k])
        if (lowest ^ highest) & _SIGN:
            continue
        least, most = lowest & ~_SIGN, highest & ~_SIGN
        if np.isnan(first):
            is_plain[block] = least > _INFINITY
            continue
        is_due = lowest == highest == np.float32(first).view(np.uint32)
        if np.isinf(first) or not (is_due or (least > 0 and most < _INFINITY)):
            is_plain[block] = is_due
            continue

        own, per_ulp = in_registers(coefficients[block]), 1 / ulps[block]
        top, error_sum, above, near_or_above = size_key(0.0), 0.0, 0, 0
        for k in range(BLOCK):
            error = abs(values[k] * per_ulp - polynomial(own, np.float64(k)))
            top = max(top, size_key(error))
            error_sum += error
            above += error > 0.5 + DOUBT
            near_or_above += error > 0.5 - DOUBT
        # A wrong zero may be a flush.
        is_plain[block] = above == near_or_above and (least > 0 or above == 0)
        largest[block], total[block] = np.int64(top).view(np.float64), error_sum
        inexact[block] = above
