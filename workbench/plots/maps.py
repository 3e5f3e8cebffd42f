"""`error_map`: the error against one input, or as a heat map over two."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.formats import Array, FloatFormat, find_format
from workbench.plots import style
from workbench.plots.cells import (
    Grid,
    Metric,
    by_runner,
    find_metric,
    hover,
    make_grids,
    rows_of,
    thinned,
)
from workbench.plots.panels import Panel, Sheet
from workbench.sweep_record import Sweep

_MARK_ROW_HEIGHT = 15


def error_map(measured: Sweep | pd.DataFrame, metric: str = "ulp") -> go.Figure:
    """Draw a sweep or an error table, with a panel for each backend and kernel.

    `metric` is "ulp", "relative" or "absolute". Each bin is drawn as its worst point.
    """
    table, shown = rows_of(measured), find_metric(metric)
    grids = make_grids(measured, table)
    runners = by_runner(table)
    panels = [thinned(rows, grids, shown) for rows in runners]
    sizes = np.concatenate([each["size"] for each in panels])
    limits = _limits(sizes[np.isfinite(sizes)], shown)
    marks = [name for name in style.MARKS if any((each.mark == name).any() for each in panels)]

    strip = _MARK_ROW_HEIGHT * len(marks) if len(grids) == 1 else 0
    title = f"{style.call_name(table.iloc[0])}: {shown.title}"
    sheet = Sheet(title, _coverage(measured, runners[0]), runners, strip, is_map=len(grids) == 2)
    for panel, rows in zip(sheet.panels, panels, strict=True):
        panel.x |= grids[0].axis.layout(sheet.most_ticks) | {"title": grids[0].name}
        if len(grids) == 1:
            _draw_points(panel, rows, grids[0], shown, limits)
            _draw_marks(panel, rows, grids[0], shown, marks)
            _shade_subnormals(panel, grids[0], table.dtype.iloc[0])
        else:
            _draw_cells(panel, rows, grids, shown, limits)
    return sheet.figure(coloraxis=_colour_axis(shown, limits))


def _coverage(measured: Sweep | pd.DataFrame, rows: pd.DataFrame) -> str:
    if not isinstance(measured, Sweep):
        return f"{len(rows):,} elements"
    count = measured.summary["count"].iloc[0]
    inputs = f"all {count:,}" if measured.summary.exhaustive.iloc[0] else f"a sample of {count:,}"
    return f"The worst in each bin of {inputs} inputs"


def _limits(sizes: Array, metric: Metric) -> tuple[float, float]:
    """The least and the largest size to tell apart. A least size of 0 asks for a linear scale."""
    largest = float(sizes.max(initial=0))
    if metric.column == "ulp_error":
        return (0.0, max(largest, 0.55)) if largest <= 16 else (0.01, largest)
    if largest == 0:
        return 0.0, 1.0
    least = float(sizes[sizes > 0].min())
    if metric.column == "rel_error":  # far under the usual error, a kernel is simply exact
        least = max(least, float(np.quantile(sizes[sizes > 0], 0.75)) * 1e-9)
    if least > largest / 100:
        return 0.0, largest
    return 10.0 ** math.floor(math.log10(max(least, 1e-300))), max(largest, 1e-298)


def _powers(limits: tuple[float, float]) -> tuple[list[int], list[str]]:
    """Ticks for a logarithmic scale. Whatever is smaller than the first is drawn there."""
    low, high = round(math.log10(limits[0])), math.floor(math.log10(limits[1]))
    stride = max(math.ceil((high - low) / 7), 1)
    powers = [low, *(x for x in range(low + 1 + stride // 3, high + 1) if x % stride == 0)]
    labels = [f"{10.0**each:g}" if abs(each) < 4 else f"1e{each}" for each in powers]
    return powers, [f"≤ {labels[0]}", *labels[1:]]


def _draw_points(
    panel: Panel, rows: pd.DataFrame, grid: Grid, metric: Metric, limits: tuple[float, float]
) -> None:
    least, largest = limits
    if least:
        low, high = math.log10(least), math.log10(largest)
        margin = 0.04 * (high - low)
        panel.y |= {"type": "log", "range": [low - margin, high + margin]}
        powers, labels = _powers(limits)
        panel.y |= {"tickvals": [10.0**each for each in powers], "ticktext": labels}
    else:
        panel.y |= {"range": [-0.03 * largest, 1.05 * largest]}
    panel.y |= {"title": metric.title}
    if metric.column == "ulp_error":  # what correct rounding may cost
        line = {"color": style.GREY, "width": 1, "dash": "dot"}
        panel.add_shape(type="line", y0=0.5, y1=0.5, line=line)

    for mark, own in rows[np.isfinite(rows["size"]) | (rows.mark == "")].groupby("mark"):
        marker = style.MARKS.get(str(mark), {"color": style.BLUE})
        is_infinite = np.isinf(own["size"].to_numpy())
        symbol = np.where(is_infinite, "arrow-up", "circle") if is_infinite.any() else None
        panel.add(
            type="scatter",
            mode="markers",
            name=mark or "error",
            x=grid.axis.positions(own[grid.name].to_numpy()),
            y=own["size"].clip(least, largest).to_numpy(),
            **hover(own, metric),
            marker={"size": 4 if len(rows) > 200 else 6, "symbol": symbol, **marker},
            showlegend=False,
        )


def _draw_marks(
    panel: Panel, rows: pd.DataFrame, grid: Grid, metric: Metric, marks: Sequence[str]
) -> None:
    """A strip above the errors, with a line for each status that any panel has."""
    names = {"tickvals": list(range(len(marks))), "ticktext": marks}
    panel.strip |= {"range": [len(marks) - 0.5, -0.5], **names}
    for line, mark in enumerate(marks):
        own = rows[rows.mark == mark]
        panel.add(
            on_strip=True,
            type="scatter",
            mode="markers",
            name=mark,
            x=grid.axis.positions(own[grid.name].to_numpy()),
            y=np.full(len(own), line),
            **hover(own, metric),
            marker={"size": 7, **style.MARKS[mark]},
            showlegend=False,
        )


def _shade_subnormals(panel: Panel, grid: Grid, dtype: str) -> None:
    source = find_format(dtype.split(",")[0])
    if grid.name == "x" and isinstance(source, FloatFormat) and grid.axis.unit:
        edge = source.smallest_normal
        if grid.axis.unit < edge and grid.axis.low < edge and -edge < grid.axis.high:
            left, right = grid.axis.positions(np.clip([-edge, edge], grid.axis.low, grid.axis.high))
            is_wide = right - left > 0.15 * grid.axis.length
            label: dict[str, Any] = {
                "text": "subnormal" * int(is_wide),
                "textposition": "bottom center",
            }
            label |= {"font": {"color": style.GREY, "size": 11}}
            panel.add_shape(x0=left, x1=right, fillcolor="#F3F4F6", line={"width": 0}, label=label)


def _draw_cells(
    panel: Panel,
    rows: pd.DataFrame,
    grids: Sequence[Grid],
    metric: Metric,
    limits: tuple[float, float],
) -> None:
    across, up = grids
    shape = (len(across.edges) - 1, len(up.edges) - 1)
    panel.x |= {"showgrid": False}
    panel.y |= up.axis.layout(9) | {"title": up.name, "showgrid": False}

    coloured = rows[np.isfinite(rows["size"]) | (rows.mark == "")]
    worst = coloured.sort_values("size").drop_duplicates("cell", keep="last")
    details, clipped = hover(worst, metric), worst["size"].clip(*limits)
    sizes = np.full(shape[::-1], np.nan, np.float32)
    texts = np.full((*sizes.shape, details["customdata"].shape[1]), "", object)
    places = np.unravel_index(worst.cell, shape)[::-1]
    sizes[places] = np.log10(clipped) if limits[0] else clipped
    texts[places] = details["customdata"]
    panel.add(
        type="heatmap",
        x=across.edges,
        y=up.edges,
        z=sizes,
        customdata=texts,
        hovertemplate=details["hovertemplate"],
        coloraxis="coloraxis",
        hoverongaps=False,
    )
    centres = [each.edges[:-1] / 2 + each.edges[1:] / 2 for each in grids]
    for mark, own in rows[rows.mark != ""].groupby("mark"):
        columns, lines = np.unravel_index(own.cell, shape)
        panel.add(
            type="scatter",
            mode="markers",
            name=mark,
            x=centres[0][columns],
            y=centres[1][lines],
            **hover(own, metric),
            marker={"size": 4 if max(shape) > 32 else 8, **style.MARKS[str(mark)]},
        )


def _colour_axis(metric: Metric, limits: tuple[float, float]) -> dict[str, Any]:
    bar: dict[str, Any] = {"title": {"text": metric.title, "side": "right"}, "thickness": 12}
    low, high = map(math.log10, limits) if limits[0] else limits
    if limits[0]:
        bar["tickvals"], bar["ticktext"] = _powers(limits)
    return {"colorscale": style.ERROR_SCALE, "cmin": low, "cmax": high, "colorbar": bar}
