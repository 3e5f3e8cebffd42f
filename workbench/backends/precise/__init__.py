"""Kernels in portable WGSL that are right to under 1 ULP on any adapter."""

from workbench.backends.precise.choosing import precise_kernel
from workbench.backends.precise.library import PRECISE_FORMATS, PRECISE_OPS, precise_source

__all__ = ["PRECISE_FORMATS", "PRECISE_OPS", "precise_kernel", "precise_source"]
