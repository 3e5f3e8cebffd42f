"""`explore`, and the widget that it returns."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd
import plotly.graph_objects as go

from workbench.backends import BackendsLike, KernelsLike, as_list
from workbench.contracts import find_contract
from workbench.exceptions import BadInput, DeviceError, Unsupported, unknown_name
from workbench.explorer import ranges
from workbench.explorer.canvas import Canvas
from workbench.explorer.controls import Controls, menu, row
from workbench.explorer.details import describe_point
from workbench.explorer.pictures import Picture
from workbench.explorer.refiner import Refiner
from workbench.explorer.views import Range, View
from workbench.fixtures.tuning import export_fixture
from workbench.formats import FormatLike
from workbench.ops import Attrs, FormatsLike, find_op, make_call, merge_attrs
from workbench.plots.cells import find_metric
from workbench.plots.encoding import to_json
from workbench.sweeps.sampling import RangesLike, read_spans
from workbench.tables.storage import save
from workbench.tables.sweep_record import Sweep

_JUMP, _WORST = "Jump to…", "worst case"
_PICTURES_KEPT = 4  # the browser may still show one that has been replaced here


def explore(
    op: str = "tan",
    *,
    dtype: FormatsLike = "float32",
    out_dtype: FormatLike | None = None,
    backend: BackendsLike = "numpy",
    kernel: KernelsLike = None,
    compute: FormatLike | None = None,
    over: RangesLike = None,
    metric: str = "ulp",
    contract: str | None = None,
    condition: bool = False,
    attrs: Attrs | None = None,
    **keywords: Any,
) -> "Explorer":
    """An error map for JupyterLab that measures again as you zoom, down to adjacent floats.

    The arguments are those of `sweep` and `plot.error_map`, and only set where it starts.
    """
    found = find_op(op)
    if not found.is_elementwise:
        raise Unsupported(
            f"explore takes elementwise ops, and {found.name} is not one; use measure."
        )
    if isinstance(over, list | tuple) and len(over) == 3:
        found = find_op(op, 3)
    attrs = merge_attrs(attrs, keywords)
    call = make_call(found, dtype, out_dtype, attrs)
    find_metric(metric)
    view = View(
        op=found.name,
        dtype=call.labels["dtype"],
        out_dtype=out_dtype,
        attrs=attrs,
        backends=tuple(as_list(backend)),
        kernels=tuple(as_list(kernel)),
        compute=compute,
        contract=None if contract is None else find_contract(contract).name,
        over=tuple(map(ranges.ends_of, read_spans(over, call.formats))),
        metric=metric,
        condition=bool(condition),
    )
    return Explorer(view)


class Explorer(widgets.VBox):  # type: ignore[misc]
    """What the mouse does here, the methods do too."""

    def __init__(self, view: View) -> None:
        self._refiner = Refiner(self._draw, self._complain)
        super().__init__()
        self.view, self._history = view, list[tuple[Range, ...]]()
        self._pictures: dict[int, Picture] = {}
        self.canvas, self.controls = Canvas(), Controls(view, self._on_controls)
        self._jumps, self._note = menu("", [_JUMP], _JUMP), widgets.Label()
        self._jumps.observe(self._on_jump, "value")
        self.canvas.on_msg(lambda _, message, __: self._on_mouse(message))
        actions: dict[str, Callable[[], Any]] = {
            "Back": self.back,
            "Zoom out": self.zoom_out,
            "Reset": self.reset,
            "Save CSV": self.save,
            "Save fixture": self.export_fixture,
        }
        self.buttons = {name: self._button(name, action) for name, action in actions.items()}
        moves = row(self._jumps, *self.buttons.values(), self._note)
        self.children = [*self.controls.rows, moves, self.canvas]
        self._refiner.show(view)
        self._list_jumps(view)

    @property
    def picture(self) -> Picture:
        assert self._refiner.picture is not None
        return self._refiner.picture

    @property
    def run(self) -> Sweep:
        """The sweep that is shown."""
        return self.picture.run

    @property
    def table(self) -> pd.DataFrame:
        """The error table of the points in view."""
        return self.picture.points

    @property
    def figure(self) -> go.Figure:
        return go.Figure(self.picture.drawing.spec)

    @property
    def code(self) -> str:
        """The Python call that remakes the view."""
        return self.picture.view.code(self.picture.effort)

    def wait(self) -> "Explorer":
        """Returns once the view is refined."""
        self._refiner.wait()
        return self

    def zoom(self, over: Any) -> None:
        """`over` is a closed range, or one per input, as in `sweep`."""
        self._move([ranges.ends_of(span) for span in read_spans(over, self.view.call.formats)])

    def zoom_out(self) -> None:
        self._move(ranges.zoomed_out(self.view))

    def reset(self) -> None:
        """Show every bit pattern."""
        self._move([None] * len(self.view.over))

    def back(self) -> None:
        if self._history:
            self._show(self.view.at(self._history.pop()))

    def jump(self, place: str) -> None:
        """Go to the first place in the menu whose name begins so, such as "pole" or "worst"."""
        worst = ranges.around(self.view, self.picture.worst_inputs)
        places = {_WORST: worst, **ranges.landmarks(self.view)}
        names = sorted((name for name in places if name.startswith(place)), key=place.__ne__)
        if not names:
            raise unknown_name("place", place, list(places))
        self._move(places[names[0]])

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the points in view as an error table, by default to a new file."""
        return self._write(save, path, ".csv")

    def export_fixture(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the worst points in view as fixture cases, by default to a new file."""
        return self._write(export_fixture, path, ".json")

    def close(self) -> None:
        self._refiner.close()
        super().close()

    def __repr__(self) -> str:
        return f"Explorer of {self.picture.view.op}. {self.picture.caption}. It needs JupyterLab."

    def _write(self, write: Callable[..., None], path: Any, suffix: str) -> Path:
        picture = self.picture
        stem = "".join(x if x.isalnum() else "-" for x in f"{picture.view.op} {picture.view.dtype}")
        names = (Path(f"{stem}-view-{n}{suffix}") for n in itertools.count(1))
        path = Path(path or next(name for name in names if not os.path.lexists(name)))
        write(picture.points, path)
        self._note.value = f"Saved {path}"
        return path

    def _move(self, over: Sequence[Range]) -> None:
        if tuple(over) != self.view.over:
            self._history.append(self.view.over)
        self._show(self.view.at(over))

    def _show(self, view: View) -> None:
        self.view, self._note.value, self.canvas.details = view, "", ""
        self._refiner.show(view)

    def _draw(self, picture: Picture, is_final: bool) -> None:
        number = max(self._pictures, default=0) + 1
        recent = list(self._pictures.items())[-_PICTURES_KEPT:]
        self._pictures = dict([*recent, (number, picture)])
        self.canvas.problem = ""
        self.canvas.picture = {
            "number": number,
            "figure": to_json(picture.drawing.spec),
            "caption": picture.caption + " · refining…" * (not is_final),
            "code": picture.view.code(picture.effort),
        }

    def _complain(self, error: Exception) -> None:
        is_ours = isinstance(error, BadInput | DeviceError)
        self.canvas.problem = str(error) if is_ours else f"{type(error).__name__}: {error}"

    @contextmanager
    def _showing_failure(self) -> Iterator[None]:
        """An exception in a callback would go to a log that nobody reads."""
        try:
            yield
        except Exception as error:
            self._complain(error)

    def _button(self, name: str, action: Callable[[], Any]) -> Any:
        button = widgets.Button(description=name, layout={"width": "auto"})
        button.on_click(self._showing_failure()(lambda _: action()))
        return button

    def _list_jumps(self, view: View) -> None:
        self._jumps.options = [_JUMP, _WORST, *ranges.landmarks(view)]

    def _on_controls(self) -> None:
        with self._showing_failure():
            view = self.controls.applied_to(self.view)
            if (view.op, view.dtype) != (self.view.op, self.view.dtype):
                view = view.at(ranges.converted(view))
                self._history.clear()
                self._list_jumps(view)
            self._show(view)

    def _on_jump(self, change: Any) -> None:
        if change.new not in (_JUMP, None):
            with self._showing_failure():
                self.jump(change.new)
            self._jumps.value = _JUMP

    def _on_mouse(self, message: Mapping[str, Any]) -> None:
        picture = self._pictures.get(message["number"])
        with self._showing_failure():
            if message["kind"] == "reset":
                self.reset()
            elif picture is None or picture.view.op != self.view.op:
                return
            elif message["kind"] == "zoom":
                self._move(picture.selection(message["box"]))
            else:
                panel = message["panel"]
                rows = picture.drawing.rows_at(panel, message["place"], message["name"]).head(1)
                self.canvas.details = describe_point(picture.view, panel, rows) if len(rows) else ""
