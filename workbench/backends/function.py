"""Any Python callable on arrays, as a backend."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.base import Method, Runner
from workbench.backends.precisions import cut_down
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import Array, common_format, store
from workbench.ops import Accumulating, Call, Layout

# A sweep has many threads, and a user's function may keep state or reuse its output buffer.
_one_at_a_time = threading.RLock()


def reported_labels(call: Call, method: Method, kernel: str) -> dict[str, Any]:
    """Labels for results that the workbench did not compute: what the user says, or unknown."""
    compute = method.compute or common_format(call.formats)
    labels = {"device": "unknown", "software": False, "kernel": kernel, "compute": compute.name}
    if isinstance(call.op.kind, Accumulating):
        labels |= {"accumulate": str(method.accumulate or "unknown")}
        labels |= {"order": method.order or "unknown"}
    return labels


def store_result(result: Any, call: Call, shape: tuple[int, ...], source: str) -> Array:
    """A user's result as one value of the output format per row."""
    try:
        stored = store(result, call.out_format)
    except BadInput as error:
        raise BadInput(f"{source} is not a {call.out_format} result: {error}") from None
    if stored.shape != shape and not (stored.size == 1 and set(shape) <= {1}):
        raise BadInput(f"{source} has shape {stored.shape}, but {call.op.name} gives {shape}.")
    return stored.ravel()


@dataclass(frozen=True)
class Function:
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "callable" if name == "<lambda>" else name

    def prepare(self, call: Call, method: Method) -> Runner:
        if method.kernel is not None:
            raise Unsupported(f"The backend {self.name} is its own kernel, so it takes no kernel=.")
        keywords = self._attrs_it_names(call)

        def run(data: Layout) -> Array:
            inputs = [x.copy() for x in cut_down(data.inputs, method)]  # it may write to them
            with _one_at_a_time, np.errstate(all="ignore"):
                result = self.function(*inputs, **keywords)
                return store_result(result, call, data.shape, f"What {self.name} returned").copy()

        return Runner(run, reported_labels(call, method, "callable"))

    def _attrs_it_names(self, call: Call) -> dict[str, Any]:
        if not call.attrs or isinstance(self.function, np.ufunc):
            return {}
        try:
            parameters = inspect.signature(self.function).parameters
        except ValueError:  # compiled functions often have no signature
            return {}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        keywords = {}
        for name, attribute in call.op.all_attributes.items():
            named = [each for each in (name, *attribute.aliases) if each in parameters]
            if named or takes_any:
                keywords[named[0] if named else name] = call.attrs[name]
        return keywords
