"""Values moved into a kernel's formats."""

import math

import numpy as np

from workbench.formats import FORMATS, Array, FloatFormat, Format, IntegerFormat, store

_SUB_BYTE_INTEGERS = {
    each.name for each in FORMATS.values() if isinstance(each, IntegerFormat) and each.bits < 8
}


def convert(values: Array, target: Format) -> Array:
    """NumPy's conversion, except that floats saturate to integers, which NumPy leaves open."""
    if values.dtype == target.dtype:
        return values
    with np.errstate(all="ignore"):
        if values.dtype.type.__name__ in _SUB_BYTE_INTEGERS:  # ml_dtypes lacks most casts of these
            values = values.astype(np.int8)
        if isinstance(target, FloatFormat):
            return target.round(values)
        if values.dtype.kind not in "iu":
            return target.truncate(values.astype(np.float64))
        return values.astype(target.dtype)


def constant(value: float, compute: Format) -> Array:
    """A formula's number in the compute format. An infinite bound means "no bound" in any."""
    if math.isinf(value) and not getattr(compute, "has_infinity", True):
        value = compute.largest if value > 0 else compute.lowest
    if math.isnan(value) and isinstance(compute, FloatFormat):
        return compute.round(np.array(value))
    return store(value, compute)
