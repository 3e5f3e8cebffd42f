"""Arrays in a block format, and the bytes that kernels read them from."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from workbench.exceptions import BadInput
from workbench.formats.blocks import BlockFormat
from workbench.formats.catalogue import FLOAT32, find_block_format
from workbench.formats.records import Array, dtype_named
from workbench.formats.storing import Values, as_array, store

_CHUNK = 2**16  # elements, whose temporaries stay in the cache


@dataclass(frozen=True, eq=False, repr=False)
class BlockArray:
    """An array in a block format. NumPy reads it as its `values`, and `bytes` as its `data`.

    In every part but `values`, the axis that blocks run along is moved to the end.
    """

    format: BlockFormat
    shape: tuple[int, ...]
    axis: int
    codes: Array  # uint8, one for each element, in the shape (..., blocks, block size)
    fields: Mapping[str, Array]  # each in its stored dtype, in the shape (..., blocks)
    tensor_scale: np.float32 | None  # NVFP4's, which is no part of `data`

    @property
    def scales(self) -> Array:
        return self.fields["scales"]

    @property
    def minimums(self) -> Array | None:
        """Q4_1's."""
        return self.fields.get("minimums")

    @property
    def sums(self) -> Array | None:
        """Q8_1's. One that overflows float16 is infinite, though its block's values are not."""
        return self.fields.get("sums")

    @cached_property
    def values(self) -> Array:
        """What it stands for, rounded once to float32."""
        with np.errstate(all="ignore"):
            parts = {name: x.astype(np.float32)[..., None] for name, x in self.fields.items()}
            parts["elements"] = self.format.levels[self.codes]
            rows = _joined(self.format.decode(parts, self.tensor_scale))
        return np.moveaxis(rows[..., : self.shape[self.axis]], -1, self.axis)

    @cached_property
    def elements(self) -> Array:
        """The packed codes alone and in order, for a kernel that reads the scales apart."""
        order = "low_first" if self.format.nibbles == "halves" else self.format.nibbles
        return _joined(_to_bytes(self.codes, self.format.bits, order))

    @cached_property
    def data(self) -> Array:
        """Whole blocks as uint8: each one's scale and other fields, and then its codes."""
        fields = (self.fields[name][..., None].view(np.uint8) for name in self.format.fields)
        codes = _to_bytes(self.codes, self.format.bits, self.format.nibbles)
        return _joined(np.concatenate([*fields, codes], axis=-1))

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT32.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def __bytes__(self) -> bytes:
        return self.data.tobytes()

    def __repr__(self) -> str:
        counts = {name: np.count_nonzero(~np.isfinite(x)) for name, x in self.fields.items()}
        notes = (f", {n} of {self.scales.size} {x} not finite" for x, n in counts.items() if n)
        return f"<BlockArray {self.format} {self.shape}, along axis {self.axis}{''.join(notes)}>"


def pack(values: Values, dtype: str | BlockFormat, *, axis: int = -1) -> BlockArray:
    """Encode values in a block format.

    `values` are first stored as float32. `dtype` names the format, such as "q4_0" or
    "mxfp4:rceil". Blocks run along `axis`, and a short last block is filled up with zeros.

    Returns a BlockArray, with the bytes as `data`, their parts as `scales` and `elements`, and what
    they stand for as `values`. A product takes it as an input, and does not encode it again.

    >>> packed = pack([7, 1.3, -0.2], "mxfp4")
    >>> packed.values.tolist(), packed.scales.astype(float).tolist(), len(bytes(packed))
    ([6.0, 1.5, -0.0], [1.0], 17)
    """
    target, x = find_block_format(dtype), store(values, FLOAT32)
    axis = _read_axis(axis, x.shape)
    blocks = target.in_blocks(np, np.moveaxis(x, axis, -1))
    flat, at_once = blocks.reshape(-1, target.size), _CHUNK // target.size
    codes = np.empty(flat.shape, np.uint8)
    fields = {name: np.empty(len(flat), dtype_named(each)) for name, each in target.fields.items()}
    with np.errstate(all="ignore"):
        tensor_scale = target.tensor_scale(np, flat)
        for start in range(0, len(flat), at_once):
            rows = slice(start, start + at_once)
            parts = target.encode(np, flat[rows], tensor_scale)
            _code_table(target).take(_leading_bits(parts["elements"]), out=codes[rows])
            for name, column in fields.items():
                column[rows] = parts[name][:, 0]
    fields = {name: each.reshape(blocks.shape[:-1]) for name, each in fields.items()}
    return BlockArray(target, x.shape, axis, codes.reshape(blocks.shape), fields, tensor_scale)


def unpack(
    data: bytes | Values,
    dtype: str | BlockFormat,
    shape: Sequence[int] | None = None,
    *,
    axis: int = -1,
    tensor_scale: float | None = None,
) -> BlockArray:
    """Read the bytes of a block format, as a GGUF file or a kernel wrote them.

    `data` is bytes or a uint8 array of whole blocks, and `dtype` names the format. `shape` is that
    of the values, whose blocks run along `axis`. Without it, each row of `data` is a row of whole
    blocks. `tensor_scale` is NVFP4's.

    Returns a BlockArray, as `pack` does. Its `values` are the decoded numbers.

    >>> unpack(bytes(pack([7, 1.3, -0.2], "mxfp4")), "mxfp4", [3]).values.tolist()
    [6.0, 1.5, -0.0]
    """
    source = find_block_format(dtype)
    raw = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else as_array(data)
    if raw.dtype != np.uint8 or not raw.ndim:
        raise BadInput(f"Packed data are bytes or an array of uint8, not {raw.dtype} {raw.shape}.")
    if source.has_tensor_scale != (tensor_scale is not None):
        raise BadInput(f"{source} {'needs a' if tensor_scale is None else 'has no'} tensor_scale=.")
    if shape is None:
        count, spare = divmod(raw.shape[-1], source.block_bytes)
        if spare:
            raise BadInput(
                f"A block of {source} has {source.block_bytes} bytes, so a row cannot have "
                f"{raw.shape[-1]}."
            )
        lengths = list(raw.shape[:-1])
        lengths.insert(_read_axis(axis, raw.shape), count * source.size)
    else:
        lengths = _read_shape(shape)
    axis = _read_axis(axis, lengths)
    rows, count = lengths[:axis] + lengths[axis + 1 :], -(-lengths[axis] // source.size)
    if raw.ndim > 1 and list(raw.shape[: len(rows)]) != rows:
        raise BadInput(
            f"Along axis {axis}, shape {tuple(lengths)} has rows of shape {tuple(rows)}, and the "
            f"data have shape {raw.shape}. Check axis=."
        )
    if raw.size != (due := math.prod(rows) * count * source.block_bytes):
        raise BadInput(f"Shape {tuple(lengths)} takes {due} bytes in {source}, not {raw.size}.")

    rest, fields = raw.reshape(*rows, count, source.block_bytes), {}
    for name, each in source.fields.items():
        own, rest = np.split(rest, [dtype_named(each).itemsize], axis=-1)
        fields[name] = own.copy().view(each)[..., 0]
    scale = None if tensor_scale is None else np.float32(store(tensor_scale, FLOAT32).item())
    codes = _from_bytes(rest, source.bits, source.nibbles)
    return BlockArray(source, tuple(lengths), axis, codes, fields, scale)


def _read_shape(shape: Sequence[int]) -> list[int]:
    lengths = np.atleast_1d(shape)
    if lengths.size and (lengths.dtype.kind not in "iu" or lengths.ndim > 1 or lengths.min() < 0):
        raise BadInput(f"A shape is a list of lengths, not {shape!r}.")
    return list(lengths.tolist())


def _read_axis(axis: int, shape: Sequence[int]) -> int:
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise BadInput(f"Blocks run along an axis, and shape {tuple(shape)} has no axis {axis!r}.")
    return operator.index(axis) % len(shape)


def _leading_bits(elements: Array) -> Array:
    """Sixteen, which are enough to tell a format's levels apart."""
    return elements.view(np.uint32) >> 16


@cache
def _code_table(target: BlockFormat) -> Array:
    table = np.zeros(2**16, np.uint8)
    table[_leading_bits(target.levels)] = np.arange(len(target.levels))
    return table


def _joined(blocks: Array) -> Array:
    return blocks.reshape(*blocks.shape[:-2], math.prod(blocks.shape[-2:]))


def _to_bytes(codes: Array, bits: int, nibbles: str) -> Array:
    """Codes of any width but 4 bits lie end to end, from the lowest bit up."""
    if bits == 4:
        low, high = _nibble_places(codes.shape[-1], nibbles)
        return np.asarray(codes[..., low] | codes[..., high] << 4)
    if bits == 8:
        return codes
    spread = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(_joined(spread), axis=-1, bitorder="little")


def _from_bytes(raw: Array, bits: int, nibbles: str) -> Array:
    shape = (*raw.shape[:-1], raw.shape[-1] * 8 // bits)
    if bits == 4:
        codes, (low, high) = np.empty(shape, np.uint8), _nibble_places(shape[-1], nibbles)
        codes[..., low], codes[..., high] = raw & 15, raw >> 4
        return codes
    if bits == 8:
        return raw.copy()
    spread = np.unpackbits(raw, axis=-1, bitorder="little").reshape(*shape, bits)
    return np.packbits(spread, axis=-1, bitorder="little")[..., 0]


def _nibble_places(size: int, nibbles: str) -> tuple[slice, slice]:
    """The elements of a block whose codes are in the low nibbles, and those in the high ones."""
    even, odd = slice(0, None, 2), slice(1, None, 2)
    halves = slice(size // 2), slice(size // 2, None)
    return {"halves": halves, "low_first": (even, odd), "high_first": (odd, even)}[nibbles]
