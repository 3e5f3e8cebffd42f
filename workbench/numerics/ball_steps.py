"""One ball at a time, for compiled loops.

A ball `(head, low, high, exponent)` holds `(head + offset) * 2^exponent`. The offset is strictly
between `low` and `high`, or is their common value. Because the ends are left out, a ball can say
"just under 1" or "positive, but below any float", which settles ties, zeros and saturated tails.

A narrow ball has a head of magnitude 1 to 2, and about 106 bits. A wide one has a head of 0, and
is a plain interval. Zeros, infinities and NaN are heads with no offset. If `low` is NaN, nothing
is known.
"""

import numpy as np

from workbench.formats import Array
from workbench.numerics.error_free import (
    add_down,
    add_up,
    bits_of,
    clamp,
    div_down,
    exponent_of,
    fma,
    from_bits,
    greatest,
    inlined,
    least,
    mul_down,
    mul_up,
    power_of_two,
    scaled,
    two_product,
    two_sum,
)

Parts = tuple[float, float, float, float]

# An end nearer to zero than this moves outward, so that no product of two underflows.
_LEAST_END = 2.0**-500
_WIDEST_NARROW = 2.0**-8
_LARGEST_EXPONENT = 2.0**50
_EXPONENT_OF_ZERO = -(2.0**60)
_LARGEST_FLOAT = float(np.finfo(np.float64).max)


@inlined
def load(balls: Array, i: int) -> Parts:
    return balls[4 * i], balls[4 * i + 1], balls[4 * i + 2], balls[4 * i + 3]


@inlined
def put(balls: Array, i: int, ball: Parts) -> None:
    balls[4 * i], balls[4 * i + 1], balls[4 * i + 2], balls[4 * i + 3] = ball


@inlined
def pick(condition: bool, a: Parts, b: Parts) -> Parts:
    return (
        a[0] if condition else b[0],
        a[1] if condition else b[1],
        a[2] if condition else b[2],
        a[3] if condition else b[3],
    )


@inlined
def of_float(x: float) -> Parts:
    is_tiny, is_finite = abs(x) < 2.0**-900, abs(x) < np.inf
    lifted = x * (2.0**200 if is_tiny else 1.0)
    head = from_bits(bits_of(lifted) & ~(0x7FF << 52) | 0x3FF << 52)
    exponent = _EXPONENT_OF_ZERO if x == 0 else exponent_of(lifted) - (200.0 if is_tiny else 0.0)
    return head if is_finite & (x != 0) else x, 0.0, 0.0, exponent


@inlined
def is_number(a: Parts) -> bool:
    """Whether it is known and finite."""
    return (abs(a[0]) < np.inf) & (a[1] == a[1])


@inlined
def is_wide(a: Parts) -> bool:
    return (a[0] == 0) & (a[1] != a[2])


@inlined
def _outward(low: float, factor: float) -> float:
    end = low * factor
    return end if abs(end) >= _LEAST_END else -_LEAST_END if low < 0 else 0.0


@inlined
def _finite_size(end: float) -> float:
    return abs(end) if abs(end) < np.inf else 0.0


@inlined
def rescaled(a: Parts, is_known: bool) -> Parts:
    """With the head, or else the larger end, brought to between 1 and 2."""
    head, low, high, exponent = a
    size = abs(head) if head != 0 else greatest(_finite_size(low), _finite_size(high))
    shift = exponent_of(size) if size != 0 else 0.0
    factor, is_zero = power_of_two(-shift), (size == 0) & (low == high)
    exponent = _EXPONENT_OF_ZERO if is_zero else exponent + shift
    is_known &= (low <= high) & (is_zero | (abs(exponent) < _LARGEST_EXPONENT))
    low, high = _outward(low, factor), -_outward(-high, factor)
    return head * factor, low if is_known else np.nan, high, exponent


@inlined
def normalized(a: Parts, is_known: bool) -> Parts:
    """With all that is certain moved into the head."""
    head, low, high, exponent = a
    total = head if (low == 0) & (high == 0) else head + (low + high) / 2
    new = total if high - low <= abs(total) * _WIDEST_NARROW else 0.0
    new = new if abs(new) < np.inf else 0.0
    rest, error = two_sum(head, -new)
    low, high = add_down(add_down(rest, low), error), add_up(add_up(rest, high), error)
    return rescaled((new, low, high, exponent), is_known)


@inlined
def negated(a: Parts) -> Parts:
    return -a[0], -a[2] if a[1] == a[1] else np.nan, -a[1], a[3]


@inlined
def aligned(a: Parts, exponent: float) -> tuple[float, float, float]:
    """Past the clamp a term is overstated, but is then far too small to count but by its sign."""
    factor = power_of_two(clamp(a[3] - exponent, -520.0, 100.0))
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def add(a: Parts, b: Parts) -> Parts:
    exponent = greatest(a[3], b[3])
    (a_head, a_low, a_high), (b_head, b_low, b_high) = aligned(a, exponent), aligned(b, exponent)
    head, error = two_sum(a_head, b_head)
    low, high = add_down(add_down(a_low, b_low), error), add_up(add_up(a_high, b_high), error)
    is_overstated = least(a[3], b[3]) < exponent - 520
    has_no_zero = least(a[3], b[3]) > _EXPONENT_OF_ZERO
    # Beside an end that is not zero, an overstated term must not narrow the ball.
    slack = 2.0**-518 if is_overstated & has_no_zero else 0.0
    low = add_down(low, -slack) if abs(low) >= _LEAST_END / 2 else low
    high = add_up(high, slack) if abs(high) >= _LEAST_END / 2 else high
    # Nor may it be all that an end consists of, as it would beside a wide ball.
    is_alone = (slack > 0) & (abs(head) < _LEAST_END)
    head, low, high = (
        (0.0, _outward(low + head, 1.0), -_outward(-high - head, 1.0))
        if is_alone
        else (head, low, high)
    )
    return normalized((head, low, high, exponent), is_number(a) & is_number(b))


@inlined
def times(factor: float, low: float, high: float) -> tuple[float, float]:
    first, last = (low if factor > 0 else high), (high if factor > 0 else low)
    return mul_down(factor, first), mul_up(factor, last)


@inlined
def mul(a: Parts, b: Parts) -> Parts:
    a, b = pick(is_wide(b), b, a), pick(is_wide(b), a, b)  # a wide first factor keeps its sign
    head, error = two_product(a[0], b[0])
    b_least, b_most = add_down(b[0], b[1]), add_up(b[0], b[2])
    one, other = times(a[1], b_least, b_most), times(a[2], b_least, b_most)
    by_head = times(a[0], b[1], b[2])
    low = add_down(add_down(least(one[0], other[0]), by_head[0]), error)
    high = add_up(add_up(greatest(one[1], other[1]), by_head[1]), error)
    is_open = is_wide(a) & (b_least == 0) & (b_most == 0)  # the sign of this zero
    return normalized((head, low, high, a[3] + b[3]), is_number(a) & is_number(b) & (not is_open))


@inlined
def div(a: Parts, b: Parts) -> Parts:
    is_negative = b[0] + b[2] <= 0
    a, b = pick(is_negative, negated(a), a), pick(is_negative, negated(b), b)
    b_least, b_most = add_down(b[0], b[1]) + 0.0, add_up(b[0], b[2])
    inverse = 1 / b[0] if b[0] != 0 else 0.0
    head = a[0] * inverse
    # After one correction, a quotient that is a float is found exactly.
    head = head + (fma(-head, b[0], a[0]) + (a[1] - head * b[1])) * inverse if head != 0 else head
    product, error = two_product(head, b[0])
    by_head = times(-head, b[1], b[2])
    rest_low, rest_high = add_down(a[0] - product, -error), add_up(a[0] - product, -error)
    low = add_down(add_down(rest_low, a[1]), by_head[0])
    high = add_up(add_up(rest_high, a[2]), by_head[1])
    is_open = is_wide(b) & (low == 0) & (high == 0)
    low = div_down(low, b_most if low > 0 else b_least)
    high = -div_down(-high, b_most if high < 0 else b_least)
    is_known = is_number(a) & is_number(b) & (b_least >= 0) & (b_most > 0) & (not is_open)
    return normalized((head, low, high, a[3] - b[3]), is_known)


@inlined
def sqrt(a: Parts) -> Parts:
    half = np.floor(a[3] / 2)
    head, low, high = aligned(a, 2 * half)
    root = np.sqrt(head)
    rest = fma(-root, root, head)
    # The offset is (rest + offset) / (root + the exact root), and this is how far those differ.
    spread = greatest(abs(low), abs(high)) + 2.0**-50
    low, high = add_down(rest, low), add_up(rest, high)
    low = div_down(low, 2 * root + (spread if low > 0 else -spread))
    high = -div_down(-high, 2 * root + (spread if high < 0 else -spread))
    is_zero = (a[0] == 0) & (a[1] == 0) & (a[2] == 0)
    return pick(is_zero, a, normalized((root, low, high, half), is_number(a) & (head > 0)))


@inlined
def _as_end(a: Parts) -> Parts:
    """An infinity as an end that no value reaches."""
    return pick(abs(a[0]) == np.inf, (0.0, a[0], a[0], _EXPONENT_OF_ZERO), a)


@inlined
def hull(a: Parts, b: Parts, is_closed: bool) -> Parts:
    """All that lies between a value of one and a value of the other."""
    holds_infinity = is_closed & (not (is_number(a) & is_number(b)))
    a, b = _as_end(a), _as_end(b)
    exponent = greatest(a[3], b[3])
    (a_head, a_low, a_high), (b_head, b_low, b_high) = aligned(a, exponent), aligned(b, exponent)
    anchor = a_head if abs(a_head - b_head) < abs(a_head) * _WIDEST_NARROW else 0.0
    low = least(add_down(a_head - anchor, a_low), add_down(b_head - anchor, b_low))
    high = greatest(add_up(a_head - anchor, a_high), add_up(b_head - anchor, b_high))
    slack = _LEAST_END if is_closed else 0.0
    low, high = add_down(low, -slack), add_up(high, slack)
    is_known = is_number(a) & is_number(b) & (low < high) & (exponent > _EXPONENT_OF_ZERO)
    is_known &= not holds_infinity
    return normalized((anchor, _outward(low, 1.0), -_outward(-high, 1.0), exponent), is_known)


@inlined
def odd_end(a: Parts, end: float, inward: float) -> float:
    """The float next to an end, with its last bit set unless it is the exact value.

    It is on the same side as the value of every float that has fewer bits.
    """
    total, error = two_sum(a[0], end)
    error = inward if (error == 0) & (a[1] != a[2]) else error
    is_short = (error != 0) & ((error < 0) != (total < 0))
    bits = bits_of(abs(total)) - (1 if is_short & (total != 0) else 0)
    size = scaled(from_bits(bits), clamp(a[3], -2040.0, 2040.0)) if abs(end) < np.inf else np.inf
    is_exact = (error == 0) & (size < np.inf) & (scaled(size, -a[3]) == abs(total))
    size = size if is_exact else from_bits(bits_of(least(size, _LARGEST_FLOAT)) | 1)
    is_edge = (a[1] == 0) & (a[2] == 0) & ((a[0] == 0) | (not abs(a[0]) < np.inf))
    value = a[0] if is_edge else np.copysign(size, total if total != 0 else inward)
    return value if a[1] == a[1] else np.nan
