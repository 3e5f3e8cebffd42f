"""ONNX Runtime, with a model of one node for each op."""

from workbench.backends.onnxruntime.backend import OnnxRuntime, providers

__all__ = ["OnnxRuntime", "providers"]
