"""Plotly figures of tables and sweeps."""

from workbench.plots.maps import error_map

__all__ = ["error_map"]
