"""Exact values of ops that accumulate: enclose all, sharpen what is in doubt, then ask mpmath."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numba
import numpy as np

from workbench.exceptions import Unsupported
from workbench.formats import (
    LARGEST_SAFE_INTEGER,
    Array,
    FloatFormat,
    Format,
    IntegerFormat,
    as_plain,
    common_format,
)
from workbench.metrics import Truth, integer_truth
from workbench.ops import Accumulating, Call
from workbench.ops.enclosures import FEW_ROUNDINGS, Enclosure
from workbench.ops.exact import Context, ExactValue
from workbench.ops.product_passes import reach_of_flushing
from workbench.references.escalation import derive_each
from workbench.references.settling import settle


def check_exact_in_float64(call: Call, operand: Array) -> None:
    is_long = operand.dtype.kind in "iu" and operand.itemsize == 8
    if is_long and ((operand > LARGEST_SAFE_INTEGER) | (operand < -LARGEST_SAFE_INTEGER)).any():
        raise Unsupported(
            f"{call.op.name} with a float output takes integers up to 2^53; cast larger ones."
        )


def find_tensor_truth(
    call: Call, operands: Sequence[Array], *, short_cuts: bool = True
) -> tuple[Truth, Array]:
    """The truth of every output, and its sum of magnitudes.

    Without `short_cuts`, the exact function derives all but zeros, infinities and NaN.
    """
    kind, target = call.op.kind, call.out_format
    assert isinstance(kind, Accumulating)
    terms = kind.terms([as_plain(each) for each in operands], call.attrs)
    if isinstance(target, IntegerFormat):
        assert call.op.integer is not None
        values = call.op.integer(*(x.astype(common_format(call.formats).wide_dtype) for x in terms))
        truth = integer_truth(kind.flatten(values, operands, call.attrs), 0.0, target)
        return truth, abs(truth.exact)

    assert call.op.enclose is not None
    with np.errstate(all="ignore"):
        terms = [_as_floats(call, each) for each in terms]
        enclosure = call.op.enclose(*terms, **call.settings)
        shape = enclosure.head.shape
        truth, doubtful = _settled(enclosure, target)
        magnitude = abs(truth.exact) if enclosure.magnitude is None else enclosure.magnitude.ravel()
        magnitude = magnitude.astype(np.float64, copy=False)
        _resolve(call, terms, doubtful, doubtful, truth, magnitude)
        if not short_cuts:
            ordinary = np.flatnonzero(np.isfinite(truth.exact) & (truth.exact != 0))
            _derive(call, terms, ordinary, ordinary, truth)
    *columns, magnitude = (
        kind.flatten(each.reshape(shape), operands, call.attrs) for each in (*truth, magnitude)
    )
    return Truth(*columns), magnitude


def _as_floats(call: Call, terms: Array) -> Array:
    check_exact_in_float64(call, terms)
    return terms if terms.dtype.kind == "f" else terms.astype(np.float64)


def _settled(enclosure: Enclosure, target: Format) -> tuple[Truth, Array]:
    assert isinstance(target, FloatFormat)
    shape = enclosure.head.shape
    heads, tails, bounds = (
        each.ravel() if isinstance(each, np.ndarray) else np.zeros(math.prod(shape))
        for each in enclosure[:3]
    )
    truth = Truth(*np.empty((4, len(heads))))
    return truth, settle(heads, tails, FEW_ROUNDINGS, target, truth, bounds)


def _resolve(
    call: Call,
    terms: Sequence[Array],
    outputs: Array,
    places: Array,
    truth: Truth,
    magnitude: Array | None = None,
) -> None:
    """Find the truth of these outputs, and put it in these places."""
    for sharpen in call.op.sharpen:
        if len(outputs) and (enclosure := sharpen(outputs, *terms, **call.settings)):
            part, doubtful = _settled(enclosure, call.out_format)
            for column, values in zip(truth, part, strict=True):
                column[places if len(places) < len(column) else slice(None)] = values
            if magnitude is not None and enclosure.magnitude is not None:
                magnitude[places] = enclosure.magnitude
            outputs, places = outputs[doubtful], places[doubtful]
    _derive(call, terms, outputs, places, truth)


def _derive(
    call: Call, terms: Sequence[Array], outputs: Array, places: Array, truth: Truth
) -> None:
    kind, target = call.op.kind, call.out_format
    assert isinstance(kind, Accumulating)
    assert isinstance(target, FloatFormat)
    *shape, length = np.broadcast_shapes(*(each.shape for each in terms))
    rows, positions = np.divmod(outputs, max(length, 1) if kind.is_per_term else 1)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
        index = np.unravel_index(rows[start], shape)
        row = [np.broadcast_to(x, (*shape, x.shape[-1]))[index].tolist() for x in terms]

        def prepare(mp: Context, row: Any = row) -> Callable[[int], ExactValue]:
            found = call.op.exact(mp, *row, **call.settings)
            return found if kind.is_per_term else lambda _: found  # type: ignore[return-value]

        what = f"Row {rows[start]} of {call.op.name}"
        derived = derive_each(prepare, positions[start:end].tolist(), target, what)
        columns = np.array([(exact, *rounded) for exact, rounded in derived]).T
        for column, values in zip(truth, columns, strict=True):
            column[places[start:end]] = values


def find_flushed_outputs(
    call: Call, operands: Sequence[Array], is_open: Array, result: Array, abs_error: Array
) -> Array:
    """Those open outputs that equal the reference once some inputs lose all their subnormals."""
    found = [np.empty(0, int)]
    if not is_open.any():
        return found[0]
    pairs = zip(call.formats, operands, strict=True)
    flushed = [_without_subnormals(each, as_plain(x)) for each, x in pairs]
    candidates = [n for n, each in enumerate(flushed) if each is not None]
    if candidates and call.op.sharpen:
        is_open = is_open & _is_within_reach(call, operands, flushed, result, abs_error)
    outputs = np.flatnonzero(is_open) if candidates else found[0]

    for size in range(1, len(candidates) + 1):
        for chosen in combinations(candidates, size) if len(outputs) else ():
            inputs = _replaced(operands, flushed, chosen)
            due, got = _reference_at(call, inputs, outputs), result[outputs]
            matches = (due == got) | (np.isnan(due) & np.isnan(got))
            found.append(outputs[matches])
            outputs = outputs[~matches]
    return np.concatenate(found)


def _without_subnormals(source: Format, x: Array) -> Array | None:
    if not isinstance(source, FloatFormat):
        return None
    flushed = np.empty(x.shape, x.dtype)
    return flushed if _flush(x.ravel(), source.smallest_normal, flushed.ravel()) else None


@numba.njit(cache=True, nogil=True)
def _flush(values: Array, smallest_normal: float, flushed: Array) -> int:
    count = 0
    for i in range(len(values)):
        is_subnormal = (abs(values[i]) < smallest_normal) & (values[i] != 0)
        flushed[i] = np.copysign(0.0, values[i]) if is_subnormal else values[i]
        count += is_subnormal
    return count


def _replaced(
    operands: Sequence[Array], flushed: Sequence[Array | None], chosen: Sequence[int]
) -> list[Array]:
    pairs = enumerate(zip(operands, flushed, strict=True))
    return [new if n in chosen and new is not None else as_plain(old) for n, (old, new) in pairs]


def _is_within_reach(
    call: Call,
    operands: Sequence[Array],
    flushed: Sequence[Array | None],
    result: Array,
    abs_error: Array,
) -> Array:
    """Rule out most outputs of a product, so that a few subnormals do not cost a second one."""
    target = call.out_format
    assert isinstance(target, FloatFormat)
    before, after = (_replaced(operands, flushed, each) for each in ((), range(len(operands))))
    with np.errstate(all="ignore"):
        reach = reach_of_flushing(before, after, **call.settings)
        is_near = reach != 0
        near = np.flatnonzero(is_near)
        binade = np.frexp(np.maximum(abs(result[near]), target.smallest_normal))[1]
        half_ulp, error = np.ldexp(1.0, binade - 1 - target.precision), abs_error[near]
        is_near[near] = ~(error > 1.01 * (reach[near] + half_ulp)) | np.isinf(error)
    return is_near


def _reference_at(call: Call, operands: Sequence[Array], outputs: Array) -> Array:
    if not call.op.sharpen:
        return find_tensor_truth(call, operands)[0].reference[outputs]
    truth = Truth(*np.empty((4, len(outputs))))
    with np.errstate(all="ignore"):
        terms = [_as_floats(call, each) for each in operands]
        _resolve(call, terms, outputs, np.arange(len(outputs)), truth)
    return truth.reference
