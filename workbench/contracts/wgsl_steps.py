"""A formula interpreted on intervals: all that a conformant GPU may return, step by step."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from workbench.contracts.intervals import Interval, enclose, hull, only_where, spanning, within_ulps
from workbench.contracts.ranges import RANGES, square
from workbench.contracts.wgsl_table import Accuracy, Sizes, accuracy_table
from workbench.exceptions import BadInput
from workbench.formats import FLOAT16, FLOAT32, Array, FloatFormat, Format, IntegerFormat, store
from workbench.formulas import LEAVES, Step, fold, input_at
from workbench.formulas.restriction import rows_of
from workbench.formulas.shapes import as_rows, from_rows
from workbench.formulas.steps import OF_NO_TERMS
from workbench.formulas.views import VIEWS
from workbench.numerics.products import as_matrix
from workbench.ops import Order, built_in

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
_PAIRWISE, _MOST_TERMS = Order(), 2**16
_Join = Callable[[Interval, Interval], Interval]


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
    root: Step, inputs: Sequence[Interval], usual: Format, order: Order = _PAIRWISE
) -> Interval:
    """A step is in its own format, or else in the usual one."""

    def visit(step: Step, operands: Sequence[Interval]) -> Interval:
        compute = step.format or usual
        if step.name == "input":
            return inputs[step.attrs["position"]]
        if step.name in LEAVES:
            value = compute.widen(store(step.attrs.get("value", step.attrs.get("values")), compute))
            return spanning(
                value if np.isfinite(value).all() else np.where(np.isinf(value), np.nan, value)
            )
        if step.name in _STRUCTURAL:
            return _STRUCTURAL[step.name](*operands)
        if step.name in ("convert", "cast"):
            return converted(operands[0], step.operands[0].format or usual, compute)
        if not step.is_elementwise:
            return _shaped(step, list(map(_spread, operands, step.operands)), order)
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
    function = built_in(name, len(operands)).integer
    assert function is not None
    value = compute.widen(np.asarray(function(*(x.lo for x in operands))).astype(compute.dtype))
    return Interval(value, value)


def converted(x: Interval, source: Format, target: Format) -> Interval:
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


def _each_end(function: Callable[..., Array], *operands: Interval) -> Interval:
    return Interval(function(*(x.lo for x in operands)), function(*(x.hi for x in operands)))


def _spread(x: Interval, step: Step) -> Interval:
    return _each_end(lambda end: np.broadcast_to(end, step.shape), x)


def _shaped(step: Step, operands: Sequence[Interval], order: Order) -> Interval:
    if step.name in VIEWS:
        return _each_end(partial(VIEWS[step.name], **step.attrs), *operands)
    assert step.format is not None
    source, total = step.operands[0].format or step.format, step.format

    def join(a: Interval, b: Interval) -> Interval:
        return evaluate(step.attrs["joined"], [a, b], total)

    def totals(terms: Interval) -> Interval:
        if not terms.lo.shape[1] and step.name != "scan":
            if not math.isfinite(value := OF_NO_TERMS.get(step.attrs["combine"], math.nan)):
                raise BadInput(f"{step.attrs['combine']} of no terms has no value.")
            return spanning(np.full((len(terms.lo), 1), value, total.wide_dtype))
        return (_scan if step.name == "scan" else _reduce)(
            join, converted(terms, source, total), order
        )

    if step.name != "contract":
        found = totals(_each_end(partial(as_rows, axes=step.attrs["axes"]), operands[0]))
        return _each_end(partial(from_rows, axes=step.attrs["axes"], shape=step.shape), found)
    pairs = rows_of(np.arange(step.size), *(each.shape for each in step.operands))
    rows, columns = (_each_end(as_matrix, each) for each in operands)
    most, parts = max(_MOST_TERMS // max(rows.lo.shape[1], 1), 1), []
    for start in range(0, max(step.size, 1), most):
        a, b = (each[start : start + most] for each in pairs)
        factors = [Interval(x.lo[at], x.hi[at]) for x, at in ((rows, a), (columns, b))]
        parts.append(totals(evaluate(input_at(0) * input_at(1), factors, source)))
    return _each_end(lambda *ends: np.concatenate(ends).reshape(step.shape), *parts)


def _columns(x: Interval, which: slice | Array) -> Interval:
    return Interval(x.lo[:, which], x.hi[:, which])


def _side_by_side(parts: Iterable[Interval]) -> Interval:
    return _each_end(lambda *ends: np.hstack(ends), *parts)


def _runs(terms: Interval, length: int) -> Iterator[Interval]:
    return (_columns(terms, slice(n, n + length)) for n in range(0, terms.lo.shape[1], length))


def _reduce(join: _Join, terms: Interval, order: Order) -> Interval:
    """One column, from the columns of `terms` combined in the kernel's order."""
    if order.name == "blocked":
        terms = _side_by_side(reduce(join, _runs(x, 1)) for x in _runs(terms, order.block))
    if order.name != "pairwise":
        return reduce(join, _runs(terms, 1))
    while paired := terms.lo.shape[1] // 2 * 2:
        joined = join(*(_columns(terms, slice(first, paired, 2)) for first in (0, 1)))
        terms = _side_by_side([joined, _columns(terms, slice(paired, None))])
    return terms


def _scan(join: _Join, terms: Interval, order: Order) -> Interval:
    """Each column is what `_reduce` gives for the columns up to it."""
    if (length := terms.lo.shape[1]) < 2:
        return terms
    if order.name == "serial":
        return _side_by_side(accumulate(_runs(terms, 1), join))
    if order.name == "pairwise":
        runs = [_scan(join, x, order) for x in _runs(terms, 1 << (length - 1).bit_length() - 1)]
    else:
        runs = [_scan(join, x, Order("serial")) for x in _runs(terms, order.block)]
    return _side_by_side(accumulate(runs, lambda x, y: join(_columns(x, slice(-1, None)), y)))
