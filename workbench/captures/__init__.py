"""Files of inputs and results that were captured elsewhere."""

from workbench.captures.scoring import score_file

__all__ = ["score_file"]
