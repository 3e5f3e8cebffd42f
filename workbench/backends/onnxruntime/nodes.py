"""The ONNX operator that is each op. None is put together from several."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.backends.onnxruntime.sessions import element_type
from workbench.exceptions import Unsupported
from workbench.formats import Array, Format
from workbench.kernels.conversions import constant
from workbench.ops import Call

_SAME_NAME = (
    "abs neg sign floor ceil round min max add sub mul div reciprocal sqrt pow exp log "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf identity "
    "sigmoid softplus softsign gelu elu relu leaky_relu hard_sigmoid hard_swish "
    "equal less greater where softmax log_softmax layer_normalization instance_normalization "
    "batch_normalization quantize_linear dequantize_linear cast gemm "
    "reduce_sum reduce_mean reduce_min reduce_max reduce_l1 reduce_l2 reduce_sum_square "
    "reduce_log_sum reduce_log_sum_exp"
)
_OPERATORS = {name: name.title().replace("_", "") for name in _SAME_NAME.split()} | {
    "clamp": "Clip",
    "cumulative_sum": "CumSum",
    "fmod": "Mod",
    "gelu_tanh": "Gelu",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "matmul": "MatMul",
    "prelu": "PRelu",
    "reduce_product": "ReduceProd",
    "silu": "Swish",
}
_FIXED_ATTRIBUTES: Mapping[str, dict[str, Any]] = {
    "fmod": {"fmod": 1},
    "gelu_tanh": {"approximate": "tanh"},
}
_RENAMED = {"trans_a": "transA", "trans_b": "transB"}
_LOGICAL = ("And", "Or", "Xor", "Not")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


class Operator(NamedTuple):
    operator: str
    attributes: dict[str, Any]
    constants: tuple[Array, ...] = ()  # inputs that follow the op's own

    def takes_bool(self, position: int) -> bool:
        return self.operator in _LOGICAL or (self.operator == "Where" and position == 0)

    @property
    def gives_bool(self) -> bool:
        return self.operator in _LOGICAL + _COMPARISONS


def find_operator(call: Call, compute: Format) -> Operator:
    name, attrs = call.op.name, dict(call.attrs)
    if name not in _OPERATORS or call.op.scope is not None:
        raise Unsupported(f"There is no {name} on onnxruntime.")
    operator = _OPERATORS[name]
    if name.startswith("reduce_"):
        axes = attrs["axes"]
        options = {"keepdims": attrs["keepdims"], "noop_with_empty_axes": axes is not None}
        return Operator(operator, options, (np.array(axes or [], np.int64),))
    match name:
        case "clamp" if attrs:
            return Operator(
                operator, {}, tuple(constant(each, compute) for each in call.parameters)
            )
        case "cast":
            attrs["to"] = element_type(call.out_format.dtype)
        case "cumulative_sum":
            return Operator(operator, attrs, (np.array(attrs.pop("axis"), np.int64),))
        case "layer_normalization":  # it is sent as rows
            return Operator(operator, {"epsilon": attrs["epsilon"]})
        case "instance_normalization" | "batch_normalization" if attrs.pop("axis") != 1:
            raise Unsupported(f"ONNX's {operator} has its channels on axis 1.")
        case "quantize_linear" if attrs.pop("rounding") != "nearest_even":
            raise Unsupported(f"ONNX's {operator} rounds to nearest even.")
        case "quantize_linear" | "dequantize_linear":
            attrs["output_dtype"] = element_type(call.out_format.dtype)
    attrs = {_RENAMED.get(key, key): value for key, value in attrs.items()}
    return Operator(operator, attrs | _FIXED_ATTRIBUTES.get(name, {}))
