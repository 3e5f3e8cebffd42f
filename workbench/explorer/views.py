"""What the explorer looks at, how it is measured, and the Python call that says the same."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.backends import prepare_runners
from workbench.exceptions import BadInput
from workbench.ops import Call, Method, find_op, make_call
from workbench.sweeps import sweep
from workbench.sweeps.sampling import Span, read_spans
from workbench.tables.sweep_record import Sweep

Range = tuple[Any, Any] | None  # closed, of values as stored; None is every bit pattern


class Effort(NamedTuple):
    samples: int
    bins: int


# For one input and for several: the first picture, then the refined one.
_EFFORTS = {
    1: (Effort(2**12, 512), Effort(2**21, 1024)),
    2: (Effort(2**14, 32), Effort(2**20, 64)),
}
_EFFORTS_IN_MPMATH = {
    1: (Effort(2**9, 512), Effort(2**14, 512)),
    2: (Effort(2**10, 16), Effort(2**14, 32)),
}


@dataclass(frozen=True)
class View:
    op: str
    dtype: Any
    out_dtype: Any
    attrs: Mapping[str, Any]
    backends: tuple[Any, ...]
    kernels: tuple[Any, ...]
    compute: Any
    contract: str | None
    over: tuple[Range, ...]
    metric: str
    condition: bool

    @cached_property
    def call(self) -> Call:
        return make_call(find_op(self.op, len(self.over)), self.dtype, self.out_dtype, self.attrs)

    @property
    def spans(self) -> list[Span]:
        return read_spans(list(self.over), self.call.formats)

    @property
    def size(self) -> int:
        return math.prod(span.size for span in self.spans)

    def at(self, over: Sequence[Range]) -> "View":
        return replace(self, over=tuple(over))

    def has_kernels_of(self, other: "View") -> bool:
        """Whether the two differ only in their ranges and in how they are drawn."""
        return self == replace(other, over=self.over, metric=self.metric, condition=self.condition)

    @property
    def efforts(self) -> list[Effort]:
        """Each is measured in turn. The last is exhaustive if the range is small enough."""
        op = self.call.op
        first, last = (_EFFORTS_IN_MPMATH if self.call.needs_mpmath else _EFFORTS)[min(op.arity, 2)]
        is_small = self.size <= first.samples
        return [last] if is_small else [first, last]

    def keywords(self, effort: Effort) -> dict[str, Any]:
        """Those of `sweep` that are not at their defaults."""
        over = self.over[0] if len(self.over) == 1 else list(self.over)
        is_all = self.size <= effort.samples
        keywords = {
            "dtype": self.call.labels["dtype"],
            "out_dtype": None if self.out_dtype is None else self.call.out_format.name,
            "attrs": dict(self.attrs) or None,
            "backend": list(self.backends),
            "kernel": None if self.kernels == (None,) else list(self.kernels),
            "compute": None if self.compute is None else str(self._method.compute),
            "contract": self.contract,
            "over": over,
            "samples": "all" if is_all else effort.samples,
            "bins": effort.bins,
        }
        return {name: value for name, value in keywords.items() if value is not None}

    @property
    def _method(self) -> Method:
        return Method.read(self.compute)

    def measure(self, effort: Effort) -> Sweep:
        if not self.backends or not self.kernels:
            raise BadInput("Choose at least one backend and one kernel.")
        return sweep(self.op, **self.keywords(effort), workers=1, progress=False)

    def runner(self, number: int) -> tuple[Any, Any]:
        """The backend and the kernel of a panel."""
        return [
            (backend, self.kernels[n])
            for backend in self.backends
            for n in range(len(prepare_runners(self.call, backend, self.kernels, self._method)))
        ][number]

    def code(self, effort: Effort) -> str:
        lines = [f"    {name}={_source(value)},\n" for name, value in self.keywords(effort).items()]
        options = f", metric={self.metric!r}" + ", condition=True" * self.condition
        return (
            f"run = wb.sweep(\n    {self.op!r},\n{''.join(lines)})\nwb.plot.error_map(run{options})"
        )


def _source(value: Any) -> str:
    """Python for a value. A user's kernel or function goes by its name in the notebook."""
    if isinstance(value, np.generic | np.ndarray):
        return _source(value.tolist())
    if isinstance(value, list | tuple):
        items = ", ".join(map(_source, value))
        return f"[{items}]" if isinstance(value, list) or len(value) < 2 else f"({items})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_source(x)}" for key, x in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, str | int | float | None):
        return repr(value)
    known = list(vars(sys.modules["__main__"]).items())
    names = [name for name, each in known if each is value and not name.startswith("_")]
    return next(
        filter(str.isidentifier, names), "YOUR_FUNCTION" if callable(value) else "YOUR_KERNEL"
    )
