"""Any Python callable on arrays, as a backend."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.base import Runner, as_reported
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FORMATS, Array, FloatFormat, as_array, store
from workbench.formats.printed import first_misfit
from workbench.kernels.input_precision import cut_down
from workbench.ops import Call, Layout, Method

# A sweep has many threads, and a user's function may keep state or reuse its output buffer.
_one_at_a_time = threading.RLock()


def store_result(result: Any, call: Call, shape: tuple[int, ...], source: str) -> Array:
    """A user's result as one value of the output format per row."""
    try:
        stored = store(result, call.out_format)
    except BadInput as error:
        raise BadInput(f"{source} is not a {call.out_format} result: {error}") from None
    if stored.shape != shape and not (stored.size == 1 and set(shape) <= {1}):
        raise BadInput(f"{source} has shape {stored.shape}, but {call.op.name} gives {shape}.")
    return stored.ravel()


def refuse_other_format(
    result: Any, stored: Array, call: Call, source: str, *, may_be_narrower: bool = False
) -> None:
    """Where the output format was only assumed, ask about a result that is not of it.

    Rounding a wider result would hide its errors, and a narrower one would be far off in every row.
    """
    given, target = as_array(result), call.out_format
    if not isinstance(target, FloatFormat) or given.dtype == target.dtype:
        return
    own, values = FORMATS.get(given.dtype.name), given.ravel()
    if isinstance(own, FloatFormat) and not own.holds(target) and not may_be_narrower:
        raise BadInput(
            f'{source} is {own} but the inputs are {call.labels["dtype"]}. Pass dtype="{own}" '
            f'if the kernel took {own} inputs, or else out_dtype="{own}".'
        )
    if (own and hasattr(result, "dtype")) or given.dtype == bool:
        with np.errstate(invalid="ignore"):
            misfits = np.flatnonzero((values != target.widen(stored)) & (values == values))
        row = misfits[0] if len(misfits) else None
    else:  # Python's numbers have no format, and stand for what was typed
        row = first_misfit([str(each).strip() for each in values.tolist()], stored, target)
    if row is not None:
        wider = own if isinstance(own, FloatFormat) else "float64"
        raise BadInput(
            f"{source} holds {values[row]}, which is no {target}. Which format was meant? Pass "
            f'out_dtype="{wider}" to judge it as it is, or out_dtype="{target}" to round it first.'
        )


@dataclass(frozen=True)
class _FormatAssumed:
    function: Callable[..., Any]

    def __call__(self, *inputs: Array, **attrs: Any) -> Any:
        return self.function(*inputs, **attrs)


def with_format_assumed(backend: Any) -> Any:
    """The backend or backends of a call that states no format, so that no result is rounded."""
    if isinstance(backend, list | tuple):
        return list(map(with_format_assumed, backend))
    return _FormatAssumed(backend) if callable(backend) else backend


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.is_format_assumed = isinstance(function, _FormatAssumed)
        self.function = function.function if isinstance(function, _FormatAssumed) else function

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "callable" if name == "<lambda>" else name

    def prepare(self, call: Call, method: Method) -> Runner:
        if method.kernel is not None:
            raise Unsupported(f"The backend {self.name} is its own kernel, so it takes no kernel=.")
        keywords, source = self._attrs_it_names(call), f"What {self.name} returned"

        def run(data: Layout) -> Array:
            inputs = [x.copy() for x in cut_down(data.inputs, method)]  # it may write to them
            with _one_at_a_time, np.errstate(all="ignore"):
                result = self.function(*inputs, **keywords)
                stored = store_result(result, call, data.shape, source)
                if self.is_format_assumed:
                    refuse_other_format(result, stored, call, source, may_be_narrower=True)
                return stored.copy()

        method = as_reported(call, method)
        labels = {"device": "unknown", "software": False, "kernel": "callable"}
        return Runner(run, method, labels | method.labels(call))

    def _attrs_it_names(self, call: Call) -> dict[str, Any]:
        if not call.attrs or isinstance(self.function, np.ufunc):
            return {}
        try:
            parameters = inspect.signature(self.function).parameters
        except ValueError:  # compiled functions often have no signature
            return {}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        keywords = {}
        for name, attribute in call.op.attributes.items():
            named = [each for each in (name, *attribute.aliases) if each in parameters]
            if (named or takes_any) and name in call.attrs:
                keywords[named[0] if named else name] = call.attrs[name]
        return keywords
