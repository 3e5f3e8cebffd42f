"""Rounding to float16 and back."""

from fractions import Fraction

import numpy as np

from workbench.formats import FLOAT16, Array, round_ratio
from workbench.ops.estimates import error_free
from workbench.ops.exact import Context, ExactValue, Real, fraction
from workbench.ops.record import Op, both_signs
from workbench.ops.smoothness import Smoothness
from workbench.ops.special import Rule, is_edge


def _quantized(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float64)


def _exact(mp: Context, x: Real) -> ExactValue:
    return Fraction(round_ratio(*fraction(x).as_integer_ratio(), FLOAT16).reference)


def _special(x: Array) -> list[Rule]:
    value = _quantized(x)
    return [Rule(is_edge(value), value)]


OPS = (
    Op(
        "quantize_to_f16",
        special=_special,
        exact=_exact,
        refine=error_free(_quantized),
        smoothness=Smoothness(np.zeros_like),  # monotonic, but in steps
        probes=lambda _: {
            "overflow": both_signs(FLOAT16.largest, 65520.0),
            "underflow": both_signs(FLOAT16.smallest_normal, FLOAT16.smallest_subnormal / 2),
            "ties": both_signs(2049.0, 2051.0),
        },
    ),
)
