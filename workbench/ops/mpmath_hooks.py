"""Runs of a user's mpmath code in which we choose every rounding, by way of mpmath's insides.

The code may reach the global context by any name, so the hooks go into that context, under a lock.
They do nothing for other threads, and are taken out again.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import Any

from mpmath import ctx_mp_python, libmp, mp
from mpmath.libmp import finf, fnan, fninf, fnone, fone, ftwo, fzero, mpf_neg, mpf_shift, mpf_sign

from workbench.interruption import stop_if_asked
from workbench.numerics.intervals import LARGEST_ARGUMENT_BITS, End, Real

# Every format's ties are this short. A function that asks for so few bits means that rounding.
SHORT_BITS = 64
# No precision proves a tie. What this many bits cannot tell from one is taken to be one.
TIE_BITS = 4500
# A directed rounding also drops this many bits. The number varies, so that no two errors cancel.
DROPPED_BITS = range(16, 47)

Function = Callable[..., Any]


class OutOfReach(Exception):
    """A step would never end, or the sign of a zero cannot be followed."""


@dataclass
class Evaluation:
    """One call of the user's function. By default it rounds to nearest."""

    signs: Sequence[tuple[int, int]] | None = None  # the `angles` of a run close by
    vanishing: int | None = None  # under 2 to this power, a negative number stands for -0
    known: dict[Any, End] = field(default_factory=dict)  # library values, shared between runs
    brinks: set[tuple[End, int]] = field(default_factory=set)  # likewise: steps met, by side
    # Operation n rounds up if `bool(n & mask) != flip`, and else down.
    mask: int | None = None
    flip: bool = False
    patience: int = 0  # after so many operations it rounds to nearest, so that iterations converge
    fineness: int = 1  # the context's precision is multiplied by this
    float_error: float = 0.0  # put into each conversion to a Python float, relatively

    count: int = 0
    results: list[Real] = field(default_factory=list)
    angles: list[tuple[int, int]] = field(default_factory=list)  # signs of atan2's arguments
    astronomical: set[End] = field(default_factory=set)  # arguments that stand-ins replaced
    precision: int = 0

    def __call__(self, function: Callable[[], Any]) -> Any:
        outer = _this_thread.run, mp.prec
        try:
            _this_thread.run = self
            self.precision = mp.prec = mp.prec * self.fineness
            return function()
        finally:
            _this_thread.run, mp.prec = outer

    def has_made(self, value: End) -> bool:
        return any(getattr(each, "_mpf_", None) == value for each in self.results)

    def finer(self) -> "Evaluation":
        return replace(self.again(), fineness=2)

    def again(self) -> "Evaluation":
        return Evaluation(self.signs, self.vanishing, self.known, self.brinks)

    def directed(self, mask: int, flip: bool) -> "Evaluation":
        """Another run at the same point, once this one is over."""
        return replace(self.again(), mask=mask, flip=flip, patience=2 * self.count + 64)

    def rounding(self, precision: int) -> tuple[int, str]:
        """Of the next operation."""
        self.count = count = self.count + 1
        if not count % 64:
            stop_if_asked()
        # mpmath's own iterations raise the precision, and give up before the steps after them do.
        patience = self.patience if precision > self.precision else 4 * self.patience
        if self.mask is None or precision <= SHORT_BITS or count > patience:
            return precision, "n"
        dropped = DROPPED_BITS[11 * count % len(DROPPED_BITS)]
        return precision - dropped, "fc"[bool(count & self.mask) != self.flip]


class _ThisThread(threading.local):
    run: Evaluation | None = None


_this_thread, _lock = _ThisThread(), threading.RLock()


class _Rounding(list[Any]):
    """The precision and the rounding mode, which every operation of mpmath unpacks."""

    def __iter__(self) -> Iterator[Any]:
        if (run := _this_thread.run) is None:
            return super().__iter__()
        caller = sys._getframe(1)
        if "kwargs" in caller.f_code.co_varnames and (asked := caller.f_locals.get("kwargs")):
            bits = libmp.dps_to_prec(asked["dps"]) if "dps" in asked else asked.get("prec", self[0])
            if bits <= SHORT_BITS:
                return super().__iter__()
        return iter(run.rounding(self[0]))


def _new(kind: type) -> Real:
    number: Real = object.__new__(kind)
    if run := _this_thread.run:
        run.results.append(number)
    return number


def _is_astronomical(x: End) -> bool:
    return bool(x[1]) and x[2] + x[3] > LARGEST_ARGUMENT_BITS


def _nudged(value: End, precision: int, way: str) -> End:
    """A library function's value is only nearly rounded as asked: tanh(300) is 1 either way."""
    if way not in "fc" or not value[1]:
        return libmp.mpf_pos(value, precision, way)
    step = mpf_shift(libmp.mpf_abs(value), -precision)
    return libmp.mpf_add(value, step if way == "c" else mpf_neg(step), precision, way)


@cache
def _stand_in(function: Function, sign: int, bits: int) -> End:
    return function(mpf_shift(fnone if sign else fone, bits), SHORT_BITS, "n")


def _library(
    name: str, run: Evaluation, function: Function, x: End, precision: int, way: str
) -> End:
    if not x[1]:
        run.results.append(mp.make_mpf(value := function(x, precision, way)))
        return value
    if not _is_astronomical(x) or name in _SLOWLY_VARYING:
        if precision <= SHORT_BITS:
            return function(x, precision, way)
        if (key := (name, x, max(precision, mp.prec))) not in run.known:
            run.known[key] = function(*key[1:], "n")
        value = run.known[key]
    elif name in _SATURATING and (x[2] + x[3]).bit_length() < LARGEST_ARGUMENT_BITS * 3 // 4:
        # It differs between the runs, so that a result which depends on its size does not settle.
        value = _stand_in(function, x[0], LARGEST_ARGUMENT_BITS + 512 * (run.mask is not None))
        run.astronomical |= {libmp.mpf_abs(x)} if name not in ("tanh", "_erf") else set()
    else:
        raise OutOfReach(f"takes {name.lstrip('_')} of a number over 2^{LARGEST_ARGUMENT_BITS}")
    low, high = _RANGES.get((name, mpf_sign(x)), (fninf, finf))
    value = _nudged(value, precision, way)
    return low if libmp.mpf_lt(value, low) else high if libmp.mpf_gt(value, high) else value


def _staircase(run: Evaluation, function: Function, x: End, *rest: Any) -> Any:
    """An argument that falls on both sides of a step, as log(8) / log(2) does, is a tie."""
    if run.precision > TIE_BITS and x[1] and x[2] < -TIE_BITS:
        step = mpf_shift(libmp.mpf_nint(mpf_shift(x, 1)), -1)
        gap = libmp.mpf_sub(x, step, SHORT_BITS)
        if gap[2] + gap[3] < -TIE_BITS:
            run.brinks.add((step, mpf_sign(gap)))
            x = step if (step, -mpf_sign(gap)) in run.brinks else x
    return function(x, *rest)


def _to_int(run: Evaluation, function: Function, *arguments: Any) -> Any:
    return _within_reach(run, partial(_staircase, run, function), *arguments)


def _to_float(run: Evaluation, function: Function, *arguments: Any) -> float:
    return float(function(*arguments) * (1 + run.float_error))


def _sqrt(run: Evaluation, function: Function, x: End, *rounding: Any) -> End:
    if x[0] and x[1] and run.vanishing is not None and x[2] + x[3] < run.vanishing:
        return mpf_neg(function(mpf_neg(x), *rounding))  # as the root of -0 is -0
    return function(x, *rounding)


def _power(run: Evaluation, function: Function, base: End, x: End, precision: int, way: str) -> End:
    if (base == fone and x in (finf, fninf)) or (base in (finf, fninf) and x == fzero):
        return fnan  # only the limit can tell
    if _is_astronomical(x):
        if mpf_sign(base) < 0:
            raise OutOfReach(f"raises a negative number to a power over 2^{LARGEST_ARGUMENT_BITS}")
        exponent = libmp.mpf_mul(x, mp.ln(mp.make_mpf(base))._mpf_, precision, way)
        return _library("exp", run, libmp.mpf_exp, exponent, precision, way)
    if x[2] >= -1 or base == fone or precision <= SHORT_BITS:  # products and square roots
        return function(base, x, precision, way)
    return _nudged(function(base, x, precision + 16, "n"), precision, way)


def _sum(
    run: Evaluation,
    _: Function,
    terms: Sequence[End],
    precision: int,
    way: str,
    absolute: bool = False,
) -> End:
    """mpmath's own leaves out small terms, whatever the rounding."""
    terms = [libmp.mpf_abs(each) if absolute else each for each in terms]
    total = reduce(lambda a, b: libmp.mpf_add(a, b, 2 * run.precision, way), terms, fzero)
    return libmp.mpf_pos(total, precision, way)


def _atan2(
    run: Evaluation, function: Function, y: End, x: End, precision: int, way: str = "d"
) -> End:
    """On its cut, a zero takes the sign that it has close by."""
    run.angles.append((mpf_sign(y), mpf_sign(x)))
    if y != fzero or x == fnan or mpf_sign(x) > 0 or run.signs is None:
        return function(y, x, precision, way)
    if len(run.signs) < len(run.angles):
        raise OutOfReach("takes an angle that depends on the sign of a zero")
    y_sign, x_sign = run.signs[len(run.angles) - 1]
    angle = libmp.mpf_pi(precision, way) if (mpf_sign(x) or x_sign) < 0 else fzero
    return mpf_neg(angle) if y_sign < 0 else angle


def _within_reach(run: Evaluation, function: Function, *arguments: Any) -> Any:
    """For what would write out every bit of an argument, real or complex."""
    numbers = [each for each in arguments if isinstance(each, tuple)]
    if any(_is_astronomical(x) for each in numbers for x in (each if len(each) == 2 else [each])):
        raise OutOfReach(f"needs every bit of a number over 2^{LARGEST_ARGUMENT_BITS}")
    return function(*arguments)


def _make_mpf(value: End) -> Real:
    number = object.__new__(mp.mpf)
    if (run := _this_thread.run) and sys._getframe(1).f_code.co_name in _LOOSELY_ROUNDED:
        value = _nudged(value, *run.rounding(mp.prec))
    number._mpf_ = value
    return number


def _during_runs(hook: Function, function: Function) -> Function:
    def hooked(*arguments: Any, **options: Any) -> Any:
        if (run := _this_thread.run) is None:
            return function(*arguments, **options)
        return hook(run, partial(function, **options) if options else function, *arguments)

    return hooked


# mpmath's names. Those functions that are in no list are refused an astronomical argument.
_OWN_HOOKS: dict[str, Function] = dict.fromkeys(["floor", "ceil", "nint", "frac"], _staircase)
_OWN_HOOKS["sqrt"] = _sqrt
_SLOWLY_VARYING = ("sqrt", "cbrt", "ln", "asin", "acos", "atan", "asinh", "acosh", "atanh")
_SATURATING = ("exp", "sinh", "cosh", "tanh", "_erf", "_erfc")
_LOOSELY_ROUNDED = {"hypot", "atan2", "hypsum", "psi", "_agm", "_besselj", "_nthroot"}
_LOOSELY_ROUNDED |= {"_expint_int", "_gamma_upper_int"}
# By the argument's sign. They keep a saturated value on its own side of the limit.
_RANGES = {(name, sign): (fnone, fone) for name in ("tanh", "_erf") for sign in (1, -1)}
_RANGES |= {("exp", -1): (fzero, fone), ("exp", 1): (fone, finf), ("_erfc", -1): (fone, ftwo)}


def _hooks() -> Iterator[tuple[Any, str, Function]]:
    """Each with the object and the attribute that it replaces."""
    found: dict[Any, dict[str, Function]] = {ctx_mp_python: {"mpf_pow": _power, "mpf_sum": _sum}}
    found[ctx_mp_python] |= dict.fromkeys(["mpf_mod", "mpc_pow"], _within_reach)
    found[ctx_mp_python] |= {"to_int": _to_int, "to_float": _to_float}
    found[libmp] = found[libmp.libmpc] = {"mpf_atan2": _atan2}
    for module, hooks in found.items():
        yield from ((module, x, _during_runs(hooks[x], getattr(module, x))) for x in hooks)

    # A library function of the context is a closure over its real and its complex form.
    closures = {x: name for name, x in reversed(vars(mp).items()) if _cells(x)}
    for closure, name in closures.items():
        cells = {"mpf_f": _OWN_HOOKS.get(name, partial(_library, name))}
        cells |= {} if name in _SLOWLY_VARYING else {"mpc_f": _within_reach}
        for key, hook in cells.items():
            cell = _cells(closure)[key]
            yield cell, "cell_contents", _during_runs(hook, cell.cell_contents)


def _cells(closure: Any) -> dict[str, Any]:
    names = getattr(getattr(closure, "__code__", None), "co_freevars", ())
    return dict(zip(names, closure.__closure__, strict=True)) if "mpf_f" in names else {}


_HOOKS = list(_hooks())


@contextmanager
def hooked(precision: int) -> Iterator[None]:
    """Inside, mpmath's global context has this precision, and a `Evaluation` can be called."""
    rounding, state = _Rounding([precision, "n"]), vars(mp)
    shared = [kind._ctxdata for kind in (mp.mpf, mp.mpc, mp.constant)]
    with _lock:
        old_state, old_shared = dict(state), [each[1:] for each in shared]
        originals = [getattr(owner, name) for owner, name, _ in _HOOKS]
        try:
            for owner, name, hook in _HOOKS:
                setattr(owner, name, hook)
            for each in shared:
                each[1:] = _new, rounding
            state.update(_prec_rounding=rounding, make_mpf=_make_mpf)
            mp.prec = precision
            yield
        finally:
            for (owner, name, _), original in zip(_HOOKS, originals, strict=True):
                setattr(owner, name, original)
            for each, old in zip(shared, old_shared, strict=True):
                each[1:] = old
            state.pop("make_mpf", None)
            state.update(old_state)


@contextmanager
def seen_by_numpy(handler: Function) -> Iterator[None]:
    """Inside `hooked`: NumPy's functions hand a call on an mpmath number to `handler`."""
    mp.mpf.__array_function__ = handler
    try:
        yield
    finally:
        del mp.mpf.__array_function__
