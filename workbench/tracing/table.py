"""`trace`: the table of steps, with each element's diagnosis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.backends import prepare_runners
from workbench.backends.catalogue import find_backend
from workbench.backends.interpreter import Interpreter
from workbench.exceptions import Unsupported
from workbench.formats import Array, FloatFormat, find_format
from workbench.formulas import Formula
from workbench.kernels.conversions import convert
from workbench.ops import INPUT_NAMES, Call, Method, bind, merge_attrs
from workbench.ops.exact import Context, Real
from workbench.ops.lowering import steps_of
from workbench.references import find_truth
from workbench.tables.frames import labelled_frame
from workbench.tables.scoring import Status
from workbench.tracing.diagnosis import (
    HARMFUL_ULPS,
    bits_lost,
    drift,
    events_of,
    is_wrong,
    reaching,
)
from workbench.tracing.stepping import Step, Stepper, score

_FEWEST_BITS = 1024
_ORDINARY = (Status.correct, Status.inexact, Status.zero_sign)


def trace(
    op: str,
    *inputs: Any,
    dtype: Any = None,
    out_dtype: Any = None,
    backend: Any = "numpy",
    kernel: Formula | str | None = None,
    compute: Any = None,
    attrs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """A row per element and step of a formula. `cause` and `cause_step` name what went wrong.

    Every step is also evaluated in mpmath, so trace a sweep's worst inputs, not all of them.

    >>> steps = trace("silu", -12, dtype="float16")
    >>> steps.cause[0], steps.cause_step[0]
    ('overflow', 'v2 = exp(v1)')
    """
    import mpmath

    call, stored = bind(op, inputs, dtype, out_dtype, merge_attrs(attrs, keywords))
    if not isinstance(kernel, Formula | str | None):
        raise Unsupported("A trace follows one formula; write the steps with wb.formula(...).")
    name, found, _ = find_backend(backend)
    if not isinstance(found, Interpreter):
        raise Unsupported(f"The backend {name} runs whole ops, so it has no steps to trace.")
    (runner,) = prepare_runners(call, backend, kernel, Method.read(compute))
    working = find_format(runner.labels["compute"])
    are_floats = isinstance(working, FloatFormat) and isinstance(call.out_format, FloatFormat)
    if not call.op.is_elementwise or not are_floats:
        raise Unsupported("A trace follows an elementwise op on floats.")
    assert isinstance(working, FloatFormat)

    data, mp = call.arrange(stored), mpmath.mp.clone()
    result = runner.run(data)
    mp.prec = max(_FEWEST_BITS, 2 * (working.emax - working.emin))
    root = steps_of(call, kernel, working, found.primitives(working), f"on {found.description}")
    steps = Stepper(backend, working, mp).run(root, call, data.operands)
    with np.errstate(all="ignore"):
        by_step = _step_columns(mp, steps, working)
        by_element = _split_error(mp, call, data.operands, steps[-1], result)
        by_element |= _causes(call, data.operands, steps, by_step, by_element)

    shown = [n for n, step in enumerate(steps) if step.is_shown]
    inputs_shown = zip(INPUT_NAMES, call.formats, data.operands, strict=False)
    first = {"element": np.arange(len(result))} | {n: f.widen(x) for n, f, x in inputs_shown}
    columns = {
        **{name: np.repeat(values, len(shown)) for name, values in first.items()},
        "step": np.tile([steps[n].text for n in shown], len(result)),
        **{name: values[shown].T.ravel() for name, values in by_step.items()},
        **{name: np.repeat(values, len(shown)) for name, values in by_element.items()},
    }
    labels = call.labels | dict(runner.labels)
    return labelled_frame(columns, [labels], [len(shown) * len(result)])


def _step_columns(mp: Context, steps: Sequence[Step], compute: FloatFormat) -> dict[str, Array]:
    """Each has a row per step and a column per element."""
    drifts = {step: drift(mp, step, compute) for step in steps}
    relative = {step: drifts[step][1] for step in steps}
    used = reaching(steps, lambda _: True)
    harmful = reaching(steps, lambda step: is_wrong(relative[step], compute))
    columns = {
        "value": [step.value.astype(np.float64) for step in steps],
        "exact": [np.array(list(map(float, step.exact))) for step in steps],
        "own_ulp": [step.own.ulp_error for step in steps],
        "status": [step.own.status for step in steps],
        "ulp_error": [drifts[step][0] for step in steps],
        "rel_error": [relative[step] for step in steps],
        "bits_lost": [bits_lost(step, relative, compute) for step in steps],
        "event": [events_of(step, relative, compute) for step in steps],
        "used": [used[step] for step in steps],
        "harmful": [harmful[step] for step in steps],
    }
    return {name: np.stack(rows) for name, rows in columns.items()}


def _split_error(
    mp: Context, call: Call, operands: Sequence[Array], last: Step, result: Array
) -> dict[str, Array]:
    """The kernel's error in the output's ULPs: what exact arithmetic would leave, and the rest."""
    errors, truth = score(call, operands, result), find_truth(call, operands)

    def formula_error(exact: Real, reference: float, residual: float, ulp: float) -> float:
        if mp.isfinite(exact) and np.isfinite(reference):
            error = float((exact - reference) / ulp - residual)
            return error if abs(error) > 1e-6 else 0.0  # the truth is no finer than that
        due = float(convert(np.array(float(exact)), call.out_format))
        return 0.0 if due == reference or (np.isnan(due) and np.isnan(reference)) else np.inf

    rows = zip(last.exact, *(column.tolist() for column in truth[1:]), strict=True)
    of_formula = np.array([formula_error(*row) for row in rows], np.float64)
    # An infinite error of the formula leaves nothing to blame on rounding.
    of_rounding = np.where(np.isinf(of_formula), 0.0, errors.ulp_error - of_formula)
    return {
        "reference": truth.reference,
        "result": call.out_format.widen(result),
        "result_status": np.array([status.name for status in Status])[errors.status],
        "total_ulp": errors.ulp_error,
        "formula_ulp": of_formula,
        "rounding_ulp": of_rounding,
    }


def _causes(
    call: Call,
    operands: Sequence[Array],
    steps: Sequence[Step],
    by_step: Mapping[str, Array],
    split: Mapping[str, Array],
) -> dict[str, Array]:
    of_formula, of_rounding = np.abs(split["formula_ulp"]), np.abs(split["rounding_ulp"])
    is_ordinary = np.isin(split["result_status"], [status.name for status in _ORDINARY])
    is_harmed = (of_rounding > HARMFUL_ULPS) | ~is_ordinary

    culprits = by_step["harmful"] & (by_step["event"] != "")
    # A small early loss must not take the blame for a large later one.
    losses = np.where(culprits, by_step["bits_lost"], 0)
    culprits &= losses >= losses.max(axis=0) / 2
    # A step outside its domain fails in exact arithmetic too.
    undefined = by_step["used"] & np.isin(by_step["event"], ["invalid", "pole"])
    undefined &= np.isinf(of_formula) & ~np.isfinite(split["result"])
    first = np.where(undefined.any(axis=0), undefined, culprits).argmax(axis=0)
    last = steps[-1].value
    stepwise = score(call, operands, convert(last, call.out_format)).ulp_error
    is_narrowed = last.dtype.itemsize > call.out_format.dtype.itemsize
    causes = {  # the first that applies; an empty name stands for the culprit's event
        "none": np.isin(split["result_status"], ["correct", "zero_sign"]),
        # The steps are right one by one, so the whole was fused or reordered.
        "compiler": (np.abs(stepwise) <= 1) & (np.abs(split["total_ulp"]) > HARMFUL_ULPS),
        "approximation": (of_formula > 0.5) & (of_formula >= of_rounding) & ~undefined.any(axis=0),
        "": is_harmed & (culprits | undefined).any(axis=0),
        "flush": np.char.startswith(split["result_status"], "flushed"),
        "double_rounding": is_narrowed & (np.abs(by_step["ulp_error"][-1]) <= 0.5),
    }
    cause = np.select(list(causes.values()), list(causes), "rounding")
    event = np.take_along_axis(by_step["event"], first[None], axis=0)[0]
    texts = np.array([step.text for step in steps])
    return {
        "cause": np.where(cause == "", event, cause),
        "cause_step": np.where(cause == "", texts[first], ""),
    }
