"""A formula run one step at a time, to show where its error comes from."""

from workbench.tracing.table import trace

__all__ = ["trace"]
