"""Reduced input precision, as in matrix units that read float32 and use fewer of its bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.backends.base import Method
from workbench.exceptions import BadInput, unknown_name
from workbench.formats import FLOAT32, FLOATS, Array, FloatFormat, find_format
from workbench.ops import Call

# TF32 has float32's range and float16's precision. Hardware may round to it, or drop the bits.
_TF32 = ("tf32", "tf32_truncated")
_DROPPED_BITS = 13


def read_precision(call: Call, name: Any) -> str | None:
    if name is None:
        return None
    spellings = {each: each for each in _TF32}
    spellings |= {x: each.name for each in FLOATS for x in (each.name, *each.aliases)}
    spelling = name.lower() if isinstance(name, str) else find_format(name).name
    if spelling not in spellings:
        raise unknown_name("input precision", name, spellings)
    if not all(isinstance(each, FloatFormat) for each in call.formats):
        raise BadInput("input_precision= is for float inputs.")
    if spelling in _TF32 and not all(each.bits <= 32 for each in call.formats):
        raise BadInput(f'{spelling} is a way to read float32; pass dtype="float32".')
    return spellings[spelling]


def cut_down(inputs: Sequence[Array], method: Method) -> Sequence[Array]:
    """The inputs as the kernel reads them, in their own dtypes."""
    if (name := method.input_precision) is None:
        return inputs
    with np.errstate(all="ignore"):
        return [_cut(each, name).astype(each.dtype) for each in inputs]


def _cut(values: Array, name: str) -> Array:
    if name not in _TF32:
        return values.astype(np.float64).astype(find_format(name).dtype).astype(np.float64)
    single = values.astype(FLOAT32.dtype)
    bits = single.view(np.uint32)
    if name == "tf32":  # just under half a step, and one more if the kept part is odd
        bits = bits + ((1 << _DROPPED_BITS - 1) - 1 + (bits >> _DROPPED_BITS & 1))
    kept = np.asarray(bits >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
    return np.where(np.isnan(single), single, kept)
