"""The budget of each output, and the tests that hold a result to it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from workbench.budgets.assumptions import Assumptions, as_float, roundoff, ulps
from workbench.budgets.forms import Form
from workbench.budgets.parts import propagate_in_parts
from workbench.formats import Array, FloatFormat, Format, as_plain
from workbench.kernels.input_precision import cut_down
from workbench.ops import Method
from workbench.references import Truth

FALSE_ALARMS = 1e-6  # of each test, for a kernel whose errors are as large as the model's
_RMS_LIMIT, _BIAS_LIMIT = 1.25, 0.25  # in standard deviations, however many outputs there are
_WRONG = 1 / 8  # an error of this share of an output leaves it hardly a digit
_FEW_ROUNDOFFS = 16  # an error so small needs no bound to be rounding


def deviations(count: int) -> float:
    """How many standard deviations none of so many errors will pass."""
    return math.sqrt(2 * math.log(2 * max(count, 1) / FALSE_ALARMS))


class Target(NamedTuple):
    """What results are compared with: the exact values, or those of a suspected fault."""

    exact: Array  # in float64
    reference: Array  # rounded to the output's format, and widened
    offset: Array  # the exact value less the reference, where that is finite

    @classmethod
    def of_truth(cls, truth: Truth) -> Self:
        return cls(truth.exact, truth.reference, truth.residual * truth.ulp)

    @classmethod
    def of_floats(cls, values: Array, target: Format) -> Self:
        with np.errstate(all="ignore"):
            is_float = isinstance(target, FloatFormat)
            stored = values.astype(target.dtype) if is_float else target.truncate(values)  # type: ignore[union-attr]
            reference = target.widen(stored)
            return cls(values, reference, values - reference)


@dataclass(frozen=True, eq=False)
class Budget:
    """For flat outputs. `spread` and `drift` are of the values before their last rounding."""

    values: Array  # as the fold found them, in plain float64
    spread: Array
    drift: Array  # infinite where there is no bound
    out_format: Format
    groups: float = math.inf  # these two are as in an `Estimate`
    pooled: float = 0.0

    @classmethod
    def of(cls, form: Form, assumed: Assumptions) -> Self:
        found = propagate_in_parts(form, assumed, deviations(form.root.size))
        values, spread, drift = found.value, found.spread, found.drift
        if assumed.input_precision:
            read = cut_down(form.inputs, Method(input_precision=assumed.input_precision))
            with np.errstate(invalid="ignore"):
                shift = abs(replace(form, inputs=read).values - values)
            drift = drift + np.where(np.isfinite(shift), shift, 0)
        if not (is_bounded := np.isfinite(spread) & np.isfinite(drift)).all():
            spread, drift = np.where(is_bounded, spread, 0), np.where(is_bounded, drift, np.inf)
        return cls(values, spread, drift, form.out_format, found.groups, found.pooled)

    @cached_property
    def inner(self) -> Array:
        """The most error that rounding explains, short of the output's own rounding."""
        return self.drift + deviations(len(self.values)) * self.spread

    def among(self, outputs: int) -> Self:
        """For outputs like these, if there were so many."""
        growth = deviations(outputs) / deviations(len(self.values))
        return replace(self, spread=growth * self.spread)

    def limits(self, target: Target) -> Array:
        """The most error that rounding explains in each output."""
        is_finite = np.isfinite(target.reference)
        own = np.where(is_finite, abs(target.offset), 0)
        if not (out := as_float(self.out_format)):
            return np.floor(self.inner) + own
        with np.errstate(all="ignore"):
            limits = self.inner + ulps(abs(target.exact) + self.inner, out) / 2
        return np.where(is_finite & (self.inner > 0), limits, own)


class Comparison:
    """A flat, widened result beside a target, under a budget."""

    def __init__(self, result: Array, target: Target, budget: Budget) -> None:
        self.result, self.target, self.budget = result, target, budget

    @cached_property
    def is_reference(self) -> Array:
        reference = self.target.reference
        return (self.result == reference) | (
            (self.result != self.result) & (reference != reference)
        )

    @cached_property
    def errors(self) -> Array:
        """The result less the exact value. Infinite for a wrong NaN or infinity."""
        result, (_, reference, offset) = self.result, self.target
        with np.errstate(all="ignore"):
            if result.dtype.kind != "f":  # a difference of long integers may not fit
                gaps = (np.maximum(result, reference) - np.minimum(result, reference)).view("u8")
                return np.where(result < reference, -1.0, 1.0) * gaps - offset
            errors = (result - reference) - offset
        if (is_finite := np.isfinite(errors)).all():
            return errors
        return np.where(is_finite, errors, np.where(self.is_reference, 0, np.inf))

    @cached_property
    def excess(self) -> Array:
        """The least error inside the kernel that could round to each result."""
        if not (out := as_float(self.budget.out_format)):
            return np.where(self.is_reference, 0, self.errors + self.target.offset)
        half = ulps(self.result, out) / 2
        excess = self.errors - np.clip(self.errors, -half, half)
        if len(rows := np.flatnonzero(np.isinf(excess))):
            # Next to the largest float, a small error decides whether an output overflows.
            result, exact = self.result[rows], self.target.exact[rows]
            with np.errstate(all="ignore"):
                edge = np.copysign(out.largest + ulps(np.array(out.largest), out) / 2, exact)
                is_near = np.isin(result * np.sign(exact), (np.inf, out.largest))
                excess[rows] = np.where(is_near & np.isfinite(edge - exact), edge - exact, np.inf)
        return excess

    @cached_property
    def is_over(self) -> Array:
        """Where one output alone shows a fault. With no room at all, even a tie must be right."""
        inner, sizes = self.budget.inner, abs(self.excess)
        is_wrong = (sizes > inner) | (inner == 0) | (sizes == np.inf)
        return is_wrong & ~self.is_reference & ~((inner == np.inf) & np.isfinite(self.target.exact))

    @cached_property
    def _scores(self) -> tuple[Array, Array, Array]:
        """Of the outputs that have a spread: their excess and drift in units of it, and values."""
        spread = self.budget.spread
        has_spread = (spread > 0) & np.isfinite(self.excess)
        rows = slice(None) if has_spread.all() else has_spread
        with np.errstate(over="ignore"):
            scores, drifts = (x[rows] / spread[rows] for x in (self.excess, self.budget.drift))
        return scores, drifts, self.target.exact[rows]

    @cached_property
    def rms(self) -> float:
        """Of the errors beyond their drift, in standard deviations."""
        scores, drifts, _ = self._scores
        with np.errstate(all="ignore"):
            beyond = np.fmax(abs(scores) - drifts, 0)
            return math.sqrt(beyond @ beyond / max(len(beyond), 1))

    @cached_property
    def biases(self) -> tuple[float, float]:
        """The mean error beyond the drift, in standard deviations: upward, and away from zero."""
        scores, drifts, exact = self._scores
        with np.errstate(all="ignore"):
            beyond = scores - np.clip(scores, -drifts, drifts)
            count = max(len(beyond), 1)
            return float(beyond.sum() / count), float(beyond @ np.sign(exact) / count)

    @cached_property
    def chance(self) -> float:
        """How far a mean can stray by chance. Outputs that are equal err alike, and count once."""
        repeats = np.unique(abs(exact := self._scores[2]), return_counts=True)[1]
        copies = float(repeats @ repeats) / (count := max(len(exact), 1))
        return deviations(1) * math.sqrt(min(copies * (1 / count + self.budget.pooled), 1))

    @property
    def bias_limit(self) -> float:
        return _BIAS_LIMIT + self.chance

    @property
    def is_noisy(self) -> bool:
        return self.rms > _RMS_LIMIT and self.rms > _RMS_LIMIT + self.chance

    @property
    def is_biased(self) -> bool:
        bias = max(map(abs, self.biases))
        return bias > _BIAS_LIMIT and bias > self.bias_limit

    @cached_property
    def is_fault(self) -> bool:
        return bool(self.is_over.any()) or self.is_noisy or self.is_biased

    @cached_property
    def is_open(self) -> Array:
        """Where a result is inside its budget only because that has no bound, or admits zero."""
        inner, exact, sizes = self.budget.inner, abs(self.target.exact), abs(self.excess)
        is_open, out = np.zeros(len(inner), bool), as_float(self.budget.out_format)
        u, admits_zero = roundoff(out) if out else 0, inner >= exact
        least = min(_FEW_ROUNDOFFS * u, math.sqrt(u))
        rows = np.flatnonzero(admits_zero & ~self.is_reference)
        if not len(rows := rows[sizes[rows] > least * exact[rows]]):
            return is_open
        typical, inner = typical_size(exact), inner[rows]
        # A budget that would pass any usual value shows nothing, so half the digits must be kept.
        is_blank = bool(out) & (admits_zero.all() | (inner >= typical))
        share = np.select([np.isinf(inner), is_blank], [least, math.sqrt(u)], _WRONG)
        is_open[rows] = sizes[rows] > share * np.maximum(exact[rows], typical)
        return is_open

    @property
    def passes(self) -> bool:
        return not (self.is_fault or self.is_open.any())


def typical_size(values: Array) -> float:
    """The root mean square of those that are finite."""
    finite = abs(as_plain(values)[np.isfinite(values)])
    if not (top := float(finite.max(initial=0))):
        return 0.0
    return top * math.sqrt(np.square(finite / top).mean())
