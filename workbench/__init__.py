"""Measure how wrong an op is, against exact references, on CPU and WebGPU.

Each name is imported when first used, because NumPy, pandas and Numba take half a second.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from workbench.exceptions import BadInput, DeviceError, ReferenceFault, Unsupported

if TYPE_CHECKING:
    from workbench import plots as plot
    from workbench.formulas import formula
    from workbench.measurement import measure, reference, score
    from workbench.storage import load, save
    from workbench.sweep_record import Sweep
    from workbench.sweeps import sweep

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "DeviceError",
    "ReferenceFault",
    "Sweep",
    "Unsupported",
    "formula",
    "load",
    "measure",
    "plot",
    "reference",
    "save",
    "score",
    "sweep",
]

_HOMES = {
    "Sweep": "sweep_record",
    "allowed": "contracts",
    "case_table": "checking",
    "check": "checking",
    "compare": "sweeps",
    "export_fixture": "tuning",
    "fingerprint": "fingerprints",
    "register_op": "ops.custom",
    "trace": "tracing",
    "tune": "tuning",
    "wgsl": "backends.webgpu",
    "formula": "formulas",
    "load": "storage",
    "measure": "measurement",
    "reference": "measurement",
    "save": "storage",
    "score": "measurement",
    "sweep": "sweeps",
}
_MODULES = {"plot": "plots", "testing": "testing"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"workbench.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"workbench.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
