"""The truth: exact values and their correct rounding."""

from workbench.references.audit import audit
from workbench.references.ladder import find_reference, find_truth, truth_of_steps
from workbench.references.magnitudes import find_truth_and_magnitude
from workbench.references.truth import Truth

__all__ = [
    "Truth",
    "audit",
    "find_reference",
    "find_truth",
    "find_truth_and_magnitude",
    "truth_of_steps",
]
