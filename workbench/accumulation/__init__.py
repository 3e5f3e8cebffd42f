"""How the error of a reduction grows with its length, and what tolerance that calls for."""

from workbench.accumulation.lengths import DISTRIBUTIONS, error_by_length
from workbench.accumulation.tolerances import suggest_tolerance

__all__ = ["DISTRIBUTIONS", "error_by_length", "suggest_tolerance"]
