"""Single values of an elementwise op to many digits, and its condition number."""

import math
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from workbench.exceptions import Unsupported
from workbench.formats import Array, IntegerFormat
from workbench.numerics.intervals import Interval, Value, exact_value
from workbench.numerics.rationals import Ratio
from workbench.ops import Call
from workbench.references.in_intervals import InIntervals

# A central difference over this share of the input. It stays tiny beside a period of sin too.
_STEP_BITS = 100
_NEGLIGIBLE, _FAR = mpq(1, 2**500), 2**30_000


def value_at(call: Call, point: Sequence[Value], precision: int) -> Ratio | float:
    """From the last rung at one precision. A float is a zero, an infinity, or NaN if not known."""
    inputs = [np.array([each], object) for each in point]
    with np.errstate(all="ignore"):
        rung = InIntervals(precision)
        value = rung.lifted(rung.evaluate(call.graph, inputs)).item()
    if isinstance(value, Interval):
        low, high = value.inner_ratios()
        # A wide interval has no digits to give, unless it is outside every format.
        is_narrow = (high - low) * 2 ** (precision // 2) < max(abs(low), _NEGLIGIBLE)
        is_far = low * high > 0 and min(abs(low), abs(high)) > _FAR
        return (low + high) / 2 if is_narrow or is_far else math.nan
    return math.nan if value is None else value


def condition_number(call: Call, operands: Sequence[Array]) -> Array:
    """The sum over the inputs of `|x f'(x) / f(x)|`, for each row.

    It is inf at a zero or pole of the op away from 0, and NaN where it has no meaning: at an input
    that is not finite, outside the op's domain, and where the op is flat at zero.
    """
    if not call.op.is_elementwise or isinstance(call.out_format, IntegerFormat):
        raise Unsupported("Only an elementwise op on floats has a condition number here.")
    with np.errstate(all="ignore"):
        rows = np.stack([np.asarray(x).astype(np.float64) for x in operands], axis=1)
    return np.array([_at(call, row.tolist()) for row in rows], np.float64)


def _at(call: Call, inputs: list[float]) -> float:
    if not all(map(math.isfinite, inputs)):
        return math.nan
    exponents = [math.frexp(x)[1] for x in inputs]
    step_bits = _STEP_BITS + max(0, *exponents)
    # A slope must show beside the value down to the smallest float64.
    precision = 1100 + 2 * step_bits + 2 * max(map(abs, exponents))
    point, step = list(map(exact_value, inputs)), mpq(1, 2**step_bits)

    def at(position: int, factor: Ratio) -> Ratio | float:
        moved = [x * factor if n == position else x for n, x in enumerate(point)]
        value = value_at(call, moved, precision)
        return mpq(0) if value == 0 else value

    if isinstance(value := at(-1, mpq(1)), float):
        return math.inf if math.isinf(value) and any(inputs) else math.nan
    if not mpq(1, _FAR) < abs(value) < _FAR and value:  # past what a rational follows
        return math.nan
    change = mpq(0)
    for position in np.flatnonzero(inputs).tolist():
        above, below = at(position, 1 + step), at(position, 1 - step)
        undefined = [isinstance(each, float) for each in (above, below)]
        if any(undefined) and not all(undefined):  # the end of a domain
            return math.inf
        if not any(undefined):  # as the exponent of a negative base is
            change += abs(above - below) / (2 * step)
    if value == 0:
        return math.inf if change else math.nan
    return float(min(change / abs(value), mpq(2**1023)))
