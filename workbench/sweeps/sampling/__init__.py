"""Which inputs to measure: ranges of bit patterns, their bins, and plans that cover them."""

from workbench.sweeps.sampling.plans import (
    BLOCK,
    Batch,
    Blocks,
    Exhaustive,
    Plan,
    Sampled,
    batch_at,
)
from workbench.sweeps.sampling.spans import RangesLike, Span, binned, bins_at, read_spans

__all__ = [
    "BLOCK",
    "Batch",
    "Blocks",
    "Exhaustive",
    "Plan",
    "RangesLike",
    "Sampled",
    "Span",
    "batch_at",
    "binned",
    "bins_at",
    "read_spans",
]
