"""The ranges of inputs in which something is wrong, to the adjacent float."""

from dataclasses import dataclass, field

import numpy as np

from workbench.formats import Array
from workbench.ops import Call, chunks
from workbench.references import find_truth
from workbench.tables.scoring import Errors, Status

OVER_LIMIT, NON_MONOTONIC = "over_max_ulp", "non_monotonic"
_STATUSES = [each for each in Status if each not in (Status.correct, Status.inexact)]
KINDS = (*(each.name for each in _STATUSES), OVER_LIMIT, NON_MONOTONIC)
MOST_RANGES = 256


@dataclass
class Ranges:
    """Runs of ranks. Past MOST_RANGES, those at most `gap` apart are joined, and `gap` doubles."""

    firsts: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    lasts: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    gap: int = 1

    def add(self, ranks: Array) -> None:
        self.merge(Ranges(ranks, ranks, np.ones(len(ranks), np.int64)))

    def merge(self, later: "Ranges") -> None:
        if not len(later.firsts):
            return
        firsts, lasts = np.append(self.firsts, later.firsts), np.append(self.lasts, later.lasts)
        gaps, self.gap = firsts[1:] - lasts[:-1], max(int(self.gap), later.gap)
        while np.count_nonzero(gaps > self.gap) >= MOST_RANGES:
            self.gap *= 2
        starts = np.append(0, np.flatnonzero(gaps > self.gap) + 1)
        self.firsts, self.lasts = firsts[starts], lasts[np.append(starts[1:] - 1, -1)]
        self.counts = np.add.reduceat(np.append(self.counts, later.counts), starts)


Edges = dict[str, Ranges]


def no_edges() -> Edges:
    return {kind: Ranges() for kind in KINDS}


def add_scored(edges: Edges, ranks: Array, errors: Errors, max_ulp: float | None) -> None:
    for status in _STATUSES:
        edges[status.name].add(ranks[errors.status == status.value])
    if max_ulp is not None:
        edges[OVER_LIMIT].add(ranks[np.abs(errors.ulp_error) > max_ulp])


def backward_steps(call: Call, x: Array, results: Array, slopes: Array) -> Array:
    """The rows from which the result steps one way, and the exact value the other.

    `slopes` is the way that the exact value steps from each row, or 0 where that is not known.
    """
    found = [np.empty(0, np.int64)]
    for rows in chunks([slopes]):
        with np.errstate(invalid="ignore"):
            steps = _directions(call.out_format.widen(results[rows.start : rows.stop + 1]))
        suspects = np.flatnonzero((steps != 0) & (steps != slopes[rows]))
        if len(suspects):
            pairs = (rows.start + suspects + [[0], [1]]).ravel()
            truth = find_truth(call, [call.formats[0].widen(x[pairs])])
            coarse, fine = (_directions(each.reshape(2, -1))[0] for each in truth[1:3])
            is_level = np.equal(*truth.reference.reshape(2, -1))
            found.append(
                rows.start + suspects[np.where(is_level, fine, coarse) == -steps[suspects]]
            )
    return np.concatenate(found)


def _directions(values: Array) -> Array:
    return (values[1:] > values[:-1]).view(np.int8) - (values[1:] < values[:-1]).view(np.int8)
