"""The catalogue of ops."""

from workbench.ops.call import INPUT_NAMES, Call, bind, make_call, merge_attrs
from workbench.ops.catalogue import OPS, add_op, find_op
from workbench.ops.kinds import ELEMENTWISE, REDUCTION, Layout, chunks
from workbench.ops.lowering import lower
from workbench.ops.record import Op

__all__ = [
    "ELEMENTWISE",
    "INPUT_NAMES",
    "OPS",
    "REDUCTION",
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
