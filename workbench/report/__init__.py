"""An offline page of findings and figures, with the CSV files behind it."""

from workbench.report.writing import write_report

__all__ = ["write_report"]
