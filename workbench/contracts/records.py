"""A contract, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import pandas as pd

from workbench.formats import Array, Format
from workbench.formulas import Formula
from workbench.ops import Call


class Bounds(NamedTuple):
    """A closed interval for each result. (-inf, inf) is no promise; (NaN, NaN) demands a NaN."""

    lo: Array
    hi: Array


class Verdict(IntEnum):
    within = 0
    outside = 1
    unbounded = 2


VERDICTS = tuple(verdict.name for verdict in Verdict)
VERDICT_DTYPE = pd.CategoricalDtype(list(VERDICTS))


class Subject(NamedTuple):
    """What a bound is for. None stands for the default."""

    call: Call
    kernel: Formula | str | None
    compute: Format | None
    accumulate: Format | None
    order: str | None


Bounder = Callable[[Sequence[Array]], Bounds]  # from operands, with a row per output element


@dataclass(frozen=True)
class Contract:
    name: str
    version: str
    sources: tuple[str, ...]
    prepare: Callable[[Subject], Bounder] = field(repr=False)  # may raise Unsupported
    depends_on_kernel: bool = field(repr=False)
