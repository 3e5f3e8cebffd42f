"""Measuring an op over ranges of inputs, in constant memory."""

from workbench.sweeps.driver import sweep
from workbench.sweeps.regressions import compare

__all__ = ["compare", "sweep"]
