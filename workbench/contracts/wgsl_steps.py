"""A formula interpreted on intervals: all that a conformant GPU may return, step by step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from workbench.contracts.intervals import Interval, enclose, hull, only_where, spanning, within_ulps
from workbench.contracts.ranges import RANGES, square
from workbench.contracts.wgsl_table import Accuracy, Sizes, accuracy_table
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array, FloatFormat, Format, IntegerFormat, store
from workbench.formulas import Expression, fold, input_at
from workbench.ops import find_op

# A condition is an interval of booleans: whether it must hold, and whether it may. Comparisons
# with NaN are false, so one with an unbounded operand may go either way.
_COMPARISONS: Mapping[str, Callable[[Interval, Interval], Interval]] = {
    "less": lambda x, y: Interval(x.hi < y.lo, ~(x.lo >= y.hi)),
    "less_equal": lambda x, y: Interval(x.hi <= y.lo, ~(x.lo > y.hi)),
    "equal": lambda x, y: Interval(
        (x.lo == y.hi) & (x.hi == y.lo), ~((x.hi < y.lo) | (y.hi < x.lo))
    ),
    "not_equal": lambda x, y: _not(_COMPARISONS["equal"](x, y)),
}
_EMPTY_REDUCTION = {"add": 0, "mul": 1}


def _not(condition: Interval) -> Interval:
    return Interval(~condition.hi, ~condition.lo)


def _select(condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    def picked(where: Array) -> Interval:
        ends = zip(if_true[:2], if_false[:2], strict=True)
        lo, hi = (np.where(where, *pair) for pair in ends)
        return Interval(lo, hi, if_true.is_enclosed and if_false.is_enclosed)

    return hull(picked(condition.lo), picked(condition.hi))


# These pass values on untouched, so they neither round nor flush.
_STRUCTURAL: Mapping[str, Callable[..., Interval]] = {
    "select": _select,
    "either": hull,
    "logical_not": _not,
    "logical_and": lambda a, b: Interval(a.lo & b.lo, a.hi & b.hi),
    "logical_or": lambda a, b: Interval(a.lo | b.lo, a.hi | b.hi),
}


def evaluate(
    root: Expression, inputs: Sequence[Interval], compute: Format, order: str = "pairwise"
) -> Interval:
    def visit(step: Expression, operands: Sequence[Interval]) -> Interval:
        if step.name == "input":
            return inputs[step.value]
        if step.name == "constant":
            value = compute.widen(store(step.value, compute))
            value = value if np.isfinite(value) else np.array(np.nan)
            return Interval(value, value)
        if step.name in _STRUCTURAL:
            return _STRUCTURAL[step.name](*operands)
        if step.name == "reduce":
            return _reduce(step.value, operands[0], compute, order)
        if not operands or step.value is not None:
            raise Unsupported(f"No bound is derived for a formula that uses {step.name}.")
        if isinstance(compute, FloatFormat):
            operands = [enclose(each, compute) for each in operands]
        if step.name in _COMPARISONS:
            return _COMPARISONS[step.name](*operands)
        if isinstance(compute, IntegerFormat):
            return _integer_step(step.name, operands, compute)
        if step.name == "mul" and step.operands[0] is step.operands[1]:
            return enclose(square(operands[0]), compute)
        accuracy = accuracy_table(compute)[step.name]
        result = hull(*_allowances(step.name, accuracy, operands, compute))
        for operand, sizes in zip(operands, accuracy.domain, strict=False):
            result = only_where(_is_inside(operand, sizes), result)
        return result

    return fold(root, visit)


def _allowances(
    name: str, accuracy: Accuracy, operands: Sequence[Interval], compute: FloatFormat
) -> Iterator[Interval]:
    if accuracy.inherited is not None:
        expression = accuracy.inherited(*map(input_at, range(len(operands))))
        yield evaluate(expression, operands, compute)
    if name not in RANGES:
        return
    x, exact = operands[0], RANGES[name](*operands)
    if accuracy.rounded_to is not None:
        yield enclose(exact, accuracy.rounded_to)
    if accuracy.either_subnormal:
        yield _either_subnormal(exact, *operands, compute=compute)
    if accuracy.absolute_on is not None:
        low, high = accuracy.absolute_on
        part = RANGES[name](Interval(np.maximum(x.lo, low), np.minimum(x.hi, high)))
        all_or_some = Interval((low <= x.lo) & (x.hi <= high), (low <= x.hi) & (x.lo <= high))
        outside = within_ulps(exact, compute, accuracy.ulps, accuracy.ulps)
        yield _select(all_or_some, enclose(part, compute, accuracy.absolute), outside)
    elif accuracy.absolute:
        yield enclose(exact, compute, accuracy.absolute)
    elif accuracy.ulps_per_unit:  # these functions rise, so x's ends give the result's
        at_lo, at_hi = (accuracy.ulps + accuracy.ulps_per_unit * np.abs(end) for end in x[:2])
        yield within_ulps(exact, compute, at_lo, at_hi)
    elif accuracy.ulps:
        yield within_ulps(exact, compute, accuracy.ulps, accuracy.ulps)


def _either_subnormal(exact: Interval, *operands: Interval, compute: FloatFormat) -> Interval:
    limit = compute.smallest_normal - compute.smallest_subnormal
    x, y = operands
    both = (np.maximum(x.lo, y.lo) <= limit) & (np.minimum(x.hi, y.hi) >= -limit)
    lo, hi = (np.clip(end, -limit, limit) for end in hull(x, y)[:2])
    return enclose(_select(Interval(both, both), Interval(lo, hi), exact), compute)


def _is_inside(x: Interval, sizes: Sizes) -> Array:
    least, most, _ = RANGES["abs"](x)
    return (sizes.least <= least) & (most <= sizes.most)


def _integer_step(name: str, operands: Sequence[Interval], compute: IntegerFormat) -> Interval:
    """Integer arithmetic is exact, and wraps."""
    function = find_op(name, len(operands)).integer
    assert function is not None
    value = compute.widen(np.asarray(function(*(x.lo for x in operands))).astype(compute.dtype))
    return Interval(value, value)


def _reduce(name: str, terms: Interval, compute: Format, order: str) -> Interval:
    """One column, from the columns of `terms` combined in the kernel's order."""
    combine = partial(evaluate, Expression(name, (input_at(0), input_at(1))), compute=compute)

    def columns(source: Interval, *which: int | None) -> Interval:
        return Interval(source.lo[:, slice(*which)], source.hi[:, slice(*which)])

    rows, count = terms.lo.shape
    if count == 0:
        if name not in _EMPTY_REDUCTION:
            raise BadInput(f"{name} of no terms has no value.")
        return spanning(np.full((rows, 1), _EMPTY_REDUCTION[name], compute.wide_dtype))
    if order == "serial":
        total = columns(terms, 1)
        for n in range(1, count):
            total = combine([total, columns(terms, n, n + 1)])
        return total
    while paired := terms.lo.shape[1] // 2 * 2:
        joined = combine([columns(terms, first, paired, 2) for first in (0, 1)])
        left_over = columns(terms, paired, None)
        terms = Interval(np.hstack([joined.lo, left_over.lo]), np.hstack([joined.hi, left_over.hi]))
    return terms
