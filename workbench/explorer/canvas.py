"""The explorer's part in the browser. It brings plotly.js, so it needs no network."""

from importlib.resources import files

import anywidget
import traitlets
from plotly.offline import get_plotlyjs

_FILES = files("workbench.explorer")
# plotly.js is not an ES module, but it fills in a CommonJS one.
_PLOTLY = (
    f"const module = {{ exports: {{}} }};\n{get_plotlyjs()}\n;const plotly = module.exports;\n"
)


class Canvas(anywidget.AnyWidget):  # type: ignore[misc]
    """Sends the messages `zoom`, `pick` and `reset`, each with the number of the picture shown."""

    _esm = _PLOTLY + (_FILES / "canvas.js").read_text("utf-8")
    _css = (_FILES / "canvas.css").read_text("utf-8")

    # One trait, so that a figure never arrives without its number, caption and code.
    picture = traitlets.Dict().tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)
    details = traitlets.Unicode().tag(sync=True)
