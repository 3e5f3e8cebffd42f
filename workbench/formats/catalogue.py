"""Every format, by name."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import blocks
from workbench.formats.blocks import SCALE_RULES, BlockFormat, Microscaling
from workbench.formats.records import FloatFormat, Format, IntegerFormat
from workbench.formats.torch_tensors import without_torch

FormatLike = str | np.dtype[Any] | type | Format | BlockFormat

_IEEE = "inf nan -0"
# Names, bits, precision, the least normal exponent, the largest value, and special values.
FLOAT64 = FloatFormat.of("float64 f64 fp64 double", 64, 53, -1022, (2 - 2**-52) * 2.0**1023, _IEEE)
FLOAT32 = FloatFormat.of("float32 f32 fp32 single", 32, 24, -126, (2 - 2**-23) * 2.0**127, _IEEE)
FLOAT16 = FloatFormat.of("float16 f16 fp16 half", 16, 11, -14, 65504.0, _IEEE)
# Powers of two, for scales. It is not among FLOATS, since nothing can be computed without a zero.
E8M0 = FloatFormat.of("float8_e8m0fnu e8m0 float8_e8m0", 8, 1, -127, 2.0**127, "nan")

FLOATS = (
    FLOAT64,
    FLOAT32,
    FLOAT16,
    FloatFormat.of("bfloat16 bf16", 16, 8, -126, (2 - 2**-7) * 2.0**127, _IEEE),
    FloatFormat.of("float8_e3m4 e3m4", 8, 5, -2, 15.5, _IEEE),
    FloatFormat.of("float8_e4m3 e4m3", 8, 4, -6, 240.0, _IEEE),
    FloatFormat.of("float8_e4m3fn e4m3fn", 8, 4, -6, 448.0, "nan -0"),
    FloatFormat.of("float8_e4m3fnuz e4m3fnuz", 8, 4, -7, 240.0, "nan"),
    FloatFormat.of("float8_e4m3b11fnuz e4m3b11fnuz", 8, 4, -10, 30.0, "nan"),
    FloatFormat.of("float8_e5m2 e5m2", 8, 3, -14, 57344.0, _IEEE),
    FloatFormat.of("float8_e5m2fnuz e5m2fnuz", 8, 3, -15, 57344.0, "nan"),
    FloatFormat.of("float6_e2m3fn e2m3 float6_e2m3", 6, 4, 0, 7.5, "-0"),
    FloatFormat.of("float6_e3m2fn e3m2 float6_e3m2", 6, 3, -2, 28.0, "-0"),
    FloatFormat.of("float4_e2m1fn e2m1 float4_e2m1 float4 fp4", 4, 2, 0, 6.0, "-0"),
)
INTEGERS = tuple(IntegerFormat.of(kind, n) for kind in ("int", "uint") for n in (8, 16, 32, 64))
_SUB_BYTE_INTEGERS = tuple(IntegerFormat.of(kind, n) for n in (4, 2) for kind in ("int", "uint"))
_ALL: tuple[Format, ...] = (*FLOATS, E8M0, *INTEGERS, *_SUB_BYTE_INTEGERS)
FORMATS = {each.name: each for each in _ALL}
_SPELLINGS = {
    spelling: each.name for each in FORMATS.values() for spelling in (each.name, *each.aliases)
} | {"bool": "uint8"}  # as in WebNN

_FLOAT_NAMED = {spelling: each for each in FLOATS for spelling in each.aliases}
# Quantiles of the normal distribution, as bitsandbytes has them in float32.
_NF4_LEVELS = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
BLOCK_FORMATS: tuple[BlockFormat, ...] = (
    Microscaling("mxfp8", 32, _FLOAT_NAMED["e4m3fn"]),
    Microscaling("mxfp8_e5m2", 32, _FLOAT_NAMED["e5m2"]),
    Microscaling("mxfp6_e2m3", 32, _FLOAT_NAMED["e2m3"]),
    Microscaling("mxfp6_e3m2", 32, _FLOAT_NAMED["e3m2"]),
    Microscaling("mxfp4", 32, _FLOAT_NAMED["e2m1"]),
    blocks.TwoScales("nvfp4", 16, _FLOAT_NAMED["e2m1"]),
    blocks.Symmetric8("q8_0", 32),
    blocks.Summed8("q8_1", 32),
    blocks.Symmetric4("q4_0", 32),
    blocks.Asymmetric4("q4_1", 32),
    blocks.Codebook("nf4", 64, _NF4_LEVELS),
)
_BLOCK_FORMATS = {each.name: each for each in BLOCK_FORMATS}
_BLOCK_SPELLINGS = {name: name for name in _BLOCK_FORMATS} | {
    "mxfp8_e4m3": "mxfp8",
    "mxfp4_e2m1": "mxfp4",
}


def find_format(name: FormatLike) -> Format:
    """The format that a name, an alias or a NumPy dtype stands for."""
    name = without_torch(name)
    if isinstance(name, Format):
        return name
    if isinstance(name, np.dtype | type):
        name = np.dtype(name).name
    spelling = str(name).strip().lower()
    if spelling in _SPELLINGS:
        return FORMATS[_SPELLINGS[spelling]]
    if is_block_format(name):
        raise Unsupported(
            f"{name} is a block format. It serves as the out_dtype= of a cast of an array, and as "
            "the dtype= of an input of a tensor op, such as matmul."
        )
    raise unknown_name("format", name, _SPELLINGS | _BLOCK_SPELLINGS)


def is_block_format(name: FormatLike | None) -> bool:
    if isinstance(name, str):
        return name.strip().lower().partition(":")[0] in _BLOCK_SPELLINGS
    return isinstance(name, BlockFormat)


def find_block_format(name: FormatLike) -> BlockFormat:
    """A suffix names a scale rule, as in "mxfp4:rceil"."""
    if isinstance(name, BlockFormat):
        return name
    spelling, colon, rule = str(name).strip().lower().partition(":")
    if spelling not in _BLOCK_SPELLINGS:
        raise unknown_name("block format", name, _BLOCK_SPELLINGS)
    found = _BLOCK_FORMATS[_BLOCK_SPELLINGS[spelling]]
    if not colon:
        return found
    if not isinstance(found, Microscaling):
        raise BadInput(f"{found} has one scale rule, so its name takes no suffix.")
    if rule not in SCALE_RULES:
        raise unknown_name("scale rule", rule, list(SCALE_RULES))
    return replace(found, rule=rule)


def other_scale_rules(source: BlockFormat) -> list[Microscaling]:
    """The formats that differ from this one only in how they choose a scale."""
    if not isinstance(source, Microscaling):
        return []
    return [replace(source, rule=rule) for rule in SCALE_RULES if rule != source.rule]


def value_format(name: FormatLike) -> Format:
    """The format that values are held in, which for a block format's is float32."""
    return FLOAT32 if is_block_format(name) else find_format(name)


def common_format(formats: Iterable[Format]) -> Format:
    """The narrowest format that holds all the floats given or, with none, all the integers."""
    return _common_format(tuple(dict.fromkeys(formats)))


@cache
def _common_format(given: tuple[Format, ...]) -> Format:
    if floats := [each for each in given if isinstance(each, FloatFormat)]:
        by_width = sorted((*floats, *FLOATS), key=lambda each: each.bits)
        return next(wide for wide in by_width if all(map(wide.holds, floats)))
    integers = [each for each in given if isinstance(each, IntegerFormat)]
    for wide in sorted((*INTEGERS, *_SUB_BYTE_INTEGERS), key=lambda each: each.bits):
        if all(wide.lowest <= each.lowest and each.largest <= wide.largest for each in integers):
            return wide
    raise BadInput(f"No integer format holds both {' and '.join(map(str, given))}.")
