"""The worst cases of a measurement, as a new fixture."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.backends import as_list
from workbench.checking.contenders import is_gpu
from workbench.checking.envelopes import Envelope
from workbench.checking.graphs import is_exact
from workbench.checking.rounding import Rounding
from workbench.checking.tallies import Chunk, Tally
from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.files import check_writable, replacing
from workbench.fixtures import Tolerance
from workbench.fixtures.composing import FORMS, Draft
from workbench.fixtures.rules import Rule
from workbench.formats import Array, store
from workbench.ops import ELEMENTWISE, INPUT_NAMES, Call, Layout, find_op, make_call
from workbench.references import find_truth
from workbench.sweep_record import Sweep
from workbench.tuning.planting import planted_faults
from workbench.tuning.proposals import HEADROOM, check_headroom, propose

_CALL = ["op", "attrs", "dtype", "out_dtype"]


def export_fixture(
    measured: Any,
    path: str | os.PathLike[str],
    *,
    form: str | None = None,
    count: int = 16,
    headroom: float = HEADROOM,
    overwrite: bool = False,
) -> None:
    """Write the worst inputs of error tables or sweeps, with their references, as a fixture.

    Each op and format gets a case of its `count` largest errors, with the tolerance that `tune`
    would propose. Faults get a case of their own, which fails until the kernel is mended. So do
    errors that only a tolerance that passes a planted fault could cover. `form` is "kernel" (for a
    .json name), "webnn" (for .js) or "webnn json".
    """
    check_headroom(headroom)
    if count < 1:
        raise BadInput(f"count must be 1 or more, not {count}.")
    suffix = Path(path).suffix.lower()
    if (form := form or ("webnn" if suffix == ".js" else "kernel")) not in FORMS:
        raise unknown_name("form", form, list(FORMS))
    if suffix != FORMS[form].suffix:
        raise BadInput(f"The name of a {form} fixture must end in {FORMS[form].suffix}.")
    if check_writable(path).exists() and not overwrite:
        raise BadInput(f"{path} exists; pass overwrite=True to replace it.")

    tables = [each.worst if isinstance(each, Sweep) else each for each in as_list(measured)]
    if not all(isinstance(x, pd.DataFrame) and {*_CALL, "result"} <= set(x) for x in tables):
        raise BadInput("export_fixture takes error tables or sweeps.")
    groups: dict[Any, list[pd.DataFrame]] = {}
    for table in tables:  # one by one, or floats among them would round large integers
        for labels, rows in table.groupby(_CALL, observed=True, sort=False):
            groups.setdefault(labels, []).append(rows)
    drafts = [
        draft
        for parts in groups.values()
        for draft in _drafts(pd.concat(parts), FORMS[form].rule, count, headroom)
    ]
    if not drafts:
        raise BadInput("There are no rows to export.")
    text = FORMS[form].compose(drafts)
    with replacing(path) as file:
        file.write(text.encode())


def _drafts(rows: pd.DataFrame, rule: Rule, count: int, headroom: float) -> Iterator[Draft]:
    op, attrs, dtype, out_dtype = rows[_CALL].iloc[0]
    if find_op(op).kind is not ELEMENTWISE:
        raise Unsupported(f"A table of {op} does not hold its inputs, so it cannot be exported.")
    if find_op(op).mixed:
        raise Unsupported(f"{op} is in neither ONNX nor WebNN, so it cannot be exported.")
    names = [name for name in INPUT_NAMES if name in rows]
    call = make_call(find_op(op, len(names)), dtype, out_dtype, json.loads(attrs))
    rows = rows.sort_values("ulp_error", key=np.abs, ascending=False, kind="stable")
    chunk, results = _chunk(call, rule, rows), rows.result.to_numpy()
    are_faults = chunk.judge(results, chunk.errors(results), _on_gpu(rows)).are_faults
    # Inputs are told apart by their bits, since NaN equals nothing and -0 equals 0.
    bits = pd.DataFrame({name: rows[name].to_numpy().view(np.uint64) for name in names})
    inputs = bits.groupby(names, sort=False).ngroup().to_numpy()
    has_fault = np.isin(inputs, inputs[are_faults])

    for kind, among in ("worst", ~has_fault), ("faults", has_fault):
        chosen, firsts = (each[:count] for each in np.unique(inputs[among], return_index=True))
        if not len(chosen):
            continue
        witnesses, tally = rows[np.isin(inputs, chosen)], Tally()
        tally.add(_chunk(call, rule, witnesses), witnesses.result.to_numpy(), _on_gpu(witnesses))
        examples = rows[among].iloc[firsts]
        case = _chunk(call, rule, examples)
        if kind == "faults":
            tolerance = _covering(case, Envelope(), [tally])
        else:
            planted = _planted(case, _laid_out(call, examples))
            needs = (tally.errors.times(factor) for factor in (headroom, 1))
            tolerance = next(filter(None, (_covering(case, x, planted) for x in needs)), None)
        name = kind if tolerance or kind == "faults" else "undecided"
        devices = [str(each) for each in witnesses.device.unique()]
        yield Draft(name, call, case.inputs, case.expected, tolerance or case.tolerance, devices)


def _covering(case: Chunk, need: Envelope, faulty: Iterable[Tally]) -> Tolerance | None:
    """A tolerance for this need, and for one ULP, unless it would pass one of those kernels."""
    if not case.is_exact:
        need = need.including(case.sizes, case.units * np.isfinite(case.expected))
    tolerance = propose(case.tolerance.rule, need, case.sizes)
    return None if any(each.fits(tolerance) for each in faulty) else tolerance


def _planted(case: Chunk, data: Layout) -> list[Tally]:
    """Those planted faults that these inputs can tell from rounding."""
    tallies = []
    for each in planted_faults([case.call.op.name]):
        with suppress(BadInput):
            result = each.spoil(each.execute(case.call, data))
            tallies.append(Tally())
            tallies[-1].add(case, case.call.out_format.widen(result))
    return [each for each in tallies if each.worst_fault]


def _on_gpu(rows: pd.DataFrame) -> Array:
    return rows.backend.isin(list(filter(is_gpu, rows.backend.unique()))).to_numpy()


def _laid_out(call: Call, rows: pd.DataFrame) -> Layout:
    pairs = zip(INPUT_NAMES, call.formats, strict=False)
    return call.arrange([store(rows[name].to_numpy(), source) for name, source in pairs])


def _chunk(call: Call, rule: Rule, rows: pd.DataFrame) -> Chunk:
    inputs = [np.array(rows[name]) for name in INPUT_NAMES[: call.op.arity]]
    truth, data = find_truth(call, inputs), _laid_out(call, rows)
    rounding = Rounding([call], call, data, lambda execute: execute(call, data))
    exactly = Tolerance(rule, 0.0)
    return Chunk(call, exactly, is_exact(call), rounding, 0, inputs, truth, truth.reference)
