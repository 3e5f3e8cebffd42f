"""Ops with scales and zero points."""
