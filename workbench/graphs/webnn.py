"""WebNN operators as steps, where an argument or a default differs from the op's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.exceptions import BadInput
from workbench.fixtures.formats.records import Step, Tensor
from workbench.graphs.operands import bound_by_position, first_input


def translate(step: Step, tensors: dict[str, Tensor]) -> Step:
    """`tensors` are the inputs of the graph, and gain any constant that the step needs."""
    step, attrs = bound_by_position(step, tensors), dict(step.attrs)
    match step.op:
        case "instanceNormalization":
            attrs["axis"] = -1 if attrs.pop("layout", None) == "nhwc" else 1
        case "layerNormalization" if "axes" not in attrs:
            attrs["axes"] = list(range(1, len(first_input(step, tensors).shape)))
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
    return replace(step, attrs=attrs)


def _integers(attrs: Mapping[str, Any], name: str) -> list[int]:
    if not (isinstance(values := attrs.get(name), list) and all(type(x) is int for x in values)):
        raise BadInput(f"{name!r} must be a list of integers.")
    return values
