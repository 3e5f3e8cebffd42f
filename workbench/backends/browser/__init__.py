"""WebGPU in a real Chromium, whose compiler and runtime are not wgpu's."""

from workbench.backends.browser.backend import Browser

__all__ = ["Browser"]
