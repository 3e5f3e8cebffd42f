"""`tune`."""

import difflib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from workbench.checking.contenders import Contender, find_contenders
from workbench.checking.displays import shown_as, tuning_html
from workbench.checking.reports import device_name
from workbench.checking.tables import trial_rows
from workbench.checking.trials import try_case
from workbench.exceptions import BadInput
from workbench.files import replace_all
from workbench.fixtures import Fixture, Home, Paths, Tolerance, read_fixtures, rewritten, with_homes
from workbench.fixtures.documents import read_text
from workbench.tuning.evidence import Records, Witness, judged_again
from workbench.tuning.planting import planted_faults
from workbench.tuning.proposals import HEADROOM, check_headroom
from workbench.tuning.verdicts import (
    BROKEN,
    FRAGILE,
    LOOSE,
    NO_EVIDENCE,
    TOO_TIGHT,
    UNSTATED,
    Decision,
    Use,
    decide,
    let_through,
)

_BLANK: dict[str, Any] = {
    **dict.fromkeys(("file", "case", "output", "verdict", "current", "proposed", "needs"), ""),
    **dict.fromkeys(("current_abs", "current_rel", "proposed_abs", "proposed_rel"), math.nan),
    **{"allowed_ulp": math.nan, "needed_ulp": math.nan, "cases": 1, "rule": "", "where": ""},
    **{"guaranteed": "unknown", "bound_ulp": math.nan, "unbounded": ""},
    **{"devices": "", "hardware_gpu": False, "faults": "", "note": ""},
    **{"current_lets_through": "", "proposed_lets_through": "", "never_seen": ""},
    **{"writable": False, "changes": False, "written": False},
}


def tune(
    paths: Paths,
    *,
    backend: Any = "numpy",
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    contract: str | None = None,
    evidence: Any = (),
    headroom: float = HEADROOM,
    write: bool = False,
    tighten: bool = False,
    op: str | None = None,
) -> pd.DataFrame:
    """Propose each tolerance from measured errors, and return a row per tolerance.

    `evidence` adds checks that were saved elsewhere, as files or tables. `write` widens the
    tolerances that are too tight, and with `tighten` also replaces those that pass. The changes,
    made or not, are in `attrs["diff"]`. If any file is broken or read-only, none is written.

    With a `contract`, a proposal passes every conformant device. Without one, the columns
    `guaranteed`, `bound_ulp` and `unbounded` still show what WGSL allows.
    """
    check_headroom(headroom)
    contenders, records = (
        find_contenders(backend, kernel, compute, accumulate, order, contract or "wgsl"),
        Records(evidence),
    )
    rows, drafts = [], []
    for fixture in map(with_homes, read_fixtures(paths, op)):
        changes = {}
        for uses in _grouped(fixture, contenders, records):
            row = _BLANK | {"file": str(fixture.path)} | _subject(uses)
            if (output := uses[0].trial.output) and not uses[0].trial.is_broken:
                decision = decide(output.tolerance, uses, headroom, tighten, bool(contract))
                row |= _findings(output.tolerance, decision, uses) | _guarantee(uses)
                row["note"] = f"{row['note']} {decision.note}".strip()
                wanted = (TOO_TIGHT, LOOSE, FRAGILE, UNSTATED) if tighten else (TOO_TIGHT,)
                if decision.proposal and decision.verdict in wanted and output.home.address:
                    changes[output.home.address], row["changes"] = decision.proposal, True
            rows.append(row)
        if changes:
            drafts.append((fixture, rewritten(fixture, changes, op)))

    table = pd.DataFrame(rows)
    is_sound = not (table.verdict == BROKEN).any()
    if records.unused and is_sound:
        raise BadInput(
            f"The evidence {min(records.unused)} has no result for any of these cases. It counts "
            "only where the name, op, inputs and expected values are the same."
        )
    if write and is_sound:
        _write(drafts)
        table["written"] = table.changes
    table.attrs["diff"] = "".join(_diff(*each) for each in drafts)
    return shown_as(table, tuning_html)


def _grouped(
    fixture: Fixture, contenders: Sequence[Contender], records: Records
) -> Iterable[list[Use]]:
    """The outputs that each tolerance judges."""
    groups: dict[tuple[Home, Tolerance, str] | int, list[Use]] = {}
    for case in fixture.cases:
        faulty = planted_faults(step.op for step in case.steps)
        for trial in try_case(case, [*contenders, *faulty], thorough=True):
            runs, planted = trial.runs[: len(contenders)], trial.runs[len(contenders) :]
            rows = list(trial_rows(fixture, replace(trial, runs=runs)))
            recorded, is_stale = records.about(case.name, rows[0]["output"], trial.digest)
            if output := trial.output:
                recorded = [judged_again(each, case, output) for each in recorded]
            witnesses = [*(Witness.of(row) for row in rows if row["errors"]), *recorded]
            notes = [
                *(str(run.problem) for run in runs if run.problem),
                *(
                    f"{each.backend} computed in a wider format, which is no evidence."
                    for each in witnesses
                    if each.widened
                ),
                *(
                    f"On {each.backend}, more than rounding error passes: {each.fault}."
                    for each in witnesses
                    if output and not trial.is_exact and each.passes_a_fault(output.tolerance)
                ),
                *["The saved evidence is for other values, and was not used."] * is_stale,
            ]
            promises = [run.promise for run in runs if run.promise]
            promises = list(dict.fromkeys(promises)) if len(promises) == len(runs) else []
            key: tuple[Home, Tolerance, str] | int = len(groups)
            if output and not trial.is_broken:
                # Where the number cannot be rewritten, it is taken to be one per op and format.
                ops = "" if output.home.address else f"{rows[0]['op']} {output.dtype}"
                key = (output.home, output.tolerance, ops)
            groups.setdefault(key, []).append(Use(trial, witnesses, planted, notes, promises))
    return groups.values()


def _subject(uses: Sequence[Use]) -> dict[str, Any]:
    trial, cases = uses[0].trial, len({use.trial.case.name for use in uses})
    return {
        "case": trial.case.name + f" and {cases - 1} more" * (cases > 1),
        "cases": cases,
        "output": trial.output.name if trial.output else "",
        "where": trial.output.home.description if trial.output else "",
        "writable": bool(trial.output and trial.output.home.address),
        "verdict": BROKEN if trial.is_broken else NO_EVIDENCE,
        "note": " ".join(dict.fromkeys(note for use in uses for note in use.notes)),
    }


def _findings(current: Tolerance, decision: Decision, uses: Sequence[Use]) -> dict[str, Any]:
    witnesses = [each for use in uses for each in use.witnesses if not each.widened]
    needs: dict[tuple[str, str], float] = {}
    for each in witnesses:
        key = each.backend, each.device
        needs[key] = max(needs.get(key, 0.0), each.max_distance_ulp)
    backends = [backend for backend, _ in needs]
    row = {
        "verdict": decision.verdict,
        "rule": current.rule.name,
        "allowed_ulp": min(x.trial.fewest_ulps for x in uses) if current.is_stated else math.nan,
        "needed_ulp": max(needs.values(), default=math.nan),
        "needs": "; ".join(
            f"{backend}{f' on {device}' * (backends.count(backend) > 1)}: {need:.4g} ULP"
            for (backend, device), need in needs.items()
        ),
        "devices": "; ".join(dict.fromkeys(map(device_name, witnesses))),
        "hardware_gpu": any(each.is_hardware_gpu for each in witnesses),
        "faults": "\n".join(decision.faults),
    }
    for name, tolerance in ("current", current), ("proposed", decision.proposal):
        if tolerance:
            passed, unseen = let_through(uses, None if tolerance is current else tolerance)
            row |= {name: str(tolerance), f"{name}_lets_through": ", ".join(passed)}
            row |= {f"{name}_abs": tolerance.absolute, f"{name}_rel": tolerance.relative}
            row["never_seen"] = ", ".join(unseen)
    return row


def _guarantee(uses: Sequence[Use]) -> dict[str, Any]:
    if not all(use.promises for use in uses):
        return {}
    promises = [each for use in uses for each in use.promises]
    return {
        "guaranteed": min(
            (each.guaranteed for each in promises), key=["no", "unknown", "yes"].index
        ),
        "bound_ulp": max(math.inf if each.unbounded else each.bound_ulp for each in promises),
        "unbounded": "; ".join(dict.fromkeys(each.listed() for each in promises if each.unbounded)),
    }


def _write(drafts: Sequence[tuple[Fixture, str]]) -> None:
    for fixture, _ in drafts:
        if read_text(fixture.path) != fixture.text:
            raise BadInput(f"{fixture.path} changed while it was tuned, so nothing was written.")
    replace_all({fixture.path: text.encode() for fixture, text in drafts})


def _diff(fixture: Fixture, text: str) -> str:
    before, after, name = fixture.text.splitlines(), text.splitlines(), str(fixture.path)
    return "".join(f"{x}\n" for x in difflib.unified_diff(before, after, name, name, lineterm=""))
