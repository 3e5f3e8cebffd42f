"""What is kept of one kernel's errors: sums and witnesses per bin, and the largest errors.

Tallies merge. Fed in the order of the inputs, they keep the first of equal witnesses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

from workbench.contracts import VERDICTS, Verdict
from workbench.formats import Array
from workbench.numerics.error_free import bits_of, from_bits, inlined
from workbench.tables.scoring import STATUSES, Errors

# A bin's witnesses: its worst row by each of these, then its first row of each status,
# then its first row outside the contract.
METRICS = ("ulp_error", "abs_error", "rel_error")
SLOTS = (*METRICS, *STATUSES, "outside")
MOST_WORST = 50
_ABSENT = -1.0


@dataclass
class Tally:
    """A row is the bits of its widened inputs and result. Only finite errors have a size."""

    bins: Array  # the bins that the other arrays have an entry for, ascending
    counts: Array  # by status
    verdicts: Array  # counts too
    finite: Array
    total: Array  # of the finite ULP errors' magnitudes
    sizes: Array  # of each witness, or _ABSENT
    witnesses: Array
    worst_sizes: Array  # descending
    worst_rows: Array

    @classmethod
    def empty(cls, bins: Array, arity: int) -> Self:
        count = len(bins)
        return cls(
            bins,
            counts=np.zeros((count, len(STATUSES)), np.int64),
            verdicts=np.zeros((count, len(VERDICTS)), np.int64),
            finite=np.zeros(count, np.int64),
            total=np.zeros(count),
            sizes=np.full((count, len(SLOTS)), _ABSENT),
            witnesses=np.zeros((count, len(SLOTS), arity + 1), np.uint64),
            worst_sizes=np.empty(0),
            worst_rows=np.empty((0, arity + 1), np.uint64),
        )

    def add(self, starts: Array, bins: Array, errors: Errors, columns: Sequence[Array]) -> None:
        """Count scored rows, which `starts` and `bins` divide as they do a Batch."""
        bits = tuple(each.view(np.uint64) for each in columns)
        sums = (self.counts, self.finite, self.total, self.sizes, self.witnesses)
        scores = (errors.ulp_error, errors.abs_error, errors.rel_error)
        largest = _add(starts, self.bins.searchsorted(bins), scores, errors.status, bits, *sums)
        is_full = len(self.worst_sizes) == MOST_WORST
        if largest > (floor := self.worst_sizes[-1] if is_full else _ABSENT):
            rows = _largest_rows(errors.ulp_error, floor)
            candidates = np.stack([each[rows] for each in bits], axis=1)
            self._keep_worst(np.abs(errors.ulp_error[rows]), candidates)

    def add_verdicts(
        self, starts: Array, bins: Array, verdicts: Array, columns: Sequence[Array]
    ) -> None:
        at = np.repeat(self.bins.searchsorted(bins), np.diff(starts))
        np.add.at(self.verdicts.reshape(-1), at * len(VERDICTS) + verdicts, 1)
        rows = np.flatnonzero((verdicts == Verdict.outside) & (self.sizes[at, -1] == _ABSENT))
        at, firsts = np.unique(at[rows], return_index=True)
        self.sizes[at, -1] = 0
        self.witnesses[at, -1] = np.stack(
            [x[rows[firsts]].view(np.uint64) for x in columns], axis=1
        )

    def add_unbounded(self, starts: Array, bins: Array) -> None:
        np.add.at(
            self.verdicts[:, Verdict.unbounded], self.bins.searchsorted(bins), np.diff(starts)
        )

    def merge(self, later: "Tally") -> None:
        at = self.bins.searchsorted(later.bins)
        self.counts[at] += later.counts
        self.verdicts[at] += later.verdicts
        self.finite[at] += later.finite
        self.total[at] += later.total
        bins, slots = np.nonzero(later.sizes > self.sizes[at])
        self.sizes[at[bins], slots] = later.sizes[bins, slots]
        self.witnesses[at[bins], slots] = later.witnesses[bins, slots]
        self._keep_worst(later.worst_sizes, later.worst_rows)

    def _keep_worst(self, sizes: Array, rows: Array) -> None:
        sizes = np.concatenate([self.worst_sizes, sizes])
        kept = np.argsort(-sizes, kind="stable")[:MOST_WORST]
        self.worst_sizes = sizes[kept]
        self.worst_rows = np.concatenate([self.worst_rows, rows])[kept]


@numba.njit(inline="always")
def _finite_size(ulp_error: float, error: float) -> float:
    return abs(error) if abs(ulp_error) < np.inf else _ABSENT


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _add(
    starts: Array,
    bins: Array,
    scores: tuple[Array, Array, Array],
    all_statuses: Array,
    bits: tuple[Array, ...],
    counts: Array,
    finite: Array,
    total: Array,
    sizes: Array,
    witnesses: Array,
) -> float:
    largest = _ABSENT
    for n, at in enumerate(bins):
        start, stop = starts[n], starts[n + 1]
        ulps, statuses = scores[0][start:stop], all_statuses[start:stop]
        seen, finite_count, finite_total = 0, 0, 0.0
        for i in range(len(ulps)):
            size = _finite_size(ulps[i], ulps[i])
            seen |= 1 << statuses[i]
            finite_count += size >= 0
            finite_total += size if size >= 0 else 0.0
        finite[at] += finite_count
        total[at] += finite_total

        for slot in range(len(METRICS) + len(STATUSES)):
            row, size, status = 0, _ABSENT, slot - len(METRICS)
            if status < 0:  # unlike a maximum of floats, one of their bits is vectorised
                errors, top = scores[slot][start:stop], bits_of(_ABSENT)
                for i in range(len(ulps)):
                    top = max(top, bits_of(_finite_size(ulps[i], errors[i])))
                size = from_bits(top)
                largest = max(largest, size) if slot == 0 else largest
                while size > sizes[at, slot] and _finite_size(ulps[row], errors[row]) != size:
                    row += 1
            elif seen >> status & 1:
                size, count = 0.0, 0
                for i in range(len(statuses)):
                    count += statuses[i] == status
                counts[at, status] += count
                while size > sizes[at, slot] and statuses[row] != status:
                    row += 1
            if size > sizes[at, slot]:
                sizes[at, slot] = size
                for column in range(len(bits)):
                    witnesses[at, slot, column] = bits[column][start + row]
    return largest


@inlined
def least_of_worst(sizes: Array) -> float:
    """The MOST_WORST-th largest, a bit at a time. A sort takes Numba seconds to compile."""
    found = -1
    for bit in range(62, -1, -1):
        count, tried = 0, found + (1 << bit)
        for i in range(len(sizes)):
            count += bits_of(sizes[i]) >= tried
        found = tried if count >= MOST_WORST else found
    return _ABSENT if found < 0 else from_bits(found)


@numba.njit(cache=True, nogil=True)
def _largest_rows(ulp_errors: Array, floor: float) -> Array:
    """Rows above `floor`, among which are the first MOST_WORST by size."""
    # The maxima of 256 interleaved lanes are different rows, so they give a cheap second floor.
    lanes = np.full(256, _ABSENT)
    for start in range(0, len(ulp_errors), len(lanes)):
        errors = ulp_errors[start : start + len(lanes)]
        for i in range(len(errors)):
            size = _finite_size(errors[i], errors[i])
            lanes[i] = size if size > lanes[i] else lanes[i]
    least = max(least_of_worst(lanes), floor)

    rows, count = np.empty(len(ulp_errors), np.int64), 0
    ties = MOST_WORST if least > floor else 0
    for start in range(0, len(ulp_errors), 64):
        errors, candidates = ulp_errors[start : start + 64], 0
        for i in range(len(errors)):
            candidates += abs(errors[i]) >= least
        for i in range(len(errors) if candidates else 0):
            size = abs(errors[i])
            if least <= size < np.inf and (size > least or ties > 0):
                ties -= size == least
                rows[count] = start + i
                count += 1
    return rows[:count]
