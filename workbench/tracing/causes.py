"""Each output's error, split into its parts, and what caused it."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.formats import FLOAT64, Array
from workbench.kernels.conversions import convert
from workbench.ops import Call
from workbench.references import Truth, truth_of_steps
from workbench.references.truth import ELEMENTWISE_ACCURACY, TENSOR_ACCURACY
from workbench.tables.error_tables import score_rows
from workbench.tables.scoring import STATUSES, Errors, Status
from workbench.tracing.diagnosis import EVENTS
from workbench.tracing.drift import HARMFUL_ULPS
from workbench.tracing.stepping import FLUSHED, TracedStep, score

_RIGHT = (Status.correct, Status.zero_sign)
_UNDEFINED = (EVENTS.index("invalid"), EVENTS.index("pole"))


def explain_outputs(
    call: Call,
    operands: Sequence[Array],
    result: Array,
    steps: Sequence[TracedStep],
    by_step: Mapping[str, Array],
) -> dict[str, Array]:
    """`by_step` has a row for each step that is shown, and a column for each output."""
    (errors, truth), last = score(call, operands, result), steps[-1]
    shown, result = [each for each in steps if each.is_shown], call.out_format.widen(result)
    exact = Truth(*map(np.ravel, last.truth))
    of_formula = _formula_error(call, exact, truth)
    # An infinite error of the formula leaves nothing to blame on rounding.
    of_rounding = np.where(np.isinf(of_formula), 0.0, errors.ulp_error - of_formula)
    of_inputs, rest, blamed = _input_error(call, operands, shown, last, truth, result)

    culprits = by_step["harmful"] & (by_step["event"] != 0)
    # A small early loss must not take the blame for a large later one.
    losses = np.where(culprits, by_step["bits_lost"], 0)
    culprits &= losses >= losses.max(axis=0) / 2
    # A step outside its domain fails in exact arithmetic too.
    undefined = by_step["used"] & np.isin(by_step["event"], _UNDEFINED)
    undefined &= np.isinf(of_formula) & ~np.isfinite(result)
    first = np.where(undefined.any(axis=0), undefined, culprits).argmax(axis=0)
    has_culprit = (culprits | undefined).any(axis=0)
    is_at_input = has_culprit & np.array([each.position is not None for each in shown])[first]

    stepwise, narrowed = Errors.empty(len(result)), convert(last.stored.ravel(), call.out_format)
    score_rows(stepwise, call, (), truth, call.out_format.widen(narrowed))
    is_narrowed = last.stored.itemsize > call.out_format.dtype.itemsize
    formula, rounding = np.abs(of_formula), np.abs(of_rounding)
    is_harmed = (rounding > HARMFUL_ULPS) | ~np.isin(errors.status, (*_RIGHT, Status.inexact))
    causes = {  # the first that applies; an empty name stands for the culprit's event
        "none": np.isin(errors.status, _RIGHT),
        "unknown": np.isnan(of_formula),
        # The steps are right one by one, so the whole was fused or reordered.
        "compiler": (np.abs(stepwise.ulp_error) <= 1) & (np.abs(errors.ulp_error) > HARMFUL_ULPS),
        "approximation": (formula > 0.5) & (formula >= rounding) & ~undefined.any(axis=0),
        "input_rounding": (rest < rounding / 2) & ~(is_harmed & is_at_input),
        "": is_harmed & has_culprit,
        "flush": np.isin(errors.status, FLUSHED),
        "double_rounding": is_narrowed & (np.abs(by_step["ulp_error"][-1]) <= 0.5),
    }
    cause = np.select(list(causes.values()), list(causes), "rounding")
    event = np.array(EVENTS)[np.take_along_axis(by_step["event"], first[None], axis=0)[0]]
    texts = np.array([*(each.text for each in shown), ""], object)
    place = np.select([cause == "", cause == "input_rounding"], [first, blamed], -1)
    return {
        "reference": truth.reference,
        "result": result,
        "result_status": np.array(STATUSES, object)[errors.status],
        "total_ulp": errors.ulp_error,
        "formula_ulp": of_formula,
        "rounding_ulp": of_rounding,
        "input_ulp": of_inputs,
        "cause": np.where(cause == "", event, cause).astype(object),
        "cause_step": texts[place],
    }


def _formula_error(call: Call, exact: Truth, truth: Truth) -> Array:
    error = _apart(exact, truth.reference, truth.ulp) - truth.residual
    accuracy = ELEMENTWISE_ACCURACY if call.op.is_elementwise else TENSOR_ACCURACY
    error = np.where(np.abs(error) > 2 * accuracy.in_ulps, error, 0.0)  # the truths are no finer
    due = call.out_format.widen(convert(exact.exact, call.out_format))
    otherwise = np.where(_are_same(due, truth.reference), 0.0, np.inf) + 0 * exact.ulp
    return np.where(np.isfinite(exact.exact) & np.isfinite(truth.reference), error, otherwise)


def _input_error(
    call: Call,
    operands: Sequence[Array],
    shown: Sequence[TracedStep],
    last: TracedStep,
    truth: Truth,
    result: Array,
) -> tuple[Array, Array, Array]:
    """How far the rounding of the inputs moves the formula's exact value, how far the result is
    from that value, and the row of the input that alone moves it the most."""
    rows = [n for n, each in enumerate(shown) if each.position is not None]
    rounded = {n: shown[n] for n in rows if shown[n].is_changed}
    if not rounded:
        return np.zeros(len(result)), np.full(len(result), np.inf), np.zeros(len(result), int)
    exact = Truth(*map(np.ravel, last.truth))

    def moved_by(*inputs: TracedStep) -> tuple[Array, Truth]:
        given = dict(enumerate(operands)) | {each.position: each.value for each in inputs}
        moved = truth_of_steps([last.step], list(given.values()), FLOAT64)
        shift = _apart(moved, exact.reference, truth.ulp) - exact.residual * (exact.ulp / truth.ulp)
        otherwise = np.where(_are_same(moved.exact, exact.exact), 0.0, np.inf)
        return np.where(np.isfinite(shift), shift, otherwise) + 0 * moved.ulp + 0 * exact.ulp, moved

    shift, moved = moved_by(*rounded.values())
    due = call.out_format.widen(convert(moved.exact, call.out_format))
    is_due = ~np.isfinite(result) & _are_same(due, result)
    rest = np.where(is_due, 0.0, np.abs(_apart(moved, result, truth.ulp)))
    # Where the exact value is not finite, its ULP is no measure.
    is_near = np.abs(result - moved.exact) <= np.abs(moved.exact) / 2
    rest = np.where(~np.isfinite(truth.reference) & is_near & (due != truth.reference), 0.0, rest)
    alone = [moved_by(each)[0] for each in rounded.values()] if len(rounded) > 1 else [shift]
    blamed = np.array(list(rounded))[np.abs(alone).argmax(axis=0)]
    return shift, np.where(np.abs(shift) > 0, rest, np.inf), blamed


def _apart(exact: Truth, values: Array, ulp: Array) -> Array:
    return (exact.reference / ulp - values / ulp) + exact.residual * (exact.ulp / ulp)


def _are_same(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))
