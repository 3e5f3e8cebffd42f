"""Running one case on every contender, and keeping what the reports and the tuner need."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.checking.contenders import Contender, OnBackend, Results, is_gpu
from workbench.checking.envelopes import Envelope
from workbench.checking.graphs import Plan, plan, run_graph
from workbench.checking.promises import Promise, gravest_verdict
from workbench.checking.rounding import Rounding
from workbench.checking.tallies import Chunk, Tally
from workbench.exceptions import BadInput, DeviceError, Unsupported
from workbench.fixtures import Case, Output
from workbench.formats import Array, store
from workbench.metrics import Event, Truth
from workbench.ops import REDUCTION, Accumulating, Call, Layout, chunks
from workbench.references import find_truth

_SAMPLED_PER_CHUNK = 256


@dataclass
class Run:
    """What became of one output on one contender."""

    labels: Mapping[str, Any]
    tally: Tally = field(default_factory=Tally)
    is_widened: bool = False
    event: Event = Event.none
    problem: Exception | None = None
    promise: Promise | None = None
    verdict: str = ""  # of the contract, on this run's results


@dataclass
class Trial:
    """One output of one case. Without a call, the case could not be run at all."""

    case: Case
    output: Output | None
    runs: list[Run]
    problem: BadInput | None = None
    call: Call | None = None  # of the last step
    is_exact: bool = False
    digest: str = ""  # of all that a result depends on or is compared with, but the tolerance
    elements: int = 0
    reference: Tally = field(default_factory=Tally)  # a correctly rounded kernel's
    misstated: int = 0  # stored expected values that are not the reference
    misstatement: tuple[float, int, Any, Any] | None = None  # distance, element, stored, due
    one_ulp: Envelope = field(default_factory=Envelope)
    fewest_ulps: float = np.inf  # that the tolerance allows on any element
    sizes: list[Array] = field(default_factory=list)  # a sample of the expected magnitudes
    inputs_moved: list[tuple[str, float, float]] = field(default_factory=list)

    @property
    def is_broken(self) -> bool:
        return self.problem is not None and not isinstance(self.problem, Unsupported)

    def add(self, chunk: Chunk) -> None:
        """Take note of what the fixture itself says about these elements."""
        target, reference = chunk.call.out_format, chunk.truth.reference
        self.elements += len(reference)
        self.reference.add(chunk, reference)
        if chunk.expected is not reference:
            stored = target.widen(store(chunk.expected, target))
            agrees = (stored == reference) | (np.isnan(stored) & np.isnan(reference))
            self.misstated += (~agrees).sum().item()
            if not agrees.all():
                distances = np.where(agrees, -1, chunk.distances(reference))
                row = int(distances.argmax())
                if not self.misstatement or distances[row] > self.misstatement[0]:
                    values = chunk.expected[row].item(), reference[row].item()
                    self.misstatement = (distances[row], chunk.start + row, *values)
        is_finite = np.isfinite(chunk.expected)
        sizes, units = chunk.sizes[is_finite], chunk.units[is_finite]
        self.one_ulp = self.one_ulp.including(sizes, units)
        with np.errstate(over="ignore"):
            self.fewest_ulps = np.min(chunk.allowed[is_finite] / units, initial=self.fewest_ulps)
        self.sizes.append(sizes[:: len(sizes) // _SAMPLED_PER_CHUNK + 1].copy())


def try_case(case: Case, contenders: Sequence[Contender], *, thorough: bool = False) -> list[Trial]:
    """`thorough` also looks for faults among the errors that the tolerance passes."""
    try:
        planned = plan(case)
        outcomes = [_attempt(each, case, planned) for each in contenders]
        return [_judge(case, x, planned, contenders, outcomes, thorough) for x in case.outputs]
    except BadInput as error:
        runs = [Run(each.labels, problem=error) for each in contenders]
        return [Trial(case, output, runs, error) for output in case.outputs or [None]]


def _attempt(contender: Contender, case: Case, planned: Plan) -> Results | Exception:
    try:
        return contender.run(case, planned.inputs)
    except (BadInput, DeviceError) as error:
        return error


def _judge(
    case: Case,
    output: Output,
    planned: Plan,
    contenders: Sequence[Contender],
    outcomes: Sequence[Results | Exception],
    thorough: bool,
) -> Trial:
    runs, results = [], []
    call, promises = planned.last_steps[output.name].call, _promises(planned, contenders)
    for contender, outcome, promise in zip(contenders, outcomes, promises, strict=True):
        if isinstance(outcome, Results):
            runs.append(Run(outcome.labels, is_widened=outcome.is_widened, event=outcome.event))
            # Of a planted fault it matters only whether it passes, which a stated tolerance says.
            is_judged = isinstance(contender, OnBackend) or not output.tolerance.is_stated
            on_gpu = is_gpu(outcome.labels["backend"]) if is_judged else None
            results.append((runs[-1], outcome.outputs[output.name], on_gpu))
        else:
            runs.append(Run(contender.labels, problem=outcome))
        runs[-1].promise = promise
    trial = Trial(case, output, runs, call=call, is_exact=planned.is_exact)
    trial.inputs_moved = list(_moved_literals(case, planned))
    digest = hashlib.sha256(repr(([x.labels for x in planned.calls], output.shape)).encode())
    digest.update(output.tolerance.rule.name.encode())
    for values in planned.inputs.values():
        digest.update(values.ravel().view(np.uint8).data)
    for chunk in output_chunks(case, output, planned, thorough):
        trial.add(chunk)
        if output.expected:
            digest.update(chunk.expected.tobytes())
        bounds = {each: each.add(chunk) for each in set(promises) if each}
        for run, values, on_gpu in results:
            run.tally.add(chunk, wide := call.out_format.widen(values[chunk.rows]), on_gpu)
            if run.promise:
                run.verdict = gravest_verdict(bounds[run.promise], wide, run.verdict)
    trial.digest = digest.hexdigest()[:16]
    return trial


def _promises(planned: Plan, contenders: Sequence[Contender]) -> list[Promise | None]:
    """Backends that run the same kernel share one. Bounds do not pass through graphs."""
    by_kernel: dict[int, Promise | None] = {}
    for each in contenders:
        if isinstance(each, OnBackend) and len(planned.calls) == 1:
            bounder = each.bounder(*next(iter(planned.last_steps.values())))
            by_kernel.setdefault(
                id(each.kernel), Promise(bounder, each.contract) if bounder else None
            )
    return [by_kernel.get(id(x.kernel)) if isinstance(x, OnBackend) else None for x in contenders]


def output_chunks(
    case: Case, output: Output, planned: Plan, thorough: bool = False
) -> Iterator[Chunk]:
    """The elements that the fixture's format compares."""
    call, data = planned.last_steps[output.name]
    rounding = Rounding(
        planned.calls, call, data, lambda each: run_graph(case, planned.inputs, each)[output.name]
    )
    stored = output.expected.values().ravel() if output.expected else None
    for rows, inputs, truth in _truths(call, data, output.judged):
        if stored is None:
            expected = truth.reference
        else:
            is_literal = stored.dtype == np.float64
            expected = stored[rows] if is_literal else call.out_format.widen(stored[rows])
        yield Chunk(
            call,
            output.tolerance,
            planned.is_exact,
            rounding,
            rows.start,
            inputs,
            truth,
            expected,
            thorough,
        )


def _truths(
    call: Call, data: Layout, judged: int | None
) -> Iterator[tuple[slice, Sequence[Array], Truth]]:
    if shares_terms(call):
        whole = [column[:judged] for column in find_truth(call, data.operands)]
        yield from ((rows, (), Truth(*(each[rows] for each in whole))) for rows in chunks(whole))
        return
    operands = [each[:judged] for each in data.operands]
    for rows in chunks(operands):
        inputs = [each.widen(x[rows]) for each, x in zip(call.formats, operands, strict=False)]
        yield rows, inputs, find_truth(call, inputs)


def shares_terms(call: Call) -> bool:
    """Whether outputs draw on the same elements, so that the operands have no row for each."""
    return isinstance(call.op.kind, Accumulating) and call.op.kind is not REDUCTION


def _moved_literals(case: Case, planned: Plan) -> Iterator[tuple[str, float, float]]:
    """For each input, the literal that rounding moves furthest, if by 1 or by 1% of itself."""
    for name, tensor in case.inputs.items():
        values = planned.inputs[name]
        if tensor.literals and values.size and values.dtype.kind not in "iu":
            written = tensor.literals()
            stored = values.ravel()[: len(written)].astype(np.float64)
            with np.errstate(all="ignore"):
                moves = np.nan_to_num(
                    np.abs(stored - written) / np.minimum(np.abs(written) / 100, 1)
                )
            if moves[row := moves.argmax()] >= 1:
                yield name, written[row].item(), stored[row].item()
