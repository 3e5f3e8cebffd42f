"""The catalogue of ops."""

from workbench.ops.call import INPUT_NAMES, bind, make_call, merge_attrs
from workbench.ops.catalogue import OPS, add_op, find_op
from workbench.ops.kinds import ELEMENTWISE, REDUCTION, Accumulating, Layout, chunks
from workbench.ops.lowering import lower
from workbench.ops.record import Call, Op

__all__ = [
    "ELEMENTWISE",
    "INPUT_NAMES",
    "OPS",
    "REDUCTION",
    "Accumulating",
    "Call",
    "Layout",
    "Op",
    "add_op",
    "bind",
    "chunks",
    "find_op",
    "lower",
    "make_call",
    "merge_attrs",
]
