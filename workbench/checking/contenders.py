"""The backends and kernels that a case is run on."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from workbench.backends import Method, as_list, prepare_runners
from workbench.backends.orders import Order
from workbench.checking.graphs import run_graph
from workbench.contracts import find_contract, prepare_bounds
from workbench.contracts.records import Bounder
from workbench.exceptions import BadInput, Unsupported
from workbench.fixtures import Case
from workbench.formats import FORMATS, Array, FloatFormat, common_format, find_format
from workbench.metrics import Event
from workbench.ops import Accumulating, Call, Layout, find_op, make_call

_GPU_BACKENDS = ("webgpu", "browser")


class Results(NamedTuple):
    outputs: Mapping[str, Array]
    labels: Mapping[str, Any]
    is_widened: bool  # some step ran in a wider format than its inputs'
    event: Event = Event.none  # the gravest that any step had


class Contender(Protocol):
    @property
    def labels(self) -> Mapping[str, Any]:
        """Those that are known before any case is."""

    def run(self, case: Case, inputs: Mapping[str, Array]) -> Results: ...


@dataclass(frozen=True)
class OnBackend:
    labels: Mapping[str, Any]
    backend: Any
    kernel: Any = None
    compute: Any = None
    accumulate: Any = None
    order: str | None = None
    contract: str | None = None

    def _method(self, call: Call) -> Method:
        # A file mixes float and integer cases, and compute= can suit only one kind.
        kind = type(common_format(call.formats))
        method = Method(compute=self.compute if type(self.compute) is kind else None)
        if not isinstance(call.op.kind, Accumulating):
            return method
        accumulate = self.accumulate if type(self.accumulate) is kind else None
        return replace(method, accumulate=accumulate, order=self.order)

    def bounder(self, call: Call, data: Layout) -> Bounder | None:
        """What the contract allows this kernel on any device, if that is asked for and known."""
        how = self._method(call)
        with suppress(BadInput):
            if self.contract:
                options = (self.kernel, how.compute, how.accumulate, how.order)
                bound = prepare_bounds(self.contract, call, *options)
                bound(
                    [each[:1] for each in data.operands]
                )  # a step that has no bound shows only now
                return bound
        return None

    def run(self, case: Case, inputs: Mapping[str, Array]) -> Results:
        if not isinstance(self.kernel, str | None) and len({x.op for x in case.steps}) > 1:
            raise Unsupported("A kernel of your own is for one op, and this case has several.")
        seen, widened, events = [], [], [Event.none]

        def execute(call: Call, data: Layout) -> Array:
            own = common_format(call.formats)
            (runner,) = prepare_runners(call, self.backend, self.kernel, self._method(call))
            seen.append(runner.labels)
            used = FORMATS.get(runner.labels["compute"])
            is_chosen = call.op.mixed is not None and used == call.op.mixed.compute(call)
            widened.append(isinstance(used, FloatFormat) and used.bits > own.bits and not is_chosen)
            values, codes = runner.outcome(data)
            events.append(Event.none if codes is None else Event(codes.max(initial=0)))
            return values

        outputs = run_graph(case, inputs, execute)
        joined = {
            name: ",".join(dict.fromkeys(each[name] for each in seen))
            for name in ("kernel", "compute")
        }
        return Results(outputs, {**self.labels, **joined}, any(widened), max(events))


def find_contenders(
    backend: Any,
    kernel: Any,
    compute: Any,
    accumulate: Any = None,
    order: str | None = None,
    contract: str | None = None,
) -> list[OnBackend]:
    """Wrong names are refused here, or every case would be reported as unsupported."""
    probe = make_call(find_op("abs"), "float32")
    prepare_runners(probe, "exact", kernel, Method())
    if not as_list(backend):
        raise BadInput("The list of backends is empty.")
    compute, accumulate = (None if x is None else find_format(x) for x in (compute, accumulate))
    Order.read(order)
    contract = contract and find_contract(contract).name
    contenders = []
    for each, runner in zip(
        as_list(backend), prepare_runners(probe, backend, None, Method()), strict=True
    ):
        is_reference = runner.labels["compute"] == "exact"
        for chosen in [None] if is_reference else as_list(kernel):
            labels = {name: runner.labels[name] for name in ("backend", "device", "software")}
            labels |= {"kernel": getattr(chosen, "name", chosen) or "", "compute": ""}
            contenders.append(OnBackend(labels, each, chosen, compute, accumulate, order, contract))
    return _numbered(contenders)


def _numbered(contenders: list[OnBackend]) -> list[OnBackend]:
    """Two kernels of one name on one backend are told apart by a number after the backend."""
    seen: Counter[tuple[str, str]] = Counter()
    for position, each in enumerate(contenders):
        seen[key := (each.labels["backend"], each.labels["kernel"])] += 1
        if seen[key] > 1:
            labels = {**each.labels, "backend": f"{key[0]} #{seen[key]}"}
            contenders[position] = replace(each, labels=labels)
    return contenders


def is_gpu(backend: str) -> bool:
    return backend.startswith(_GPU_BACKENDS)
