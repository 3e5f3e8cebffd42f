"""What went wrong at each step, and which of those faults reached the result."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from workbench.formats import Array, FloatFormat
from workbench.formulas import CONDITIONS
from workbench.ops.exact import Context, Real
from workbench.tables.scoring import Status
from workbench.tracing.stepping import Step

EVENTS = (
    *("flush", "overflow", "pole", "invalid", "underflow"),
    *("inaccurate", "cancellation", "amplification"),
)
# An error beyond this many ULPs is more than a few roundings explain.
HARMFUL_ULPS = 4
# A step that multiplies its operands' relative error by this much has lost three bits.
_AMPLIFICATION = 8
_FLUSHED = (Status.flushed_input, Status.flushed_output)


def drift(mp: Context, step: Step, compute: FloatFormat) -> tuple[Array, Array]:
    """How far a step is from its exact value: in ULPs, signed, and as a share of that value."""
    pairs = zip(step.value.astype(np.float64).tolist(), step.exact, strict=True)
    if step.name in CONDITIONS:
        wrong = np.array([0.0 if value == exact else np.inf for value, exact in pairs])
        return wrong, wrong
    errors = [_errors(mp, value, exact, compute) for value, exact in pairs]
    in_ulps, relative = np.array(errors, np.float64).reshape(-1, 2).T
    return in_ulps, relative


def _errors(mp: Context, value: float, exact: Real, compute: FloatFormat) -> tuple[float, float]:
    if value == exact or (mp.isnan(value) and mp.isnan(exact)):
        return 0.0, 0.0
    if not (mp.isfinite(value) and mp.isfinite(exact)):
        return np.inf, np.inf
    binade = min(max(mp.frexp(exact)[1] - 1, compute.emin), compute.emax) if exact else compute.emin
    error = value - exact
    relative = abs(error / exact) if exact else mp.inf
    return float(mp.ldexp(error, compute.precision - 1 - binade)), float(relative)


def events_of(step: Step, relative: dict[Step, Array], compute: FloatFormat) -> Array:
    """The first of EVENTS that applies to each element, or an empty string."""
    if step.name in CONDITIONS or step.name == "select":
        return np.full(len(step.value), "")
    value, own = compute.widen(step.value), step.own
    operands = [compute.widen(each.value) for each in step.operands]
    if not operands:
        operands = [np.array([float(each) for each in step.exact])]
    all_finite = np.logical_and.reduce([np.isfinite(x) for x in operands])
    any_nan = np.logical_or.reduce([np.isnan(x) for x in operands])
    at_pole = np.logical_or.reduce([x == 0 for x in operands]) | (step.name == "atanh")
    is_infinite = np.isinf(value)
    if not compute.has_infinity:  # overflow gives NaN there
        is_infinite = np.isnan(value) & np.array([abs(x) > compute.largest for x in step.exact])

    epsilon = 2.0 ** (1 - compute.precision)
    carried = _carried(step, relative)
    amplifies = is_wrong(relative[step], compute) & (relative[step] > _AMPLIFICATION * carried)
    conditions = {
        "flush": np.isin(own.status, _FLUSHED),
        "overflow": is_infinite & all_finite & ~at_pole,
        "pole": is_infinite & all_finite,
        "invalid": np.isnan(value) & ~any_nan,
        "underflow": (np.abs(value) < compute.smallest_normal)
        & (own.rel_error > epsilon)
        & (np.abs(own.ulp_error) <= HARMFUL_ULPS),
        "inaccurate": np.abs(own.ulp_error) > HARMFUL_ULPS,
        # The logarithm of a number near 1 subtracts that 1.
        "cancellation": amplifies & (step.name in ("add", "sub", "fma", "log", "log2", "log10")),
        "amplification": amplifies,
    }
    return np.select([conditions[name] for name in EVENTS], EVENTS, "")


def bits_lost(step: Step, relative: dict[Step, Array], compute: FloatFormat) -> Array:
    """How many fewer right bits a step has than the worst of its operands."""
    before, after = (
        np.log2(np.clip(error, 2.0**-compute.precision, 1))
        for error in (_carried(step, relative), relative[step])
    )
    return np.maximum(after - before, 0) * (step.name not in CONDITIONS)


def _carried(step: Step, relative: dict[Step, Array]) -> Array:
    return reduce(np.maximum, (relative[x] for x in step.operands), np.zeros(len(step.value)))


def reaching(steps: Sequence[Step], passes: Callable[[Step], Array | bool]) -> dict[Step, Array]:
    """Where a chain of steps that all pass leads to the result, through no branch left aside."""
    reaches = {step: np.full(len(step.value), step is steps[-1]) for step in steps}
    for step in reversed(steps):
        reaches[step] &= passes(step)
        for position, operand in enumerate(step.operands):
            reaches[operand] |= reaches[step] & _is_used(step, position)
    return reaches


def is_wrong(relative: Array, compute: FloatFormat) -> Array:
    return relative > HARMFUL_ULPS * 2.0 ** (1 - compute.precision)


def _is_used(step: Step, position: int) -> Array | bool:
    if step.name != "select" or position == 0:
        return True
    return step.operands[0].value == (position == 1)
