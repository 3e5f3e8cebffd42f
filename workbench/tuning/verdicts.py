"""From the evidence on one tolerance to a proposal and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.checking import wording
from workbench.checking.envelopes import Envelope
from workbench.checking.promises import Promise
from workbench.checking.tallies import Tally
from workbench.checking.trials import Run, Trial
from workbench.fixtures import Tolerance
from workbench.tuning.evidence import Witness
from workbench.tuning.proposals import propose

RIGHT, LOOSE, FRAGILE, TOO_TIGHT = "right", "loose", "fragile", "too tight"
KERNEL_FAULT, FIXTURE_FAULT, NO_EVIDENCE = "kernel fault", "fixture fault", "no evidence"
BROKEN, NOT_PORTABLE, UNDECIDED, UNSTATED = "broken", "not portable", "undecided", "unstated"


@dataclass
class Use:
    """One output that a tolerance judges."""

    trial: Trial
    witnesses: Sequence[Witness]
    planted: Sequence[Run]
    notes: Sequence[str]
    promises: Sequence[Promise]  # of each kernel; none where the contract does not cover the case


class Decision(NamedTuple):
    verdict: str
    proposal: Tolerance | None = None  # None: leave it alone
    faults: Sequence[str] = ()
    note: str = ""


def decide(
    current: Tolerance, uses: Sequence[Use], headroom: float, tighten: bool, is_portable: bool
) -> Decision:
    """A portable tolerance also passes every result that the contract allows."""
    promises = [each for use in uses for each in use.promises] if is_portable else []
    if is_portable and (not all(x.promises for x in uses) or any(x.unbounded for x in promises)):
        return Decision(NOT_PORTABLE)
    promised = Envelope.around(each.need for each in promises)
    witnesses = [each for use in uses for each in use.witnesses if not each.widened]
    if not witnesses and not is_portable:
        return Decision(NO_EVIDENCE)
    is_exact = all(use.trial.is_exact for use in uses)
    # An exact op's tolerance belongs at 0, so any error is a fault even if it passes today.
    bar = Tolerance(current.rule, 0.0) if is_exact else current
    fixture_faults = [use.trial for use in uses if not use.trial.reference.faults.fits(bar)]
    sound = [use for use in uses if use.trial.reference.faults.fits(bar)]
    witnesses = [each for use in sound for each in use.witnesses if not each.widened]
    faulty = [each for each in witnesses if not each.faults.fits(bar)]
    faults = [
        *map(_fixture_fault, fixture_faults),
        *(f"{each.case} on {each.backend}: {each.fault}" for each in faulty),
    ]
    left_alone = Decision(KERNEL_FAULT if faulty else FIXTURE_FAULT, None, faults)
    if faults and len({each.case for each in faulty}) == len(sound):
        return left_alone

    # A correctly rounded kernel must pass too, and stored expected values can be off.
    passing = [each for each in witnesses if each.faults.fits(bar)]
    references = [use.trial.reference for use in sound]
    errors = Envelope.around([*(x.errors for x in passing), *(x.errors for x in references)])
    # These get no headroom: faults that pass today, and widened runs that must not start to fail.
    widened = [each for use in sound for each in use.witnesses if each.widened]
    kept = [*(x.faults for x in passing), *(x.faults for x in references)]
    kept += [part for x in widened for part in (x.errors, x.faults) if part.fits(bar)]
    floor = Envelope.around(use.trial.one_ulp for use in sound if not use.trial.is_exact)
    sizes = np.concatenate([[], *(part for use in sound for part in use.trial.sizes)])
    is_too_tight = not Envelope.around([errors, promised]).fits(current)
    hidden = [*(x.faults for x in faulty), *(x.reference.faults for x in fixture_faults)]
    if faults and not is_too_tight:
        return left_alone

    for factor in headroom, 1:  # the headroom is given up where it would pass a fault
        need = Envelope.around([errors.times(factor), floor, promised, *kept])
        proposal = propose(current.rule, need, sizes)
        if is_too_tight and (faults or not tighten):
            # No part shrinks, so whatever passed on any device still does.
            absolute = max(current.absolute, proposal.absolute)
            proposal = Tolerance(current.rule, absolute, max(current.relative, proposal.relative))
        newly_passed = _newly_passed(uses, proposal)
        if not (hides := any(each.fits(proposal) for each in hidden)) and not newly_passed:
            break
    if hides or (faults and (newly_passed or not current.is_stated)):
        return left_alone

    refusal = f"The tolerance needed, {proposal}, would newly pass: {', '.join(newly_passed)}."
    note, offer = (refusal, None) if newly_passed else ("", proposal)
    if is_too_tight and is_portable and newly_passed:
        return Decision(NOT_PORTABLE, proposal, note=note)
    if not (current.is_stated or is_portable or is_exact):
        return Decision(UNSTATED, offer, note=note)
    if is_too_tight:
        return Decision(TOO_TIGHT if offer else UNDECIDED, offer, faults, note)
    if (proposal.absolute, proposal.relative) == (current.absolute, current.relative):
        return Decision(RIGHT, current)
    if not Envelope.around([errors, promised, floor]).fits(current, strictly=True):
        return Decision(FRAGILE, offer, note=note)
    # It may pass with less than the headroom to spare, and then there is nothing to tighten.
    sizes = sizes[sizes > 0] if sizes.any() else np.zeros(1)
    with np.errstate(divide="ignore"):
        slack = np.log(current.allowed(sizes)).mean() > np.log(proposal.allowed(sizes)).mean()
    return Decision(LOOSE, proposal) if slack and offer else Decision(RIGHT, current)


def _fixture_fault(trial: Trial) -> str:
    fault = trial.reference.worst_fault
    assert fault is not None
    assert trial.call is not None
    cause = wording.cause(trial, fault)
    return f"{trial.case.name}, correctly rounded: {wording.describe(fault, trial.call)} ({cause})"


def _newly_passed(uses: Sequence[Use], proposal: Tolerance) -> list[str]:
    before = let_through(uses, None)[0]
    return [name for name in let_through(uses, proposal)[0] if name not in before]


def let_through(uses: Sequence[Use], proposal: Tolerance | None) -> tuple[list[str], list[str]]:
    """The planted faults that pass although they change a result, and those that change none.

    Without a proposal, they are judged as the file stands.
    """
    tallies: dict[str, list[Tally]] = {}
    for run in (run for use in uses for run in use.planted if not run.problem):
        tallies.setdefault(run.labels["backend"], []).append(run.tally)
    unseen = [name for name, alike in tallies.items() if not any(each.wrong for each in alike)]
    passed = [
        name
        for name, alike in tallies.items()
        if all(each.fits(proposal) if proposal else not each.failures for each in alike)
    ]
    return [name for name in passed if name not in unseen], unseen
