"""The ranges of inputs in which something is wrong, to the adjacent float."""

from dataclasses import dataclass, field

import numpy as np

from workbench.formats import Array
from workbench.numerics.error_free import compiled, inlined
from workbench.ops import Call, chunks
from workbench.ops.call import CHUNK
from workbench.ops.record import MARGIN
from workbench.references import find_truth
from workbench.sweeps.blocks import Models, turned_values
from workbench.sweeps.sampling import BLOCK, Span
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


class Steps:
    """Finds where one kernel's result steps one way, and the exact value the other."""

    def __init__(self, call: Call, span: Span, edges: Edges) -> None:
        self._call, self._span, self._ranges = call, span, edges[NON_MONOTONIC]
        self._count, self._last = 0, np.empty(0)  # of the results so far
        self._suspects, self._waiting = list[tuple[Array, Array]](), 0

    def add(self, results: Array, models: Models | None = None) -> None:
        """Those of the span's next inputs. The models of their blocks rule out most steps."""
        widen = self._call.out_format.widen
        if self._count:
            self._suspect(np.array([-1]), _directions(np.append(self._last, widen(results[:1]))))
        if models is None:
            rows = np.flatnonzero(directions := _directions(widen(results)))
            self._suspect(rows, directions[rows])
        else:
            self._suspect(*_not_ruled_out(results, *models))
        self._count, self._last = self._count + len(results), widen(results[-1:].copy())
        if self._waiting >= CHUNK:
            self._settle()

    def _suspect(self, rows: Array, directions: Array) -> None:
        self._suspects.append((rows + self._count, directions.copy()))
        self._waiting += len(rows)

    def finish(self, following: Array | None) -> None:
        """With the result for the input after the span, if the sweep has one."""
        if following is not None:
            self.add(following)
        self._settle()

    def _settle(self) -> None:
        if self._waiting:
            rows, directions = map(np.concatenate, zip(*self._suspects, strict=True))
            for some in chunks([rows]):
                ranks = rows[some].astype(np.uint64) + self._span.first
                x = self._span.wide_values(np.append(ranks, ranks + 1))
                truth = find_truth(self._call, [x])
                coarse, fine = (_directions(each.reshape(2, -1))[0] for each in truth[1:3])
                is_level = np.equal(*truth.reference.reshape(2, -1))
                self._ranges.add(ranks[np.where(is_level, fine, coarse) * directions[some] < 0])
        self._suspects, self._waiting = [], 0


@compiled
def _not_ruled_out(results: Array, models: Array, turns: Array | None) -> tuple[Array, Array]:
    """The rows whose step is not known to go the way of the exact value, and its direction."""
    rows, directions = np.empty(len(results), np.int64), np.empty(len(results), np.int8)
    count, against = 0, np.empty(BLOCK, np.bool_)
    for n in range(len(models)):
        values, model, suspects = results[n * BLOCK : (n + 1) * BLOCK + 1], models[n], 0
        if turns is not None and model["is_turned"] and not model["slope"]:
            exacts = turned_values(models[n : n + 1], turns)[0]
            for k in range(BLOCK - 1):
                rise, doubt = exacts[k + 1] - exacts[k], 4 * MARGIN * abs(exacts[k])
                against[k] = _is_against(values[k], values[k + 1], rise > doubt, rise < -doubt)
        else:
            rises, falls = model["slope"] > 0, model["slope"] < 0
            for k in range(BLOCK - 1):
                against[k] = _is_against(values[k], values[k + 1], rises, falls)
        for k in range(BLOCK - 1):
            suspects |= against[k]
        against[-1] = len(values) > BLOCK and _is_against(values[-2], values[-1], False, False)
        for k in range(0 if suspects else BLOCK - 1, BLOCK):
            if against[k]:
                rows[count], directions[count] = (
                    n * BLOCK + k,
                    1 if values[k + 1] > values[k] else -1,
                )
                count += 1
    return rows[:count], directions[:count]


@inlined
def _is_against(value: float, following: float, rises: bool, falls: bool) -> bool:
    return ((following > value) & (not rises)) | ((following < value) & (not falls))


@np.errstate(invalid="ignore")
def _directions(values: Array) -> Array:
    return (values[1:] > values[:-1]).view(np.int8) - (values[1:] < values[:-1]).view(np.int8)
