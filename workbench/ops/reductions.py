"""Ops that combine many elements into each output."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate, takewhile
from typing import Any

import gmpy2
import numba
import numpy as np

from workbench.formats import VANISHING, Array
from workbench.ops.attributes import Attribute, read_flag, read_integer
from workbench.ops.enclosures import FEW_ROUNDINGS, Enclosure, is_wild, signs
from workbench.ops.estimates import MARGIN, remainder_of
from workbench.ops.exact import Context, ExactValue, real, square_root, total
from workbench.ops.exact_sum import add_exactly, dot_rows, multiply_exactly, sum_rows
from workbench.ops.kinds import REDUCTION, Attrs, Kind, Rowwise
from workbench.ops.record import Op
from workbench.ops.special import is_edge, no_rules

Row = Sequence[float]


def _corrected(sums: Enclosure, head: Array, factor: Array, slope: Array) -> Enclosure:
    """One Newton step for `head * factor = sums`, which leaves an exact head alone."""
    remainder = remainder_of(sums.head, head, factor)
    bound = FEW_ROUNDINGS * (abs(remainder) + np.abs(sums.tail)) / slope
    bound = np.where(is_wild(sums.head) | is_wild(np.asarray(sums.tail)), np.nan, bound)
    enclosure = Enclosure(head, (remainder + sums.tail) / slope, bound)
    return enclosure.fixed(is_edge(sums.head) & (sums.tail == 0), head)


def _mean(rows: Array) -> Enclosure:
    sums, count = sum_rows(rows), np.asarray(float(rows.shape[1]))
    assert sums.magnitude is not None
    mean = _corrected(sums, sums.head / count, count, count)
    return mean._replace(magnitude=sums.magnitude / count)


def _sum_square(rows: Array) -> Enclosure:
    each = np.arange(len(rows))
    return dot_rows(rows, rows, each, each)._replace(magnitude=None)


def _squares(terms: Row) -> Fraction:
    return total(gmpy2.mpq(each) ** 2 for each in terms)


def _l2(rows: Array) -> Enclosure:
    squares = _sum_square(rows)
    root = np.sqrt(squares.head)
    return _corrected(squares, root, root, 2 * root)


def _log_sum(rows: Array) -> Enclosure:
    sums = sum_rows(rows)
    assert sums.magnitude is not None
    head, tail = np.log(sums.head), np.divide(sums.tail, sums.head)
    bound = np.where(is_wild(tail), np.nan, MARGIN * (abs(head) + abs(tail)))
    logs = Enclosure(head, tail, bound, abs(head) + sums.magnitude / abs(sums.head))
    return logs.fixed(~np.isfinite(head) & ~np.isnan(sums.tail), head)


def _log_sum_exact(mp: Context, terms: Row) -> ExactValue:
    value = total(terms)
    if value <= 0:
        return math.nan if value else -math.inf
    if value == 1:
        return Fraction(0)
    return mp.log1p(real(mp, value - 1)) if 2 * value > 1 else mp.log(real(mp, value))


@numba.njit(cache=True, nogil=True)
def _multiply_rows(fractions: Array) -> Array:
    """Each product as a head, a tail and a bound, and the power of two that they were scaled by."""
    products = np.empty((4, len(fractions)))
    for n in range(len(fractions)):
        head, tail, bound, power = 1.0, 0.0, 0.0, 0
        for factor in fractions[n]:
            head, error = multiply_exactly(head, factor)
            bound = bound * abs(factor) + (FEW_ROUNDINGS * (abs(tail) + abs(error)) if tail else 0)
            tail = tail * factor + error
            if abs(head) < 0.5:
                head, tail, bound, power = 2 * head, 2 * tail, 2 * bound, power - 1
        products[0, n], products[1, n], products[2, n], products[3, n] = head, tail, bound, power
    return products


def _product(rows: Array) -> Enclosure:
    fractions, exponents = np.frexp(rows.astype(np.float64))
    *parts, scaled_by = _multiply_rows(fractions)
    power = np.clip(exponents.sum(axis=1) + scaled_by, -1200, 1200).astype(int)
    head, tail, bound = (np.ldexp(each, power) for each in parts)
    vanishes, overflows = power == -1200, power == 1200
    tail = np.where(vanishes, np.copysign(VANISHING, head), tail)
    product = Enclosure(head, tail, np.where((abs(power) < 800) | vanishes, bound, np.nan))
    return product.fixed(overflows, head).fixed(is_edge(rows).any(axis=1), signs(rows).prod(axis=1))


def _product_exact(mp: Context, terms: Row) -> Fraction:
    factors = [gmpy2.mpq(each) for each in terms] or [gmpy2.mpq(1)]
    while len(factors) > 1:  # a balanced tree keeps the integers short for as long as possible
        factors = [math.prod(factors[at : at + 2]) for at in range(0, len(factors), 2)]
    return factors[0]


def _extreme(name: str, function: np.ufunc, pick: Callable[[Row], float], sign: int) -> Op:
    def enclose(rows: Array) -> Enclosure:
        head = function.reduce(rows, axis=1, initial=-sign * np.inf).astype(np.float64)
        zeros = np.flatnonzero(head == 0)  # -0 is less than +0
        wins = ((rows[zeros] == 0) & (np.signbit(rows[zeros]) == (sign < 0))).any(axis=1)
        head[zeros] = np.where(wins, sign * 0.0, -sign * 0.0)
        return Enclosure(head)

    def integer(rows: Array) -> Array:
        limits = np.iinfo(rows.dtype)
        return function.reduce(rows, axis=1, initial=limits.max if sign < 0 else limits.min)

    return reduction(
        f"reduce_{name}",
        enclose,
        exact=lambda mp, terms: Fraction(pick(terms)),
        integer=integer,
        formula=lambda xp, x: xp.reduce(name, x),
        aliases=(f"a{name}",),
    )


class _Cumulative(Rowwise):
    def terms(self, operands: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        (rows,) = super().terms(operands, attrs)
        rows = rows[:, ::-1] if attrs["reverse"] else rows
        if attrs["exclusive"]:
            rows = np.hstack([np.zeros_like(rows[:, :1]), rows[:, :-1]])
        return [np.ascontiguousarray(rows)]

    def flatten(self, values: Array, operands: Sequence[Array], attrs: Attrs) -> Array:
        return super().flatten(values[:, ::-1] if attrs["reverse"] else values, operands, attrs)


@numba.njit(cache=True, nogil=True)
def _running_sums(rows: Array) -> Array:
    sums = np.empty((4, *rows.shape))
    for n in range(len(rows)):
        high, low, loss, magnitude, special = -0.0, 0.0, 0.0, 0.0, 0.0
        for k in range(rows.shape[1]):
            term = np.float64(rows[n, k])
            special += 0.0 if math.isfinite(term) else term
            high, error = add_exactly(high, term)
            low, lost = add_exactly(low, error)
            loss, magnitude = loss + abs(lost), magnitude + abs(term)
            head, tail = add_exactly(high, low) if low else (high, 0.0)
            found = (special, 0.0, 0.0) if special else (head, tail, 2 * loss)
            sums[0, n, k], sums[1, n, k], sums[2, n, k] = found
            sums[3, n, k] = magnitude
    return sums


def _running_sums_exact(mp: Context, terms: Row) -> Callable[[int], Fraction]:
    return list(accumulate(map(gmpy2.mpq, takewhile(math.isfinite, terms)))).__getitem__


def reduction(
    name: str, enclose: Callable[..., Enclosure], kind: Kind = REDUCTION, **fields: Any
) -> Op:
    return Op(name, no_rules, enclose=enclose, kind=kind, **fields)


OPS = (
    reduction(
        "reduce_sum",
        sum_rows,
        exact=lambda mp, terms: total(terms),
        integer=lambda rows: rows.sum(axis=1),
        formula=lambda xp, x: xp.sum(x),
        aliases=("sum",),
    ),
    reduction(
        "reduce_mean",
        _mean,
        exact=lambda mp, terms: total(terms) / len(terms),
        formula=lambda xp, x: xp.mean(x),
        aliases=("mean", "average"),
    ),
    reduction(
        "reduce_product",
        _product,
        exact=_product_exact,
        integer=lambda rows: rows.prod(axis=1),
        formula=lambda xp, x: xp.reduce("mul", x),
        aliases=("reduce_prod", "prod"),
    ),
    _extreme("min", np.minimum, min, -1),
    _extreme("max", np.maximum, max, 1),
    reduction(
        "reduce_l1",
        lambda rows: sum_rows(np.abs(rows)),
        exact=lambda mp, terms: total(map(abs, terms)),
        integer=lambda rows: np.abs(rows).sum(axis=1),
        formula=lambda xp, x: xp.sum(abs(x)),
    ),
    reduction(
        "reduce_l2",
        _l2,
        exact=lambda mp, terms: square_root(mp, _squares(terms)),
        formula=lambda xp, x: xp.sqrt(xp.sum(x * x)),
        aliases=("norm", "l2norm"),
    ),
    reduction(
        "reduce_sum_square",
        _sum_square,
        exact=lambda mp, terms: _squares(terms),
        integer=lambda rows: (rows * rows).sum(axis=1),
        formula=lambda xp, x: xp.sum(x * x),
    ),
    reduction(
        "reduce_log_sum", _log_sum, exact=_log_sum_exact, formula=lambda xp, x: xp.log(xp.sum(x))
    ),
    reduction(
        "cumulative_sum",
        lambda rows: Enclosure(*_running_sums(rows)),
        exact=_running_sums_exact,
        integer=lambda rows: rows.cumsum(axis=1),
        formula=lambda xp, x: xp.scan("add", x),
        kind=_Cumulative(
            "cumulative",
            axis=Attribute(-1, read_integer),
            exclusive=Attribute(False, read_flag),
            reverse=Attribute(False, read_flag, aliases=("reversed",)),
        ),
        aliases=("cumsum",),
    ),
)
