"""Plotly figures of tables and sweeps."""

from workbench.plots.maps import error_map
from workbench.plots.steps import trace_steps
from workbench.plots.tolerances import tolerance_chart

__all__ = ["error_map", "tolerance_chart", "trace_steps"]
