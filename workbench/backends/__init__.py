"""Where kernels run."""

from workbench.backends.base import Runner
from workbench.backends.catalogue import (
    BACKENDS,
    BackendLike,
    BackendsLike,
    KernelsLike,
    as_list,
    prepare_runners,
)

__all__ = [
    "BACKENDS",
    "BackendLike",
    "BackendsLike",
    "KernelsLike",
    "Runner",
    "as_list",
    "prepare_runners",
]
