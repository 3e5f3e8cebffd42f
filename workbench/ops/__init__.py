"""The catalogue of ops, and calls of them."""

from workbench.ops.attributes import Attrs
from workbench.ops.binding import FormatsLike, bind, make_call, merge_attrs
from workbench.ops.call import INPUT_NAMES, Call, Layout, OpNamespace, chunks
from workbench.ops.catalogue import OPS, all_ops, built_in, find_op
from workbench.ops.method import Method, Order
from workbench.ops.record import Op

xp = OpNamespace()

__all__ = [
    "INPUT_NAMES",
    "OPS",
    "Attrs",
    "Call",
    "FormatsLike",
    "Layout",
    "Method",
    "Op",
    "OpNamespace",
    "Order",
    "all_ops",
    "bind",
    "built_in",
    "chunks",
    "find_op",
    "make_call",
    "merge_attrs",
    "xp",
]
