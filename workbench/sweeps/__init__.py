"""Measuring an op over ranges of inputs, in constant memory."""

from workbench.sweeps.comparing import compare
from workbench.sweeps.sweeping import sweep

__all__ = ["compare", "sweep"]
