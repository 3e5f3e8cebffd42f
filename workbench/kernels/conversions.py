"""Values moved into a kernel's formats."""

import math

import numpy as np

from workbench.formats import Array, Format, IntegerFormat, store


def convert(values: Array, target: Format) -> Array:
    """NumPy's conversion, except that floats saturate to integers, which NumPy leaves open."""
    if values.dtype == target.dtype:
        return values
    with np.errstate(all="ignore"):
        if values.dtype.name in ("int4", "uint4"):  # ml_dtypes lacks most casts of these
            values = values.astype(np.int8)
        if values.dtype.kind not in "iu" and isinstance(target, IntegerFormat):
            return target.truncate(values.astype(np.float64))
        return values.astype(target.dtype)


def constant(value: float, compute: Format) -> Array:
    """A formula's number in the compute format. An infinite bound means "no bound" in any."""
    if math.isinf(value) and not getattr(compute, "has_infinity", True):
        value = math.copysign(compute.largest, value)
    return store(value, compute)
