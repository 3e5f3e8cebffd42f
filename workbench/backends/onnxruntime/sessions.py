"""A model of one node, loaded on one execution provider."""

import re
import tempfile
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from workbench.exceptions import Unsupported, require_extra
from workbench.formats import Array, find_format

CPU = "CPUExecutionProvider"
_OPSET, _IR_VERSION = 24, 11
_FATAL_ONLY = 4  # errors are raised, so they need not be logged too

DType = np.dtype[Any]
Attributes = tuple[tuple[str, Any], ...]


@cache
def runtime() -> ModuleType:
    module = require_extra("onnxruntime", "onnxruntime")
    module.disable_telemetry_events()
    return module


def _onnx() -> ModuleType:
    return require_extra("onnx", "onnxruntime")


def element_type(dtype: DType) -> int:
    return _onnx().helper.np_dtype_to_tensor_dtype(dtype)


class Session:
    """The inputs may have any shape. `steps` are the nodes that the runtime made of the one."""

    def __init__(self, model: Any, provider: str, what: str) -> None:
        self.what, self.steps = what, list(model.graph.node)
        options = runtime().SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with tempfile.TemporaryDirectory() as folder:
            # Only the CPU provider is given casts, and others may compile nodes past saving.
            rewritten = Path(folder) / "rewritten.onnx"
            if provider == CPU:
                options.optimized_model_filepath = str(rewritten)
            else:
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            try:
                self._session = runtime().InferenceSession(
                    model.SerializeToString(), options, [provider], enable_fallback=False
                )
            except Exception as error:  # the runtime's errors have no base class of their own
                raise Unsupported(f"There is no {what}: {_reason(error)}") from error
            if provider == CPU:
                self.steps = list(_onnx().load(rewritten).graph.node)
        if provider not in self._session.get_providers():
            raise Unsupported(f"There is no {what}: the provider could not be loaded.")

    @property
    def casts_to_float32(self) -> bool:
        return any(
            (each.name, each.i) == ("to", element_type(np.dtype(np.float32)))
            for step in self.steps
            if step.op_type == "Cast"
            for each in step.attribute
        )

    def run(self, inputs: Sequence[Array], dtype: DType, shape: tuple[int, ...]) -> Array:
        """Arrays are bound by address, since the runtime's own `run` lacks ml_dtypes' formats."""
        result = np.empty(shape, dtype)
        if result.size == 0:
            return result
        binding, buffers = self._session.io_binding(), list(map(_packed, inputs))
        try:
            for position, each in enumerate(inputs):
                binding.bind_input(f"x{position}", *_memory(each, buffers[position]))
            binding.bind_output("result", *_memory(result, result))
            self._session.run_with_iobinding(binding)
        except RuntimeError as error:
            raise Unsupported(f"{self.what} refused these inputs: {_reason(error)}") from error
        return _unpacked(result)


@lru_cache(maxsize=64)
def load_session(
    operator: str, attributes: Attributes, inputs: tuple[DType, ...], out: DType, provider: str
) -> Session:
    helper = _onnx().helper
    names = [f"x{position}" for position in range(len(inputs))]
    *taken, returned = (
        helper.make_tensor_value_info(name, element_type(dtype), None)
        for name, dtype in zip([*names, "result"], [*inputs, out], strict=True)
    )
    node = helper.make_node(operator, names, ["result"], **dict(attributes))
    model = helper.make_model(
        helper.make_graph([node], operator, taken, [returned]),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    return Session(model, provider, f"{operator} of {inputs[0]} on onnxruntime's {provider}")


def _memory(tensor: Array, buffer: Array) -> tuple[Any, ...]:
    return "cpu", 0, element_type(tensor.dtype), tensor.shape, buffer.ctypes.data


def _is_packed(array: Array) -> bool:
    """NumPy gives each 4-bit value a byte, where ONNX puts two in one."""
    return array.dtype != np.bool_ and find_format(array.dtype).bits < 8


def _packed(array: Array) -> Array:
    if _is_packed(array):
        return np.frombuffer(_onnx().numpy_helper.from_array(array).raw_data, np.uint8)
    return np.require(array, requirements=["C", "A"])


def _unpacked(result: Array) -> Array:
    if not _is_packed(result):
        return result
    tensor = _onnx().numpy_helper.from_array(result)
    tensor.raw_data = result.tobytes()[: len(tensor.raw_data)]
    return _onnx().numpy_helper.to_array(tensor)


def _reason(error: Exception) -> str:
    return re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).strip().partition("\n")[0]
