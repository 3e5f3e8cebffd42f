"""Ops on a sum of exponentials.

Each splits the sum into the terms that equal the largest, which count 1 each, and the rest. A
saturated output is then an exact limit plus a small offset, and needs no more precision.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from workbench.formats import VANISHING, Array
from workbench.formulas import Expression, Namespace
from workbench.ops.attributes import Attribute, read_integer
from workbench.ops.enclosures import Enclosure
from workbench.ops.estimates import MARGIN, two_sum
from workbench.ops.exact import Context, ExactValue, Near, Real
from workbench.ops.exact_sum import sum_rows
from workbench.ops.kinds import Rowwise
from workbench.ops.reductions import Row, reduction

# Rounding x - peak costs exp up to 745 roundings, in a numerator and again in the sum.
_MARGIN = 8 * MARGIN
_ALONG_AXIS = Rowwise("along an axis", axis=Attribute(-1, read_integer, aliases=("dim",)))


class _Weights(NamedTuple):
    peak: Array
    each: Array  # exp(x - peak), or 0 at a peak. Only that of -inf underflows to 0.
    peaks: Array  # how many there are
    rest: Array  # the sum of `each`

    @classmethod
    def of(cls, rows: Array) -> "_Weights":
        peak = rows.max(axis=1, keepdims=True, initial=-np.inf).astype(np.float64)
        is_peak = rows == peak
        weights = np.maximum(np.exp(rows - peak), VANISHING)
        weights[is_peak | (rows == -np.inf)] = 0.0
        rest = sum_rows(weights).head[:, None]
        return cls(peak, weights, is_peak.sum(axis=1, keepdims=True), rest)

    @property
    def log_total(self) -> Array:
        return np.log1p((self.peaks - 1) + self.rest)


def _softmax(rows: Array) -> Enclosure:
    peak, weights, peaks, rest = _Weights.of(rows)
    is_peak, total = rows == peak, peaks + rest
    has_limit = is_peak & (peaks & (peaks - 1) == 0) & (rest < 1)  # 1 / peaks is exact
    share = np.where(has_limit, -rest / peaks, weights + is_peak) / total
    vanished = np.where(has_limit, -VANISHING * (rest > 0), VANISHING * (weights > 0))
    tail = np.where(share == 0, vanished, share)
    shares = Enclosure(np.where(has_limit, 1 / peaks, 0.0), tail, _MARGIN * abs(tail))
    return shares.fixed(~np.isfinite(peak), np.nan)


def _log_softmax(rows: Array) -> Enclosure:
    weights = _Weights.of(rows)
    head, error, _ = two_sum(rows, -weights.peak)
    log_total = weights.log_total
    bound = _MARGIN * (log_total + np.abs(error) * (log_total > 0))
    logs = Enclosure(np.asarray(head) + 0.0, error - log_total, bound)
    return logs.fixed(rows == -np.inf, -np.inf).fixed(~np.isfinite(weights.peak), np.nan)


def _log_sum_exp(rows: Array) -> Enclosure:
    weights = _Weights.of(rows)
    peak, log_total = weights.peak[:, 0] + 0.0, weights.log_total[:, 0]
    logs = Enclosure(peak, log_total, _MARGIN * log_total, abs(peak) + log_total)
    return logs.fixed(~np.isfinite(peak), peak)


def _split(mp: Context, terms: Row) -> tuple[float, int, Callable[[float], Real], Real]:
    peak = max(terms)
    weight = cache(lambda x: mp.exp(mp.fsub(x, peak, exact=True)))
    rest = mp.fsum(weight(x) for x in terms if -math.inf < x < peak)
    return peak, terms.count(peak), weight, rest


def _softmax_exact(mp: Context, terms: Row) -> Callable[[int], ExactValue]:
    peak, peaks, weight, rest = _split(mp, terms)

    def share(at: int) -> ExactValue:
        if terms[at] == peak and not rest:
            return Fraction(1, peaks)
        if terms[at] == peak and peaks.bit_count() == 1:
            return Near(mp.one / peaks, -rest / (peaks * (peaks + rest)))
        return weight(terms[at]) / (peaks + rest)

    return share


def _log_softmax_exact(mp: Context, terms: Row) -> Callable[[int], ExactValue]:
    peak, peaks, _, rest = _split(mp, terms)
    if log_total := mp.log1p(peaks - 1 + rest):
        return lambda at: Near(mp.fsub(terms[at], peak, exact=True), -log_total)
    return lambda at: Fraction(0)


def _log_sum_exp_exact(mp: Context, terms: Row) -> ExactValue:
    peak, peaks, _, rest = _split(mp, terms)
    log_total = mp.log1p(peaks - 1 + rest)
    return Near(mp.mpf(peak), log_total) if log_total else Fraction(peak)


def _softmax_formula(xp: Namespace, x: Expression) -> Expression:
    weights = xp.exp(x - xp.reduce("max", x))
    return weights / xp.sum(weights)


def _log_softmax_formula(xp: Namespace, x: Expression) -> Expression:
    shifted = x - xp.reduce("max", x)
    return shifted - xp.log(xp.sum(xp.exp(shifted)))


def _log_sum_exp_formula(xp: Namespace, x: Expression) -> Expression:
    peak = xp.reduce("max", x)
    shift = xp.select(abs(peak) < xp.inf, peak, 0)  # or an infinity would cancel itself
    return shift + xp.log(xp.sum(xp.exp(x - shift)))


OPS = (
    reduction(
        "softmax", _softmax, exact=_softmax_exact, formula=_softmax_formula, kind=_ALONG_AXIS
    ),
    reduction(
        "log_softmax",
        _log_softmax,
        exact=_log_softmax_exact,
        formula=_log_softmax_formula,
        kind=_ALONG_AXIS,
    ),
    reduction(
        "reduce_log_sum_exp",
        _log_sum_exp,
        exact=_log_sum_exp_exact,
        formula=_log_sum_exp_formula,
        aliases=("logsumexp",),
    ),
)
