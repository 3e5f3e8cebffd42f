"""The contract `wgsl`: a kernel's steps, between the conversions of its inputs and its result."""

from collections.abc import Container, Sequence

import numpy as np

from workbench.contracts.intervals import Interval, only_where
from workbench.contracts.records import Bounder, Bounds, Contract
from workbench.contracts.wgsl_steps import converted, evaluate
from workbench.contracts.wgsl_table import SOURCES, VERSION, accuracy_table
from workbench.exceptions import Unsupported
from workbench.formats import FLOAT16, FLOAT32, Array, FloatFormat, Format
from workbench.ops import OPS, Call, Method, Order
from workbench.ops.lowering import lower


class _AnyDevice:
    """It has float16, and computes in float32 the floats that WGSL lacks."""

    description = "WGSL"

    def has_format(self, wanted: Format) -> bool:
        return wanted in (FLOAT16, FLOAT32) if isinstance(wanted, FloatFormat) else wanted.bits < 64

    def primitives(self, compute: Format) -> Container[str]:
        if isinstance(compute, FloatFormat):
            return accuracy_table(compute)
        return {op.name for op in OPS if op.integer}


def _prepare(call: Call, method: Method) -> Bounder:
    device = _AnyDevice()
    for each in (*call.formats, call.out_format, method.compute, method.accumulate):
        if each and each.bits == 64:
            raise Unsupported(f"WGSL has no {each}, so it sets no bound; pass a narrower dtype=.")
    for each in method.compute, method.accumulate:
        if each and not device.has_format(each):
            raise Unsupported(f"WGSL sets no bound for {call.labels['dtype']} computed in {each}.")
    method = method.resolved(call, device.has_format, device.description)
    if (order := method.order or Order()).name == "compensated":
        raise Unsupported("WGSL's bound is not derived for compensated sums.")
    root = lower(call, method, device)[1]

    def bound(operands: Sequence[Array]) -> Bounds:
        assert root.format is not None
        result = evaluate(root, list(map(_stored, operands)), root.format, order)
        result = converted(result, root.format, call.out_format)
        shape = operands[0].shape if call.op.is_elementwise else call.shape
        lo, hi = (np.broadcast_to(end, shape).ravel() for end in result[:2])
        if lo.dtype.kind != "f":
            return Bounds(lo, hi)
        return Bounds(np.where(np.isnan(lo), -np.inf, lo), np.where(np.isnan(hi), np.inf, hi))

    return bound


def _stored(values: Array) -> Interval:
    """A shader may assume that no infinity or NaN occurs."""
    interval = Interval(values, values)
    return only_where(np.isfinite(values), interval) if values.dtype.kind == "f" else interval


WGSL = Contract("wgsl", VERSION, SOURCES, _prepare, depends_on_kernel=True)
