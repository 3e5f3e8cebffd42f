"""ONNX and WebNN, read into formulas."""
