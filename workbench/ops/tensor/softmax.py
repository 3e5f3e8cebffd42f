"""Ops on a sum of exponentials. Taking the largest term off first changes no exact value."""

from workbench.formulas import Namespace, Step
from workbench.formulas.shapes import Axes
from workbench.ops.attributes import Attribute, read_integer
from workbench.ops.record import tensor_op
from workbench.ops.tensor.reductions import reduction

_ALONG_AXIS = {"axis": Attribute(-1, read_integer, aliases=("dim",))}


def softmax(xp: Namespace, x: Step, axis: int) -> Step:
    weights = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def log_softmax(xp: Namespace, x: Step, axis: int) -> Step:
    """The largest term's 1 is taken out of the sum, or the others could vanish beside it."""
    weights = xp.exp(shifted := x - xp.max(x, axis=axis, keepdims=True))
    ones = xp.select(weights > 0.9, 1, 0)
    rest, count = (xp.sum(each, axis=axis, keepdims=True) for each in (weights - ones, ones))
    return shifted - xp.log1p(rest + (count - 1))


def _log_softmax_formula(xp: Namespace, x: Step, axis: int) -> Step:
    shifted = x - xp.max(x, axis=axis, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def log_sum_exp(xp: Namespace, x: Step, axes: Axes) -> Step:
    peak = xp.max(x, axis=axes, keepdims=True)
    shift = xp.select(xp.isfinite(peak), peak, 0)  # or an infinity would cancel itself
    return shift + xp.log(xp.sum(xp.exp(x - shift), axis=axes, keepdims=True))


OPS = (
    tensor_op("softmax", softmax, attributes=_ALONG_AXIS),
    tensor_op(
        "log_softmax",
        log_softmax,
        formula=_log_softmax_formula,
        magnitude=lambda xp, value, x: abs(value),  # both of its terms are negative
        attributes=_ALONG_AXIS,
    ),
    reduction("reduce_log_sum_exp", log_sum_exp, "logsumexp"),
)
