"""An op's condition number: how much it magnifies a relative change in its inputs."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from workbench.exceptions import Unsupported
from workbench.formats import Array, IntegerFormat
from workbench.ops import ELEMENTWISE, Call
from workbench.ops.exact import Context, Near, Real

# A central difference over this share of the input. It stays tiny beside a period of sin too.
_STEP_BITS = 100


def condition_number(call: Call, operands: Sequence[Array]) -> Array:
    """The sum over the inputs of `|x f'(x) / f(x)|`, for each row, from mpmath.

    It is inf at a zero or pole of the op away from 0, and NaN where it has no meaning: at an input
    that is not finite, outside the op's domain, and where the op is flat at zero.
    """
    import mpmath

    if call.op.kind is not ELEMENTWISE or isinstance(call.out_format, IntegerFormat):
        raise Unsupported("Only an elementwise op on floats has a condition number here.")
    mp = mpmath.mp.clone()
    with np.errstate(all="ignore"):
        rows = np.stack([np.asarray(x).astype(np.float64) for x in operands], axis=1)
        return np.array([_at(mp, call, row.tolist()) for row in rows], np.float64)


def _at(mp: Context, call: Call, point: list[float]) -> float:
    if not all(map(math.isfinite, point)):
        return math.nan
    exponents = [math.frexp(x)[1] for x in point]
    step_bits = _STEP_BITS + max(0, *exponents)
    mp.prec = 2 * step_bits + 2 * max(map(abs, exponents))  # f may change by as little as x^2
    ruled = _ruled_value(call, point)
    if ruled is not None and not math.isfinite(ruled):
        return math.inf if math.isinf(ruled) and any(point) else math.nan
    value = sum(_exact(mp, call, point)) if ruled is None else mp.mpf(ruled)

    change = mp.zero
    for n, x in enumerate(point):
        neighbours = [math.nextafter(x, way) for way in (math.inf, -math.inf)]
        ends = [_ruled_value(call, _with(point, n, each)) for each in neighbours]
        undefined = [end is not None and math.isnan(end) for end in ends]
        if x == 0 or all(undefined):  # such as the exponent of a negative base
            continue
        if any(undefined):  # the end of a domain
            return math.inf
        if ruled is not None and ends[0] is not None and ends[1] is not None:
            change += abs((ends[0] - ends[1]) / (neighbours[0] - neighbours[1]) * x)
            continue
        step = mp.ldexp(1, -step_bits)
        above, below = (_exact(mp, call, _with(point, n, x * (1 + s * step))) for s in (1, -1))
        change += abs(sum(a - b for a, b in zip(above, below, strict=True))) / (2 * step)
    if value == 0:
        return math.inf if change else math.nan
    return float(change / abs(value))


def _with(point: Sequence[Real], position: int, value: Real) -> list[Real]:
    return [value if n == position else x for n, x in enumerate(point)]


def _ruled_value(call: Call, point: Sequence[float]) -> float | None:
    for rule in call.op.special(*np.array(point)[:, None], *call.parameters):
        if np.any(rule.where):
            return float(np.ravel(rule.head)[0])
    return None


def _exact(mp: Context, call: Call, point: Sequence[Real]) -> tuple[Real, Real]:
    """A limit and an offset, kept apart so that a saturated op still has its slope."""
    value = call.op.exact(mp, *map(mp.mpf, (*point, *call.parameters)))
    if isinstance(value, Fraction):
        return mp.zero, mp.mpf(value.numerator) / value.denominator
    return value if isinstance(value, Near) else (mp.zero, mp.convert(value))
