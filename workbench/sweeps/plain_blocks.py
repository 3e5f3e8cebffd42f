"""The quick look at blocks whose exact values come cheap. Every result is read, but few are scored.

A block is plain if it can hold no status but `correct` and `inexact`. All that a tally needs of it
are a count, a sum, and a few rows: those too near a tie to call, and those that set a record.
"""

import numpy as np

from workbench.contracts import Verdict
from workbench.contracts.margins import Margins
from workbench.formats import FLOAT32, Array, FloatFormat, Format
from workbench.numerics.error_free import compiled
from workbench.sweeps.block_errors import read, read_modelled, without_errors
from workbench.sweeps.blocks import DOUBT, Models
from workbench.sweeps.picked_rows import CLOSE, pick_rows
from workbench.sweeps.sampling import BLOCK, Blocks
from workbench.sweeps.tally import METRICS, MOST_WORST, Tally
from workbench.tables.scoring import Status

# Two evaluations of one model differ by less than this share of the exact value.
_ROUNDING = 2.0**-50

_SUMS = [("unscored", np.int64), ("inexact", np.int64), ("total", float)]  # of rows not picked
_BLOCK = np.dtype(
    [
        ("start", np.int64),  # its first row in the batch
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
_BIN = np.dtype([*_SUMS, ("records", float, len(METRICS))])  # its largest errors so far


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
        blocks["start"], blocks["bin"] = BLOCK * np.arange(len(blocks)), batch.bins - batch.bins[0]
        blocks["ceiling"] = _ceilings(models.records, batch.ends, out_format, max_ulp)
        blocks["ulp_margin"] = _ulp_margins(models.records, margins) if margins else np.inf
        blocks["absolute_margin"] = 0.99 * margins.absolute if margins else np.inf
        self._bins = np.zeros(blocks["bin"][-1] + 1, _BIN)
        self._bins["records"] = -1
        self._worst = np.full(MOST_WORST, -1.0)  # ascending

    def skim(self, strip: slice, results: Array) -> tuple[Array, Array]:
        """Those of its blocks that are not plain, and the rows to score of the others."""
        (models, turns), state = self._models, (self._blocks[strip], self._bins, self._worst)
        return _skim(results, models[strip], turns, *state)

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


@compiled
def _skim(
    results: Array, models: Array, turns: Array | None, blocks: Array, bins: Array, worst: Array
) -> tuple[Array, Array]:
    not_plain, others = np.empty(len(blocks), np.int64), 0
    reach = np.empty((CLOSE + 1, len(blocks)))
    for n in range(len(blocks)):
        block, model, found, slack = blocks[n], models[n], without_errors(False), 0.0
        if block["ceiling"] > 0 and model["holds"]:
            found, slack = read_modelled(results[n], model), _ROUNDING * model["most"]
        elif turns is not None and block["ceiling"] > 0:
            found = read(results[n], model, turns[model["table"]])
        is_plain = found.largest < block["ulp_margin"] or found.absolute < block["absolute_margin"]
        is_plain &= found.is_sure & (found.largest < block["ceiling"])
        # Without the slack, rounding alone would have every block of equal errors searched.
        share = 1 - slack / found.largest if found.largest > slack else 0.0
        sizes = found.largest, found.absolute, found.relative
        for metric in range(CLOSE):
            reach[metric, n] = (share * sizes[metric] if share else 0.0) if is_plain else -1.0
        reach[CLOSE, n] = 1.0 if is_plain & found.is_close else -1.0
        if is_plain:
            block["is_plain"], block["unscored"] = True, BLOCK
            block["inexact"], block["total"] = found.inexact, found.total
        not_plain[others] = n
        others += not is_plain
    picked = pick_rows(results, models, turns, blocks, bins, worst, reach)
    for n in range(len(blocks)):
        block, sums = blocks[n], bins[blocks[n]["bin"]]
        sums["unscored"] += block["unscored"]
        sums["inexact"] += block["inexact"]
        sums["total"] += block["total"]
    return not_plain[:others], picked
