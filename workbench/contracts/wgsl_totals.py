"""Intervals for the totals of rows of terms, in a kernel's order or in any."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.contracts.intervals import Extent, each_end, enclose, running_sums
from workbench.formats import Array, FloatFormat, Format
from workbench.ops import Order
from workbench.ops.lowering import SELECTIONS


@dataclass(frozen=True)
class Totaller:
    """Each row has at least one term, in the totals' format. No order is every order."""

    combine: str
    join: Callable[[Extent, Extent], Extent]
    format: Format
    order: Order | None

    def reduce(self, terms: Extent) -> Extent:
        """One column."""
        order = self._order
        if order is None or order.name == "serial":
            return _columns(self.scan(terms), slice(-1, None))
        if order.name == "blocked":
            ends = np.append(np.arange(order.block, terms.lo.shape[1], order.block), 0) - 1
            blocks = _columns(self._in_blocks(terms, order.block), ends)
            return _columns(self._in_turn(blocks), slice(-1, None))
        while paired := terms.lo.shape[1] // 2 * 2:
            joined = self.join(*(_columns(terms, slice(first, paired, 2)) for first in (0, 1)))
            is_odd = paired < terms.lo.shape[1]
            terms = _side_by_side(joined, _columns(terms, slice(-1, None))) if is_odd else joined
        return terms

    def scan(self, terms: Extent) -> Extent:
        """Each column is what `reduce` gives for the columns up to it."""
        order, places = self._order, np.arange(length := terms.lo.shape[1])
        if order is None:
            return self._in_any_order(terms)
        if order.name == "serial":
            return self._in_turn(terms)
        totals = self._in_blocks(terms, order.block if order.name == "blocked" else 1)

        def add_to(later: Array, earlier: Extent) -> None:
            totals.lo[:, later], totals.hi[:, later], _ = self.join(
                earlier, _columns(totals, later)
            )

        if order.name == "pairwise":  # each right half takes on its left half's total
            for size in 1 << np.arange((length - 1).bit_length()):
                later = np.flatnonzero(places & size)
                add_to(later, _columns(totals, later // size * size - 1))
        elif (size := order.block) < length:
            before = self._in_turn(_columns(totals, slice(size - 1, None, size)))
            add_to(places[size:], _columns(before, places[size:] // size - 1))
        return totals

    @property
    def _order(self) -> Order | None:
        rounds = isinstance(self.format, FloatFormat) and self.combine not in SELECTIONS
        return self.order or (None if rounds else Order())

    def _in_turn(self, terms: Extent) -> Extent:
        if self.combine == "add" and isinstance(self.format, FloatFormat):
            return running_sums(terms, self.format)
        totals = [_columns(terms, slice(1))]
        for k in range(1, terms.lo.shape[1]):
            totals.append(self.join(totals[-1], _columns(terms, slice(k, k + 1))))
        return _side_by_side(*totals)

    def _in_blocks(self, terms: Extent, size: int) -> Extent:
        """Running totals that start afresh with each block."""
        rows, length = terms.lo.shape
        size = min(size, length)
        padding = (0, 0), (0, -length % size)
        blocks = self._in_turn(each_end(lambda x: np.pad(x, padding).reshape(-1, size), terms))
        return each_end(lambda x: x.reshape(rows, length + -length % size)[:, :length], blocks)

    def _in_any_order(self, terms: Extent) -> Extent:
        """A term passes through under n additions. Each is off by under a ULP, and may flush."""
        assert isinstance(self.format, FloatFormat)
        if self.combine != "add":
            return each_end(lambda x: np.where(np.arange(x.shape[1]), np.nan, x), terms)
        lo, hi, _ = enclose(terms, self.format)
        additions, epsilon = np.arange(lo.shape[1]), 2.0 ** (1 - self.format.precision)
        growth = np.expm1(additions * np.log1p(epsilon)) * (1 + 2.0**-20)  # for float64's roundings
        flushed = additions * self.format.smallest_normal
        above, below = np.maximum(hi, 0).cumsum(axis=1), np.maximum(-lo, 0).cumsum(axis=1)
        error = growth * (above + below + flushed) + flushed
        # Of a partial total that overflows, nothing is promised.
        error[np.maximum(above, below) + error > self.format.largest] = np.nan
        return enclose(Extent(lo.cumsum(axis=1) - error, hi.cumsum(axis=1) + error), self.format)


def _columns(x: Extent, which: slice | Array) -> Extent:
    return Extent(x.lo[:, which], x.hi[:, which], x.is_enclosed)


def _side_by_side(*parts: Extent) -> Extent:
    return each_end(lambda *ends: np.hstack(ends), *parts)
