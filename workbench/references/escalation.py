"""The authority: one exact value at a time, from mpmath, at whatever precision settles it."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from numbers import Rational
from typing import Any

from workbench.exceptions import ReferenceFault
from workbench.formats import FloatFormat, Rounded, round_ratio
from workbench.ops import Op
from workbench.ops.exact import Context, ExactValue, Near, Real

_PRECISIONS = (128, 256, 512, 1280, 2560, 5120, 20480)
# mpmath aims at the last bit or two, and an op's own steps cost up to 15 more (gelu's tail).
_GUARD_BITS = 32
# Beyond these powers of two only the sign of a value counts, and mpmath's exponents are unbounded.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -2400, 1100

_lock = threading.Lock()  # a context has one precision


@cache
def _context() -> Context:
    import mpmath

    return mpmath.mp.clone()


def derive(op: Op, arguments: Sequence[Any], target: FloatFormat) -> tuple[float, Rounded]:
    """The exact value in float64, and its rounding. No special-value rule may apply."""
    (found,) = derive_each(
        lambda mp: lambda _: op.exact(mp, *(_number(mp, each) for each in arguments)),
        [0],
        target,
        f"{op.name}{tuple(arguments)}",
    )
    return found


def _number(mp: Context, argument: Any) -> Any:
    return argument if isinstance(argument, str) else mp.mpf(argument)


def derive_each(
    prepare: Callable[[Context], Callable[[int], ExactValue]],
    positions: Iterable[int],
    target: FloatFormat,
    what: str,
) -> list[tuple[float, Rounded]]:
    """The same for values that share work, which `prepare` does once at each precision."""
    found: dict[int, tuple[float, Rounded] | None] = dict.fromkeys(positions)
    with _lock:
        mp = _context()
        for mp.prec in _PRECISIONS:
            value_at = prepare(mp)
            for at in found:
                found[at] = found[at] or _round(mp, value_at(at), target)
            if all(found.values()):
                return [each for each in found.values() if each]
    raise ReferenceFault(f"{what} in {target} is unresolved at {_PRECISIONS[-1]} bits.")


def _round(mp: Context, value: ExactValue, target: FloatFormat) -> tuple[float, Rounded] | None:
    if isinstance(value, float):
        zero = value if target.has_negative_zero else 0.0
        reference = value * target.overflow if value else zero
        return value, Rounded(reference, 0.0, target.smallest_subnormal)
    if isinstance(value, Rational):
        ratio = int(value.numerator), int(value.denominator)
        return _in_float64(*ratio), round_ratio(*ratio, target)
    limit, offset = value if isinstance(value, Near) else (mp.zero, value)
    return _round_if_settled(limit, offset, mp.prec - _GUARD_BITS, target)


def _round_if_settled(
    limit: Real, offset: Real, good_bits: int, target: FloatFormat
) -> tuple[float, Rounded] | None:
    """Round `limit + offset`, if both ends of the offset's uncertainty round alike."""
    (limit_digits, limit_power), (digits, power) = _dyadic(limit), _dyadic(offset)
    if digits == 0:
        return None
    unit = min(limit_power, power - good_bits, 0)
    centre = (limit_digits << limit_power - unit) + (digits << power - unit)
    radius, denominator = digits << power - good_bits - unit, 1 << -unit
    one, other = (round_ratio(centre + end, denominator, target) for end in (radius, -radius))
    if one.reference.hex() != other.reference.hex() or one.ulp != other.ulp:
        return None
    residual = (one.residual + other.residual) / 2
    return _in_float64(centre, denominator), Rounded(one.reference, residual, one.ulp)


def _dyadic(value: Real) -> tuple[int, int]:
    """`(digits, power)` with `value = digits * 2^power`, brought within the exponents above."""
    negative, digits, power, length = value._mpf_
    power = min(max(power + length, _LOWEST_EXPONENT), _HIGHEST_EXPONENT) - length
    return int(-digits if negative else digits), int(power)


def _in_float64(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf
