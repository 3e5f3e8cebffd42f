"""WebGPU, through wgpu."""

from workbench.backends.webgpu.backend import WebGpu
from workbench.backends.webgpu.device import adapters

__all__ = ["WebGpu", "adapters"]
