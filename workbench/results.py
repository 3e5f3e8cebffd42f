"""The records that measurements come back in: the error table and the sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from workbench.formats import Array
from workbench.metrics import STATUSES

STATUS_DTYPE = pd.CategoricalDtype(list(STATUSES))
# Those that a table has, in this order, are enough to repeat its run.
LABELS = (
    *("op", "attrs", "dtype", "out_dtype"),
    *("backend", "device", "software", "kernel", "compute", "accumulate", "order"),
)


def labelled_frame(
    columns: Mapping[str, Array], labels: Sequence[Mapping[str, Any]], counts: Sequence[int]
) -> pd.DataFrame:
    """A frame of these columns, not copied, in which `labels[n]` goes on `counts[n]` rows."""
    frame: dict[str, Any] = dict(columns)
    if "status" in frame:
        frame["status"] = pd.Categorical.from_codes(
            frame["status"], dtype=STATUS_DTYPE, validate=False
        )
    for name in LABELS:
        if name in labels[0]:
            frame[name] = _label_column([each[name] for each in labels], counts)
    return pd.DataFrame(frame, copy=False)


def _label_column(values: Sequence[Any], counts: Sequence[int]) -> Any:
    if isinstance(values[0], bool):
        return _repeated(np.array(values), counts)
    categories = tuple(dict.fromkeys(values))
    codes = np.array([categories.index(each) for each in values], np.min_scalar_type(-len(values)))
    dtype = _categories(categories)
    return pd.Categorical.from_codes(_repeated(codes, counts), dtype=dtype, validate=False)


def _repeated(values: Array, counts: Sequence[int]) -> Array:
    # Fresh zeros cost no memory until they are written to.
    return np.repeat(values, counts) if values.any() else np.zeros(sum(counts), values.dtype)


@lru_cache(maxsize=1024)
def _categories(names: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(names))


@dataclass(frozen=True, eq=False)
class Sweep:
    """What a sweep keeps of its measurements."""

    summary: pd.DataFrame  # a row per backend and kernel
    bins: pd.DataFrame  # the same figures for each bin of the inputs
    worst: pd.DataFrame  # an error table of the largest errors, largest first
    points: pd.DataFrame  # an error table of each bin's worst point by every metric and status
    settings: Mapping[str, Any]  # over, samples and seed, which the labels do not hold

    def __repr__(self) -> str:
        return self._brief().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._brief().to_html(index=False)

    def _brief(self) -> pd.DataFrame:
        """The summary without the statuses that never occur."""
        unseen = [name for name in STATUSES if not self.summary[name].any()]
        return self.summary.drop(columns=unseen)
