"""Building the DataFrames that measurements come back in."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from workbench.formats import Array
from workbench.kernels.running import Event
from workbench.tables.scoring import STATUSES

STATUS_DTYPE = pd.CategoricalDtype(list(STATUSES))
EVENT_DTYPE = pd.CategoricalDtype([event.name for event in Event])
# Those that a table has, in this order, are enough to repeat its run.
LABELS = (
    *("op", "attrs", "dtype", "out_dtype"),
    *("backend", "device", "software", "kernel", "compute", "accumulate", "order"),
    *("input_precision", "contract"),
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
    # The constructor's checks would take a third of a small measurement's time.
    blocks = [(_block(values), np.array([n])) for n, values in enumerate(frame.values())]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(sum(counts)), _index(*frame).copy())


def _block(values: Any) -> Any:
    if isinstance(values, pd.Categorical):
        return values
    return pd.array(values, dtype="str") if values.dtype.kind in "OU" else values[None]


@lru_cache(maxsize=64)
def _index(*names: str) -> "pd.Index[str]":
    return pd.Index(names)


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
