"""Pieces of compiled loops: float64 steps that lose nothing, and steps that round one way.

They choose by conditional expressions and never branch, so that the loops are vectorised.
"""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from workbench.formats import EXPONENT_BITS, Array

Loop = TypeVar("Loop", bound=Callable[..., Any])


def _part_of_loops(fastmath: set[str] | bool) -> Any:
    """Python cannot call it, so it compiles sooner."""
    lean = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, error_model="numpy", fastmath=fastmath, **lean)


# Unless told, a function would take on the fast math of the first loop that calls it.
inlined = _part_of_loops(False)
loosely_inlined = _part_of_loops({"contract", "reassoc"})  # it may fuse and reorder its roundings


@cache
def _digest(folder: Path) -> int:
    return zlib.crc32(b"".join(each.read_bytes() for each in sorted(folder.glob("*.py"))))


def compiled(function: Loop) -> Loop:
    """Numba's cache sees a change only in a loop's own file, so its name covers two folders."""
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    function.__qualname__ += "".join(f"_{_digest(each):x}" for each in folders)
    return numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)


def for_loops(values: Array, dtype: DTypeLike | None = None) -> Array:
    """Contiguous and writable, or a loop would be compiled once more."""
    values = np.ascontiguousarray(values, dtype)
    return values if values.flags.writeable else values.copy()


@intrinsic
def fma(typing_context: Any, x: Any, y: Any, z: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.fma(*operands)

    return numba.float64(numba.float64, numba.float64, numba.float64), generate


@inlined
def bits_of(value: float) -> int:
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@inlined
def from_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inlined
def binade_of(value: float) -> float:
    """The power of two at or below a normal magnitude."""
    return from_bits(bits_of(value) & EXPONENT_BITS)


@inlined
def exponent_of(value: float) -> float:
    # Laid under 2^52, the exponent's field reads as a float with no conversion.
    return from_bits((bits_of(value) >> 52 & 0x7FF) | 0x433 << 52) - (2.0**52 + 1023)


@inlined
def power_of_two(exponent: float) -> float:
    """For a whole exponent, which is brought into the normal range."""
    return from_bits(bits_of(clamp(exponent, -1022.0, 1023.0) + (2.0**52 + 1023)) << 52)


@inlined
def scaled(value: float, exponent: float) -> float:
    """`value * 2^exponent` with one rounding, for a value near 1."""
    half = np.floor(exponent / 2)
    return value * power_of_two(half) * power_of_two(exponent - half)


@inlined
def least(x: float, y: float) -> float:
    return x if x < y else y


@inlined
def greatest(x: float, y: float) -> float:
    return x if x > y else y


@inlined
def clamp(x: float, low: float, high: float) -> float:
    return least(greatest(x, low), high)


@inlined
def two_sum(x: float, y: float) -> tuple[float, float]:
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


@inlined
def two_product(x: float, y: float) -> tuple[float, float]:
    product = x * y
    return product, fma(x, y, -product)


@inlined
def _below(rounded: float, error: float) -> float:
    return rounded - abs(rounded) * 2.0**-52 if error < 0 else rounded


@inlined
def add_down(x: float, y: float) -> float:
    total, error = two_sum(x, y)
    return _below(total, error)


@inlined
def add_up(x: float, y: float) -> float:
    return -add_down(-x, -y)


@inlined
def mul_down(x: float, y: float) -> float:
    """For the ends of intervals, where zero times infinity is zero."""
    product, error = two_product(x, y)
    return 0.0 if (x == 0) | (y == 0) else _below(product, error)


@inlined
def mul_up(x: float, y: float) -> float:
    return -mul_down(-x, y)


@inlined
def div_down(x: float, positive: float) -> float:
    quotient = x / positive
    return 0.0 if x == 0 else _below(quotient, fma(-quotient, positive, x))
