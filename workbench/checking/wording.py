"""What a trial shows, in words: a failure and its cause, and the audit of the fixture."""

import math
from collections.abc import Iterator

from workbench.checking.tallies import Element, Tally
from workbench.checking.trials import Trial
from workbench.fixtures.rules import KERNEL
from workbench.formats import Format
from workbench.metrics import Event
from workbench.ops import INPUT_NAMES, Call

# From here on, reducing an angle in the working precision loses 8 bits or more.
_LARGE_ANGLE = 2.0**8
_NEAR_A_POLE = 2.0**6
_BY_EVENT = {Event.stalled: "a stalled sum", Event.overflow: "an overflow inside the op"}
_BY_STATUS = {
    "flushed_input": "a subnormal input was flushed to zero",
    "flushed_output": "a subnormal output was flushed to zero",
    "spurious_nan": "NaN where a number is due",
    "missed_nan": "a number where NaN is due",
    "spurious_inf": "overflow",
    "missed_inf": "a finite value where an infinity is due",
}


def shown(value: float, source: Format) -> str:
    """With enough digits to tell the format's values apart."""
    return str(value) if source.bits == 64 or isinstance(value, int) else f"{value:.9g}"


def describe(element: Element, call: Call) -> str:
    inputs = zip(INPUT_NAMES, element.inputs, call.formats, strict=False)
    place = ", ".join(f"{name} = {shown(x, source)}" for name, x, source in inputs)
    result, expected = _shown_apart(element.result, element.expected, call.out_format)
    text = f"element {element.element}{f' ({place})' * bool(place)} is {result}"
    if result == expected:
        return f"{text}, as expected"
    text += f", not {expected}"
    if math.isfinite(element.result) and math.isfinite(element.expected):
        text += f": {element.needed_ulp:.4g} ULP off with {-element.tightness:.4g} allowed"
    return f"{text}, {'though correctly rounded' if _is_correct(element) else element.status}"


def _shown_apart(first: float, second: float, source: Format) -> tuple[str, str]:
    """A literal of a fixture can lie closer to a value of the format than its neighbours do."""
    texts = shown(first, source), shown(second, source)
    return (str(first), str(second)) if texts[0] == texts[1] else texts


def _is_correct(element: Element) -> bool:
    return element.status in ("correct", "zero_sign")


def failure(trial: Trial, tally: Tally) -> str:
    assert tally.worst is not None
    assert trial.call is not None
    return f"{tally.failures} of {trial.elements} fail; {describe(tally.worst, trial.call)}"


def cause(trial: Trial, element: Element, event: Event = Event.none) -> str:
    """Why this element is outside the tolerance, as far as its values show."""
    assert trial.call is not None
    assert trial.output is not None
    op, x = trial.call.op.name, element.inputs[0] if element.inputs else math.nan
    is_nan = math.isnan(element.result) and math.isnan(element.expected)
    if is_nan and trial.output.tolerance.rule is KERNEL:
        return "NaN is due, but allowNaN is not set"
    if is_nan or element.result == element.expected:
        return "the format's rule fails every NaN and infinity"
    if _is_correct(element) or (element.is_fault and not element.is_inaccurate):
        return "the stored expected value is not the reference"
    if element.status.startswith("flushed"):
        return _BY_STATUS[element.status]
    if event in _BY_EVENT:
        return _BY_EVENT[event]
    if op == "pow" and x < 0 and not element.result * element.reference > 0:
        return "negative base"
    if op in ("sin", "cos", "tan") and abs(element.ulp_error) > 2:
        if _LARGE_ANGLE <= abs(x) < math.inf:
            return "large argument"
        if abs(element.reference) >= _NEAR_A_POLE:
            return "near a pole"
    if element.status in _BY_STATUS:
        return _BY_STATUS[element.status]
    if trial.is_exact:
        return "a wrong value from an exact op"
    if not all(map(math.isfinite, element.inputs)):
        return "an input that is not finite"
    if element.is_fault:
        return "an inaccurate kernel"
    is_next_step = element.needed_ulp <= 1 and -element.tightness < 1
    return "the tolerance is under one ULP" if is_next_step else "rounding error"


def audit(trial: Trial) -> Iterator[str]:
    """What is wrong with the fixture itself, whatever the backend."""
    if trial.call is None or trial.output is None:
        return
    for name, written, stored in trial.inputs_moved:
        yield f"{name}: {written:.12g} is {stored:.12g} in {trial.case.inputs[name].dtype}"
    worst = trial.reference.worst
    if trial.misstatement:
        _, element, stored, reference = trial.misstatement
        stated, due = _shown_apart(stored, reference, trial.call.out_format)
        yield (
            f"{trial.misstated} of {trial.elements} expected values are not the reference "
            f"(element {element}: {stated} for {due})"
        )
    if trial.reference.failures and worst:
        yield f"a correctly rounded kernel fails: {cause(trial, worst)}"
    if not trial.output.tolerance.is_stated:
        yield "no tolerance is stated, so only a fault fails"
    elif trial.fewest_ulps < 1 and not trial.is_exact:
        yield f"the tolerance asks for less than one ULP ({trial.fewest_ulps:.2g})"
    if math.isinf(trial.output.tolerance.absolute):
        yield "the tolerance is undefined or infinite, so every result passes"
