"""A sweep's inputs, cut into numbered batches that anyone can make in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numba
import numpy as np

from workbench.formats import FLOAT64, Array, from_ranks
from workbench.ops import Op
from workbench.sweeps.sampling.probes import probe_ranks
from workbench.sweeps.sampling.spans import Span, bins_at, counted

# This many consecutive float32 values, from a multiple of it, are evenly spaced and close enough
# for one polynomial.
BLOCK = 2**12


class Batch(NamedTuple):
    """Rows of inputs. Those from `starts[n]` up to `starts[n + 1]` are in `bins[n]`."""

    inputs: Sequence[Array]
    starts: Array
    bins: Array
    span: Span | None = None  # the ranks, if the rows are consecutive values of one input


class Blocks(NamedTuple):
    """A batch of whole blocks of one sign. Its inputs are made only when they are needed."""

    span: Span
    bins: Array  # of each block
    ends: Array  # the blocks' first inputs, and their last
    origin: np.uint32  # the bits of the first input
    step: int  # from one input's bits to the next's

    @classmethod
    def of(cls, span: Span, whole: Span) -> Self:
        origin, last = from_ranks(np.array([span.first, span.last]), span.format).view(np.uint32)
        step = 1 if last > origin else -1
        starts = origin, origin ^ np.uint32(BLOCK - 1)
        ends = np.array([counted(x, step * BLOCK, span.size // BLOCK) for x in starts])
        bins = whole.bins_of(np.arange(span.first, span.last, BLOCK, dtype=np.uint64))
        return cls(span, bins, ends.view(np.float32), origin, step)

    @property
    def inputs(self) -> Sequence[Array]:
        return [self.span.values()]

    def inputs_in(self, blocks: slice) -> Array:
        first, count = self.ends.view(np.uint32)[0, blocks.start], blocks.stop - blocks.start
        return counted(first, self.step, count * BLOCK).view(np.float32)

    def inputs_at(self, rows: Array) -> Array:
        """The rows are uint32."""
        return (self.origin + rows if self.step > 0 else self.origin - rows).view(np.float32)


def batch_at(spans: Sequence[Span], ranks: Sequence[Array]) -> Batch:
    bins = bins_at(spans, ranks)
    order = np.argsort(bins.astype(np.min_scalar_type(bins.max(initial=0))), kind="stable")
    inputs = [from_ranks(x[order], span.format) for span, x in zip(spans, ranks, strict=True)]
    counts = np.bincount(bins)
    return Batch(inputs, np.append(0, counts[counts > 0].cumsum()), np.flatnonzero(counts))


@dataclass(frozen=True)
class Exhaustive:
    """Every combination of values, in C order. A batch is a box of at most `rows` of them."""

    spans: tuple[Span, ...]
    rows: int
    has_blocks: bool = False

    @cached_property
    def _cuts(self) -> list[list[int]]:
        """For each input, the ranks at which boxes begin, and then its end."""
        cuts, room = [], self.rows
        for span in reversed(self.spans):
            first, end = span.first, span.last + 1
            own = {first, *range(first - first % room + room, end, room), end}
            if self.has_blocks and span.size > 4 * BLOCK:  # leave whole blocks between
                own |= {first + -first % BLOCK, end - end % BLOCK}
            cuts.append(sorted(own))
            room = max(room // span.size, 1)
        return cuts[::-1]

    def __len__(self) -> int:
        return math.prod(len(each) - 1 for each in self._cuts)

    def batch(self, number: int) -> Batch | Blocks:
        places = np.unravel_index(number, [len(each) - 1 for each in self._cuts])
        box = [
            replace(span, first=cuts[place], last=cuts[place + 1] - 1)
            for span, cuts, place in zip(self.spans, self._cuts, places, strict=True)
        ]
        *outer, inner = box
        if self.has_blocks and inner.first % BLOCK == inner.size % BLOCK == 0:
            return Blocks.of(inner, self.spans[0])
        # The bin can change with each value of an outer input, and at the inner one's bin edges.
        inner_starts = inner.bin_ends()[0]
        outer_ranks = (np.arange(each.size, dtype=np.uint64) + each.first for each in outer)
        corners = [each.ravel() for each in np.meshgrid(*outer_ranks, inner_starts, indexing="ij")]
        count = math.prod(each.size for each in box)
        starts = np.arange(0, count, inner.size)[:, None] + (inner_starts - inner.first).astype(int)
        grids = np.meshgrid(*(each.values() for each in box), indexing="ij", copy=False)
        inputs, bins = [each.ravel() for each in grids], bins_at(self.spans, corners)
        return Batch(inputs, np.append(starts, count), bins, None if outer else inner)


@dataclass(frozen=True)
class Sampled:
    """The op's probes, then one random input from each of `count` equal stretches of ranks."""

    spans: tuple[Span, ...]
    rows: int
    count: int
    seed: int
    op: Op

    @cached_property
    def _probes(self) -> list[Array]:
        return probe_ranks(self.op, self.spans)

    def __len__(self) -> int:
        return 1 + math.ceil(self.count / self.rows)

    def batch(self, number: int) -> Batch:
        if number == 0:
            return batch_at(self.spans, self._probes)
        ranks = self.draw((number - 1) * self.rows, min(number * self.rows, self.count))
        if len(self.spans) == 1 and self._is_stratified:
            return _ascending_batch(self.spans[0], ranks[0], self._probes[0])
        is_probe = np.ones(len(ranks[0]), bool)
        for own, probes in zip(ranks, self._probes, strict=True):
            distinct = np.unique(probes)
            is_probe &= distinct.take(np.searchsorted(distinct, own), mode="clip") == own
        return batch_at(self.spans, [each[~is_probe] for each in ranks])

    @property
    def _total(self) -> int:
        return math.prod(span.size for span in self.spans)

    @property
    def _is_stratified(self) -> bool:
        """Otherwise the inputs are too many to number, or there are no stretches."""
        return 1 < self.count <= self._total <= 2**64

    def draw(self, start: int, stop: int) -> list[Array]:
        """The ranks of the samples with these numbers."""
        random = np.random.default_rng([self.seed, start])
        if not self._is_stratified:
            return [
                random.integers(span.first, span.last, stop - start, np.uint64, endpoint=True)
                for span in self.spans
            ]
        width, spare = divmod(self._total, self.count)
        # Stretch n begins at n * total // count.
        first, rest = divmod(start * self._total, self.count)
        edges = np.uint64(first), np.uint64(width), rest, spare, self.count
        # One bound is drawn four times as fast, and leaves out only one rank of a huge stretch.
        is_huge = width > 2**24 and self.spans[0].format == FLOAT64
        if not spare or is_huge:
            # Just under a bound of 2^32, NumPy rejects up to half of its draws.
            lift = 16 if is_huge and width < 2**32 else 0
            flat = random.integers(width << lift, size=stop - start, dtype=np.uint64)
            flat >>= lift
        else:
            ends = _plus_edges(np.zeros(stop - start + 1, np.uint64), *edges)
            flat = random.integers(np.diff(ends), dtype=np.uint64)
        flat, ranks = _plus_edges(flat, *edges), []
        for span in self.spans[:0:-1]:
            # A whole 64-bit span leaves room for only one value of the others.
            flat, own = np.divmod(flat, span.size) if span.size < 2**64 else (flat * 0, flat)
            ranks.append(own + span.first)
        return [np.add(flat, self.spans[0].first, out=flat), *reversed(ranks)]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _plus_edges(
    offsets: Array, first: np.uint64, width: np.uint64, rest: int, spare: int, count: int
) -> Array:
    for i in range(len(offsets)):  # the dividend is under 2^53, so float64 finds the whole part
        offsets[i] += first + np.uint64(i) * width + np.uint64((rest + i * spare) / count)
    return offsets


def _ascending_batch(span: Span, ranks: Array, left_out: Array) -> Batch:
    places = ranks.searchsorted(left_out).clip(max=len(ranks) - 1)
    firsts = replace(span, first=int(ranks[0]), last=int(ranks[-1])).bin_ends()[0]
    if len(found := places[ranks[places] == left_out]):
        ranks = np.delete(ranks, found)
    starts = np.append(ranks.searchsorted(firsts), len(ranks))
    is_used = np.diff(starts) > 0
    inputs, bins = [from_ranks(ranks, span.format)], span.bins_of(firsts)[is_used]
    return Batch(inputs, starts[np.append(is_used, True)], bins)


Plan = Exhaustive | Sampled
