"""Ranges of consecutive values of a format, and their bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT64, Array, FloatFormat, Format, from_ranks, store, to_ranks

RangeLike = Sequence[float | str] | None  # (low, high), or every bit pattern
RangesLike = RangeLike | Sequence[RangeLike]  # one for all the inputs, or one for each


@dataclass(frozen=True)
class Span:
    """The ranks `first` to `last`. Bins hold `2^shift` ranks, so none straddles a binade's edge."""

    format: Format
    first: int
    last: int
    shift: int = 64

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    @property
    def bin_count(self) -> int:
        return (self.last >> self.shift) - (self.first >> self.shift) + 1

    def with_bins(self, most: int) -> "Span":
        candidates = (replace(self, shift=shift) for shift in range(65))
        return next(each for each in candidates if each.bin_count <= most)

    def bins_of(self, ranks: Array) -> Array:
        return ((ranks >> np.uint64(self.shift)) - (self.first >> self.shift)).astype(np.int64)

    def bin_ends(self) -> tuple[Array, Array]:
        """The first and the last rank of each bin."""
        numbers = range((self.first >> self.shift) + 1, (self.last >> self.shift) + 1)
        cuts = [each << self.shift for each in numbers]
        lasts = [*(each - 1 for each in cuts), self.last]
        return np.array([self.first, *cuts], np.uint64), np.array(lasts, np.uint64)

    def wide_values(self, ranks: Array) -> Array:
        return self.format.widen(from_ranks(ranks, self.format))

    def values(self) -> Array:
        """Every value, in order."""
        half = 1 << self.format.bits - 1
        if self.format.bits < 32 or self.first < half <= self.last:
            return from_ranks(np.arange(self.size, dtype=np.uint64) + self.first, self.format)
        ends = from_ranks(np.array([self.first, self.last], np.uint64), self.format)
        start, end = ends.view(self.format.unsigned)
        return counted(start, 1 if end > start else -1, self.size).view(self.format.dtype)


def counted(start: np.unsignedinteger[Any], step: int, count: int) -> Array:
    """Like np.arange, in a fifth of the time and without the GIL."""
    _count(bits := np.empty(count, start.dtype), start, step)
    return bits


@numba.njit(cache=True, nogil=True)
def _count(bits: Array, start: Any, step: int) -> None:
    for i in range(len(bits)):
        bits[i] = np.int64(start) + step * i


def read_spans(over: Any, formats: Sequence[Format]) -> list[Span]:
    """`over` is None, one closed range for all inputs, or a range or None for each."""
    is_nested = np.iterable(over) and any(_is_range(each) for each in over)
    ranges = list(over) if is_nested else [over] * len(formats)
    if len(ranges) != len(formats):
        raise BadInput(f"over has {len(ranges)} range(s), but the op has {len(formats)} input(s).")
    return [_read_span(*pair) for pair in zip(ranges, formats, strict=True)]


def _is_range(value: Any) -> bool:
    return value is None or (np.iterable(value) and not isinstance(value, str))


def _read_span(ends: Any, source: Format) -> Span:
    if ends is None:
        return Span(source, 0, 2**source.bits - 1)
    if not _is_range(ends) or len(ends) != 2:
        raise BadInput(f"over takes ranges as (low, high), not {ends!r}.")
    low, high = (_read_end(each, source) for each in ends)
    if low > high:
        raise BadInput(f"over runs backwards, from {ends[0]} down to {ends[1]}.")
    if isinstance(source, FloatFormat) and low == high:
        have_overflowed = (
            np.isfinite(store(each, FLOAT64)) and not np.isfinite(store(each, source))
            for each in ends
        )
        if all(have_overflowed):
            raise BadInput(f"{source} has no value from {ends[0]} to {ends[1]}.")
    return Span(source, low, high)


def _read_end(end: Any, source: Format) -> int:
    """The rank of `end` as stored. Only an infinite end takes in an infinity."""
    rough = store(end, FLOAT64)
    if rough.ndim or np.isnan(rough):
        raise BadInput(f"The ends of over must be numbers, not {end}.")
    if isinstance(source, FloatFormat):
        is_inside = source.lowest <= rough <= source.largest
        if not (is_inside or (np.isinf(rough) and source.has_infinity)):
            end = source.largest if rough > source.largest else source.lowest
    elif np.isinf(rough):
        end = source.largest if rough > 0 else source.lowest
    return int(to_ranks(store(end, source), source))


def binned(spans: Sequence[Span], most: int | None = None) -> tuple[Span, ...]:
    """The spans with at most `most` bins each. A third input is not binned."""
    most = most or (1024 if len(spans) == 1 else 64)
    return tuple(span.with_bins(most if axis < 2 else 1) for axis, span in enumerate(spans))


def bins_at(spans: Sequence[Span], ranks: Sequence[Array]) -> Array:
    """Each row's bin, numbered in C order."""
    own = [span.bins_of(each) for span, each in zip(spans, ranks, strict=True)]
    return np.asarray(np.ravel_multi_index(own, [span.bin_count for span in spans]))
