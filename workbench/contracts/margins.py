"""What a contract says of a whole run of float32 inputs, so that a sweep need not bound each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.contracts.catalogue import find_contract
from workbench.contracts.intervals import Extent, only_where
from workbench.contracts.webnn_table import TOLERANCES, WEBNN, Absolute
from workbench.contracts.wgsl_steps import evaluate
from workbench.contracts.wgsl_table import accuracy_table
from workbench.formats import FLOAT32, Array
from workbench.formulas import Formula, Step, apply, input_at
from workbench.ops import Call, Method, built_in


class Margins(NamedTuple):
    """For each run. An error under either margin is within the contract; 0 proves nothing.

    Next to a power of two, where steps are smaller, only half of `ulps` holds.
    """

    is_unbounded: Array
    ulps: Array
    absolute: Array


Marginer = Callable[[Array, Array], Margins]  # from the ends of runs that do not cross zero


def prepare_margins(contract: str, call: Call, method: Method) -> Marginer:
    """For an op of one input. Those of a formula under WGSL prove nothing."""
    if call.op.scope is not None or {*call.formats, call.out_format} != {FLOAT32}:
        return _none
    if find_contract(contract) is WEBNN:
        return partial(_of_webnn, call.op.name)
    is_formula = isinstance(method.kernel, Formula) or method.kernel == "formula"
    is_built_in = call.op.name in accuracy_table(FLOAT32) and not (is_formula or call.parameters)
    return (
        partial(_of_wgsl, call.op.name)
        if is_built_in and method.compute in (None, FLOAT32)
        else _none
    )


def _none(first: Array, _: Array) -> Margins:
    return Margins(np.zeros(len(first), bool), *np.zeros((2, len(first))))


def _of_webnn(name: str, first: Array, _: Array) -> Margins:
    """Its tolerances count from the reference, which is no further from the exact value."""
    tolerance, ulps, absolute = TOLERANCES.get(name), 0.0, 0.0
    if isinstance(tolerance, Absolute):
        absolute = tolerance.float32 / 2
    elif tolerance is not None:
        ulps = tolerance.float32 + 0.5
    return Margins(*(np.full(len(first), each) for each in (tolerance is None, ulps, absolute)))


@np.errstate(all="ignore")
def _of_wgsl(name: str, first: Array, last: Array) -> Margins:
    def lacks_bound(step: Step, low: Array, high: Array) -> Array:
        found = evaluate(step, [only_where(np.isfinite(low + high), Extent(low, high))], FLOAT32)
        return np.isnan(found.lo + found.hi)

    root, ends = apply(name, input_at(0)), np.stack([first, last])
    low, high = ends.min(axis=0), ends.max(axis=0)
    somewhere = lacks_bound(root, low, high)
    everywhere = np.zeros_like(somewhere)
    for chain in _chains(root) if somewhere.any() else ():
        everywhere |= lacks_bound(chain, ends, ends).all(axis=0)

    accuracy = accuracy_table(FLOAT32)[name]
    ulps = max(accuracy.ulps, _least_ulps(name))
    ulps += accuracy.ulps_per_unit * np.minimum(abs(low), abs(high))
    absolute = np.full(len(low), accuracy.absolute)
    if accuracy.absolute_on:
        start, end = accuracy.absolute_on
        ulps *= (high < start) | (end < low)
        absolute *= (start <= low) & (high <= end)
    return Margins(everywhere, *(np.where(somewhere, 0.0, x) for x in (ulps, absolute)))


def _chains(step: Step) -> set[Step]:
    """The last steps that the input reaches by one path only.

    On each side of zero, such a step is bounded on one range, which is wider than a run. Where two
    paths meet they may cancel, and a bound can come and go from one float to the next.
    """
    if not step.operands:
        return {step}
    if inherited := accuracy_table(FLOAT32)[step.name].inherited:
        return _chains(inherited(*step.operands))
    varying = {each for each in step.operands if each.name != "constant"}
    below = set[Step]().union(*map(_chains, varying))
    return {step} if len(varying) == 1 and below == varying else below


def _least_ulps(name: str) -> float:
    """An inherited bound holds its last step's, since each operand's holds the exact operand."""
    accuracy, last = accuracy_table(FLOAT32)[name], 0.0
    if accuracy.absolute_on:
        return 0.0
    if accuracy.inherited:
        operands = map(input_at, range(built_in(name).arity))
        last = _least_ulps(accuracy.inherited(*operands).name)
    return max(accuracy.ulps, float(accuracy.rounded_to == FLOAT32), last)
