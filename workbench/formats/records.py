"""Number formats as data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EXPONENT_BITS = 0x7FF << 52  # of a float64: what they keep is the power of two at or below it


def dtype_named(name: str) -> np.dtype[Any]:
    """ml_dtypes takes a quarter of a second to load, so it waits until a format needs it."""
    if name not in np.sctypeDict:
        import_module("ml_dtypes")
    return np.dtype(name)


@dataclass(frozen=True)
class _Format:
    name: str  # its dtype's, in NumPy or ml_dtypes
    aliases: tuple[str, ...] = field(repr=False, compare=False)
    bits: int  # of a value. One of fewer than 8 takes up a whole byte, and lies in its low bits.

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.name)

    @property
    def unsigned(self) -> np.dtype[Any]:
        """The dtype of this format's bit patterns."""
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def wide_dtype(self) -> np.dtype[Any]:
        """What tables hold it in, exactly: float64, or int64 so that differences do not wrap."""
        if not isinstance(self, IntegerFormat):
            return np.dtype(np.float64)
        return self.dtype if self.bits == 64 else np.dtype(np.int64)

    def widen(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):  # a signalling NaN is quieted
            return values.astype(self.wide_dtype, copy=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class FloatFormat(_Format):
    precision: int  # significand bits, the hidden one included
    emin: int
    emax: int
    lowest: float  # positive in a format of scales, which has neither a sign nor a zero
    largest: float
    has_infinity: bool
    has_nan: bool
    has_negative_zero: bool

    @classmethod
    def of(cls, names: str, bits: int, precision: int, emin: int, largest: float, has: str) -> Self:
        """`names` are its own and then its aliases. `has` lists which of inf, nan and -0 it has."""
        (name, *aliases), emax = names.split(), math.frexp(largest)[1] - 1
        lowest = 2.0**emin if precision == 1 else -largest  # bare powers of two have no sign
        specials = (each in has.split() for each in ("inf", "nan", "-0"))
        return cls(name, tuple(aliases), bits, precision, emin, emax, lowest, largest, *specials)

    @property
    def signed(self) -> bool:
        return self.lowest < 0

    @property
    def saturates(self) -> bool:
        """Whether it has nothing to overflow to, so that a value too large becomes the largest."""
        return not (self.has_infinity or self.has_nan)

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.emin

    @property
    def smallest_subnormal(self) -> float:
        return 2.0 ** (self.emin - self.precision + 1)

    @property
    def overflow(self) -> float:
        """What a value too large for the format becomes."""
        return self.largest if self.saturates else np.inf if self.has_infinity else np.nan

    def round(self, values: Array) -> Array:
        """To nearest, in this format's dtype. As in an integer, a NaN that has no code is 0."""
        if not self.has_nan:
            values = np.where(values != values, np.zeros((), values.dtype), values)
        return values.astype(self.dtype)

    def is_subnormal(self, values: Array) -> Array:
        """`values` may be held in a wider dtype. Their bits are in the order of their sizes."""
        bits, sign = self._bits_and_sign(values)
        size, normal = bits & ~sign, np.array(self.smallest_normal, values.dtype).view(bits.dtype)
        return (size < normal) & (size > 0)

    def flush(self, values: Array) -> Array:
        """Replace subnormals by zeros of their sign."""
        bits, sign = self._bits_and_sign(values)
        flushed = np.array(bits)
        if (where := self.is_subnormal(values)).any():
            np.copyto(flushed, bits & sign if self.has_negative_zero else 0, where=where)
        return flushed.view(values.dtype)

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other` is a value of this format."""
        if isinstance(other, IntegerFormat):
            is_inside = self.lowest <= other.lowest and other.largest <= self.largest
            return is_inside and other.bits <= self.precision
        return (
            self.precision >= other.precision
            and self.lowest <= other.lowest
            and self.largest >= other.largest
            and self.smallest_subnormal <= other.smallest_subnormal
            and self.has_infinity >= other.has_infinity
            and self.has_nan >= other.has_nan
            and self.has_negative_zero >= other.has_negative_zero
        )

    def _bits_and_sign(self, floats: Array) -> tuple[Array, Any]:
        bits = floats.view(f"u{floats.itemsize}")
        width = self.bits if floats.dtype == self.dtype else 8 * floats.itemsize
        return bits, bits.dtype.type(1 << width - 1)


@dataclass(frozen=True)
class IntegerFormat(_Format):
    lowest: int
    largest: int

    @classmethod
    def of(cls, kind: str, bits: int) -> Self:
        """`kind` is "int" or "uint"."""
        lowest = -(2 ** (bits - 1)) if kind == "int" else 0
        return cls(f"{kind}{bits}", (f"{kind[0]}{bits}",), bits, lowest, lowest + 2**bits - 1)

    @property
    def signed(self) -> bool:
        return self.lowest < 0

    def is_subnormal(self, values: Array) -> Array:
        return np.zeros(values.shape, bool)

    def flush(self, values: Array) -> Array:
        return values

    def truncate(self, values: Array) -> Array:
        """Convert float64 values toward zero, saturating, with NaN as 0."""
        # `largest` itself may not be a float64, but the power of two above it is.
        too_large = values >= float(self.largest + 1)
        inside = np.where(too_large | np.isnan(values), 0.0, np.maximum(values, self.lowest))
        whole = inside.astype(self.wide_dtype)
        return np.where(too_large, self.largest, whole).astype(self.dtype)


Format = FloatFormat | IntegerFormat
