"""WebNN's name for each op, and its operators as nodes where an argument or a default differs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.exceptions import BadInput
from workbench.graphs.operands import bound_by_position, first_input
from workbench.graphs.records import Node, Tensor
from workbench.ops import built_in

_ELEMENTWISE = (
    "abs add cast ceil clamp cos div elu erf exp floor gelu hardSigmoid hardSwish leakyRelu log "
    "max min mul neg pow prelu reciprocal relu sigmoid sign sin softplus softsign sqrt sub tan tanh"
)
OPERATORS = {built_in(name).name: name for name in _ELEMENTWISE.split()}
OPTIONS = {"min": "minValue", "max": "maxValue"}
DATA_TYPES = ("float32", "float16", "int64", "uint64", "int32", "uint32", "int8", "uint8")


def translate(node: Node, tensors: dict[str, Tensor]) -> Node:
    """`tensors` are the inputs of the graph, and gain any constant that the node needs."""
    node, attrs = bound_by_position(node, tensors), dict(node.attrs)
    match node.op:
        case "instanceNormalization":
            attrs["axis"] = -1 if attrs.pop("layout", None) == "nhwc" else 1
        case "layerNormalization" if "axes" not in attrs:
            attrs["axes"] = list(range(1, len(first_input(node, tensors).shape)))
        case "slice":
            starts, sizes = _integers(attrs, "starts"), _integers(attrs, "sizes")
            ends = [start + size for start, size in zip(starts, sizes, strict=False)]
            attrs = {"starts": starts, "ends": ends, "steps": attrs.get("strides")}
        case "split" if isinstance(attrs.get("splits"), int):
            attrs["parts"] = attrs.pop("splits")
        case "pad":
            attrs["pads"] = _integers(attrs, "beginningPadding") + _integers(attrs, "endingPadding")
            del attrs["beginningPadding"], attrs["endingPadding"]
        case "quantizeLinear" | "dequantizeLinear":
            attrs["axis"] = -1  # a vector of scales broadcasts along the last axis
    return replace(node, attrs=attrs)


def _integers(attrs: Mapping[str, Any], name: str) -> list[int]:
    if not (isinstance(values := attrs.get(name), list) and all(type(x) is int for x in values)):
        raise BadInput(f"{name!r} must be a list of integers.")
    return values
