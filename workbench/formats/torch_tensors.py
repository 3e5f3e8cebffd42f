"""PyTorch's tensors and dtypes as NumPy's. Whoever holds one has imported PyTorch already."""

import sys
from typing import Any

from workbench.exceptions import BadInput
from workbench.formats.records import Array, dtype_named


def is_torch(value: object, kind: str = "Tensor") -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), kind, ()))


def without_torch(value: Any) -> Any:
    """A tensor as an array with the same bits, and a dtype as its name. The rest is unchanged."""
    if is_torch(value, "dtype"):
        return str(value).removeprefix("torch.")
    if isinstance(value, list | tuple) and "torch" in sys.modules:
        kinds = (list, tuple, getattr(sys.modules["torch"], "Tensor", ()))
        if any(issubclass(each, kinds) for each in set(map(type, value))):
            return list(map(without_torch, value))
    return _as_array(value) if is_torch(value) else value


def _as_array(tensor: Any) -> Array:
    try:
        dtype = dtype_named(without_torch(tensor.dtype))
        plain = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
        if dtype.isbuiltin == 1:
            return plain.numpy()
        # PyTorch hands NumPy none of ml_dtypes' formats, so they cross as bit patterns.
        return (
            plain.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
            .numpy()
            .view(dtype)
        )
    except (TypeError, RuntimeError) as error:
        raise BadInput(f"This tensor of {tensor.dtype} cannot be read: {error}") from error
