"""How much error rounding can explain. Any more is a fault."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.backends import Method, prepare_runners
from workbench.backends.orders import ORDERS
from workbench.contracts import prepare_bounds
from workbench.exceptions import BadInput
from workbench.fixtures.rules import difference_but_nan
from workbench.formats import Array, FloatFormat
from workbench.metrics import Event, Truth
from workbench.ops import Accumulating, Call, Layout
from workbench.references import find_tensor_truth, find_truth

ULPS, ULPS_UNDER_16_BITS, TIMES_OUR_KERNELS = 4, 1, 2

Execute = Callable[[Call, Layout], Array]


def abs_errors(values: Array, truth: Truth, call: Call) -> Array:
    """Of widened values, from the exact ones. Infinite for a wrong NaN or infinity."""
    gaps = difference_but_nan(values, truth.reference, call.out_format)
    with np.errstate(invalid="ignore"):
        residuals = np.where(np.isfinite(truth.reference), truth.residual * truth.ulp, 0)
    return np.abs(np.where(values > truth.reference, gaps - residuals, gaps + residuals))


class _OwnRun(NamedTuple):
    values: Array
    ceiling: float  # an error above this share of its magnitude is a stall or an overflow
    share: float = 0.0  # the largest error, against its element's magnitude
    largest: float = 0.0  # and in itself


class Rounding:
    """For one output, which `run(execute)` computes by `calls`; `call` and `data` are the last."""

    def __init__(
        self, calls: Sequence[Call], call: Call, data: Layout, run: Callable[[Execute], Array]
    ) -> None:
        self._call, self._data, self._run, self._is_one_step = call, data, run, len(calls) == 1
        self._accumulates = any(isinstance(each.op.kind, Accumulating) for each in calls)
        self._own_runs: dict[str, _OwnRun | None] = {}

    def limits(
        self,
        rows: slice,
        inputs: Sequence[Array],
        truth: Truth,
        errors: Array,
        on_gpu: Array | bool,
    ) -> Array:
        """The error that rounding explains. Each source is asked only while `errors` need more."""
        ulps = ULPS if self._call.out_format.bits >= 16 else ULPS_UNDER_16_BITS
        limits = np.where(np.isfinite(truth.reference), ulps * truth.ulp, 0.0)
        wider = self._wider_limits(rows, inputs, truth, on_gpu)
        errors = _finite(errors)
        with np.errstate(all="ignore"):
            while (errors > limits).any() and (more := next(wider, None)) is not None:
                limits = np.maximum(limits, _finite(more))
        return limits

    def _wider_limits(
        self, rows: slice, inputs: Sequence[Array], truth: Truth, on_gpu: Array | bool
    ) -> Iterator[Array]:
        call = self._call
        if self._is_one_step and np.any(on_gpu):
            # The op's own bound, since that of a wrong formula would enclose its wrong results.
            with suppress(BadInput):
                ends = prepare_bounds("wgsl", call)(inputs)
                yield np.maximum(*(abs_errors(end, truth, call) for end in ends)) * on_gpu
        for order in ORDERS if self._accumulates else ORDERS[:1]:
            if order not in self._own_runs:
                self._own_runs[order] = self._own_run(order)
            if (own := self._own_runs[order]) is None:
                continue
            errors = abs_errors(call.out_format.widen(own.values[rows]), truth, call)
            if self._accumulates:
                # Whether an order is lucky on one element is chance, so the elements are pooled.
                magnitudes = self._whole[1][rows]
                errors = np.where(errors <= own.ceiling * magnitudes, errors, 0)
                errors = np.maximum(errors, np.minimum(own.share * magnitudes, own.largest))
            yield TIMES_OUR_KERNELS * errors

    def _own_run(self, order: str) -> _OwnRun | None:
        events = [Event.none]

        def execute(call: Call, data: Layout) -> Array:
            method = Method(order=order if isinstance(call.op.kind, Accumulating) else None)
            values, codes = prepare_runners(call, "numpy", None, method)[0].outcome(data)
            events.append(Event.none if codes is None else Event(codes.max(initial=0)))
            return values

        try:
            values, target = self._run(execute), self._call.out_format
        except BadInput:  # no such kernel, as for a compensated product
            return None
        if not (self._accumulates and isinstance(target, FloatFormat)):
            return _OwnRun(values, np.inf)
        truth, magnitudes = self._whole
        errors = abs_errors(target.widen(values), truth, self._call)
        shares, half_the_digits = errors / magnitudes, 2 ** (-target.precision / 2)
        is_usual = shares <= half_the_digits
        pooled = (each[is_usual].max(initial=0) for each in (shares, errors))
        return _OwnRun(values, half_the_digits if max(events) else np.inf, *pooled)

    @cached_property
    def _whole(self) -> tuple[Truth, Array]:
        """The truth of every element, and the sum of its terms' magnitudes."""
        call, operands = self._call, self._data.operands
        if isinstance(call.op.kind, Accumulating):
            truth, magnitudes = find_tensor_truth(call, operands)
        else:
            inputs = [each.widen(x) for each, x in zip(call.formats, operands, strict=False)]
            truth = find_truth(call, inputs)
            magnitudes = np.abs(truth.exact)
        return truth, np.maximum(magnitudes, getattr(call.out_format, "smallest_normal", 1))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
