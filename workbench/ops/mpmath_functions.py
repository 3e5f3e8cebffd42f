"""Values of a user's mpmath function that can be relied on, though the function may cancel.

A built-in op is written so that mpmath's precision is its accuracy. Nothing is known of a user's,
so it is evaluated at rising precisions until two of them agree.
"""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeGuard

import mpmath

from workbench.exceptions import BadInput, ReferenceFault
from workbench.formats import FLOAT32, store
from workbench.ops.exact import Real

# The gap is wide, so that no term that a float could show is lost at both of the first two.
_PRECISIONS = (256, 1280, 2560, 5120)
# Every tie and power of two of every format has fewer bits than this.
_SHORT_BITS = 64
_SPARE_BITS = 32
# Limits are read off at distances of 2 to these powers, or their reciprocals.
_APPROACH = range(160, 352, 16)

_lock = threading.RLock()  # a user's function may use mpmath's one global precision

Value = Real | float  # a float for a signed zero, an infinity or NaN


class UserFunction:
    def __init__(self, name: str, function: Callable[..., Real]) -> None:
        self.name, self._function = name, function

    def value(self, arguments: Sequence[Value]) -> Value:
        """The exact value or else the limit, and NaN if there is neither."""
        with _lock, mpmath.workprec(_PRECISIONS[1]):
            point = [mpmath.mpf(each) for each in arguments]
            value = self._settled(point)
            if value is not None and value != 0:
                return float(value) if not mpmath.isfinite(value) else value
            # mpmath has no -0, so the side from which a zero is reached gives its sign.
            sides = {n: math.copysign(1, x) for n, x in enumerate(arguments) if _is_edge(x)}
            if value is None:
                return self._limit_at(point, sides)
            nearby = self._evaluate(_moved(point, sides, _APPROACH[0])) if sides else None
            return -0.0 if nearby is not None and nearby < 0 else 0.0

    def _settled(self, point: Sequence[Real]) -> Real | None:
        """A value on the right side of every rounding boundary. None: mpmath has none."""
        # Terms up to an operand's cube may cancel.
        spread = 3 * max((abs(mpmath.mag(x)) for x in point if not _is_edge(x)), default=0)
        earlier = None
        for precision in _PRECISIONS:
            with mpmath.workprec(precision + spread):
                value = self._evaluate(point)
                if _is_number(value) and _is_number(earlier):
                    short = _shortened(value)
                    if abs(value - earlier) * 2**_SPARE_BITS < abs(value - short):
                        return value
            previous, earlier = earlier, value

        # No precision tells it from a short number, or makes it a number at all.
        if value is None or not mpmath.isfinite(value):
            return value
        if _is_number(previous):
            noise = mpmath.ldexp(1, -_PRECISIONS[1])
            if abs(value - previous) <= noise * abs(value):
                return _shortened(value)
            if abs(value) <= noise * abs(previous) or max(abs(value), abs(previous)) < noise**1.5:
                return mpmath.mpf(0)  # all that was left was rounding, as in sin(pi * x)
        raise ReferenceFault(
            f"{self._at(point)} is unresolved at {precision + spread} bits. Write the function so "
            "that it cancels less (expm1, log1p, erfc), or give this value in special=."
        )

    def _evaluate(self, point: Sequence[Real]) -> Real | None:
        """A real number, an infinity, NaN for a complex number, or None where undefined."""
        try:
            value = self._function(*point)
        except (ZeroDivisionError, ValueError):  # ValueError is mpmath's word for a pole
            return None
        except Exception as error:
            if not all(map(mpmath.isfinite, point)):
                return None
            raise BadInput(f"{self._at(point)} raised {error!r}.") from error
        if isinstance(value, float) and abs(store(value, FLOAT32).item() - value) > 0:
            raise BadInput(
                f"{self._at(point)} returned a Python float, which has only 53 bits. "
                "Use mpmath's functions, not those of math or NumPy."
            )
        try:
            number = mpmath.mpmathify(value)
        except (TypeError, ValueError):
            raise BadInput(f"{self._at(point)} returned {value!r}, not a number.") from None
        if mpmath.isnan(number):
            return None
        noise = mpmath.ldexp(abs(number.real), -mpmath.mp.prec // 2) if _is_number(number) else 0
        return number.real if abs(number.imag) <= noise else mpmath.nan

    def _limit_at(self, point: Sequence[Real], sides: dict[int, float]) -> Value:
        """Zeros and infinities are neared from their own side, and other points from all."""
        paths = [sides] if sides else [{n: side} for n in range(len(point)) for side in (1.0, -1.0)]
        runs = [[self._evaluate(_moved(point, path, bits)) for bits in _APPROACH] for path in paths]
        limits = [_limit_of(run) for run in runs if all(map(_is_number, run))]
        if not limits or any(float(each) != float(limits[0]) for each in limits):
            return math.nan
        return limits[0]

    def _at(self, point: Sequence[Real]) -> str:
        return f"{self.name}({', '.join(repr(float(each)) for each in point)})"


def _is_edge(x: Value) -> bool:
    return x == 0 or mpmath.isinf(x)


def _is_number(value: Real | None) -> TypeGuard[Real]:
    return value is not None and mpmath.isfinite(value)


def _shortened(value: Real) -> Real:
    return mpmath.fadd(value, 0, prec=_SHORT_BITS)


def _moved(point: Sequence[Real], sides: dict[int, float], bits: int) -> list[Real]:
    moved = list(point)
    for n, side in sides.items():
        is_infinite = mpmath.isinf(point[n])
        step = mpmath.ldexp(side, bits if is_infinite else -bits)
        moved[n] = step if _is_edge(point[n]) else point[n] + step * abs(point[n])
    return moved


def _limit_of(run: Sequence[Real]) -> Value:
    """Where a sequence is plainly going, or NaN."""
    last, sizes = run[-1], [abs(each) for each in run]
    if last == 0 or abs(last - run[-2]) <= mpmath.ldexp(abs(last), -2 * _SHORT_BITS):
        is_short = abs(last - _shortened(last)) <= mpmath.ldexp(abs(last), -2 * _SHORT_BITS)
        return (_shortened(last) if is_short else last) or 0.0
    sign = float(mpmath.sign(last))
    if max(sizes[-3:]) < mpmath.ldexp(max(sizes[:3]), -_SPARE_BITS):
        return sign * 0.0
    rises = [later - earlier for earlier, later in pairwise(sizes)]
    if all(each * sign > 0 for each in run) and min(rises) > rises[0] / 2 > 0:
        return sign * math.inf  # at least as fast as a logarithm
    return math.nan
