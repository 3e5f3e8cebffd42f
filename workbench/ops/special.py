"""Special values: the inputs at which an op's value is fixed by rule, not computed."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from workbench.formats import Array


class Rule(NamedTuple):
    """Where `where` holds, and no earlier rule does, the exact value is `value`."""

    where: Array
    value: Array | float
    needs_floats: bool = False  # it compares inputs, so nearby floats cannot stand in for them


Special = Callable[..., list[Rule]]


def ruled(
    rules: Sequence[Rule], count: int, are_floats: Array | bool = True
) -> tuple[Array, Array]:
    """Where any rule applies, and the values there."""
    applies, values = np.zeros(count, bool), np.zeros(count)
    for rule in reversed(rules):
        if np.any(where := rule.where & are_floats if rule.needs_floats else rule.where):
            applies |= where
            np.copyto(values, rule.value, where=where)
    return applies, values


def nan_rule(*inputs: Array | float) -> Rule:
    return Rule(reduce(np.logical_or, map(np.isnan, inputs)), np.nan)


def is_edge(*inputs: Array | float) -> Array:
    """Where any input is a zero, an infinity or NaN."""
    return reduce(np.logical_or, (~np.isfinite(each) | (each == 0) for each in inputs))


def as_ieee(function: Callable[..., Array]) -> Special:
    """Zeros, infinities and NaN go through a basic float64 operation, which is exact on them."""
    return lambda *inputs: [Rule(is_edge(*inputs), function(*inputs))]


def values_at(
    points: Mapping[float, float],
    *,
    keeps_zero: bool = False,
    domain: tuple[float, float] = (-np.inf, np.inf),
) -> Special:
    """A unary op's values at single points, NaN outside its domain, and maybe f(±0) = ±0."""

    def special(x: Array) -> list[Rule]:
        outside = ~((domain[0] <= x) & (x <= domain[1]))
        zeros = [Rule(x == 0, x)] if keeps_zero else []
        return [Rule(outside, np.nan), *zeros, *(Rule(x == at, points[at]) for at in points)]

    return special
