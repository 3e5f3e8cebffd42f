"""How far computed values are from exact ones, which are truths in float64."""

from typing import NamedTuple

import numpy as np

from workbench.formats import FLOAT64, Array, FloatFormat
from workbench.references import Truth

# An error beyond this many ULPs is more than a few roundings explain.
HARMFUL_ULPS = 4
# A step that multiplies its operands' relative error by this much has lost three bits.
AMPLIFICATION = 8


class Drift(NamedTuple):
    """NaN where the exact value is not known."""

    in_ulps: Array  # signed
    relative: Array
    absolute: Array


def drift_of(value: Array, truth: Truth, format: FloatFormat) -> Drift:
    _, reference, residual, unit = truth
    binade = np.clip(
        unit * 2.0 ** (FLOAT64.precision - 1), format.smallest_normal, 2.0**format.emax
    )
    ulp = binade * epsilon_of(format)
    in_ulps = (value / ulp - reference / ulp) - residual * (unit / ulp)
    absolute = np.abs((value - reference) - residual * unit)
    # In float64's ULPs, the ratio survives an exact value that float64 cannot hold.
    error = (value / unit - reference / unit) - residual
    relative = np.where(
        np.isfinite(error), error / (reference / unit + residual), absolute / reference
    )
    found = in_ulps, np.where(error == 0, 0.0, np.abs(relative)), absolute

    is_overflow = np.isinf(reference) & (unit > FLOAT64.smallest_subnormal)
    agrees = ((value == reference) & ~is_overflow) | (np.isnan(value) & np.isnan(reference))
    otherwise = np.where(agrees, 0.0, np.inf) + 0 * unit
    are_finite = np.isfinite(value) & np.isfinite(reference)
    return Drift(*(np.where(are_finite, each, otherwise) for each in found))


def epsilon_of(*formats: FloatFormat) -> float:
    """Of the coarsest."""
    return 2.0 ** (1 - min(each.precision for each in formats))
