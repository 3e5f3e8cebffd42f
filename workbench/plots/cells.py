"""Thinning a table to the rows that a figure must not lose: each cell's worst, and its statuses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.exceptions import BadInput, unknown_name
from workbench.formats import Array
from workbench.plots.axes import FloatAxis
from workbench.plots.style import MARKS, decimal_and_hex
from workbench.sweep_record import Sweep

RUNNER = ["backend", "kernel", "compute", "device"]
_CALL = ["op", "attrs", "dtype", "out_dtype"]


class Metric(NamedTuple):
    column: str
    title: str


_METRICS = {
    "ulp": Metric("ulp_error", "error in ULP"),
    "relative": Metric("rel_error", "relative error"),
    "absolute": Metric("abs_error", "absolute error"),
}


def find_metric(name: str) -> Metric:
    if name not in _METRICS:
        raise unknown_name("metric", name, list(_METRICS))
    return _METRICS[name]


def rows_of(measured: Sweep | pd.DataFrame) -> pd.DataFrame:
    """The error table to draw, which is of one op in one format."""
    table = measured.points if isinstance(measured, Sweep) else measured
    if not isinstance(table, pd.DataFrame) or not {"ulp_error", *_CALL, *RUNNER} <= set(table):
        raise BadInput("A figure is drawn from a sweep or an error table.")
    if table.empty:
        raise BadInput("The table has no rows to draw.")
    for name in _CALL:
        if len(values := table[name].unique()) > 1:
            raise BadInput(f"The table mixes {name} {values[0]} and {values[1]}; select one.")
    return table


def by_runner(table: pd.DataFrame) -> list[pd.DataFrame]:
    names = [name for name in (*RUNNER, "accumulate", "order") if name in table]
    return [rows for _, rows in table.groupby(names, observed=True, sort=False, dropna=False)]


class Grid(NamedTuple):
    """One input's axis, cut into cells at `edges`, which are positions."""

    name: str
    axis: FloatAxis
    edges: Array

    def cells_of(self, rows: pd.DataFrame) -> Array:
        places = self.axis.positions(rows[self.name].to_numpy())
        return np.searchsorted(self.edges[1:-1], places, side="right")


def make_grids(measured: Sweep | pd.DataFrame, table: pd.DataFrame) -> list[Grid]:
    """A grid for each of the first two inputs, or else for the output's elements."""
    names = [name for name in ("x", "y") if name in table] or ["element"]
    most = 1024 if len(names) == 1 else 64
    is_wrong = (table.status != "correct").to_numpy()
    grids = []
    for name in names:
        values = table[name].to_numpy()
        values = values[np.isfinite(values) | is_wrong]  # an infinity gets a place only if it must
        if isinstance(measured, Sweep):
            axis, inner = _of_bins(
                values, measured.bins[f"{name}_low"], measured.bins[f"{name}_high"]
            )
        else:
            axis = FloatAxis.fitting(values)
            distinct = np.unique(axis.positions(values[np.isfinite(values)]))
            halves = distinct[:-1] / 2 + distinct[1:] / 2
            inner = halves if len(distinct) <= most else np.linspace(*axis.ends, most + 1)[1:-1]
        grids.append(Grid(name, axis, _all_edges(axis, inner)))
    return grids


def _of_bins(
    values: Array, lows: "pd.Series[float]", highs: "pd.Series[float]"
) -> tuple[FloatAxis, Array]:
    low, high = lows.to_numpy(), highs.to_numpy()
    is_finite = np.isfinite(low) & np.isfinite(high)
    finest = (high[is_finite] / 2 - low[is_finite] / 2)[((low <= 0) & (high >= 0))[is_finite]]
    ends = np.concatenate([low[np.isfinite(low)], high[np.isfinite(high)]])
    axis = FloatAxis.fitting(np.append(values, ends), float(finest.max(initial=0)))
    places = np.unique(axis.positions(low[np.isfinite(low)]))
    return axis, places[places > axis.ends[0]]


def _all_edges(axis: FloatAxis, inner: Array) -> Array:
    """Each infinity and NaN has a cell of its own, with an empty one before it."""
    (start, end), reach = axis.ends, 0.012 * axis.length
    beyond = axis.positions(np.array(axis.beyond, np.float64))
    return np.unique([start - reach, *inner, end + reach, *(beyond - reach), *(beyond + reach)])


def thinned(rows: pd.DataFrame, grids: Sequence[Grid], metric: Metric) -> pd.DataFrame:
    """The worst row of each cell and mark, with its `cell`, its `size` and its `mark`."""
    has_place = np.ones(len(rows), bool)
    for grid in grids:
        values = rows[grid.name].to_numpy()
        has_place &= np.isfinite(values) | (rows.status != "correct").to_numpy()
    cells = np.ravel_multi_index(
        [grid.cells_of(rows) for grid in grids], [len(grid.edges) - 1 for grid in grids]
    )
    marks = pd.Categorical(rows.status).set_categories(list(MARKS)).codes
    sizes = np.abs(rows[metric.column].to_numpy())
    keys = (cells * (len(MARKS) + 1) + marks) * 2 + np.isinf(sizes)
    worst = pd.Series(sizes)[has_place].groupby(keys[has_place]).idxmax().to_numpy(np.int64)
    names = np.array([*MARKS, ""])[marks[worst]]
    return rows.iloc[worst].assign(cell=cells[worst], size=sizes[worst], mark=names)


def hover(rows: pd.DataFrame, metric: Metric) -> dict[str, Any]:
    """A trace's `customdata` and `hovertemplate`, which show each value in decimal and hex."""
    inputs = [name for name in ("x", "y", "z") if name in rows] or ["element"]
    columns = {
        name: list(map(decimal_and_hex, rows[name].tolist()))
        for name in (*inputs, "reference", "result")
    }
    errors = zip(rows[metric.column].tolist(), rows.status.tolist(), strict=True)
    columns[metric.column] = [f"{error:.6g}, {status}" for error, status in errors]
    lines = (f"{name:9} %{{customdata[{n}]}}" for n, name in enumerate(columns))
    return {
        "customdata": np.array(list(columns.values()), object).T,
        "hovertemplate": "<br>".join(lines) + "<extra></extra>",
    }
