"""Ops on whole tensors. Each is a definition."""
