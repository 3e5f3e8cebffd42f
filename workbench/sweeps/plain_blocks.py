"""The quick look at blocks whose exact values come cheap. Every result is read, but few are scored.

A block is plain if it can hold no status but `correct` and `inexact`. All that a tally needs of it
are a count, a sum, and a few rows: those too near a tie to call, and those that set a record.
"""

from typing import NamedTuple

import numba
import numpy as np

from workbench.contracts import Verdict
from workbench.contracts.margins import Margins
from workbench.formats import EXPONENT_BITS, FLOAT32, Array, FloatFormat, Format
from workbench.numerics.error_free import bits_of, compiled, from_bits, greatest, inlined, least
from workbench.sweeps.angles import turned
from workbench.sweeps.blocks import DOUBT, LARGEST_TRUNCATION, Model, Models, polynomial, terms_of
from workbench.sweeps.sampling import BLOCK, Blocks
from workbench.sweeps.tally import METRICS, MOST_WORST, Tally, least_of_worst
from workbench.tables.scoring import Status

# Two evaluations of one model differ by less than this share of the exact value.
_ROUNDING = 2.0**-50
# A turned value this many ULPs from a power of two is surely on its own side of it.
_CLEARANCE = 2.0**-16
_LAST = BLOCK - 1.0

# The columns of a picked row: its place in the batch, its result, and its error by the model.
ROW, RESULT, ERROR = range(3)
_SIZES = len(METRICS)
_SUMS = [("unscored", np.int64), ("inexact", np.int64), ("total", float)]  # of rows not picked
_BLOCK = np.dtype(
    [
        ("bin", np.int64),
        # It is plain only if its errors are all under the ceiling, and all under one margin.
        ("ceiling", float),
        ("ulp_margin", float),
        ("absolute_margin", float),
        ("is_plain", bool),
        *_SUMS,
    ],
    align=True,
)
_BIN = np.dtype([*_SUMS, ("records", float, _SIZES)])  # its largest error so far by each metric


class Reading(NamedTuple):
    """Of one block's errors, as magnitudes."""

    is_sure: bool  # of the ULP of every exact value
    is_close: bool  # an error is too near half a ULP to tell the status
    inexact: int
    total: float  # in ULPs
    largest: float
    absolute: float
    relative: float  # or a little more than that


class Skimmer:
    """One kernel's results for the blocks of a batch, which come a strip at a time."""

    def __init__(
        self,
        models: Models,
        batch: Blocks,
        out_format: Format,
        max_ulp: float | None,
        margins: Margins | None,
    ) -> None:
        assert isinstance(out_format, FloatFormat)
        self._models, self._margins = models, margins
        self._blocks = blocks = np.zeros(len(batch.bins), _BLOCK)
        blocks["bin"] = batch.bins - batch.bins[0]
        blocks["ceiling"] = _ceilings(models.records, batch.ends, out_format, max_ulp)
        blocks["ulp_margin"] = _ulp_margins(models.records, margins) if margins else np.inf
        blocks["absolute_margin"] = 0.99 * margins.absolute if margins else np.inf
        self._bins = np.zeros(blocks["bin"][-1] + 1, _BIN)
        self._bins["records"] = -1
        self._worst = np.full(MOST_WORST, -1.0)  # ascending

    def skim(self, strip: slice, results: Array) -> tuple[Array, Array]:
        """Those of its blocks that are not plain, and the rows to score of the others."""
        (models, turns), state = self._models, (self._blocks[strip], self._bins, self._worst)
        return _skim(results, strip.start, models[strip], turns, *state)

    def count_into(self, tally: Tally) -> None:
        """The rows that were not scored, and the verdicts of the plain blocks."""
        unscored, inexact = self._bins["unscored"], self._bins["inexact"]
        tally.counts[:, Status.inexact] += inexact
        tally.counts[:, Status.correct] += unscored - inexact
        tally.finite += unscored
        tally.total += self._bins["total"]
        if self._margins:
            verdicts = np.where(self._margins.is_unbounded, Verdict.unbounded, Verdict.within)
            places = self._blocks["bin"] * len(Verdict) + verdicts
            np.add.at(tally.verdicts.reshape(-1), places, BLOCK * self._blocks["is_plain"])


def _ceilings(models: Array, ends: Array, out_format: FloatFormat, max_ulp: float | None) -> Array:
    """For each block, an error in ULPs under which no row has a status or an edge of note."""
    right = 0.5 - DOUBT
    found = np.where(models["holds"] | models["is_turned"] & (out_format == FLOAT32), np.inf, 0.0)
    # Under the smallest normal, a result of zero may be a flush, or have the wrong sign.
    tiny = np.flatnonzero(models["holds"] & (models["least"] < 2.0 ** (out_format.precision - 1)))
    # The sign of a run of zeros is checked as it is read.
    found[tiny] = np.where(models["most"][tiny] < right, right, models["least"][tiny] - DOUBT)
    # Only at a subnormal input can an inexact result be a flushed_input.
    subnormal = np.flatnonzero(FLOAT32.is_subnormal(ends)) % len(models)
    found[subnormal] = np.minimum(found[subnormal], right)
    return found if max_ulp is None else np.minimum(found, max_ulp - DOUBT)


def _ulp_margins(records: Array, margins: Margins) -> Array:
    is_inner = records["holds"] & (records["least"] > 2.0**23 + margins.ulps + 1)
    ulps = np.where(is_inner, margins.ulps, margins.ulps / 2) - DOUBT
    return np.where(margins.is_unbounded, np.inf, ulps)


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


@numba.njit(forceinline=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _read(values: Array, model: Model, turns: Array | None) -> Reading:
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
def _on_one_ulp(
    model: Model, is_close: bool, inexact: int, total: float, largest: float
) -> Reading:
    absolute, relative = largest * model["ulp"], largest / model["least"] if largest else 0.0
    return Reading(True, is_close, inexact, total, largest, absolute, relative)


@inlined
def _read_modelled(values: Array, model: Model) -> Reading:
    """Most results are constant or run in step with their inputs. Then the ends tell all."""
    first, terms, strays = model["first"], terms_of(model), np.int32(0)
    if first != first:
        for k in range(BLOCK):
            strays = np.int32(strays | (values[k] == values[k]))
        return Reading(strays == 0, False, 0, 0.0, 0.0, 0.0, 0.0)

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
        return Reading(strays == 0, False, 0, 0.0, 0.0, 0.0, 0.0)
    if strays or not is_straight or (is_fixed and bend):
        return _read(values, model, None)
    low, high = least(abs(start), abs(end)), greatest(abs(start), abs(end))
    is_close = (low <= 0.5 + DOUBT) & (high >= 0.5 - DOUBT)
    return _on_one_ulp(model, is_close, BLOCK * (low > 0.5), BLOCK * (low + high) / 2, high)


@compiled
def _skim(
    results: Array,
    first_block: int,
    models: Array,
    turns: Array | None,
    blocks: Array,
    bins: Array,
    worst: Array,
) -> tuple[Array, Array]:
    count, others = len(blocks), 0
    not_plain = np.empty(count, np.int64)
    # What each block may reach by each metric, and then whether it is close.
    reach = np.empty((_SIZES + 1, count))
    for n in range(count):
        block, model, found = blocks[n], models[n], Reading(False, False, 0, 0.0, 0.0, 0.0, 0.0)
        slack = _ROUNDING * model["most"] if abs(model["first"]) < np.inf else 0.0
        if block["ceiling"] > 0 and model["holds"]:
            found = _read_modelled(results[n], model)
        elif turns is not None and block["ceiling"] > 0:
            found, slack = _read(results[n], model, turns[model["table"]]), 0.0
        is_within = (found.largest < block["ulp_margin"]) | (
            found.absolute < block["absolute_margin"]
        )
        is_plain = found.is_sure & is_within & (found.largest < block["ceiling"])
        # Without the slack, rounding alone would have every block of equal errors searched.
        share = 1 - slack / found.largest if found.largest > slack else 0.0
        sizes = found.largest, found.absolute, found.relative
        for metric in range(_SIZES):
            reach[metric, n] = (share * sizes[metric] if share else 0.0) if is_plain else -1.0
        reach[_SIZES, n] = 1.0 if is_plain & found.is_close else -1.0
        if is_plain:
            block["is_plain"], block["unscored"] = True, BLOCK
            block["inexact"], block["total"] = found.inexact, found.total
        not_plain[others] = n
        others += not is_plain
    picked = _picked_rows(results, models, turns, blocks, bins, worst, reach)
    for n in range(count):
        block, sums = blocks[n], bins[blocks[n]["bin"]]
        sums["unscored"] += block["unscored"]
        sums["inexact"] += block["inexact"]
        sums["total"] += block["total"]
    for n in range(len(picked)):
        row = int(picked[n, ROW])
        picked[n, ROW], picked[n, RESULT] = (
            row + first_block * BLOCK,
            results[row // BLOCK, row % BLOCK],
        )
    return not_plain[:others], picked


@inlined
def _first_largest(sizes: Array) -> int:
    """Like np.argmax, which is slower to compile and to run. A size is -1 if it is absent."""
    top, at = bits_of(sizes[0]), 0
    for k in range(len(sizes)):
        top = max(top, bits_of(sizes[k]))
    while bits_of(sizes[at]) != top:
        at += 1
    return at


@inlined
def _picked_rows(
    results: Array,
    models: Array,
    turns: Array | None,
    blocks: Array,
    bins: Array,
    worst: Array,
    reach: Array,
) -> Array:
    """In no order. The likeliest blocks are searched first, and raise the bar for the rest."""
    rows, count = np.empty((results.size, 3)), 0
    sizes, start = np.empty((_SIZES, BLOCK)), 0
    while start < len(blocks):
        stop, own = start + 1, bins[blocks[start]["bin"]]["records"]
        while stop < len(blocks) and blocks[stop]["bin"] == blocks[start]["bin"]:
            stop += 1
        for metric in range(_SIZES + 1):
            while True:
                n = start + _first_largest(reach[metric, start:stop])
                bar = (
                    0.0 if metric == _SIZES else own[metric] if metric else least(own[0], worst[0])
                )
                if not reach[metric, n] > bar:
                    break
                if turns is not None and models[n]["is_turned"]:
                    _measure(sizes, results[n], models[n], turns[models[n]["table"]])
                else:
                    _measure(sizes, results[n], models[n], None)
                count += _pick(rows[count:], n * BLOCK, sizes, reach[:, n], blocks[n], own, worst)
        start = stop
    return rows[:count].copy()


@inlined
def _measure(sizes: Array, values: Array, model: Model, turns: Array | None) -> None:
    terms, own_ulp = terms_of(model), model["ulp"]
    for k in range(BLOCK):
        exact, ulp, per_ulp = _exact(terms, own_ulp, turns, k)
        error = abs(values[k] * per_ulp - exact)
        error = error if error == error else 0.0  # an infinity or NaN that is due
        sizes[0, k], sizes[1, k] = error, error * ulp if error else 0.0
        sizes[2, k] = error / abs(exact) if error else 0.0


@numba.njit(forceinline=True, error_model="numpy", fastmath={"reassoc"})
def _pick(
    rows: Array, offset: int, sizes: Array, reach: Array, block: Model, records: Array, worst: Array
) -> int:
    """Note the rows of one block that must be scored, and count the block again without them."""
    errors, contenders, count = sizes[0], 0, 0
    for k in range(BLOCK):
        contenders += errors[k] > worst[0]
    floor = least_of_worst(errors) if contenders > 2 * MOST_WORST else -1.0
    for metric in range(_SIZES):
        if reach[metric] > records[metric]:
            k = _first_largest(sizes[metric])
            if sizes[metric, k] > records[metric] and errors[k] >= 0:
                records[metric] = sizes[metric, k]
                rows[count, ROW], rows[count, ERROR], errors[k] = offset + k, errors[k], -1.0
                count += 1
            records[metric] = greatest(records[metric], sizes[metric, k])
        reach[metric] = -1.0
    reach[_SIZES] = -1.0

    for start in range(0, BLOCK, 64):
        some, bar, wanted = errors[start : start + 64], greatest(floor, worst[0]), 0
        for k in range(64):
            wanted += (some[k] >= bar) | (abs(some[k] - 0.5) <= DOUBT)
        for k in range(64 if wanted else 0):
            is_worst, at = some[k] >= floor and some[k] > worst[0], 1
            if is_worst:
                while at < MOST_WORST and worst[at] < some[k]:
                    worst[at - 1], at = worst[at], at + 1
                worst[at - 1] = some[k]
            if is_worst or abs(some[k] - 0.5) <= DOUBT:
                rows[count, ROW], rows[count, ERROR], some[k] = offset + start + k, some[k], -1.0
                count += 1

    inexact, total = 0, 0.0
    for k in range(BLOCK):
        inexact, total = inexact + (errors[k] > 0.5), total + greatest(errors[k], 0.0)
    block["unscored"], block["inexact"], block["total"] = BLOCK - count, inexact, total
    return count
