"""`check` and `case_table`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench.checking import wording
from workbench.checking.contenders import Results, find_contenders, is_gpu
from workbench.checking.displays import check_html, shown_as
from workbench.checking.graphs import plan
from workbench.checking.tallies import Chunk
from workbench.checking.trials import Run, Trial, output_chunks, shares_terms, try_case
from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.fixtures import Fixture, Output, Paths, read_fixtures
from workbench.formats import Array
from workbench.measurement import error_table

_MAXIMA = ("max_distance_ulp", "max_ulp", "max_abs", "max_rel")
# Every column, with its value in a row that has nothing to say there.
_BLANK: dict[str, Any] = {
    **dict.fromkeys(("file", "case", "output", "backend", "outcome", "reason", "cause"), ""),
    **dict.fromkeys(("skip_gpu", "audit", "op", "dtype", "tolerance"), ""),
    **{"elements": 0, "failures": 0, "worst_element": -1, "status": ""},
    **dict.fromkeys(("needed_ulp", "allowed_ulp", *_MAXIMA), math.nan),
    **{"verdict": "", "guaranteed": "unknown", "bound_ulp": math.nan, "unbounded": 0},
    **{"device": "", "software": False, "kernel": "", "compute": ""},
    **{"widened": False, "broken": False, "digest": "", "errors": "", "faults": "", "fault": ""},
}


def check(
    paths: Paths,
    *,
    backend: Any = "numpy",
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    contract: str | None = "wgsl",
    op: str | None = None,
) -> pd.DataFrame:
    """Run fixture files or folders, and return a row per case, output, backend and kernel.

    `op` is for a test.json that does not name its own. A broken file or case is a row that fails,
    with `broken` set. `outcome` says whether this run passes the fixture, `verdict` whether it
    keeps the `contract`, and `guaranteed` whether every device that keeps it would pass.
    """
    contenders = find_contenders(backend, kernel, compute, accumulate, order, contract)
    rows = [
        row
        for fixture in read_fixtures(paths, op)
        for case in fixture.cases
        for trial in try_case(case, contenders)
        for row in trial_rows(fixture, trial)
    ]
    return shown_as(pd.DataFrame(rows), check_html)


def is_success(checked: pd.DataFrame) -> bool:
    """Something was checked, and nothing failed but cases that are marked skipGpu."""
    counted = checked[(checked.skip_gpu == "") & (checked.outcome != "unsupported")]
    return bool((checked.outcome == "pass").any() and (counted.outcome == "pass").all())


def trial_rows(fixture: Fixture, trial: Trial) -> Iterator[dict[str, Any]]:
    common = _BLANK | {
        "file": str(fixture.path),
        "case": trial.case.name,
        "audit": "; ".join(wording.audit(trial)),
        "op": ",".join(dict.fromkeys(step.op for step in trial.case.steps)),
        "elements": trial.elements,
        "broken": trial.is_broken,
        "digest": trial.digest,
    }
    if output := trial.output:
        common |= {"output": output.name, "dtype": output.dtype, "tolerance": str(output.tolerance)}
    for run in trial.runs:
        yield common | dict(run.labels) | _outcome(trial, run) | _guarantee(run)


def _guarantee(run: Run) -> dict[str, Any]:
    if not (promise := run.promise):
        return {}
    return {
        "verdict": run.verdict,
        "guaranteed": promise.guaranteed,
        "bound_ulp": math.inf if promise.unbounded else promise.bound_ulp,
        "unbounded": promise.unbounded,
    }


def _outcome(trial: Trial, run: Run) -> dict[str, Any]:
    if run.problem:
        outcome = "unsupported" if isinstance(run.problem, Unsupported) else "fail"
        return {"outcome": outcome, "reason": str(run.problem)}
    tally = run.tally
    row = {
        "outcome": "fail" if tally.failures else "pass",
        "widened": run.is_widened,
        "errors": tally.errors.to_json(),
        "faults": tally.faults.to_json(),
        **{name: getattr(tally, name) for name in ("failures", *_MAXIMA)},
    }
    if worst := tally.worst:
        row |= {"worst_element": worst.element, "status": worst.status}
        row |= {"needed_ulp": worst.needed_ulp, "allowed_ulp": -worst.tightness}
        if tally.failures:
            row["cause"] = wording.cause(trial, worst, run.event)
            row["reason"] = f"{wording.failure(trial, tally)} ({row['cause']})"
    if (fault := tally.worst_fault) and trial.call:
        row["fault"] = (
            f"{wording.describe(fault, trial.call)} ({wording.cause(trial, fault, run.event)})"
        )
    if trial.case.skips_gpu:
        row["skip_gpu"] = _need_to_skip(run)
    return row


def _need_to_skip(run: Run) -> str:
    """A pass on one GPU says nothing of the others, unless WGSL guarantees it."""
    if not is_gpu(run.labels["backend"]):
        return "not a GPU"
    if run.tally.failures:
        return "still needed"
    is_safe = run.promise and run.promise.contract == "wgsl" and run.promise.is_guaranteed
    return "no longer needed" if is_safe else "may still be needed"


def case_table(
    path: Paths,
    case: str,
    output: str | None = None,
    *,
    backend: Any = "numpy",
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    op: str | None = None,
) -> pd.DataFrame:
    """The error table of one case, with the fixture's `expected`, `distance`, `allowed`, `passes`.

    In a graph, the inputs shown are the references that feed its last op.
    """
    contenders = find_contenders(backend, kernel, compute, accumulate, order)
    cases = [each for fixture in read_fixtures(path, op) for each in fixture.cases]
    found = [each for each in cases if each.name == case] or [x for x in cases if not x.name]
    if not found:
        raise unknown_name("case", case, [each.name for each in cases])
    if len(found) > 1 and found[0].name:
        raise BadInput(f"{len(found)} files have a case {case!r}; name one of them.")
    planned, outputs = plan(found[0]), {each.name: each for each in found[0].outputs}
    if output is None and len(outputs) > 1:
        raise BadInput(f"The case has several outputs; pass one of {', '.join(outputs)}.")
    if (chosen := outputs.get(output or next(iter(outputs)))) is None:
        raise unknown_name("output", output, list(outputs))

    call, data = planned.last_steps[chosen.name]
    runs = [each.run(found[0], planned.inputs) for each in contenders]
    cut = slice(None if shares_terms(call) else chosen.judged)
    results = [run.outputs[chosen.name][cut] for run in runs]
    operands = [each[cut] for each in data.operands]
    table = error_table(call, operands, results, [run.labels for run in runs])
    if chosen.judged is not None:
        table = table[table.element < chosen.judged].reset_index(drop=True)
    chunks = list(output_chunks(found[0], chosen, planned))
    expected = np.concatenate([each.expected for each in chunks] * len(runs) or [np.empty(0)])
    parts = [_allowed(chunk, chosen, run) for run in runs for chunk in chunks]
    allowed = np.concatenate(parts or [np.empty(0)])
    distance = chosen.tolerance.rule.distance(table.result.to_numpy(), expected, call.out_format)
    return table.assign(
        expected=expected, distance=distance, allowed=allowed, passes=distance <= allowed
    )


def _allowed(chunk: Chunk, output: Output, run: Results) -> Array:
    if output.tolerance.is_stated:
        return chunk.allowed
    result = chunk.call.out_format.widen(run.outputs[output.name][chunk.rows])
    return chunk.judge(result, chunk.errors(result), is_gpu(run.labels["backend"])).allowed
