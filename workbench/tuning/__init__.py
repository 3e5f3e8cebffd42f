"""Tolerances from evidence, and new fixtures from measurements."""

from workbench.tuning.exporting import export_fixture
from workbench.tuning.tuner import tune

__all__ = ["export_fixture", "tune"]
