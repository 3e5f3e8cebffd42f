"""The few elements of a result that decide whether any tolerance passes it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from workbench.fixtures import Tolerance
from workbench.formats import Array

_MOST_EXACT_POINTS = 256
_GROUPS_PER_BINADE = 8


@dataclass(frozen=True, eq=False)
class Envelope:
    """Each distance that is larger than all those at smaller expected values.

    What a tolerance allows never falls as the expected value grows, so it passes every element if
    it passes these. Both arrays rise.
    """

    sizes: Array = field(default_factory=lambda: np.empty(0))
    distances: Array = field(default_factory=lambda: np.empty(0))

    def including(self, sizes: Array, distances: Array) -> Self:
        heights = np.append(0.0, self.distances)
        is_above = distances > heights[np.searchsorted(self.sizes, sizes, side="right")]
        if not is_above.any():
            return self
        sizes = np.append(self.sizes, sizes[is_above])
        distances = np.append(self.distances, distances[is_above])
        order = np.lexsort((-distances, sizes))
        sizes, distances = sizes[order], distances[order]
        is_record = distances > np.append(0.0, np.maximum.accumulate(distances)[:-1])
        sizes, distances = sizes[is_record], distances[is_record]
        if len(sizes) > _MOST_EXACT_POINTS:  # merging neighbours overstates a need by under 10%
            groups = np.floor(np.log2(distances) * _GROUPS_PER_BINADE)
            firsts = np.unique(groups, return_index=True)[1]
            sizes, distances = sizes[firsts], np.maximum.reduceat(distances, firsts)
        return type(self)(sizes, distances)

    @classmethod
    def around(cls, envelopes: Iterable["Envelope"]) -> Self:
        whole = cls()
        for each in envelopes:
            whole = whole.including(each.sizes, each.distances)
        return whole

    def times(self, factor: float) -> Self:
        with np.errstate(over="ignore"):
            return type(self)(self.sizes, self.distances * factor)

    def fits(self, tolerance: Tolerance, *, strictly: bool = False) -> bool:
        return bool((self.distances <= tolerance.allowed(self.sizes, strictly=strictly)).all())

    def __len__(self) -> int:
        return len(self.sizes)

    def to_json(self) -> str:
        return json.dumps(np.column_stack([self.sizes, self.distances]).tolist())

    @classmethod
    def from_json(cls, text: str) -> Self:
        sizes, distances = np.array(json.loads(text), np.float64).reshape(-1, 2).T
        return cls().including(sizes, distances)
