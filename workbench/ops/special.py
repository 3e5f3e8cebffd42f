"""Special values: the inputs at which an op's value is fixed by rule, not computed."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from workbench.formats import Array


class Rule(NamedTuple):
    """Where `where` holds, and no earlier rule does, the exact value is `head + tail`."""

    where: Array
    head: Array | float
    tail: Array | float = 0.0  # only for multiples of pi, which no float64 holds


Special = Callable[..., list[Rule]]


def no_rules(*_: object) -> list[Rule]:
    return []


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
