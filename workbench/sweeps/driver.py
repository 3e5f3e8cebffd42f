"""`sweep`: from a user's request to a plan, and through its batches."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.backends import BackendsLike, KernelsLike
from workbench.contracts import prepare_bounds
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FormatLike
from workbench.ops import Attrs, Call, FormatsLike, Method, find_op, make_call, merge_attrs
from workbench.progress import naming_compiles, progress_bar
from workbench.sweeps import search as searches
from workbench.sweeps.batches import Measurer
from workbench.sweeps.blocks import can_model
from workbench.sweeps.checkpoints import Checkpoint, behaviour
from workbench.sweeps.findings import Findings
from workbench.sweeps.sampling import (
    Exhaustive,
    Plan,
    RangesLike,
    Sampled,
    Span,
    batch_at,
    binned,
    read_spans,
)
from workbench.sweeps.summaries import summarise
from workbench.sweeps.workers import Workers, WorkersLike, hired
from workbench.tables.storage.saving import versions
from workbench.tables.sweep_record import Sweep

MOST_INPUTS, MOST_SAMPLES, MOST_BINS = 2**40, 2**32, 2**20
# Blocks cost so little that only such a batch outweighs its own steps in Python.
LARGEST_BATCH = 2**26


def sweep(
    op: str,
    *,
    dtype: FormatsLike = "float32",
    out_dtype: FormatLike | None = None,
    backend: BackendsLike = "numpy",
    kernel: KernelsLike = None,
    compute: FormatLike | None = None,
    input_precision: FormatLike | None = None,
    contract: str | None = None,
    over: RangesLike = None,
    samples: int | str | None = None,
    seed: int = 0,
    search: bool = False,
    edges: bool = False,
    max_ulp: float | None = None,
    bins: int | None = None,
    workers: WorkersLike = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    attrs: Attrs | None = None,
    **keywords: Any,
) -> Sweep:
    """Measure an elementwise op over ranges of inputs, by sampling or exhaustively.

    - `op`: its name, such as "tan" or "pow".
    - `dtype`, `out_dtype`: the formats of the inputs and, if it is another, of the output.
    - `backend`: where it runs, such as "numpy" or "webgpu", your own function, or a list.
    - `kernel`, `compute`, `input_precision`, `attrs`: as for `measure`.
    - `contract`: "wgsl" or "webnn", to count each verdict too.
    - `over`: a closed range, or one per input. By default, every bit pattern.
    - `samples`: a count or "all". By default 2^20, or 2^16 for an op registered in mpmath.
    - `seed`: chooses the sample.
    - `search`: spend as many inputs again near the largest errors of the sample.
    - `edges`: list the ranges of each status, of errors above `max_ulp`, and of non-monotonic
      steps.
    - `bins`: the most bins for each input. By default 1024, or 64 for several inputs.
    - `workers`: a number of threads, by default one per core, or a Dask Client.
    - `checkpoint`: a file that keeps the progress, and from which the same sweep resumes.
    - `progress`: whether to show a bar. By default, in terminals and notebooks.

    Returns a Sweep, with the tables `summary`, `bins`, `worst`, `points` and `edges`.
    `wb.plot.error_map` draws it.

    >>> sweep("sqrt", dtype="float16").summary[["count", "exhaustive", "inexact"]]
       count  exhaustive  inexact
    0  65536        True        0
    """
    call = _read_call(op, dtype, out_dtype, over, merge_attrs(attrs, keywords))
    _check_number("seed", seed, 0, 2**63)
    if bins is not None:
        _check_number("bins", bins, 1, MOST_BINS if call.op.arity == 1 else math.isqrt(MOST_BINS))
    spans = binned(read_spans(over, call.formats), bins)
    plan = _plan(call, spans, "all" if edges and samples is None else samples, int(seed))
    _check_edges(plan, edges, max_ulp)
    method = "exhaustive" if isinstance(plan, Exhaustive) else "search" if search else "sample"
    settings: dict[str, Any] = {
        "method": method,
        "ranks": [[span.first, span.last] for span in spans],
        "bins": [span.bin_count for span in spans],
        "samples": plan.count if isinstance(plan, Sampled) else "all",
        "seed": int(seed),
        "batch": plan.rows,
        "contract": contract,
        "edges": bool(edges),
        "max_ulp": None if max_ulp is None else float(max_ulp),
    }

    how = Method.read(compute, input_precision=input_precision)
    measurer = Measurer(call, backend, kernel, how, spans, edges, max_ulp, contract)
    with hired(workers, measurer) as team:
        labels, every_bin = team.machine["labels"], np.arange(math.prod(settings["bins"]))
        found = [Findings.empty(every_bin, call.op.arity) for _ in labels]
        methods, saved = team.executor.submit(measurer.methods).result(), None
        bounders = [
            prepare_bounds(contract, call, each, as_replacement=True) if contract else None
            for each in methods
        ]
        if checkpoint is not None:
            digests = team.executor.submit(behaviour, measurer).result()
            identity = {"versions": versions(), **call.labels, **settings, **team.machine}
            saved = Checkpoint(checkpoint, identity | digests)
        _survey(plan, team, found, saved, progress)
        if saved and saved.restored:
            settings["resumed"] = {"batches": saved.restored, "of": len(plan)}
        if isinstance(plan, Sampled) and search:
            _search(plan, team, found)
    return summarise(call, spans, found, labels, bounders, settings)


def _read_call(name: str, dtype: Any, out_dtype: Any, over: Any, attrs: Mapping[str, Any]) -> Call:
    op = find_op(name)
    if not op.is_elementwise:
        raise Unsupported(f"sweep takes elementwise ops, and {op.name} is not one; use measure.")
    if isinstance(over, list | tuple) and len(over) == 3 and op.name == "clamp":
        op = find_op(name, 3)
    return make_call(op, dtype, out_dtype, attrs)


def _check_number(name: str, value: Any, least: int, most: int) -> None:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or not least <= value <= most:
        raise BadInput(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def _plan(call: Call, spans: tuple[Span, ...], samples: Any, seed: int) -> Plan:
    """A batch takes a fraction of a second, so that Ctrl-C is answered promptly."""
    is_slow = call.needs_mpmath
    total = math.prod(span.size for span in spans)
    if samples is None:
        samples = 2**16 if is_slow else 2**20
    elif samples != "all":
        _check_number('samples, if not "all",', samples, 1, MOST_SAMPLES)
    if samples != "all" and samples < total:
        return Sampled(spans, 2**10 if is_slow else 2**17, int(samples), seed, call.op)
    if total > MOST_INPUTS:
        raise BadInput(
            f"All of this range is 2^{math.log2(total):.0f} inputs, and the limit is 2^40. Narrow "
            "over=, or give a number of samples with search=True to look for the worst case."
        )
    if can_model(call, spans[0]):
        rows = min(max(2 ** total.bit_length() // 128, 2**22), LARGEST_BATCH)
        return Exhaustive(spans, rows, has_blocks=True)
    return Exhaustive(spans, 2**12 if is_slow else 2**22)


def _check_edges(plan: Plan, edges: bool, max_ulp: Any) -> None:
    if edges and (len(plan.spans) > 1 or isinstance(plan, Sampled)):
        raise BadInput('edges=True needs an op of one input, and samples="all".')
    if max_ulp is not None and not (edges and isinstance(max_ulp, Real) and float(max_ulp) >= 0):
        raise BadInput("max_ulp is the limit that edges=True looks for, a number from 0 up.")


def _survey(
    plan: Plan,
    team: Workers,
    found: Sequence[Findings],
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> None:
    bar = progress_bar(team.measurer.call.op.name, len(plan), progress)
    if checkpoint:
        batches = checkpoint.survey(team, plan, found)
    else:
        batches = team.survey(plan.batch, range(len(plan)))
    with bar, naming_compiles(bar), closing(batches):
        for later in batches:
            if later:
                _merge(found, later)
            bar.update()


def _search(plan: Sampled, team: Workers, found: Sequence[Findings]) -> None:
    count = math.ceil(plan.count / searches.ROUNDS)
    for turn in range(searches.ROUNDS):
        for start in range(0, count, 8 * plan.rows):
            tallies, size = [each.tally for each in found], min(8 * plan.rows, count - start)
            ranks = searches.next_ranks(plan.spans, tallies, size, [plan.seed, turn, start])
            parts = zip(*(np.array_split(each, 2) for each in ranks), strict=True)
            for later in team.survey(partial(batch_at, plan.spans), parts):
                _merge(found, later)


def _merge(found: Sequence[Findings], later: Sequence[Findings]) -> None:
    for own, more in zip(found, later, strict=True):
        own.merge(more)
