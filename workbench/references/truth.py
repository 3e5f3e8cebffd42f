"""Exact values for arrays: screen, then refine what is in doubt, then ask mpmath."""

from collections.abc import Sequence

import numpy as np

from workbench.formats import (
    VANISHING,
    Array,
    FloatFormat,
    IntegerFormat,
    common_format,
)
from workbench.metrics import Truth, integer_truth
from workbench.ops import Accumulating, Call, chunks
from workbench.ops.estimates import MARGIN, UNKNOWN, Estimate
from workbench.references.escalation import derive
from workbench.references.settling import settle
from workbench.references.tensors import check_exact_in_float64, find_tensor_truth


def find_reference(call: Call, operands: Sequence[Array]) -> Array:
    """The reference for each output, in the output's dtype."""
    if isinstance(call.op.kind, Accumulating):
        return find_truth(call, operands).reference.astype(call.out_format.dtype)
    reference = np.empty(len(operands[0]), call.out_format.dtype)
    for rows in chunks(operands):
        reference[rows] = find_truth(call, [each[rows] for each in operands]).reference
    return reference


def find_truth(
    call: Call, operands: Sequence[Array], *, short_cuts: bool = True, screened: Array | None = None
) -> Truth:
    """The truth for each output. Without `short_cuts`, mpmath derives every value.

    `screened` is the op's screen, if the caller has it already.
    """
    op, target = call.op, call.out_format
    if isinstance(op.kind, Accumulating):
        return find_tensor_truth(call, operands, short_cuts=short_cuts)[0]
    with np.errstate(all="ignore"):
        if isinstance(target, IntegerFormat):
            return _integer_truth(call, operands, target, short_cuts)
        operands = [_as_real(call, each) for each in operands]
        if not short_cuts:
            return _settle_or_derive(call, operands, UNKNOWN, target)
        if op.screen is None:
            return _settle_or_derive(call, operands, _refine(call, operands), target)

        if screened is None:
            screened = op.screen(*operands, *call.parameters)
        truth = _empty(len(screened))
        rows = settle(None, screened, MARGIN, target, truth)
        if len(rows):
            operands, screened = [each[rows] for each in operands], screened[rows]
            second = _settle_or_derive(call, operands, _second(call, operands, screened), target)
            for column, values in zip(truth, second, strict=True):
                column[rows] = values
        return truth


def _empty(count: int) -> Truth:
    return Truth(*np.empty((4, count)))


def _as_real(call: Call, operand: Array) -> Array:
    is_cast = call.op.converts and not call.op.mixed
    if is_cast and operand.dtype.kind in "iu" and operand.itemsize == 8:
        return operand
    check_exact_in_float64(call, operand)
    return operand.astype(np.float64, copy=False)


def _refine(call: Call, operands: Sequence[Array]) -> Estimate:
    return call.op.refine(*operands, *call.parameters) if call.op.refine else UNKNOWN


def _second(call: Call, operands: Sequence[Array], screened: Array) -> Estimate:
    """A zero of the screen has underflowed, unless a rule says otherwise. The rest are refined."""
    if screened.all():
        return _refine(call, operands)
    head, tail = np.zeros(len(screened)), np.copysign(VANISHING, screened)
    if len(rows := np.flatnonzero(screened)):
        head[rows], tail[rows], _ = _refine(call, [each[rows] for each in operands])
    return Estimate(head, tail, MARGIN)


def _settle_or_derive(
    call: Call, operands: Sequence[Array], estimate: Estimate, target: FloatFormat
) -> Truth:
    heads, tails = np.empty((2, len(operands[0])))
    heads[:], tails[:] = estimate.head, estimate.tail
    for rule in reversed(call.op.special(*operands, *call.parameters)):
        if rule.where.any():
            np.copyto(heads, rule.head, where=rule.where)
            np.copyto(tails, rule.tail, where=rule.where)

    truth = _empty(len(heads))
    rows = settle(heads, tails, estimate.margin, target, truth)
    if len(rows):
        distinct, copies = _distinct([each[rows] for each in operands])
        arguments = zip(*(each[rows[distinct]].tolist() for each in operands), strict=True)
        derived = (derive(call.op, (*row, *call.parameters), target) for row in arguments)
        columns = np.array([(exact, *rounded) for exact, rounded in derived]).T
        for column, values in zip(truth, columns, strict=True):
            column[rows] = values[copies]
    return truth


def _distinct(operands: Sequence[Array]) -> tuple[Array, Array]:
    """One row of each set of equal rows, and for every row the position of its stand-in."""
    keys = np.zeros(len(operands[0]), np.int64)
    for each in operands:  # numbered afresh each time, so that the keys cannot overflow
        codes = np.unique(each, return_inverse=True)[1]
        keys = np.unique(keys * len(codes) + codes, return_inverse=True)[1]
    _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
    return distinct, copies


def _integer_truth(
    call: Call, operands: Sequence[Array], target: IntegerFormat, short_cuts: bool
) -> Truth:
    if call.op.mixed:
        inputs = [each.widen(x) for each, x in zip(call.formats, operands, strict=True)]
        if call.op.converts and not short_cuts:
            inputs = [each.astype(object) for each in inputs]
        return integer_truth(*call.op.mixed.rounded(call, *inputs), target)
    if isinstance(call.formats[0], FloatFormat):
        values = target.truncate(operands[0].astype(np.float64))
    else:
        assert call.op.integer is not None
        wide = [each.astype(common_format(call.formats).wide_dtype) for each in operands]
        values = call.op.integer(*wide, *call.parameters)
    return integer_truth(values, 0.0, target)
