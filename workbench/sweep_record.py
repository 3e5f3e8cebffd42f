"""What a sweep keeps of its measurements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from workbench.metrics import STATUSES


@dataclass(frozen=True, eq=False)
class Sweep:
    summary: pd.DataFrame  # a row per backend and kernel
    bins: pd.DataFrame  # the same figures for each bin of the inputs
    worst: pd.DataFrame  # an error table of the largest errors, largest first
    points: pd.DataFrame  # an error table of each bin's worst point by every metric and status
    edges: pd.DataFrame  # the ranges in which something is wrong, if they were asked for
    settings: Mapping[str, Any]  # over, samples, seed and the like, which the labels do not hold

    def __repr__(self) -> str:
        return self.brief().to_string(index=False)

    def _repr_html_(self) -> str:
        return self.brief().to_html(index=False)

    def brief(self) -> pd.DataFrame:
        """The summary without the statuses that never occur."""
        unseen = [name for name in STATUSES if not self.summary[name].any()]
        return self.summary.drop(columns=unseen)
