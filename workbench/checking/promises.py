"""What a contract allows a kernel to return for one output, judged by the output's tolerance."""

from dataclasses import dataclass, field

import numpy as np

from workbench.checking.envelopes import Envelope
from workbench.checking.tallies import Chunk
from workbench.contracts import Bounds, Verdict, judge
from workbench.contracts.records import Bounder
from workbench.formats import Array
from workbench.ops import ELEMENTWISE

_MOST_INPUTS_LISTED = 20
_GRAVITY = ["outside", "within", "unbounded"]


@dataclass(eq=False)
class Promise:
    bound: Bounder
    contract: str | None
    need: Envelope = field(default_factory=Envelope)  # to pass every result that has a bound
    bound_ulp: float = 0.0  # the furthest of those from the expected value
    unbounded: int = 0  # elements for which no tolerance passes every conformant result
    inputs: list[str] = field(default_factory=list)  # of the first of those
    is_guaranteed: bool = True
    is_stated: bool = True  # the tolerance; if not, only a bound of 0 is sure to pass

    @property
    def guaranteed(self) -> str:
        return "yes" if self.is_guaranteed else "no" if self.is_stated else "unknown"

    def add(self, chunk: Chunk) -> Bounds:
        bounds, self.is_stated = self.bound(chunk.inputs), chunk.tolerance.is_stated
        is_open = (bounds.lo == -np.inf) & (bounds.hi == np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            distances = np.where(is_open, np.inf, np.maximum(*map(chunk.distances, bounds)))
            self.is_guaranteed &= bool((distances <= chunk.allowed).all())
            for row in np.flatnonzero(np.isinf(distances))[
                : _MOST_INPUTS_LISTED - len(self.inputs)
            ]:
                self.inputs.append(_name(chunk, int(row)))
            self.unbounded += int(np.isinf(distances).sum())
            distances[np.isinf(distances)] = 0
            self.bound_ulp = max(self.bound_ulp, (distances / chunk.units).max())
        self.need = self.need.including(chunk.sizes, distances)
        return bounds

    def listed(self) -> str:
        more = self.unbounded - len(self.inputs)
        return ", ".join(self.inputs) + f" and {more} more" * (more > 0)


def _name(chunk: Chunk, row: int) -> str:
    if chunk.call.op.kind is not ELEMENTWISE:
        return f"element {chunk.start + row}"
    return f"{chunk.call.op.name}({', '.join(f'{each[row]:.9g}' for each in chunk.inputs)})"


def gravest_verdict(bounds: Bounds, result: Array, so_far: str) -> str:
    """One result outside decides. Otherwise those that have a bound do."""
    codes = judge(bounds, result)
    found = (each.name for each in (Verdict.outside, Verdict.within) if (codes == each).any())
    return min(next(found, "unbounded"), so_far or "unbounded", key=_GRAVITY.index)
