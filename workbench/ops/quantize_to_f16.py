"""Rounding to float16 and back."""

from workbench.ops.record import Op

OPS: tuple[Op, ...] = ()
