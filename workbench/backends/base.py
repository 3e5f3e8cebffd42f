"""What every backend is asked, and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from workbench.formats import Array, Format
from workbench.formulas import Formula
from workbench.ops import Call, Layout


@dataclass(frozen=True)
class Method:
    """How the user wants an op computed. None leaves the choice to the backend."""

    kernel: Formula | str | None = None
    compute: Format | None = None
    accumulate: Format | None = None
    order: str | None = None
    flushes: bool = False
    input_precision: str | None = None


class Outcome(NamedTuple):
    values: Array
    events: Array | None  # the code of each output's Event, if the backend could tell


@dataclass(frozen=True)
class Runner:
    """One kernel, ready to run on one backend."""

    run: Callable[[Layout], Array]  # a result per output, in the output's dtype
    labels: Mapping[str, Any]  # backend, device, software, kernel, compute, accumulate, order
    observe: Callable[[Layout], Outcome] | None = None  # `run`, and what happened inside
    kernel: Any = None  # as the user gave it

    def outcome(self, data: Layout) -> Outcome:
        return self.observe(data) if self.observe else Outcome(self.run(data), None)


class Backend(Protocol):
    def prepare(self, call: Call, method: Method) -> Runner:
        """Raises Unsupported if the backend cannot run the call. Omits the `backend` label."""
