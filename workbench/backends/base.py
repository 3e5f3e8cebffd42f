"""What every backend is asked, and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from workbench.formats import Array, common_format
from workbench.ops import Call, Layout, Method


class Outcome(NamedTuple):
    values: Array
    events: Array | None  # the code of each output's Event, if the backend could tell


@dataclass(frozen=True)
class Runner:
    """One kernel, ready to run on one backend."""

    run: Callable[[Layout], Array]  # a result per output, in the output's dtype
    method: Method  # as it runs
    labels: Mapping[str, Any]  # backend, device, software, kernel, and the method's own
    observe: Callable[[Layout], Outcome] | None = None  # `run`, and what happened inside

    def outcome(self, data: Layout) -> Outcome:
        return self.observe(data) if self.observe else Outcome(self.run(data), None)


class Backend(Protocol):
    def prepare(self, call: Call, method: Method) -> Runner:
        """Raises Unsupported if the backend cannot run the call. Omits the `backend` label."""


def as_reported(call: Call, method: Method) -> Method:
    """For results that the workbench did not compute: what the user says, or else unknown."""
    return replace(method, compute=method.compute or common_format(call.formats))
