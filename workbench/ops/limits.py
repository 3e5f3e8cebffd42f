"""The limit of a user's function, read from its values along paths to a point."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from workbench.numerics.intervals import Context, Real
from workbench.ops.mpmath_estimates import Estimate
from workbench.ops.mpmath_hooks import SHORT_BITS

# The points of a path are at distances of about 2 to these powers, or their reciprocals.
APPROACH = range(160, 352, 16)
_CLOSE = 2.0 ** (-2 * SHORT_BITS)
_NEGLIGIBLE_BITS = 1200  # below every format

Path = Mapping[int, int]  # for each input that moves: its side, times its speed


def edge_sides(point: Sequence[Real | float]) -> dict[int, int]:
    """Zeros and infinities, which are floats, are neared from the side of their sign."""
    return {n: int(math.copysign(1, x)) for n, x in enumerate(point) if isinstance(x, float)}


def paths_to(point: Sequence[Real | float]) -> Iterator[Path]:
    """Each edge also goes faster than the others once, or `x / y` would be 1 at infinities."""
    sides = edge_sides(point)
    if not sides:
        yield from ({n: side} for n in range(len(point)) for side in (1, -1))
    else:
        yield from (sides | {n: sides[n] * min(len(sides), 2)} for n in sides)


def moved(mp: Context, point: Sequence[Real | float], path: Path, bits: int) -> list[Real | float]:
    found = list(point)
    for n, pace in path.items():
        x, distance = point[n], abs(pace) * bits
        # Digits that go on past the units, or sin(pi * x) would be 0 at every point.
        square = 1 + (4 * ((37 * bits + 17 * n) % 61) + 2) / 256  # of no rational
        irregular = mp.sqrt(square, prec=distance + SHORT_BITS)
        step = mp.ldexp(irregular, distance if x in (math.inf, -math.inf) else -distance)
        step = mp.fmul(step, 1 if pace > 0 else -1, exact=True)
        is_edge = isinstance(x, float)
        found[n] = step if is_edge else mp.fadd(x, mp.fmul(step, abs(x), exact=True), exact=True)
    return found


def at_whole_numbers(mp: Context, point: Sequence[Real | float]) -> list[Real | float]:
    """Irregular points miss the poles that gamma has all the way to -inf."""
    return [mp.ldexp(mp.sign(x), APPROACH[0]) if mp.isinf(x) else x for x in point]


def limit_of(mp: Context, run: Sequence[Estimate]) -> Estimate | float | None:
    """Where the values are plainly going. NaN if they wander, and None if that is not plain."""
    signs = {each.sign for each in run}
    sign = -1.0 if signs == {-1} else 1.0
    is_vague = [each.radius > abs(each.value) * _CLOSE for each in run]
    if all(mp.isinf(each.radius + each.value) for each in run) and len(signs) == 1:
        return sign * math.inf
    if any(is_vague):
        size = max(abs(each.value) + each.radius for each in run[-3:])
        return sign * 0.0 if size < mp.ldexp(1, -_NEGLIGIBLE_BITS) else None

    values, last = [each.value for each in run], run[-1].value
    sizes, gaps = list(map(abs, values)), [abs(each - last) for each in values[:-1]]
    if max(sizes[-6:]) <= mp.ldexp(max(sizes[:3]), -12):
        return sign * 0.0
    if gaps[-1] <= abs(last) * _CLOSE and max(gaps) <= abs(last) * math.sqrt(_CLOSE):
        short, doubt = mp.fadd(last, 0, prec=SHORT_BITS), gaps[-1] + run[-1].radius
        return Estimate(short) if abs(last - short) <= doubt else Estimate(last, doubt, doubt)
    rises = [later - earlier for earlier, later in pairwise(sizes)]
    if len(signs) == 1 and min(rises) > 0.75 * rises[0] > 0:
        return sign * math.inf  # at least as fast as a logarithm
    is_monotonic = values in (sorted(values), sorted(values, reverse=True))
    return None if is_monotonic else math.nan
