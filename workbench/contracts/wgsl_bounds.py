"""The contract `wgsl`: a kernel's steps, between the conversions of its inputs and its result."""

from collections.abc import Sequence

import numpy as np

from workbench.contracts.intervals import Interval, enclose, only_where
from workbench.contracts.records import Bounder, Bounds, Contract, Subject
from workbench.contracts.wgsl_steps import evaluate
from workbench.contracts.wgsl_table import SOURCES, VERSION, accuracy_table
from workbench.exceptions import Unsupported
from workbench.formats import (
    FLOAT16,
    FLOAT32,
    Array,
    FloatFormat,
    Format,
    IntegerFormat,
    common_format,
)
from workbench.ops import OPS
from workbench.ops.lowering import steps_of

_ORDERS = ("pairwise", "serial")


def _prepare(subject: Subject) -> Bounder:
    call, compute, order = subject.call, _compute_format(subject), subject.order or _ORDERS[0]
    if order not in _ORDERS:
        raise Unsupported(f"WGSL's bound is derived for {' and '.join(_ORDERS)}, not for {order}.")
    if isinstance(compute, FloatFormat):
        primitives = set(accuracy_table(compute))
    else:
        primitives = {op.name for op in OPS if op.integer and op.formula is None}
    root = steps_of(call, subject.kernel, compute, primitives, f"in WGSL's {compute}")

    def bound(operands: Sequence[Array]) -> Bounds:
        pairs = zip(operands, call.formats, strict=True)
        inputs = [_convert(_stored(x), source, compute) for x, source in pairs]
        result = _convert(evaluate(root, inputs, compute, order), compute, call.out_format)
        shape = (len(operands[0]), *[1] * (operands[0].ndim - 1))
        lo, hi = (np.broadcast_to(end, shape).ravel() for end in result[:2])
        if lo.dtype.kind != "f":
            return Bounds(lo, hi)
        return Bounds(np.where(np.isnan(lo), -np.inf, lo), np.where(np.isnan(hi), np.inf, hi))

    return bound


def _compute_format(subject: Subject) -> Format:
    """As on an adapter with float16: the floats that WGSL lacks are computed in float32."""
    call = subject.call
    natural = common_format(call.formats)
    if isinstance(natural, IntegerFormat) and not call.op.converts:
        natural = common_format([natural, call.out_format])
    if isinstance(natural, FloatFormat) and natural != FLOAT16:
        natural = FLOAT32
    compute = subject.compute or natural
    for each in (*call.formats, call.out_format, compute):
        if each.bits == 64:
            raise Unsupported(f"WGSL has no {each}, so it sets no bound; pass a narrower dtype=.")
    if (
        compute not in (FLOAT16, FLOAT32)
        if isinstance(natural, FloatFormat)
        else compute != natural
    ):
        raise Unsupported(f"WGSL sets no bound for {call.labels['dtype']} computed in {compute}.")
    if subject.accumulate not in (None, compute):
        raise Unsupported("WGSL's bound is derived only where accumulate= is the compute format.")
    return compute


def _stored(values: Array) -> Interval:
    """A shader may assume that no infinity or NaN occurs."""
    interval = Interval(values, values)
    return only_where(np.isfinite(values), interval) if values.dtype.kind == "f" else interval


def _convert(x: Interval, source: Format, target: Format) -> Interval:
    if source == target:
        return x
    if isinstance(target, FloatFormat):
        if isinstance(source, FloatFormat) and source in (FLOAT16, FLOAT32):
            x = enclose(x, source)  # a shader may flush it; the host converts the others
        return enclose(Interval(x.lo.astype(np.float64), x.hi.astype(np.float64)), target)
    if isinstance(source, IntegerFormat):
        wrapped = target.widen(x.lo.astype(target.dtype))
        return Interval(wrapped, wrapped)
    # WGSL saturates at the largest integer that the float format holds too.
    top = np.nextafter(np.float32(target.largest + 1), np.float32(0))
    lo, hi = (np.clip(np.trunc(end), target.lowest, target.largest) for end in x[:2])
    return Interval(np.minimum(lo, np.floor(top)), hi)


WGSL = Contract("wgsl", VERSION, SOURCES, _prepare, depends_on_kernel=True)
