"""Arithmetic that knows its own error. Nothing here knows an op."""
