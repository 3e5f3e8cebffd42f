"""The contract `webnn`: the tolerances of WebNN's conformance tests, around the reference."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.contracts.records import Bounder, Bounds, Contract
from workbench.exceptions import Unsupported
from workbench.formats import FLOAT16, FLOAT32, Array, FloatFormat, IntegerFormat
from workbench.formulas import ACCUMULATING, in_order
from workbench.ops import Call, Method
from workbench.references import find_reference

VERSION = "2025-03, with later shared budgets"
SOURCES = (
    f"web-platform-tests, {VERSION}: webnn/conformance_tests in BruceDai/wpt 0556bbc4, "
    "and an undated copy of webnn/resources/utils.js in servo/servo",
)


class Steps(NamedTuple):
    """WebNN's ULP: a distance between bit patterns."""

    float32: int
    float16: int
    per_term: int = 0  # further steps for each term of a reduction


class Absolute(NamedTuple):
    float32: float
    float16: float


def _each(names: str, tolerance: Steps | Absolute) -> dict[str, Steps | Absolute]:
    return dict.fromkeys(names.split(), tolerance)


TOLERANCES: Mapping[str, Steps | Absolute] = {
    **_each("abs neg sign ceil floor clamp relu identity", Steps(0, 0)),
    **_each("min max reduce_min reduce_max", Steps(0, 0)),
    **_each("add sub mul sqrt prelu cast", Steps(1, 1)),
    **_each("div reciprocal hard_sigmoid linear", Steps(2, 2)),
    **_each("elu gelu softplus", Steps(18, 18)),
    **_each("sin cos tan erf", Absolute(2**-10, 2**-9)),
    "log": Absolute(2**-10, 2**-10),
    "tanh": Steps(16, 16),
    "exp": Steps(32, 1),
    "pow": Steps(32, 2),
    "sigmoid": Steps(34, 10),
    "leaky_relu": Steps(1, 2),
    "softsign": Steps(3, 3),
    "hard_swish": Steps(4, 4),
    **_each("reduce_sum reduce_l1 reduce_product", Steps(0, 0, per_term=1)),
    "reduce_mean": Steps(2, 2, per_term=1),
    "reduce_log_sum": Steps(18, 18, per_term=1),
    "reduce_sum_square": Steps(0, 0, per_term=2),
    "reduce_l2": Steps(2, 2, per_term=2),
    "reduce_log_sum_exp": Steps(18, 18, per_term=2),
    "cumulative_sum": Steps(-1, -1, per_term=1),
    "softmax": Steps(3, 3, per_term=3),
    **_each("matmul gemm conv conv_transpose", Steps(0, 0, per_term=2)),
    **_each("max_pool global_max_pool", Steps(0, 0)),
    **_each("average_pool global_average_pool lp_pool global_lp_pool", Steps(2, 2, per_term=1)),
    "resize": Steps(84, 10),
    "batch_normalization": Steps(6, 6),
    "layer_normalization": Steps(14, 14),
    "instance_normalization": Steps(840, 8400),
    **_each("quantize_linear dequantize_linear", Steps(1, 1)),
    **_each("equal not_equal less less_equal greater greater_equal where", Steps(0, 0)),
    **_each("logical_and logical_or logical_xor logical_not", Steps(0, 0)),
}


def _prepare(call: Call, _: Method) -> Bounder:
    target = call.out_format
    if isinstance(target, FloatFormat) and target not in (FLOAT32, FLOAT16):
        raise Unsupported(f"WebNN has no {target}, so it sets no bound.")
    tolerance = Steps(0, 0) if call.only_moves else TOLERANCES.get(call.op.name)
    if call.attrs.get("p", 2) != 2 or call.attrs.get("mode") == "cubic":  # WebNN has neither
        tolerance = None

    def bound(operands: Sequence[Array]) -> Bounds:
        if tolerance is None:
            count = len(operands[0]) if call.op.is_elementwise else math.prod(call.shape)
            return Bounds(np.full(count, -np.inf), np.full(count, np.inf))
        reference = find_reference(call, operands)
        wide = target.widen(reference)
        if isinstance(target, IntegerFormat):
            steps = int(call.op.name == "quantize_linear")
            return Bounds(wide - steps, wide + steps)
        amount = tolerance.float32 if target == FLOAT32 else tolerance.float16
        if isinstance(tolerance, Absolute):
            return Bounds(wide - amount, wide + amount)
        steps = int(amount) + _more_steps(call, tolerance)
        return _steps_around(reference, max(steps, 0), target)

    return bound


def _more_steps(call: Call, tolerance: Steps) -> int:
    if not tolerance.per_term:
        return 0
    if call.op.name in ("conv", "conv_transpose"):  # an output channel's weights, but not its bias
        channels = call.shape[-1 if call.attrs["layout"] == "nhwc" else 1]
        return tolerance.per_term * math.prod(call.shapes[1]) // max(channels, 1)
    total = next(each for each in in_order(call.graph) if each.name in ACCUMULATING)
    terms = math.prod(total.operands[0].shape[axis] for axis in total.attrs.get("axes", [-1]))
    alpha, beta = (call.attrs.get(name, 1) for name in ("alpha", "beta"))
    addend = call.op.arity == 3 and beta != 0  # of gemm, which gets a step for each rounding
    return tolerance.per_term * terms + (alpha != 1) + addend * (1 + (beta != 1))


def _steps_around(reference: Array, steps: int, target: FloatFormat) -> Bounds:
    infinity = int(np.array(np.inf, target.dtype).view(target.unsigned))
    size = np.abs(reference).view(target.unsigned).astype(np.int64)
    # float16 patterns are subtracted as they are, which puts the other sign far away.
    inner = np.clip(size - steps, 0 if target == FLOAT16 else -infinity, infinity)
    outer = np.minimum(size + steps, infinity)
    sign = np.where(np.isnan(reference), np.nan, np.where(np.signbit(reference), -1.0, 1.0))
    ends = [
        sign * np.sign(end) * target.widen(np.abs(end).astype(target.unsigned).view(target.dtype))
        for end in (inner, outer)
    ]
    return Bounds(np.minimum(*ends), np.maximum(*ends))


WEBNN = Contract("webnn", VERSION, SOURCES, _prepare, depends_on_kernel=False)
