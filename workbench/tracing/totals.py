"""What happens inside a step that accumulates, and which of its terms' errors matter."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.formulas.restriction import passed_on, rows_of
from workbench.kernels.conversions import convert
from workbench.numerics.products import as_matrix
from workbench.ops.lowering import SELECTIONS
from workbench.tracing.drift import AMPLIFICATION, HARMFUL_ULPS, Drift, epsilon_of
from workbench.tracing.stepping import FLUSHED, TracedStep

_MOST_TERMS = 2**18


class Gate(NamedTuple):
    """An error passes from these elements of an operand to those of its user."""

    sources: Array | bool = True
    targets: Array | bool = True


def carried_into(total: TracedStep, drift: Drift, drifts: Sequence[Drift]) -> Array:
    """The terms' relative error, each counting for its share of the total's magnitude."""
    if (combine := total.step.attrs["combine"]) in SELECTIONS:
        return drift.relative
    if combine == "mul":
        return _summed(total, drifts[0].relative)
    errors = sum(_weighed(total, n, each.absolute) for n, each in enumerate(drifts))
    shares = errors / _weighed(total, 0, np.abs(total.operands[0].truth.exact))
    return np.where(errors == 0, 0.0, np.where(np.isnan(shares), np.inf, shares))


def gates_into(
    total: TracedStep, drift: Drift, drifts: Sequence[Drift], are_wrong: Sequence[Array]
) -> list[Gate]:
    """A wrong term counts if it is no small one among them, and they could make half the error."""
    if (combine := total.step.attrs["combine"]) in SELECTIONS:
        (terms,) = total.operands
        return [Gate((terms.value == total.value) | (terms.truth.exact == total.truth.exact))]
    measure = "relative" if combine == "mul" else "absolute"
    gates = []
    for n, (each, is_wrong) in enumerate(zip(drifts, are_wrong, strict=True)):
        errors = np.where(is_wrong, getattr(each, measure), 0.0)
        together = _weighed(total, n, errors)
        if total.step.name == "contract":
            other = as_matrix(np.abs(total.operands[1 - n].value))
            errors = np.where(is_wrong, errors * other.max(axis=0, initial=0), 0.0)
            mean = errors.sum(axis=-1, keepdims=True) / is_wrong.sum(axis=-1, keepdims=True)
        else:
            mean = together / _summed(total, is_wrong * 1.0)
        gates.append(Gate(~(errors < mean / 2), ~(together < getattr(drift, measure) / 2)))
    return gates


def events_in(total: TracedStep, amplifies: Array) -> dict[str, Array]:
    """Where each event applies. The first that does is the step's."""
    step, value, own = total.step, total.value, total.own
    if (combine := step.attrs["combine"]) in SELECTIONS:
        return {"flush": np.isin(own.status, FLUSHED), "inaccurate": own.ulp_error != 0}

    def among_terms(test: Callable[[Array], Array]) -> Array:
        return passed_on(step, [test(each.value) for each in total.operands], np.logical_or)

    formats = total.format, total.operands[0].format
    epsilon, terms = epsilon_of(*formats), step.operands[0].shape
    length = math.prod(terms[axis] for axis in step.attrs.get("axes", [-1]))
    is_off = own.rel_error > HARMFUL_ULPS * epsilon
    all_finite = ~among_terms(lambda x: ~np.isfinite(x))
    events = {
        "overflow": ~np.isfinite(value) & all_finite,
        "invalid": np.isnan(value) & ~among_terms(np.isnan),
        "inaccurate": is_off & ~all_finite,
    }
    if combine == "mul":  # only below the normal range can a factor cost more than a ULP
        return events | {
            "flush": np.isin(own.status, FLUSHED),
            "underflow": own.rel_error > length * epsilon,
            "accumulation": is_off,
        }

    # The relative error is the product of the condition, the growth and one rounding.
    magnitude = _weighed(total, 0, np.abs(total.operands[0].value))
    condition = magnitude / np.abs(total.truth.exact)
    growth = own.abs_error / magnitude / (epsilon / 2)
    cancels = np.where(is_off, condition >= np.minimum(growth, length / 2), False)
    cancels |= ~is_off & amplifies & (condition > AMPLIFICATION / 2)
    underflows, flushes = _lost_below_normal(total, formats, is_off)
    return events | {
        "underflow": underflows,
        "flush": flushes | np.isin(own.status, FLUSHED),
        "stalled": np.broadcast_to(total.stalled, step.shape),
        "cancellation": cancels,
        "accumulation": is_off,
    }


def _summed(total: TracedStep, terms: Array) -> Array:
    return passed_on(total.step, [terms], np.add)


def _weighed(total: TracedStep, position: int, sizes: Array) -> Array:
    """The total, with these sizes in place of one operand and the magnitudes of any other."""
    if total.step.name != "contract":
        return _summed(total, sizes)
    other = np.abs(total.operands[1 - position].value)
    return other @ sizes.mT if position else sizes @ other.mT


def _lost_below_normal(
    total: TracedStep, formats: Sequence[FloatFormat], is_off: Array
) -> tuple[Array, Array]:
    """Where most of its own error is the rounding of tiny terms, and where it is their loss."""
    if not is_off.any():
        return is_off, is_off
    step, narrow = total.step, max(formats, key=lambda each: each.smallest_normal)

    def losses(*factors: Array) -> list[Array]:
        terms = np.asarray(math.prod(factors))
        is_tiny = np.abs(terms) < narrow.smallest_normal
        is_dropped = np.logical_or.reduce([is_tiny, *map(formats[1].is_subnormal, factors)])
        rounded = convert(terms, narrow).astype(np.float64)
        return [np.where(is_tiny, rounded - terms, 0.0), np.where(is_dropped, -terms, 0.0)]

    if step.name == "contract":
        found, places = np.zeros((2, step.size)), np.flatnonzero(is_off)
        rows, columns = (as_matrix(each.value) for each in total.operands)
        for part in np.array_split(places, len(places) * rows.shape[1] // _MOST_TERMS + 1):
            a, b = rows_of(part, *(each.shape for each in step.operands))
            found[:, part] = np.sum(losses(rows[a], columns[b]), axis=-1)
        found = found.reshape(2, *step.shape)
    else:
        found = np.stack([_summed(total, each) for each in losses(total.operands[0].value)])
    error = np.copysign(total.own.abs_error, total.own.ulp_error)
    by_rounding, by_dropping = np.abs(found - error)
    explains = is_off & (np.minimum(by_rounding, by_dropping) < np.abs(error) / 2)
    return explains & (by_rounding <= by_dropping), explains
