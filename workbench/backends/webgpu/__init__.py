"""WebGPU, through wgpu."""

from workbench.backends.webgpu.backend import WebGpu
from workbench.backends.webgpu.device import adapters
from workbench.backends.webgpu.kernels import wgsl
from workbench.backends.webgpu.source import Wgsl

__all__ = ["WebGpu", "Wgsl", "adapters", "wgsl"]
