"""Block formats: runs of narrow elements that share a scale.

Each rule is written once, in the array API's names. So `xp` is NumPy, on float32 arrays, or a
formula's namespace. A definition rounds only where it says so, so every inexact step here says so.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np

from workbench.formats.records import Array, FloatFormat, dtype_named

# With NumPy, arrays. With a formula's namespace, steps.
Operand = Any
# By name: "elements", with a block along the last axis, and what each block stores beside them.
Parts = dict[str, Operand]

_E8M0, _E4M3 = "float8_e8m0fnu", "float8_e4m3fn"
_HALF, _SINGLE = "float16", "float32"


@dataclass(frozen=True)
class BlockFormat(ABC):
    name: str
    size: int  # elements in a block

    # What a block stores before its elements, in order, with their dtypes' names.
    fields: ClassVar[Mapping[str, str]] = {"scales": _HALF}
    # Which 4-bit codes share a byte: one from each half of the block, or two neighbours.
    nibbles: ClassVar[Literal["halves", "low_first", "high_first"]] = "halves"
    has_tensor_scale: ClassVar[bool] = False

    @property
    @abstractmethod
    def levels(self) -> Array:
        """The element that each code stands for, in float32."""

    @property
    def bits(self) -> int:
        """Of an element's code."""
        return len(self.levels).bit_length() - 1

    @property
    def block_bytes(self) -> int:
        return (
            sum(dtype_named(x).itemsize for x in self.fields.values()) + self.size * self.bits // 8
        )

    def in_blocks(self, xp: Any, x: Operand) -> Operand:
        """The last axis cut into blocks, of which the last is filled up with zeros."""
        *rows, length = x.shape
        if missing := -length % self.size:
            zeros = xp.broadcast_to(np.float32(0), (*rows, missing))
            x = xp.concat([x, zeros], axis=-1)
        return x.reshape(*rows, (length + missing) // self.size, self.size)

    def tensor_scale(self, xp: Any, blocks: Operand) -> Operand:
        """What multiplies every block, if anything does."""
        return None

    def encode(self, xp: Any, blocks: Operand, tensor_scale: Operand) -> Parts:
        """No scale fits a NaN or an infinity, so their blocks are zeros with a scale of NaN."""
        amax = _amax(xp, blocks)
        is_finite = amax < np.inf
        finite = xp.where(is_finite, blocks, 0), xp.where(is_finite, amax, 0)
        parts = self._encode(xp, *finite, tensor_scale)
        return parts | {"scales": xp.where(is_finite, parts["scales"], np.nan)}

    @abstractmethod
    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts: ...

    def decode(self, parts: Parts, tensor_scale: Operand) -> Operand:
        """Only its last step can be inexact in float32."""
        values = parts["elements"] * parts["scales"]
        values = values + parts["minimums"] if "minimums" in parts else values
        return values * tensor_scale if self.has_tensor_scale else values

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _OfFloats(BlockFormat):
    element: FloatFormat

    @cached_property
    def levels(self) -> Array:
        codes = np.arange(2**self.element.bits, dtype=np.uint8)
        return codes.view(self.element.dtype).astype(np.float32)

    def _elements(self, xp: Any, scaled: Operand) -> Operand:
        inside = xp.clip(scaled, self.element.lowest, self.element.largest)
        return _rounded(xp, inside, self.element.name)


def _just_under(value: float) -> float:
    return float(np.nextafter(np.float32(value), np.float32(0)))


# Every rule takes the least power of two that brings amax down to a limit, and this is the limit.
SCALE_RULES: Mapping[str, Callable[[FloatFormat], float]] = {
    "floor": lambda element: _just_under(2.0 ** (element.emax + 1)),
    "ceil": lambda element: 2.0**element.emax,
    "rceil": lambda element: element.largest,
    "even": lambda element: _just_under((2 - 2.0**-element.precision) * 2.0**element.emax),
    # Rounding log2(amax / largest) to nearest.
    "nearest": lambda element: element.largest * 2**0.5,
}


@dataclass(frozen=True)
class Microscaling(_OfFloats):
    """OCP's MX formats, whose scale is a power of two."""

    rule: str = "floor"
    fields: ClassVar = {"scales": _E8M0}

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        fraction, exponent = np.frexp(SCALE_RULES[self.rule](self.element))
        # The limit is `significand * unit`. Cut down to float32, it parts the same values.
        significand, unit = int(fraction * 2**24) / 2**23, 2.0 ** (int(exponent) - 1)
        # Working from amax keeps the least scale, a float32 subnormal, out of the division.
        near = _rounded(xp, xp.clip(amax, unit * 2.0**-127, 2.0**127), _E8M0)
        binade = xp.where((near > amax) & (near > unit * 2.0**-127), 0.5 * near, near)
        unit = xp.where(amax > significand * binade, np.float32(unit / 2), np.float32(unit))
        return {"elements": self._elements(xp, x * (unit / binade)), "scales": binade / unit}

    def __str__(self) -> str:
        return self.name if self.rule == "floor" else f"{self.name}:{self.rule}"


@dataclass(frozen=True)
class TwoScales(_OfFloats):
    """NVFP4: a float8 scale for each block, under a float32 scale for the tensor."""

    fields: ClassVar = {"scales": _E4M3}
    nibbles: ClassVar = "low_first"
    has_tensor_scale: ClassVar = True
    _SCALES: ClassVar = 2.0**-6, 448.0  # E4M3's normal range

    def tensor_scale(self, xp: Any, blocks: Operand) -> Operand:
        amax = _amax(xp, blocks)
        largest = xp.max(xp.where(amax < np.inf, amax, 0)) if blocks.size else np.float32(0)
        # Under 2^-120, the reciprocal of the two scales could overflow.
        scale = _rounded(xp, largest / (self._SCALES[1] * self.element.largest))
        return xp.maximum(scale, 2.0**-120)

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        wanted = _rounded(xp, _rounded(xp, amax / self.element.largest) / tensor_scale)
        scales = _rounded(xp, xp.clip(wanted, *self._SCALES), _E4M3)
        inverse = _rounded(xp, _rounded(xp, 1 / tensor_scale) / scales)
        return {"elements": self._elements(xp, _rounded(xp, x * inverse)), "scales": scales}


@dataclass(frozen=True)
class Symmetric8(BlockFormat):
    """GGUF's Q8_0: amax becomes 127."""

    levels = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.float32)

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        step = _rounded(xp, amax / 127)
        scaled = _in_steps(xp, x, step)
        whole = xp.trunc(scaled)
        elements = _rounded(xp, whole + xp.trunc(2 * (scaled - whole)), "int8")  # ties go away
        parts = {"elements": elements, "scales": _rounded(xp, step, _HALF)}
        if "sums" in self.fields:
            total = _rounded(xp, xp.sum(elements, axis=-1, keepdims=True) * step)
            parts["sums"] = _rounded(xp, total, _HALF)
        return parts


@dataclass(frozen=True)
class Summed8(Symmetric8):
    """GGUF's Q8_1 also keeps each block's sum, which kernels multiply by a weight's offset."""

    fields: ClassVar = {"scales": _HALF, "sums": _HALF}


@dataclass(frozen=True)
class Symmetric4(BlockFormat):
    """GGUF's Q4_0: the first value of the largest magnitude becomes -8, whatever its sign."""

    levels = np.arange(-8, 8, dtype=np.float32)

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        places = np.arange(self.size, dtype=np.float32)
        positive, negative = (
            xp.min(xp.where(x == end, places, self.size), axis=-1, keepdims=True)
            for end in (amax, -amax)
        )
        step = _rounded(xp, xp.where(negative < positive, -amax, amax) * -0.125)
        codes = _nibbles(xp, _in_steps(xp, x, step) + 8.5)
        return {"elements": codes - 8, "scales": _rounded(xp, step, _HALF)}


@dataclass(frozen=True)
class Asymmetric4(BlockFormat):
    """GGUF's Q4_1: 15 steps from the least value to the greatest."""

    fields: ClassVar = {"scales": _HALF, "minimums": _HALF}
    levels = np.arange(16, dtype=np.float32)

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        # Adding zero drops the sign of -0, on which the ways to take a minimum differ.
        low, high = (each(x, axis=-1, keepdims=True) + 0 for each in (xp.min, xp.max))
        step = _rounded(xp, _rounded(xp, high - low) / 15)
        return {
            "elements": _nibbles(xp, _in_steps(xp, _rounded(xp, x - low), step) + 0.5),
            "scales": _rounded(xp, step, _HALF),
            "minimums": _rounded(xp, low, _HALF),
        }


@dataclass(frozen=True)
class Codebook(BlockFormat):
    """NF4: the nearest of some fixed levels from -1 to 1, times amax. A tie goes down."""

    ascending: tuple[float, ...] = field(repr=False)
    fields: ClassVar = {"scales": _SINGLE}
    nibbles: ClassVar = "high_first"

    @cached_property
    def levels(self) -> Array:
        return np.array(self.ascending, np.float32)

    def _encode(self, xp: Any, x: Operand, amax: Operand, tensor_scale: Operand) -> Parts:
        scaled, elements = _rounded(xp, x / xp.where(amax > 0, amax, 1)), self.levels[0]
        for below, above in pairwise(self.levels):
            elements = xp.where(scaled > (below + above) / 2, above, elements)
        return {"elements": elements, "scales": amax}


def _rounded(xp: Any, x: Operand, dtype: str = _SINGLE) -> Operand:
    """To this dtype, and held in float32."""
    x = xp.asarray(x)  # NumPy 2.0's astype takes no scalar
    return xp.astype(x if dtype == _SINGLE else xp.astype(x, dtype_named(dtype)), np.float32)


def _amax(xp: Any, blocks: Operand) -> Operand:
    return xp.max(abs(blocks), axis=-1, keepdims=True)


def _in_steps(xp: Any, x: Operand, step: Operand) -> Operand:
    """GGUF multiplies by a reciprocal. Where that would overflow, the stored scale is 0 anyway."""
    is_usable = abs(step) > 2.0**-128
    inverse = _rounded(xp, 1 / xp.where(is_usable, step, 1))
    return _rounded(xp, x * xp.where(is_usable, inverse, 0))


def _nibbles(xp: Any, lifted: Operand) -> Operand:
    """Truncated. A range that overflows float32 leaves NaN, which is code 0."""
    return xp.where(lifted >= 0, xp.minimum(xp.trunc(_rounded(xp, lifted)), 15), 0)
