"""Ops whose outputs each draw on one element of every input."""
