"""Where kernels run."""

from workbench.backends.base import Method, Runner
from workbench.backends.catalogue import BACKENDS, as_list, prepare_runners, read_method

__all__ = ["BACKENDS", "Method", "Runner", "as_list", "prepare_runners", "read_method"]
