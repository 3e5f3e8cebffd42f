"""Each primitive in mpmath, for the value that a formula would have if nothing were rounded."""

import operator
from collections.abc import Callable, Mapping, Sequence

from workbench.formats import FLOAT16, store
from workbench.ops.exact import Context, Real

# Far beyond every format. mpmath would need as many bits again to reduce a larger argument.
_LARGEST_EXPONENT = 4096
# erfc is then under 2^(-10^11), and mpmath fails on much larger arguments.
_LARGEST_ERF_ARGUMENT = 2**19

_PLAIN: Mapping[str, Callable[..., Real]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
    "min": min,
    "max": max,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "fma": lambda x, y, z: x * y + z,
    "reciprocal": lambda x: 1 / x,
}
_WITH_CONTEXT: Mapping[str, Callable[..., Real]] = {
    "pow": lambda mp, x, y: mp.power(x, y),
    "exp2": lambda mp, x: mp.power(2, x),
    "log2": lambda mp, x: mp.log(x, 2),
    "rsqrt": lambda mp, x: 1 / mp.sqrt(x),
    "cbrt": lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
    "round": lambda mp, x: mp.nint(x),
    "trunc": lambda mp, x: mp.sign(x) * mp.floor(abs(x)),
    "fmod": lambda mp, x, y: x if mp.isinf(y) else mp.sign(x) * (abs(x) % abs(y)),
    "erf": lambda mp, x: mp.erf(_within(x, _LARGEST_ERF_ARGUMENT)),
    "erfc": lambda mp, x: mp.erfc(_within(x, _LARGEST_ERF_ARGUMENT)),
    "quantize_to_f16": lambda mp, x: mp.mpf(float(store(float(x), FLOAT16))),
}
_LOGIC: Mapping[str, Callable[..., Real]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.not_,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
}


def unrounded_step(mp: Context, name: str, operands: Sequence[Real]) -> Real:
    """NaN where the step has no real value."""
    if name in _LOGIC:
        return _LOGIC[name](*operands)
    if any(map(mp.isnan, operands)):
        return mp.nan
    try:
        if name in _PLAIN:
            return _PLAIN[name](*operands)
        limit = mp.ldexp(1, _LARGEST_EXPONENT)
        operands = [x if mp.isinf(x) else _within(x, limit) for x in operands]
        own = _WITH_CONTEXT.get(name)
        value = own(mp, *operands) if own else getattr(mp, name)(*operands)
    except ZeroDivisionError:
        numerator = {"div": operands[0], "fmod": 0}.get(name, 1)
        return numerator * mp.inf
    except (ValueError, OverflowError):  # such as the floor of an infinity
        return operands[0] if name in ("floor", "ceil", "round", "trunc") else mp.nan
    return mp.nan if value.imag else value.real


def _within(x: Real, limit: Real) -> Real:
    return min(max(x, -limit), limit)
