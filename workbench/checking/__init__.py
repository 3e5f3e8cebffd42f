"""Running fixture files, and judging each case by its own tolerance."""

from workbench.checking.tables import case_table, check, is_success

__all__ = ["case_table", "check", "is_success"]
