"""WGSL's table of floating-point accuracy, as data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from workbench.formats import FLOAT16, FLOAT32, FloatFormat, store
from workbench.formulas import Step, xp

VERSION = "2026-08-19"
SOURCES = (
    "WGSL, Floating Point Evaluation: gpuweb/gpuweb da251f90 (2026-08-19), wgsl/index.bs",
    "WebGPU conformance suite: gpuweb/cts 68676e34 (2025-07-11), src/webgpu/util/floating_point.ts",
)


class Sizes(NamedTuple):
    """An operand's domain, as a closed range of magnitudes."""

    least: float = 0.0
    most: float = math.inf


@dataclass(frozen=True)
class Accuracy:
    """A result may be anything that one of these fields allows."""

    rounded_to: FloatFormat | None = None  # "correctly rounded": either neighbour in this format
    ulps: float = 0.0
    ulps_per_unit: float = 0.0  # further ULPs, times the operand's magnitude
    absolute: float = 0.0
    absolute_on: tuple[float, float] | None = None  # there, and only there, in place of `ulps`
    inherited: Callable[..., Step] | None = None
    either_subnormal: bool = False  # of two subnormal operands
    domain: tuple[Sizes, ...] = ()  # outside it, or the function's own, nothing is promised


def _clamp_as_median(x: Step, low: Step, high: Step) -> Step:
    # The two definitions differ only when low > high. Then either may be taken.
    clamped = xp.min(xp.max(x, low), high)
    return xp.either(clamped, xp.max(xp.min(x, low), clamped))


@cache
def accuracy_table(source: FloatFormat) -> Mapping[str, Accuracy]:
    """The accuracy of each built-in, in float32 or float16."""

    def either(float32: float, float16: float) -> float:
        return float32 if source == FLOAT32 else float16

    rounded = "add sub mul neg abs sign floor ceil round trunc"
    invertible = Sizes(source.smallest_normal, 1 / source.smallest_normal)
    one_period = Sizes(most=float(store(math.pi, source)))
    return {
        **dict.fromkeys(rounded.split(), Accuracy(rounded_to=source)),
        **dict.fromkeys(("min", "max"), Accuracy(rounded_to=source, either_subnormal=True)),
        "clamp": Accuracy(inherited=_clamp_as_median),
        "quantize_to_f16": Accuracy(rounded_to=FLOAT16),
        "div": Accuracy(ulps=2.5, domain=(Sizes(), invertible)),
        "fmod": Accuracy(inherited=lambda x, y: x - y * xp.trunc(x / y)),
        "fma": Accuracy(inherited=lambda x, y, z: x * y + z),
        "rsqrt": Accuracy(ulps=2),
        "sqrt": Accuracy(inherited=lambda x: 1 / xp.rsqrt(x)),
        **dict.fromkeys(("exp", "exp2"), Accuracy(ulps=either(3, 1), ulps_per_unit=2)),
        **dict.fromkeys(
            ("log", "log2"), Accuracy(ulps=3, absolute=either(2**-21, 2**-7), absolute_on=(0.5, 2))
        ),
        "pow": Accuracy(inherited=lambda x, y: xp.exp2(y * xp.log2(x))),
        **dict.fromkeys(
            ("sin", "cos"), Accuracy(absolute=either(2**-11, 2**-7), domain=(one_period,))
        ),
        "tan": Accuracy(inherited=lambda x: xp.sin(x) / xp.cos(x)),
        "asin": Accuracy(
            absolute=either(6.81e-5, 3.91e-3), inherited=lambda x: xp.atan2(x, xp.sqrt(1 - x * x))
        ),
        "acos": Accuracy(
            absolute=either(6.77e-5, 3.91e-3), inherited=lambda x: xp.atan2(xp.sqrt(1 - x * x), x)
        ),
        "atan": Accuracy(ulps=either(4096, 5)),
        "atan2": Accuracy(ulps=either(4096, 5), domain=(Sizes(source.smallest_normal), invertible)),
        "sinh": Accuracy(inherited=lambda x: (xp.exp(x) - xp.exp(-x)) * 0.5),
        "cosh": Accuracy(inherited=lambda x: (xp.exp(x) + xp.exp(-x)) * 0.5),
        "tanh": Accuracy(absolute=1e-5, inherited=lambda x: xp.sinh(x) / xp.cosh(x)),
        "asinh": Accuracy(inherited=lambda x: xp.log(x + xp.sqrt(x * x + 1))),
        "acosh": Accuracy(inherited=lambda x: xp.log(x + xp.sqrt(x * x - 1))),
        "atanh": Accuracy(inherited=lambda x: xp.log((1 + x) / (1 - x)) * 0.5),
    }
