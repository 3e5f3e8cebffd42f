"""ONNX operators that find shapes and indices. They are no ops, and are folded into constants."""

import math
from collections.abc import Sequence

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.graphs.records import Tensor
from workbench.ops import Attrs


def folded(operator: str, inputs: Sequence[Tensor], attrs: Attrs) -> Tensor | None:
    """None for any other operator, and for one that would compute on the graph's data."""
    try:
        return _folded(operator, inputs, attrs)
    except BadInput:
        raise
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise BadInput(f"{operator} cannot take these inputs: {error}.") from None


def _folded(operator: str, inputs: Sequence[Tensor], attrs: Attrs) -> Tensor | None:
    match operator, inputs:
        case "Shape", [x]:
            return _constant(np.array(x.shape[attrs.get("start") : attrs.get("end")], np.int64))
        case "Size", [x]:
            return _constant(np.array(math.prod(x.shape), np.int64))
        case "ConstantOfShape", [lengths]:
            value = Tensor.of(attrs.get("value", np.float32(0)))
            shape = np.broadcast_shapes(tuple(lengths.values().tolist()))
            return Tensor(
                value.dtype, shape, lambda _, n: np.resize(value.values(), n), is_constant=True
            )
        case "Range", [_, _, _]:
            return _range(*(each.values().reshape(()) for each in inputs))
        case "Gather", [x, indices] if x.is_constant and indices.is_constant:
            values = x.values().take(indices.values(), attrs.get("axis", 0))
            return _constant(np.asarray(values).astype(x.dtype))
        case "Mod", [x, y] if x.is_constant and y.is_constant and "int" in x.dtype:
            if not y.values().all():
                raise BadInput("Mod divides by zero.")
            return _constant((np.fmod if attrs.get("fmod") else np.mod)(x.values(), y.values()))
    return None


def _constant(values: Array) -> Tensor:
    return Tensor.of(values, is_constant=True)


def _range(*limits: Array) -> Tensor | None:
    """Only of whole numbers, since other terms depend on how they are added up."""
    if not all(float(each).is_integer() for each in limits):
        return None
    terms, dtype = range(*map(int, limits)), limits[0].dtype
    return Tensor(
        dtype.name,
        (len(terms),),
        lambda *_: np.arange(terms.start, terms.stop, terms.step).astype(dtype),
        is_constant=True,
    )
