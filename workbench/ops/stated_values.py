"""What a user states of a registered elementwise op: its domain, special values and screen."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT64, Array, store
from workbench.ops.record import Op
from workbench.ops.special import Rule, is_edge, nan_rule, ruled


def with_stated_values(
    op: Op, domain: Any, special: Mapping[Any, float], screen: Callable[..., Array] | None
) -> Op:
    name, arity = op.name, op.arity
    if not op.is_elementwise:
        raise BadInput(
            f"domain=, special= and screen= are for elementwise ops, and {name} is not one."
        )
    if not isinstance(special, Mapping):
        raise BadInput(
            f"special= maps inputs to values, as {{0: 1}} does, and {special!r} does not."
        )
    if screen is not None and not callable(screen):
        raise BadInput(f"screen= takes a function of float64 arrays, not {screen!r}.")
    ranges = store((-math.inf, math.inf) if domain is None else domain, FLOAT64)
    if ranges.shape not in [(2,), (arity, 2)] or not (ranges[..., 0] <= ranges[..., 1]).all():
        raise BadInput(f"domain= takes (low, high), or one such range per input, not {domain!r}.")
    points = [(store(at, FLOAT64).ravel(), store(special[at], FLOAT64).item()) for at in special]
    if any(len(at) != arity for at, _ in points):
        raise BadInput(f"Each key of special= must hold the op's {arity} input(s).")
    passes_nan = op.definition is None

    def rules(*arguments: Array) -> list[Rule]:
        columns, found = np.stack(arguments[:arity], axis=-1), []
        for at, value in points:  # 0 stands for both zeros, and -0.0 for itself
            is_there = (columns == at) & (np.signbit(columns) | ~np.signbit(at))
            found.append(Rule(np.asarray(is_there.all(axis=-1)), value))
        found += [nan_rule(*arguments[:arity])] * passes_nan
        is_outside = (columns < ranges[..., 0]) | (columns > ranges[..., 1])
        return [*found, Rule(np.asarray(is_outside.any(axis=-1)), np.nan)]

    def screened(*arguments: Array) -> Array:
        assert screen is not None
        inputs, values = arguments[:arity], np.asarray(screen(*arguments))
        if values.dtype != np.float64 or values.shape != inputs[0].shape:
            raise BadInput(f"The screen of {name} must return a float64 array like its inputs.")
        # NaN leaves a row in doubt.
        is_ruled = ruled(rules(*inputs), len(values))[0]
        return np.where(is_edge(values, *inputs) | is_ruled, np.nan, values)

    return replace(op, special=rules, screen=screened if screen else None)
