"""The contract `wgsl`: a kernel's steps, between the conversions of its inputs and its result."""

from collections.abc import Container, Sequence

import numpy as np

from workbench.contracts.records import Bounder, Bounds, Contract
from workbench.contracts.wgsl_steps import as_extent, converted, evaluate
from workbench.contracts.wgsl_table import SOURCES, VERSION, accuracy_table
from workbench.exceptions import Unsupported
from workbench.formats import FLOAT16, FLOAT32, Array, FloatFormat, Format
from workbench.formulas import Step, in_order
from workbench.ops import OPS, Call, Method
from workbench.ops.lowering import count_terms, lower

MOST_ELEMENTS, MOST_TERMS = 2**24, 2**28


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
    """Where the order is not known, the bound holds for every order."""
    device = _AnyDevice()
    for each in (*call.formats, call.out_format, method.compute, method.accumulate):
        if each and each.bits == 64:
            raise Unsupported(f"WGSL has no {each}, so it sets no bound; pass a narrower dtype=.")
    for each in method.compute, method.accumulate:
        if each and not device.has_format(each):
            raise Unsupported(f"WGSL sets no bound for {call.labels['dtype']} computed in {each}.")
    order, method = method.order, method.resolved(call, device.has_format, device.description)
    if order and order.name == "compensated":
        raise Unsupported("WGSL's bound is not derived for compensated sums.")
    root = lower(call, method, device)[1]
    _check_size(call, root)

    def bound(operands: Sequence[Array]) -> Bounds:
        assert root.format is not None
        result = evaluate(root, list(map(as_extent, operands)), root.format, order)
        result = converted(result, root.format, call.out_format)
        shape = operands[0].shape if call.op.is_elementwise else call.shape
        lo, hi = (np.broadcast_to(end, shape).ravel() for end in result[:2])
        if lo.dtype.kind != "f":
            return Bounds(lo, hi)
        return Bounds(np.where(np.isnan(lo), -np.inf, lo), np.where(np.isnan(hi), np.inf, hi))

    return bound


def _check_size(call: Call, root: Step) -> None:
    largest = max(in_order(root), key=lambda each: each.size)
    if largest.size > max(MOST_ELEMENTS, *(each.size for each in call.inputs)):
        raise Unsupported(
            f"A step of shape {largest.shape} is over a bound's limit of 2^24 elements; "
            "bound a few rows at a time."
        )
    if (terms := count_terms(root)) > MOST_TERMS:
        raise Unsupported(
            f"This bound would combine {terms:,} terms, and the limit is 2^28; "
            "bound a few rows at a time."
        )


WGSL = Contract("wgsl", VERSION, SOURCES, _prepare, depends_on_kernel=True)
