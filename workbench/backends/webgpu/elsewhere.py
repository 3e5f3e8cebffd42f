"""WebGPU on an adapter that wgpu did not find."""

from workbench.backends.webgpu.backend import WebGpu
from workbench.backends.webgpu.device import Adapter


class OnAdapter(WebGpu):
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.description = f"the WebGPU adapter {adapter.name}"
