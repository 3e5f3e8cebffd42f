"""Panels side by side, one for each backend and kernel, on common axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench.plots import style

_MOST_COLUMNS, _COLUMN_GAP = 3, 0.055
# Heights in pixels.
_TITLE, _HEADING, _LINE, _STRIP_GAP, _FOOT, _LEGEND = 62, 42, 15, 6, 52, 34


@dataclass
class Panel:
    """Traces and layout as plain dicts. Plotly's own objects are slow to build piece by piece."""

    number: int
    x: dict[str, Any] = field(default_factory=dict)
    y: dict[str, Any] = field(default_factory=dict)
    strip: dict[str, Any] = field(default_factory=dict)  # a second y axis, above the first
    traces: list[dict[str, Any]] = field(default_factory=list)
    shapes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def ids(self) -> tuple[str, str, str]:
        """What follows "x" in its x axis's id, and "y" in those of its y axis and its strip."""
        n = self.number
        return (str(n + 1), str(2 * n + 1), str(2 * n + 2)) if n else ("", "", "2")

    def add(self, **trace: Any) -> None:
        x, y, _ = self.ids
        self.traces.append({"xaxis": f"x{x}", "yaxis": f"y{y}", **trace})

    def add_to_strip(self, **trace: Any) -> None:
        self.add(**trace, yaxis=f"y{self.ids[2]}")

    def add_shape(self, **shape: Any) -> None:
        """A shape spans the panel in any direction in which it has no ends."""
        for name, axis in zip("xy", self.ids, strict=False):
            spans = f"{name}0" not in shape
            shape |= {f"{name}0": 0, f"{name}1": 1} if spans else {}
            shape[f"{name}ref"] = f"{name}{axis}" + " domain" * spans
        self.shapes.append({"layer": "below", **shape})


class Sheet:
    def __init__(
        self,
        title: str,
        subtitle: str,
        runners: Sequence[pd.DataFrame],
        strip: int = 0,
        *,
        is_map: bool = False,
    ) -> None:
        self.title = {"text": title, "subtitle": {"text": subtitle}}
        self.labels = [rows.iloc[0] for rows in runners]
        self.panels = [Panel(number) for number in range(len(runners))]
        self.columns = 2 if len(runners) == 4 else min(len(runners), _MOST_COLUMNS)
        self.most_ticks = {1: 12, 2: 7, 3: 5}[self.columns]
        notes = [style.runner_and_notes(each)[1] for each in self.labels]
        self.has_notes_line = self.columns > 1 and max(map(len, notes)) > len("software")
        self.strip, self.body = strip, 340 if is_map else 260

    def figure(self, **more: Any) -> go.Figure:
        return go.Figure(self.spec(**more))

    def spec(self, **more: Any) -> dict[str, Any]:
        """The figure as plain data, which plotly.js can draw as it is."""
        strip = self.strip + _STRIP_GAP * bool(self.strip)
        heading = _HEADING + _LINE * self.has_notes_line
        line = heading + strip + self.body + _FOOT
        height = math.ceil(len(self.panels) / self.columns) * line - _FOOT
        width = (1 - _COLUMN_GAP * (self.columns - 1)) / self.columns
        layout: dict[str, Any] = {"annotations": [], "shapes": []}
        for panel, labels in zip(self.panels, self.labels, strict=True):
            row, column = divmod(panel.number, self.columns)
            left, top = column * (width + _COLUMN_GAP), height - row * line - heading
            x, y, upper = panel.ids
            beside = {"anchor": f"x{x}"} | (
                {"showticklabels": False, "title": None} if column else {}
            )
            layout[f"xaxis{x}"] = panel.x | {
                "domain": [left, min(left + width, 1)],
                "anchor": f"y{y}",
            }
            body = [(top - strip - self.body) / height, (top - strip) / height]
            layout[f"yaxis{y}"] = panel.y | beside | {"domain": body}
            if self.strip:
                above = {"domain": [(top - self.strip) / height, top / height], "fixedrange": True}
                layout[f"yaxis{upper}"] = panel.strip | beside | above
            if panel.number:
                layout[f"xaxis{x}"]["matches"], layout[f"yaxis{y}"]["matches"] = "x", "y"
            layout["annotations"].append(self._heading(labels, left, (top + 3) / height))
            layout["shapes"] += panel.shapes

        traces = _listed_once([trace for panel in self.panels for trace in panel.traces])
        has_legend = any(trace.get("showlegend") for trace in traces)
        bottom = _FOOT + _LEGEND * has_legend
        layout |= {"title": self.title, "template": style.TEMPLATE, "showlegend": has_legend}
        layout |= {"height": _TITLE + height + bottom, "margin": {"t": _TITLE, "b": bottom}}
        for part in layout.values():
            if isinstance(part, dict) and isinstance(part.get("title"), str):
                part["title"] = {"text": part["title"]}
        return {"data": traces, "layout": layout | {"legend": {"itemsizing": "constant"}} | more}

    def _heading(self, labels: style.Labels, left: float, top: float) -> dict[str, Any]:
        device = style.text(labels["device"], 120 // self.columns)
        small = f'<span style="font-size:10px;color:{style.GREY}">{device}</span>'
        name, notes = style.runner_and_notes(labels)
        return {
            "text": f"<b>{name}</b>{'<br>' if self.has_notes_line else '  '}{notes}<br>{small}",
            **{"x": left, "xref": "paper", "xanchor": "left", "align": "left"},
            **{"y": top, "yref": "paper", "yanchor": "bottom", "showarrow": False},
        }


def _listed_once(traces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Traces of one name share an entry in the legend, which shows and hides them all."""
    listed = set()
    for trace in traces:
        if "name" in trace and trace.get("showlegend", True):
            trace |= {"legendgroup": trace["name"], "showlegend": trace["name"] not in listed}
            listed.add(trace["name"])
    return traces
