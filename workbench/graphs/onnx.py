"""ONNX operators as steps, where a name or a default differs from the op's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.exceptions import BadInput, Unsupported
from workbench.fixtures.formats.records import Step, Tensor
from workbench.formats import FORMATS, FloatFormat

_VARIADIC = {"Sum": "add", "Max": "max", "Min": "min"}
# An attribute that picks the op: the operator, the attribute, and the op for each of its values.
_CHOICES: Mapping[str, tuple[str, Mapping[object, str]]] = {
    "Gelu": ("approximate", {"none": "gelu", "tanh": "gelu_tanh"}),
    "Mod": ("fmod", {0: "Mod", 1: "fmod"}),
    "Swish": ("alpha", {1: "silu"}),
}
_DEFAULTS: Mapping[str, dict[str, object]] = {
    "Reshape": {"allowzero": 0},
    "LayerNormalization": {"axis": -1},
}
# These change no exact value, or only repeat the output's format.
_IDLE = ("stash_type", "momentum", "saturate", "output_dtype", "precision")


def translate(node: Step, tensors: Mapping[str, Tensor]) -> Sequence[Step]:
    """`node` has ONNX's names and attributes, and `tensors` are the inputs of its graph."""
    operator, attrs = node.op.rpartition(".")[2], dict(node.attrs)
    names = [name for name in node.inputs.values() if name]
    if not names:
        return [node]
    if operator in _VARIADIC:
        return _chain(_VARIADIC[operator], names, node)
    if operator == "Mean":  # of several tensors, unlike NumPy's
        raise Unsupported("There is no op Mean.")
    if operator in ("Cast", "CastLike"):
        return _cast(node, names, tensors)
    if operator.startswith("Reduce"):
        return [_reduction(replace(node, op=operator), tensors)]
    attrs = _DEFAULTS.get(operator, {}) | {x: attrs[x] for x in attrs if x not in _IDLE}
    if operator == "Split" and len(names) == 1 and not attrs.keys() & {"split", "num_outputs"}:
        attrs["parts"] = len(node.outputs)
    if operator == "LayerNormalization" and any(node.outputs[1:]):
        return _with_statistics(replace(node, attrs=attrs), names[0], tensors)
    if operator == "BatchNormalization" and attrs.pop("training_mode", 0):
        raise Unsupported("Batch normalization is run only for inference.")
    if operator in ("QuantizeLinear", "DequantizeLinear") and (
        steps := _float8_quantization(replace(node, op=operator), names, tensors)
    ):
        return steps
    if operator in _CHOICES:
        attribute, ops = _CHOICES[operator]
        if chosen := [op for value, op in ops.items() if attrs.get(attribute) == value]:
            operator = chosen[0]
            del attrs[attribute]
    return [replace(node, op=operator, attrs=attrs, like=names[0] if operator == "Pow" else None)]


def _chain(op: str, names: Sequence[str], node: Step) -> list[Step]:
    if len(names) == 1:
        return [Step("cast", {"x": names[0]}, node.outputs, like=names[0])]
    totals = [names[0], *(f"{node.outputs[0]} to {name}" for name in range(2, len(names)))]
    results = [*totals[1:], node.outputs[0]]
    return [
        Step(op, {"x": total, "y": term}, (result,), node.attrs)
        for total, term, result in zip(totals, names[1:], results, strict=True)
    ]


def _cast(node: Step, names: Sequence[str], tensors: Mapping[str, Tensor]) -> list[Step]:
    like = names[1] if len(names) > 1 else None
    cast = Step("cast", {"x": names[0]}, node.outputs, out_dtype=node.out_dtype, like=like)
    target_name = tensors[like].dtype if like and like in tensors else node.out_dtype or ""
    if target_name == "bool":  # held as uint8, but whatever is not zero becomes 1
        negated = Step("logical_not", cast.inputs, (f"{node.outputs[0]} negated",))
        return [negated, Step("logical_not", {"x": negated.outputs[0]}, node.outputs)]
    target = FORMATS.get(target_name)
    if not (isinstance(target, FloatFormat) and target.bits == 8 and node.attrs.get("saturate", 1)):
        return [cast]
    clamped, bounds = (
        f"{node.outputs[0]} saturated",
        {"min": -target.largest, "max": target.largest},
    )
    return [Step("clamp", cast.inputs, (clamped,), bounds), replace(cast, inputs={"x": clamped})]


def _with_statistics(node: Step, x: str, tensors: Mapping[str, Tensor]) -> list[Step]:
    """LayerNormalization may also give the mean, and the reciprocal of the spread."""
    axis, y = node.attrs["axis"], node.outputs[0]
    if x not in tensors or not isinstance(axis, int):
        raise Unsupported("LayerNormalization's statistics need a known rank and axis.")
    over = {"axes": list(range(axis, 0 if axis < 0 else len(tensors[x].shape))), "keepdims": 1}
    mean, inverse = node.outputs[1] or f"{y} mean", (*node.outputs[2:], "")[0]
    deviation, square, variance, guarded = (f"{y} step {n}" for n in range(4))
    return [
        replace(node, outputs=(y,)),
        Step("reduce_mean", {"x": x}, (mean,), over),
        Step("sub", {"x": x, "y": mean}, (deviation,)),
        Step("mul", {"x": deviation, "y": deviation}, (square,)),
        Step("reduce_mean", {"x": square}, (variance,), over),
        Step("linear", {"x": variance}, (guarded,), {"beta": node.attrs.get("epsilon", 1e-5)}),
        Step("rsqrt", {"x": guarded}, (inverse,)),
    ]


def _float8_quantization(
    node: Step, names: Sequence[str], tensors: Mapping[str, Tensor]
) -> list[Step]:
    """With one scale, float8 values need only a cast. Their zero point is always zero."""
    narrow = tensors.get(names[-1 if node.op == "QuantizeLinear" else 0])
    source, scale = FORMATS.get(narrow.dtype if narrow else ""), tensors.get(names[:2][-1])
    is_float8 = isinstance(source, FloatFormat) and source.bits == 8
    if not (is_float8 and scale and set(scale.shape) <= {1}):
        return []
    if node.op == "DequantizeLinear":
        return [Step("mul", {"x": names[0], "y": names[1]}, node.outputs, like=names[1])]
    ratio = Step("div", {"x": names[0], "y": names[1]}, (f"{node.outputs[0]} ratio",))
    return [ratio, *_cast(node, [ratio.outputs[0], names[-1]], tensors)]


def _reduction(node: Step, tensors: Mapping[str, Tensor]) -> Step:
    attrs, inputs = {"keepdims": 1, **node.attrs}, dict(node.inputs)
    if inputs.get("axes") in tensors:
        attrs["axes"] = tensors[str(inputs.pop("axes"))].values().ravel().tolist()
    does_nothing = attrs.pop("noop_with_empty_axes", 0)
    if not inputs.get("axes") and attrs.get("axes") in (None, []):
        attrs["axes"] = [] if does_nothing else None
    if "axes" in attrs and inputs.get("axes"):
        raise BadInput("'axes' is both an input and an attribute.")
    return replace(node, inputs=inputs, attrs=attrs)
