"""A contract, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import pandas as pd

from workbench.formats import Array
from workbench.ops import Call, Method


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


Bounder = Callable[[Sequence[Array]], Bounds]  # from a call's operands, flat as its outputs are


@dataclass(frozen=True)
class Contract:
    name: str
    version: str
    sources: tuple[str, ...]
    prepare: Callable[[Call, Method], Bounder] = field(repr=False)  # may raise Unsupported
    depends_on_kernel: bool = field(repr=False)
