"""How far a user's mpmath function can be trusted, from runs that round in different ways.

Agreement between two precisions cannot see a term that both absorb, as in `1 - erf(100)`.
Rounding up and rounding down do disagree about it, by as much as it could matter.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpmath import libmp

from workbench.numerics.intervals import Context, Interval, Real, Value, as_ratio
from workbench.ops.mpmath_hooks import SHORT_BITS, TIE_BITS, Evaluation, OutOfReach

# The runs show errors that are 2^16 times those of the nearest. This is a margin on top of that.
_MARGIN = 2**8
_SIGNIFICANT = 2**16
# Beyond 2 to this power, or its reciprocal, a value needs no digits.
_FAR = 2**16
# Any two of this many operations in a row round in opposite directions in some run.
_PATTERN_LENGTH = 128

Outcome = Real | None  # real or complex; None where the function has no value


class Estimate(NamedTuple):
    """A number inside `(value - below, value + above)`, or the value itself if both are 0."""

    value: Real
    below: Real = 0
    above: Real = 0

    @property
    def radius(self) -> Real:
        return max(self.below, self.above)

    @property
    def sign(self) -> int | None:
        if self.value == 0 and not self.radius:
            return 0
        return 1 if self.value >= self.below else -1 if -self.value >= self.above else None

    def enclosure(self, precision: int) -> Value:
        value, context = self.value._mpf_, self.value.context
        if not self.radius and not value[1]:
            return float(self.value)
        if not self.radius and (ratio := as_ratio(value)) is not None:
            return ratio
        short = context.fadd(self.value, 0, prec=SHORT_BITS)
        is_around = -self.below < short - self.value < self.above
        if is_around and self.radius < context.ldexp(abs(short), -TIE_BITS):
            return Estimate(short).enclosure(precision)
        bits = max(precision, value[3]) + SHORT_BITS
        low = libmp.mpf_sub(value, context.convert(self.below)._mpf_, bits, "f")
        high = libmp.mpf_add(value, context.convert(self.above)._mpf_, bits, "c")
        return Interval(low, high, precision).opened()


class Undefined(Exception):
    """The function has no value here, however it is rounded."""


def _outcomes(outcome_of: Callable[[Evaluation], Outcome], first: Evaluation) -> list[Outcome]:
    nearest = outcome_of(first)
    if len(first.astronomical) > 1:
        raise OutOfReach("weighs astronomical exponentials against each other")
    # Absorbed terms may hide each other in a product, or push a short number either way.
    needs_patterns = nearest is None or first.has_made(libmp.fzero) or _is_short(nearest.real)
    length = min(first.count + 1, _PATTERN_LENGTH) if needs_patterns else 1
    masks = [0, *(1 << bit for bit in range((length - 1).bit_length()))]
    runs = [first.directed(mask, flip) for mask in masks for flip in (False, True)]
    # A finer run shows what a series or an integral left out.
    return [nearest, *map(outcome_of, [*runs, first.finer()])]


def estimate(
    mp: Context, outcome_of: Callable[[Evaluation], Outcome], first: Evaluation
) -> Estimate | None:
    """None if this precision cannot tell. A complex value is NaN."""
    outcomes = _outcomes(outcome_of, first)
    if first.brinks:  # only now is it known which of them are ties
        outcomes = _outcomes(outcome_of, first.again())
    if not (numbers := [each for each in outcomes if each is not None]):
        raise Undefined
    if len(numbers) < len(outcomes):
        return None
    nearest, *others = numbers
    reals = [each.real for each in others]
    if any(isinstance(each, mp.mpc) for each in (nearest, *others)):
        imaginary = _spread(mp, nearest.imag, [each.imag for each in others], is_saturated=False)
        if imaginary and imaginary.sign and imaginary.value:
            return Estimate(mp.nan)
        size = max(abs(each.imag) for each in (nearest, *others))
        if size > mp.ldexp(abs(nearest.real) or 1, -mp.prec // 2):
            return None
    return _spread(mp, nearest.real, reals, is_saturated=bool(first.astronomical))


def _is_short(value: Real) -> bool:
    return bool(value._mpf_[3] <= SHORT_BITS)


def _spread(
    mp: Context, nearest: Real, others: Sequence[Real], *, is_saturated: bool
) -> Estimate | None:
    if all(each == nearest for each in others):
        return Estimate(nearest)
    if not all(map(mp.isfinite, (nearest, *others))):
        return None
    changes = [each - nearest for each in others]
    below, above = max(-min(changes), 0) * _MARGIN, max(max(changes), 0) * _MARGIN
    radius, size = max(below, above), abs(nearest)
    # With no digits left it must be noise, which shrinks with the roundings. Its reciprocal grows.
    is_noise = size * _SIGNIFICANT < radius and not (is_saturated and size)
    if radius * _SIGNIFICANT < size or is_noise:
        sides = (below, above) if _is_short(nearest) else (radius, radius)
        return Estimate(nearest, *((radius if each else 0) for each in sides))
    return _far(mp, [nearest, *others], is_saturated=is_saturated)


def _far(mp: Context, values: Sequence[Real], *, is_saturated: bool) -> Estimate | None:
    """For a value far outside every format, of which only the logarithm has digits."""
    sign = mp.sign(values[0])
    if not all(each * sign > 0 for each in values):
        return None
    powers = [int(mp.mag(each)) for each in values]
    least = min(powers, key=abs)
    has_digits = is_saturated or (max(powers) - min(powers)) * _SIGNIFICANT < abs(least)
    if abs(least) < _FAR or min(powers) * max(powers) < 0 or not has_digits:
        return None
    edge = mp.ldexp(1, least // 2)
    start, reach = (sign * edge, mp.inf) if least > 0 else (mp.zero, edge)
    return Estimate(start, 0, reach) if sign > 0 else Estimate(start, reach, 0)
