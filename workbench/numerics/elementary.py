"""Elementary functions on narrow balls, to about 2^-84. Of most wide balls they know nothing."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache

import gmpy2
import numpy as np

from workbench.formats import Array
from workbench.numerics import series
from workbench.numerics.ball_steps import is_number, is_wide, load, negated, pick, put
from workbench.numerics.balls import Ball, piecewise
from workbench.numerics.error_free import (
    clamp,
    compiled,
    fma,
    inlined,
    least,
    power_of_two,
    two_product,
    two_sum,
)
from workbench.numerics.pair_steps import (
    as_ball,
    ball_of_one_plus,
    load_pair,
    of_ball,
    one_plus,
    pick_pair,
    product,
    put_pair,
    quotient,
    shift_of,
    times_exactly,
)

with gmpy2.context(precision=1400):
    _PI, _LN2 = (
        Fraction(*map(int, x.as_integer_ratio())) for x in (gmpy2.const_pi(), gmpy2.log(2))
    )
    PI, LN2, LN10 = _PI, _LN2, Fraction(*map(int, gmpy2.log(10).as_integer_ratio()))

_VANISHING, _HUGE = (0.0, 0.0, 1.0, -(2.0**30)), (0.0, 1.0, np.inf, 2.0**30)


def _in_floats(value: Fraction, count: int) -> tuple[float, ...]:
    head = float(value)
    return (head, *_in_floats(value - Fraction(head), count - 1)) if count else ()


_LN2_PARTS, _QUARTER_TURN = _in_floats(LN2, 3), _in_floats(PI / 2, 2)


@compiled
def _less_multiples_of_ln2(balls: Array, is_for_tanh: bool) -> tuple[Array, Array]:
    """Of x, or for tanh of -2 |x|."""
    out, counts = np.empty((3, len(balls) // 4)), np.empty(len(balls) // 4)
    for i in range(len(counts)):
        ball = load(balls, i)
        # Every argument past 2^30 is taken as 2^31, which its count then shows.
        is_extreme = (ball[3] >= 30) & is_number(ball) & (not is_wide(ball))
        x = of_ball(pick(is_extreme, (np.copysign(1.0, ball[0]), 0.0, 0.0, 31.0), ball))
        x = times_exactly(x, np.copysign(2.0, -ball[0]) if is_for_tanh else 1.0)
        count = np.rint(x[0] * (1 / _LN2_PARTS[0]))
        first, first_error = two_product(count, _LN2_PARTS[0])
        second, second_error = two_product(count, _LN2_PARTS[1])
        rest, lost = two_sum(x[0] - first, -first_error)
        rest, lost_too = two_sum(rest, -second)
        tail = x[1] + ((lost + lost_too) - fma(count, _LN2_PARTS[2], second_error))
        put_pair(out, i, (rest, tail, x[2] + (2.0**-100 if count else 0.0)))
        counts[i] = count
    return out, counts


@compiled
def _exp_from(rests: Array, counts: Array) -> Array:
    out = np.empty(4 * len(counts))
    for i in range(len(counts)):
        rest, count = load_pair(rests, i), counts[i]
        is_extreme = (abs(count) > 2.0**31) & (rest[2] == rest[2])
        extreme = pick(count < 0, _VANISHING, _HUGE)
        put(out, i, pick(is_extreme, extreme, ball_of_one_plus(rest, count)))
    return out


def exp(x: Ball) -> Ball:
    reduced, counts = _less_multiples_of_ln2(x.parts, False)
    return Ball(_exp_from(series.expm1.on_pairs(reduced), counts))


def expm1(x: Ball) -> Ball:
    return piecewise(x.exponents < -2, series.expm1, lambda x: exp(x) - 1, x)


@compiled
def _over_powers_of_two(balls: Array) -> tuple[Array, Array]:
    """Each ball as `(1 + rest) * 2^count`, with a rest from -1/4 to 1/2."""
    out, counts = np.empty((3, len(balls) // 4)), np.empty(len(balls) // 4)
    for i in range(len(counts)):
        head, low, high, exponent = load(balls, i)
        x = of_ball((head, low, high, -1.0 if head > 1.5 else 0.0))
        rest, tail = two_sum(x[0] - 1, x[1])
        put_pair(out, i, (rest, tail, x[2] if head > 0 else np.nan))
        counts[i] = exponent + (1.0 if head > 1.5 else 0.0)
    return out, counts


@compiled
def _plus_multiples_of_ln2(pairs: Array, counts: Array) -> Array:
    out = np.empty(4 * len(counts))
    for i in range(len(counts)):
        (high, low, radius), count = load_pair(pairs, i), counts[i]
        multiple, error = two_product(count, _LN2_PARTS[0])
        total, lost = two_sum(multiple, high)
        total, tail = two_sum(total, (lost + low) + fma(count, _LN2_PARTS[1], error))
        put(out, i, as_ball((total, tail, radius + abs(count) * 2.0**-100), 0.0))
    return out


def log(x: Ball) -> Ball:
    rests, counts = _over_powers_of_two(x.parts)
    return Ball(_plus_multiples_of_ln2(series.log1p.on_pairs(rests), counts))


def log1p(x: Ball) -> Ball:
    return piecewise(x.exponents < -2, series.log1p, lambda x: log(1 + x), x)


@cache
def _quarter_turns_per_step() -> Array:
    """For each binade from 2^-2 up, 2 / pi times its ULP, modulo 4, to 212 bits."""
    turns = (2 / PI * Fraction(2) ** (exponent - 52) % 4 for exponent in range(-2, 1024))
    return np.array([_in_floats(each, 4) for each in turns])


@inlined
def _modulo_four(x: float) -> float:
    return x - 4 * np.rint(x / 4)


@compiled
def _less_quarter_turns(
    balls: Array, table: Array, phase: float, period: float
) -> tuple[Array, Array, Array]:
    """Payne and Hanek's reduction of `x + phase pi / 2`, and whether it took an odd multiple."""
    count = len(balls) // 4
    out, are_odd, shifts = np.empty((3, count)), np.empty(count, np.bool_), np.empty(count)
    rates = np.empty(len(balls))
    for i in range(count):
        row = np.uint32(clamp(balls[4 * i + 3], -2.0, 1023.0) + 2)
        put(rates, i, (table[row, 0], table[row, 1], table[row, 2], table[row, 3]))
    for i in range(count):
        ball, rate = load(balls, i), load(rates, i)
        steps = ball[0] * 2.0**52
        first, first_error = two_product(steps, rate[0])
        second, second_error = two_product(steps, rate[1])
        third, third_error = two_product(steps, rate[2])
        turns, lost = two_sum(_modulo_four(first), first_error)
        turns, lost_too = two_sum(turns, second)
        multiple = np.rint((turns + phase) / period)
        turns, lost_again = two_sum(turns, phase - multiple * period)

        # The rest, under 2^-48, is added up to 2^-148, since the turns may have cancelled.
        small, a = two_sum(lost, lost_too)
        small, b = two_sum(small, second_error)
        small, c = two_sum(small, third)
        small, d = two_sum(small, lost_again)
        turns, small = two_sum(turns, small)
        turns, small = two_sum(turns, small + fma(steps, rate[3], (a + b) + (c + d) + third_error))

        angle, error = two_product(turns, _QUARTER_TURN[0])
        tail = error + fma(small, _QUARTER_TURN[0], turns * _QUARTER_TURN[1])
        x = of_ball(ball)
        radius = x[2] + abs(angle) * 2.0**-100 + 2.0**-145
        angle, tail = two_sum(angle, tail + x[1])
        is_small = ball[3] < -2  # and with a phase, not for this function
        put_pair(out, i, pick_pair(is_small, x, (angle, tail, radius)))
        are_odd[i] = (multiple != 2 * np.floor(multiple / 2)) & (not is_small)
        shifts[i] = shift_of(ball[3])
    return out, are_odd, shifts


@compiled
def _turned(is_tangent: bool, values: Array, are_odd: Array, shifts: Array) -> Array:
    """A half turn negates a sine, and a quarter turn gives minus a tangent's reciprocal."""
    out = np.empty(4 * len(shifts))
    for i in range(len(shifts)):
        value = load_pair(values, i)
        turned = times_exactly(quotient((1.0, 0.0, 0.0), value) if is_tangent else value, -1.0)
        put(out, i, as_ball(pick_pair(are_odd[i], turned, value), shifts[i]))
    return out


def _sine(x: Ball, quarter_turns: float) -> Ball:
    reduced, *rest = _less_quarter_turns(x.parts, _quarter_turns_per_step(), quarter_turns, 2.0)
    return Ball(_turned(False, series.sin.on_pairs(reduced), *rest))


def sin(x: Ball) -> Ball:
    return _sine(x, 0.0)


def cos(x: Ball) -> Ball:
    def near_one(x: Ball) -> Ball:
        half = series.sin(x.ldexp(-1))
        return 1 - (half * half).ldexp(1)

    return piecewise(x.exponents < -2, near_one, lambda x: _sine(x, 1.0), x)


def tan(x: Ball) -> Ball:
    reduced, *rest = _less_quarter_turns(x.parts, _quarter_turns_per_step(), 0.0, 1.0)
    return Ball(_turned(True, series.tan.on_pairs(reduced), *rest))


def odd(function: Callable[[Ball], Ball], x: Ball) -> Ball:
    """An odd function, from its values at positive arguments."""
    is_negative = x.is_negative
    return function(x.negated_where(is_negative)).negated_where(is_negative)


def even(function: Callable[[Ball], Ball], x: Ball) -> Ball:
    return function(x.negated_where(x.is_negative))


@compiled
def _tanh_from(rests: Array, counts: Array, signs: Array) -> Array:
    """1 - 2 e / (1 + e) with the argument's sign, for e = exp(-2 |x|)."""
    out = np.empty(4 * len(counts))
    for i in range(len(counts)):
        factor = power_of_two(counts[i] - shift_of(counts[i]))
        decay = times_exactly(one_plus(load_pair(rests, i)), factor)
        gap = times_exactly(quotient(decay, one_plus(decay)), -2.0)
        size = ball_of_one_plus(gap, 0.0)
        put(out, i, pick(signs[i] < 0, negated(size), size))
    return out


def tanh(x: Ball) -> Ball:
    def saturating(x: Ball) -> Ball:
        reduced, counts = _less_multiples_of_ln2(x.parts, True)
        return Ball(_tanh_from(series.expm1.on_pairs(reduced), counts, x.heads.copy()))

    return piecewise(x.exponents < 0, series.tanh, saturating, x)


def atan(x: Ball) -> Ball:
    return piecewise(
        x.exponents < 0, series.atan, lambda x: odd(lambda x: PI / 2 - series.atan(1 / x), x), x
    )


@compiled
def _erfc_arguments(balls: Array) -> tuple[Array, Array]:
    """-x^2 as balls, and 1 / |x| as pairs. From 2^16 on, all are as vanishing."""
    squares, pairs = np.empty(len(balls)), np.empty((3, len(balls) // 4))
    inverses = np.empty_like(pairs)
    for i in range(pairs.shape[1]):  # in one loop, these would be too long to vectorise
        head, low, high, exponent = load(balls, i)
        x = of_ball((head, low, high, least(exponent, 16.0)))
        put_pair(pairs, i, times_exactly(x, np.copysign(1.0, head)))
    for i in range(pairs.shape[1]):
        size = load_pair(pairs, i)
        put(squares, i, as_ball(times_exactly(product(size, size), -1.0), 0.0))
    for i in range(pairs.shape[1]):
        put_pair(inverses, i, quotient((1.0, 0.0, 0.0), load_pair(pairs, i)))
    return squares, inverses


@compiled
def _erfc_from(rests: Array, counts: Array, tails: Array) -> Array:
    out = np.empty(4 * len(counts))
    for i in range(len(counts)):
        value = product(one_plus(load_pair(rests, i)), load_pair(tails, i))
        is_extreme = (counts[i] < -(2.0**31)) & (value[2] == value[2])
        put(out, i, pick(is_extreme, _VANISHING, as_ball(value, counts[i])))
    return out


def _erfc_of_magnitude(x: Ball) -> Ball:
    """From 1 up."""
    squares, inverses = _erfc_arguments(x.parts)
    reduced, counts = _less_multiples_of_ln2(squares, False)
    return Ball(
        _erfc_from(series.expm1.on_pairs(reduced), counts, series.erfc_tail.on_pairs(inverses))
    )


@compiled
def _signed_complements(gaps: Array, signs: Array) -> Array:
    out = np.empty(len(gaps))
    for i in range(len(signs)):
        gap = load(gaps, i)
        size = ball_of_one_plus(times_exactly(of_ball(gap), -1.0), 0.0)
        # Of a vanishing gap, a pair has lost the sign.
        size = pick(is_wide(gap) & is_number(gap), (1.0, -(2.0**-400), 0.0, 0.0), size)
        put(out, i, pick(signs[i] < 0, negated(size), size))
    return out


def erf(x: Ball) -> Ball:
    def saturating(x: Ball) -> Ball:
        return Ball(_signed_complements(_erfc_of_magnitude(x).parts, x.heads.copy()))

    return piecewise(x.exponents < 0, series.erf, saturating, x)


def erfc(x: Ball) -> Ball:
    def outer(x: Ball) -> Ball:
        return piecewise(x.is_negative, lambda x: 2 - _erfc_of_magnitude(x), _erfc_of_magnitude, x)

    return piecewise(x.exponents < 0, lambda x: 1 - series.erf(x), outer, x)
