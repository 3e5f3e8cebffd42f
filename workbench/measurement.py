"""Where reference meets result: `reference`, `measure` and `score`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from workbench.backends import prepare_runners, read_method
from workbench.backends.function import refuse_other_format, reported_labels, store_result
from workbench.backends.precisions import read_precision
from workbench.exceptions import BadInput
from workbench.formats import Array, FloatFormat, as_plain
from workbench.formats.patterns import decoded
from workbench.metrics import Errors, Event, Status, Truth, scale_into, score_into
from workbench.ops import (
    INPUT_NAMES,
    Accumulating,
    Call,
    bind,
    chunks,
    find_op,
    make_call,
    merge_attrs,
)
from workbench.references import find_flushed_outputs, find_reference, find_tensor_truth, find_truth
from workbench.results import EVENT_DTYPE, labelled_frame
from workbench.verdicts import bounder_of, with_verdicts

MOST_ROWS = 2**27
_SCALED = ("condition", "scaled_error")


def reference(
    op: str,
    *inputs: Any,
    dtype: Any = None,
    out_dtype: Any = None,
    attrs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Array:
    """The exact value of `op` at the inputs as stored in `dtype`, rounded once.

    >>> reference("tan", [50000], dtype="float16")  # 50000 is stored as 49984
    array([3.123], dtype=float16)
    """
    call, stored = bind(op, inputs, dtype, out_dtype, merge_attrs(attrs, keywords))
    data = call.arrange(stored)
    return find_reference(call, data.operands).reshape(data.shape)


def measure(
    op: str,
    *inputs: Any,
    dtype: Any = None,
    out_dtype: Any = None,
    backend: Any = "numpy",
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    input_precision: Any = None,
    contract: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Run `op` on each backend and kernel, and return the error table.

    `input_precision`, such as "tf32", cuts down what the kernel reads, but not the reference.
    `contract`, "wgsl" or "webnn", adds the bounds that it sets and each result's verdict.

    >>> measure("exp", [1, -100], dtype="float32", backend="exact+ftz").status.tolist()
    ['correct', 'flushed_output']
    """
    call, stored = bind(op, inputs, dtype, out_dtype, merge_attrs(attrs, keywords))
    data = call.arrange(stored)
    method = read_method(call, compute, accumulate, order)
    method = replace(method, input_precision=read_precision(call, input_precision))
    runners = prepare_runners(call, backend, kernel, method)
    _check_rows(math.prod(data.shape) * len(runners))
    bounders = [bounder_of(contract, call, x.kernel, x.labels) for x in runners] if contract else []
    results, events = zip(*(runner.outcome(data) for runner in runners), strict=True)
    chosen = {"input_precision": method.input_precision, "contract": contract}
    labels = [{name: x for name, x in chosen.items() if x} | dict(each.labels) for each in runners]
    table = error_table(call, data.operands, results, labels, events)
    return with_verdicts(table, data.operands, bounders) if contract else table


def score(
    op: str,
    *inputs: Any,
    result: Any,
    dtype: Any = None,
    out_dtype: Any = None,
    bits: bool | None = None,
    backend: str = "external",
    device: str = "unknown",
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    contract: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """The error table of a result that was computed elsewhere.

    It is rounded to the output format only if `dtype` or `out_dtype` states that.
    With `bits=True`, integers and hex text are the bit patterns of `dtype` and `out_dtype`.
    `backend`, `device`, `compute`, `accumulate` and `order` only label the rows.

    >>> score("sqrt", 576, result=23.999998, dtype="float32").ulp_error.tolist()
    [-1.0]
    """
    attrs = merge_attrs(attrs, keywords)
    if dtype is not None:
        formats = make_call(find_op(op, len(inputs)), dtype, out_dtype, attrs).formats
        inputs = tuple(decoded(*pair, bits) for pair in zip(inputs, formats, strict=True))
    elif bits:
        raise BadInput("Bit patterns need a format; pass dtype= (--dtype).")
    call, stored = bind(op, inputs, dtype, out_dtype, attrs)
    result = decoded(result, call.out_format, bits)
    data = call.arrange(stored)
    _check_rows(math.prod(data.shape))
    labels = reported_labels(call, read_method(call, compute, accumulate, order), "unknown")
    labels |= {"backend": str(backend), "device": str(device)}
    values = store_result(result, call, data.shape, "The result")
    if dtype is None and out_dtype is None:
        refuse_other_format(result, values, call, "The result")
    if not contract:
        return error_table(call, data.operands, [values], [labels])
    table = error_table(call, data.operands, [values], [labels | {"contract": contract}])
    return with_verdicts(table, data.operands, [bounder_of(contract, call, None, labels)])


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise BadInput(
            f"The table would have {count:,} rows, and the limit is 2^27, or about 11 GB. "
            "Measure in parts, or use sweep, which keeps only the worst."
        )


def error_table(
    call: Call,
    operands: Sequence[Array],
    results: Sequence[Array],
    labels: Sequence[Mapping[str, Any]],
    events: Sequence[Array | None] = (),
) -> pd.DataFrame:
    """A row per result and output element. All the results share one truth."""
    count, out_format = len(results[0]), call.out_format
    has_magnitude = isinstance(call.op.kind, Accumulating) and isinstance(out_format, FloatFormat)
    shown = dict(zip(INPUT_NAMES, call.formats, strict=False)) if call.op.kind.is_plain else {}
    dtypes = {
        "element": np.int64,
        **{name: each.wide_dtype for name, each in shown.items()},
        "exact": np.float64,
        **dict.fromkeys(("reference", "result"), out_format.wide_dtype),
        **dict.fromkeys(Errors._fields[:-1], np.float64),
        **dict.fromkeys(_SCALED if has_magnitude else (), np.float64),
    }
    # One allocation, which is large enough for huge pages: page faults dominate otherwise.
    block = np.empty((len(dtypes), len(results), count))
    columns = {name: part.view(dtypes[name]) for name, part in zip(dtypes, block, strict=True)}
    columns["status"] = np.empty((len(results), count), np.int8)

    def fill(rows: slice, truth: Truth, inputs: Sequence[Array]) -> None:
        columns["element"][:, rows] = np.arange(rows.start, rows.stop)
        columns["exact"][:, rows], columns["reference"][:, rows] = truth.exact, truth.reference
        for name, values in zip(shown, inputs, strict=False):
            columns[name][:, rows] = values
        for n, result in enumerate(results):
            columns["result"][n, rows] = wide = out_format.widen(result[rows])
            errors = Errors(*(columns[name][n, rows] for name in Errors._fields))
            score_rows(errors, call, inputs, truth, wide)

    if not isinstance(call.op.kind, Accumulating):
        for rows in chunks(operands):
            inputs = [each.widen(x[rows]) for each, x in zip(call.formats, operands, strict=False)]
            fill(rows, find_truth(call, inputs), inputs)
    else:
        operands = [as_plain(each) for each in operands]
        truth, magnitude = find_tensor_truth(call, operands)
        for rows in chunks(results):
            fill(rows, Truth(*(column[rows] for column in truth)), ())
        if has_magnitude:
            _finish_tensor_columns(columns, call, operands, magnitude)

    flat: dict[str, Any] = {name: values.ravel() for name, values in columns.items()}
    if has_magnitude:
        codes = np.full((len(results), count), Event.unknown, np.int8)
        for row, seen in zip(codes, events, strict=False):
            row[:] = Event.unknown if seen is None else seen
        flat["event"] = pd.Categorical.from_codes(codes.ravel(), dtype=EVENT_DTYPE, validate=False)
        flat |= {name: flat.pop(name) for name in (*_SCALED, "event")}
    return labelled_frame(
        flat, [call.labels | dict(each) for each in labels], [count] * len(labels)
    )


def _finish_tensor_columns(
    columns: Mapping[str, Array], call: Call, operands: Sequence[Array], magnitude: Array
) -> None:
    for n, statuses in enumerate(columns["status"]):
        exact, result, abs_error = (columns[name][n] for name in ("exact", "result", "abs_error"))
        scale_into(*(columns[name][n] for name in _SCALED), magnitude, exact, abs_error)
        is_open = statuses > Status.flushed_input.value
        flushed = find_flushed_outputs(call, operands, is_open, result, abs_error)
        statuses[flushed] = Status.flushed_input


def score_rows(
    errors: Errors, call: Call, inputs: Sequence[Array], truth: Truth, result: Array
) -> None:
    """Fill in `errors`, statuses included. The inputs and the result are widened."""
    score_into(errors, truth, result, call.out_format)

    subnormal = [each.is_subnormal(x) for each, x in zip(call.formats, inputs, strict=False)]
    subnormal = [each if each.ndim == 1 else np.asarray(each.any(axis=1)) for each in subnormal]
    candidates = [position for position, each in enumerate(subnormal) if each.any()]
    for size in range(1, len(candidates) + 1):
        for chosen in combinations(candidates, size):
            is_open = errors.status > Status.flushed_input.value
            rows = np.flatnonzero(np.logical_and.reduce([is_open, *(subnormal[n] for n in chosen)]))
            if len(rows):
                flushed = [x[rows] for x in inputs]
                for position in chosen:
                    flushed[position] = call.formats[position].flush(flushed[position])
                due, got = find_truth(call, flushed).reference, result[rows]
                matches = (due == got) | (np.isnan(due) & np.isnan(got))
                errors.status[rows[matches]] = Status.flushed_input
