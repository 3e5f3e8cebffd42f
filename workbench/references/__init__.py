"""The truth: exact values and their correct rounding."""

from workbench.references.audit import audit
from workbench.references.tensors import find_flushed_outputs, find_tensor_truth
from workbench.references.truth import find_reference, find_truth

__all__ = ["audit", "find_flushed_outputs", "find_reference", "find_tensor_truth", "find_truth"]
