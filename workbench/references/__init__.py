"""The truth: exact values and their correct rounding."""

from workbench.references.audit import audit
from workbench.references.truth import find_reference, find_truth

__all__ = ["audit", "find_reference", "find_truth"]
