"""Every op, by name."""

from dataclasses import replace

from workbench.exceptions import BadInput, unknown_name
from workbench.ops import (
    arithmetic,
    error_function,
    exponential,
    hyperbolic,
    logic,
    movement,
    multiplication,
    normalization,
    piecewise_activations,
    powers,
    products,
    quantization,
    quantize_to_f16,
    reductions,
    selection,
    smooth_activations,
    softmax,
    trigonometric,
)
from workbench.ops.record import Op

# An op that can take different numbers of inputs has a record for each, the usual one first.
OPS: list[Op] = [
    *selection.OPS,
    *quantize_to_f16.OPS,
    *arithmetic.OPS,
    *powers.OPS,
    *exponential.OPS,
    *trigonometric.OPS,
    *hyperbolic.OPS,
    *error_function.OPS,
    *smooth_activations.OPS,
    *piecewise_activations.OPS,
    *logic.OPS,
    *multiplication.OPS,
    *quantization.OPS,
    *reductions.OPS,
    *products.OPS,
    *softmax.OPS,
    *normalization.OPS,
    *movement.OPS,
]


def _key(spelling: str) -> str:
    """One key for ONNX's `LeakyRelu`, WebNN's `leakyRelu` and our `leaky_relu`."""
    return spelling.strip().lower().removeprefix("ai.onnx.").replace("_", "").replace("-", "")


_NAMES = {_key(spelling): op.name for op in OPS for spelling in (op.name, *op.aliases)}


_BUILT_IN_KEYS = frozenset(_NAMES)


def add_op(op: Op) -> None:
    """Add a user's op. It replaces an earlier one of that name, as when a cell is run again."""
    if _key(op.name) in _BUILT_IN_KEYS:
        raise BadInput(f"{op.name} names the built-in op {_NAMES[_key(op.name)]}; choose another.")
    OPS[:] = [*(each for each in OPS if _key(each.name) != _key(op.name)), op]
    _NAMES[_key(op.name)] = op.name


def find_op(name: str, arity: int | None = None) -> Op:
    """The op with this name or alias, and with this many inputs if that is given."""
    canonical = _NAMES.get(_key(str(name)))
    if canonical is None:
        raise unknown_name("op", name, _NAMES)
    records = [op for op in OPS if op.name == canonical]
    for op in records:
        if arity in (None, op.arity):
            return op
        if op.is_variadic and arity:
            return replace(op, arity=arity)
    counts = " or ".join(str(op.arity) for op in records)
    raise BadInput(f"{canonical} takes {counts} input{'s' * (counts != '1')}, not {arity}.")
