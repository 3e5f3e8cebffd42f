"""Rounding to an integer format by a policy: on arrays for references, and as a formula's steps."""

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array, IntegerFormat
from workbench.formulas import Namespace, Operand, Step, as_step, make_step, xp
from workbench.formulas.shapes import common_shape
from workbench.numerics.error_free import compiled
from workbench.ops.attributes import choice
from workbench.ops.record import Op

ROUNDINGS = ("nearest_even", "toward_zero", "nearest_away", "nearest_up")
ROUNDING = choice(
    ROUNDINGS, to_nearest_even="nearest_even", to_zero="toward_zero", to_nearest_up="nearest_up"
)


def round_to_integers(
    values: Array, zero_points: Array, target: IntegerFormat, rounding: str, wraps: bool
) -> tuple[Array, Array]:
    """Round, add the zero point, and wrap or saturate. Also gives exact minus reference."""
    if np.any((zero_points < target.lowest) | (zero_points > target.largest)):
        raise BadInput(f"A zero point is outside the range of {target}.")
    limits = float(target.lowest), float(target.largest)
    return _round(values, zero_points.astype(np.float64), ROUNDINGS.index(rounding), *limits, wraps)


@compiled
def _round(
    values: Array, zeros: Array, policy: int, lowest: float, largest: float, wraps: bool
) -> tuple[Array, Array]:
    references, residuals = np.empty(len(values), np.int64), np.empty(len(values))
    mask = np.int64(largest - lowest)
    for i in range(len(values)):
        value, zero = (0.0, 0.0) if np.isnan(values[i]) else (values[i], zeros[i])
        value = value if wraps else min(max(value, lowest - zero), largest - zero)
        whole = np.trunc(value) if policy == 1 else np.rint(value)
        if policy > 1 and abs(value - whole) == 0.5:
            whole = value + (0.5 if policy == 3 or value > 0 else -0.5)
        references[i] = (np.int64(whole + zero - lowest) & mask) + np.int64(lowest)
        residuals[i] = value - whole
    return references, residuals


def rounded_float(value: Step, rounding: str) -> Step:
    """Adding 0.5 and rounding down would itself round, so ties are found by comparison."""
    if rounding == "nearest_even":
        return xp.round(value)
    if rounding == "nearest_up":
        below = xp.floor(value)
        return xp.select(value - below >= 0.5, below + 1, below)
    whole = xp.trunc(value)
    if rounding == "toward_zero":
        return whole
    return xp.select(abs(value - whole) >= 0.5, whole + xp.sign(value), whole)


def rounded_quotient(value: Step, divisor: int, rounding: str) -> Step:
    """The same in integer arithmetic, for a divisor that is a power of two."""
    if divisor == 1:
        return value
    whole = value / divisor
    if rounding == "toward_zero":
        return whole
    rest, half = abs(value - whole * divisor), divisor // 2
    tie_goes_out = {
        "nearest_even": whole / 2 * 2 != whole,
        "nearest_away": value != 0,
        "nearest_up": value > 0,
    }[rounding]
    return xp.select((rest > half) | ((rest == half) & tie_goes_out), whole + xp.sign(value), whole)


def saturated(whole: Step, target: IntegerFormat) -> Step:
    return xp.min(xp.max(whole, target.lowest), target.largest)


def wrapped_float(whole: Step, target: IntegerFormat) -> Step:
    modulus = 2**target.bits
    rest = whole - xp.trunc(whole * (1 / modulus)) * modulus
    inside = xp.select(rest < target.lowest, rest + modulus, rest)
    return xp.select(rest >= target.largest + 1, rest - modulus, inside)


def _unwrapped(
    xp: Namespace, value: Step, zero: Step, rounding: str, wraps: bool, out_format: IntegerFormat
) -> Step:
    whole = rounded_float(value, rounding)
    whole = whole if zero is as_step(0) else whole + zero
    return wrapped_float(whole, out_format) if wraps else saturated(whole, out_format)


# As the last step of a definition, its rounding is the output's, and counts as error.
TO_INTEGER = Op(
    "to_integer",
    lambda xp, value, zero, rounding, wraps, out_format: xp.select(
        xp.isnan(value), 0, _unwrapped(xp, value, zero, rounding, wraps, out_format)
    ),
    formula=_unwrapped,
    arity=2,
)


def to_integer(
    value: Step, zero: Operand, target: IntegerFormat, rounding: str, *, wraps: bool = False
) -> Step:
    """Round, add the zero point, and saturate or wrap. NaN gives 0."""
    operands, attrs = (value, as_step(zero)), {"rounding": rounding, "wraps": wraps}
    shape = common_shape(*(each.shape for each in operands))
    return make_step("call", operands, attrs, shape, target, TO_INTEGER)
