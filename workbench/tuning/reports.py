"""What `tune` found, as text for the terminal."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from workbench.tuning.verdicts import (
    BROKEN,
    FRAGILE,
    LOOSE,
    NO_EVIDENCE,
    NOT_PORTABLE,
    RIGHT,
    TOO_TIGHT,
    UNSTATED,
)

_MOST_FAULTS_SHOWN = 3
_LONGEST_DIFF_LINE = 400


def terminal_lines(tuned: pd.DataFrame, *, verbose: bool = False) -> Iterator[str]:
    for file, rows in tuned.groupby("file", sort=False):
        counts = rows.verdict.value_counts()
        yield f"{file}: " + ", ".join(f"{count} {name}" for name, count in counts.items())
        for row in rows.itertuples():
            if verbose or row.verdict != RIGHT or row.current_lets_through or row.note:
                yield from _row_lines(row, verbose)
    yield ""
    if not tuned.written.any():
        for line in tuned.attrs["diff"].splitlines():
            yield line if len(line) < _LONGEST_DIFF_LINE else line[:_LONGEST_DIFF_LINE] + "..."
    yield from _summary(tuned)


def _row_lines(row: Any, verbose: bool) -> Iterator[str]:
    change = f" -> {row.proposed}" if row.proposed not in ("", row.current) else ""
    value = f": {row.current}{change}" if row.current else ""
    yield f"  {row.verdict.upper()} {row.case or 'the whole file'}{value}"
    if row.needs:
        allows = "" if math.isnan(row.allowed_ulp) else f"allows {row.allowed_ulp:.4g} ULP"
        yield f"      {allows and f'{allows} at its tightest; '}needed by {row.needs}"
    if row.unbounded:
        inputs = row.unbounded if verbose or row.verdict == NOT_PORTABLE else "some inputs"
        yield f"      the contract sets no bound for {inputs}"
    elif row.guaranteed != "unknown":
        verdict = "guaranteed" if row.guaranteed == "yes" else "not guaranteed"
        yield f"      the contract allows {row.bound_ulp:.4g} ULP, so a pass is {verdict}"
    elif row.verdict == NOT_PORTABLE and not row.proposed:
        yield "      the contract does not cover this graph, kernel or format"
    if row.cases > 1 or (row.verdict == TOO_TIGHT and not row.changes):
        yield f"      set by {row.where}"
    faults = row.faults.splitlines()
    shown = faults if verbose else faults[:_MOST_FAULTS_SHOWN]
    yield from (f"      fault: {each}" for each in shown)
    if len(shown) < len(faults):
        yield f"      and {len(faults) - len(shown)} more faults"
    if row.current_lets_through or row.proposed_lets_through:
        then = f"; proposed: {row.proposed_lets_through or 'none'}" if change else ""
        yield f"      planted faults that pass now: {row.current_lets_through or 'none'}{then}"
    if verbose and row.never_seen:
        yield f"      planted faults that these inputs cannot show: {row.never_seen}"
    if row.note:
        yield f"      {row.note}"


def _summary(tuned: pd.DataFrame) -> Iterator[str]:
    if (tuned.verdict == NO_EVIDENCE).all():
        yield "Nothing could be measured."
    known = tuned[tuned.changes] if tuned.changes.any() else tuned[tuned.devices != ""]
    for (devices, has_gpu), rows in known.groupby(["devices", "hardware_gpu"], sort=False):
        hardware = "A hardware GPU is among them." if has_gpu else "None is a hardware GPU."
        claim = "changes are known to hold on" if tuned.changes.any() else "were measured on"
        yield f"{len(rows)} {claim}: {devices}. {hardware}"
    proposals = tuned[tuned.verdict.isin([LOOSE, FRAGILE, TOO_TIGHT, UNSTATED]) & ~tuned.changes]
    proposals = proposals[proposals.proposed != ""]
    for where in proposals[~proposals.writable]["where"].unique():
        yield f"Not rewritten, since the number comes from {where}."
    if passing := proposals.writable.sum():
        yield f"{passing} that pass are kept, since other devices may need them; see --tighten."
    if tuned.written.any():
        yield f"Wrote {tuned.written.sum()} tolerance(s)."
    elif (tuned.verdict == BROKEN).any():
        yield "A file is broken, so nothing is written."
    else:
        yield "Add --write to make these changes." if tuned.changes.any() else "Nothing to change."
