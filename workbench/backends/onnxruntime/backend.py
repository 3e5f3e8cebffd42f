"""The `onnxruntime` backend: whole ops, as an execution provider's own kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.backends.base import Runner
from workbench.backends.cpu import processor_name
from workbench.backends.onnxruntime.nodes import Operator, find_operator
from workbench.backends.onnxruntime.sessions import CPU, DType, Session, load_session, runtime
from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import FLOAT32, Array, FloatFormat, Format, find_format
from workbench.formulas.folds import moved
from workbench.formulas.shapes import as_rows, from_rows
from workbench.kernels.conversions import convert
from workbench.ops import Call, Layout, Method
from workbench.ops.method import natural_format
from workbench.ops.tensor.normalization import layer_axes, over_axes

_BOOL = np.dtype(np.bool_)
_SUFFIX = "ExecutionProvider"


def providers() -> list[str]:
    """The installed execution providers by their short names, such as cpu and cuda."""
    return [each.removesuffix(_SUFFIX).lower() for each in runtime().get_available_providers()]


class OnnxRuntime:
    def __init__(self, provider: str = "cpu") -> None:
        installed = dict(zip(providers(), runtime().get_available_providers(), strict=True))
        short = provider.strip().lower().removesuffix(_SUFFIX.lower())
        if short not in installed:
            raise unknown_name("installed execution provider", provider, list(installed))
        self.provider = installed[short]

    @property
    def device_labels(self) -> Mapping[str, Any]:
        device = processor_name() if self.provider == CPU else self.provider
        return {"device": f"{device} (ONNX Runtime {runtime().__version__})", "software": False}

    def prepare(self, call: Call, method: Method) -> Runner:
        if method.kernel not in (None, "builtin"):
            raise Unsupported("onnxruntime has whole ops only, so it takes no kernel=.")
        if method.accumulate or method.order or method.input_precision:
            raise Unsupported(
                "onnxruntime makes its own choice of accumulate=, order= and input_precision=."
            )
        compute = _compute_format(call, method.compute)
        node = find_operator(call, compute)
        taken, returned = _dtypes(call, node, compute)
        dtypes = (*taken, *(each.dtype for each in node.constants))
        try:
            session = load_session(
                node.operator, tuple(node.attributes.items()), dtypes, returned, self.provider
            )
        except Unsupported as error:
            is_narrow = isinstance(compute, FloatFormat) and compute.bits < 32
            advice = ' It may run with compute="float32".' * (is_narrow and not _converts(call))
            raise Unsupported(f"{str(error).rstrip('.')}.{advice}") from None
        out = call.out_format

        def run(data: Layout) -> Array:
            inputs, shape = _inputs(call, data)
            sent = [_converted(x, dtype) for x, dtype in zip(inputs, taken, strict=True)]
            values = session.run([*sent, *node.constants], returned, shape)
            if call.op.name == "layer_normalization":
                values = from_rows(values, sorted(_layer_axes(call)), data.shape)
            return convert(values.view(np.uint8) if node.gives_bool else values, out).ravel()

        is_whole = sum(step.op_type != "Cast" for step in session.steps) <= 1
        used = replace(method, compute=_format_used(call, session, compute, method.compute))
        labels = {**self.device_labels, "kernel": "builtin" if is_whole else "expanded"}
        return Runner(run, used, labels | used.labels(call))


def _converts(call: Call) -> bool:
    return call.op.name in ("cast", "quantize_linear", "dequantize_linear")


def _compute_format(call: Call, asked: Format | None) -> Format:
    natural = natural_format(call)
    if _converts(call) and asked not in (None, natural):
        raise Unsupported(
            f"onnxruntime runs {call.op.name} in its own formats; leave compute= out."
        )
    if asked is not None and type(asked) is not type(natural):
        raise BadInput(f"compute= cannot be {asked} for {natural} inputs.")
    return asked or natural


def _format_used(call: Call, session: Session, compute: Format, asked: Format | None) -> Format:
    """Where it has no kernel in a narrow format, the runtime puts casts around the float32 one."""
    if call.op.name == "cast" or compute.bits >= 32 or not session.casts_to_float32:
        return compute
    if asked is not None:
        raise Unsupported(f"{session.what} is computed in float32; leave compute= out.")
    return FLOAT32


def _dtypes(call: Call, node: Operator, compute: Format) -> tuple[list[DType], DType]:
    """Those in which the node takes the op's inputs, and returns its result."""
    if _converts(call):
        taken = [each.dtype for each in call.formats]
        if len(taken) == 3:  # a zero point has the format of the quantized values
            taken[2] = call.out_format.dtype if node.operator == "QuantizeLinear" else taken[0]
        return taken, call.out_format.dtype
    count = call.op.arity + len(_missing_affine(call))
    taken = [_BOOL if node.takes_bool(position) else compute.dtype for position in range(count)]
    return taken, _BOOL if node.gives_bool else compute.dtype


def _missing_affine(call: Call) -> Sequence[int]:
    """ONNX's normalizations insist on a scale and a bias."""
    if call.op.name == "batch_normalization":
        return (1, 0) if call.op.arity == 3 else ()
    return (1, 0)[call.op.arity - 1 :] if call.op.name.endswith("_normalization") else ()


def _layer_axes(call: Call) -> list[int]:
    return layer_axes(len(call.shape), call.attrs["axes"], call.attrs["axis"])


def _inputs(call: Call, data: Layout) -> tuple[Sequence[Array], tuple[int, ...]]:
    """The node's inputs, and its result's shape."""
    inputs, missing = list(data.inputs), _missing_affine(call)
    if call.op.name == "clamp" and call.op.arity == 3:  # ONNX's bounds are scalars
        if any((each != each.flat[0]).any() for each in inputs[1:] if each.size):
            raise Unsupported("ONNX's Clip takes one lower and one upper bound.")
        inputs[1:] = [np.resize(each, ()) for each in inputs[1:]]
    if call.op.name == "layer_normalization":  # ONNX's axes must be the last, so they are moved
        axes, shape = _layer_axes(call), data.shape
        lined_up = (over_axes(each, call.inputs[0], axes) for each in call.inputs[1:])
        spread = [inputs[0], *(moved(each, inputs) for each in lined_up)]
        rows = [as_rows(np.broadcast_to(each, shape), sorted(axes)) for each in spread]
        return [*rows, *(np.full(rows[0].shape[1], each) for each in missing)], rows[0].shape
    if call.op.name.endswith("_normalization"):
        channels = inputs[0].shape[1:2] or (1,)
        at = 1 if call.op.name == "batch_normalization" else len(inputs)
        inputs[at:at] = map(np.array, missing)
        inputs[1:] = [np.broadcast_to(each.ravel(), channels) for each in inputs[1:]]
    return inputs, data.shape


def _converted(values: Array, dtype: DType) -> Array:
    return np.asarray(values != 0) if dtype == _BOOL else convert(values, find_format(dtype))
