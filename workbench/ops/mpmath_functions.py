"""A user's mpmath function as a primitive, whose value is right or else not known."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import mpmath
import numpy as np
from mpmath.libmp import NoConvergence, fnan

from workbench.exceptions import BadInput, ReferenceFault
from workbench.formats import FLOAT32, store
from workbench.interruption import stop_if_asked
from workbench.numerics.intervals import Context, Real, Value
from workbench.ops.attributes import Attribute, read_coefficient
from workbench.ops.call import INPUT_NAMES
from workbench.ops.limits import (
    APPROACH,
    Path,
    at_whole_numbers,
    edge_sides,
    limit_of,
    moved,
    paths_to,
)
from workbench.ops.mpmath_estimates import Estimate, Outcome, Undefined, estimate
from workbench.ops.mpmath_hooks import SHORT_BITS, Evaluation, OutOfReach, hooked, seen_by_numpy
from workbench.ops.record import Op

Point = Sequence[Real | float]  # a float is a signed zero or an infinity

_PROBES = (0.3, -0.7, 2.6, -41.3)
_ELEMENTWISE_IN_NUMPY = (np.where, np.clip, np.polyval, np.real, np.imag)
_USE_A_DEFINITION = (
    "An mpmath function gets one element at a time. For an op over axes, pass definition=, "
    "such as lambda xp, x: x - xp.mean(x, axis=-1, keepdims=True)."
)
_NO_FLOATS = (
    "a Python float, which has only 53 bits. Use mpmath's functions, not those of math or NumPy."
)
# From this precision on, a zero whose sign does not show is +0.
_SIGN_BITS = 2560


def as_op(name: str, function: object) -> Op:
    if not callable(function):
        raise BadInput(f"{name} needs a function, such as lambda mp, x: mp.sin(x) / x.")
    try:
        given = inspect.signature(function).parameters.values()
    except ValueError:
        given = {}.values()
    parameters = [x for x in given if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    first = parameters[0].name if parameters else None
    if first == "xp":
        raise BadInput(f"{name} is written with xp, so pass it as definition=.")
    takes_context = first in ("mp", "ctx")
    arity = sum(each.default is each.empty for each in parameters) - takes_context
    if not 1 <= arity <= len(INPUT_NAMES):
        raise BadInput(
            f"{name} must name one to three inputs, as in lambda x: mpmath.gamma(x). "
            "A definition= takes any number."
        )
    defaults = {x.name: x.default for x in parameters if type(x.default) in (int, float)}
    user = UserFunction(name, function, takes_context, arity, tuple(defaults))
    _probe(user, tuple(store(list(defaults.values()), FLOAT32).tolist()))
    attributes = {key: Attribute(each, read_coefficient) for key, each in defaults.items()}
    return Op(name, exact=user.value, strays=_strays, arity=arity, attributes=attributes)


def _strays(mp: Context, *ends: Real) -> Real:
    """Nothing says that the function is monotonic, so only a narrow operand has a known image."""
    pairs, narrow = zip(ends[::2], ends[1::2], strict=True), mp.ldexp(1, -mp.prec // 2)
    return mp.zero if all(low == high or high - low < narrow for low, high in pairs) else mp.inf


@dataclass(frozen=True, eq=False)
class UserFunction:
    name: str
    function: Callable[..., Any]
    takes_context: bool
    arity: int
    attributes: tuple[str, ...]

    def __call__(self, *arguments: Any) -> Any:
        named = dict(zip(self.attributes, arguments[self.arity :], strict=True))
        return self.function(*[mpmath.mp] * self.takes_context, *arguments[: self.arity], **named)

    def value(self, mp: Context, *arguments: Real | float) -> Value:
        """The exact value or else the limit, and NaN if there is neither."""
        point, parameters = arguments[: self.arity], arguments[self.arity :]
        _probe(self, parameters)
        evaluation = _Evaluation(self, mp, point, parameters)
        try:
            found = evaluation.value()
        except OutOfReach as reason:
            raise ReferenceFault(
                f"{evaluation.label} is out of mpmath's reach: it {reason}. Pass the op as "
                "definition=, or give this value in special=."
            ) from None
        return found.enclosure(mp.prec) if isinstance(found, Estimate) else found


@dataclass(frozen=True)
class _Evaluation:
    user: UserFunction
    mp: Context  # the ladder's own, at its present precision
    point: Point
    parameters: Sequence[float]

    @property
    def label(self) -> str:
        return f"{self.user.name}({', '.join(repr(float(each)) for each in self.point)})"

    def value(self) -> Estimate | float | None:
        mp, sides = self.mp, edge_sides(self.point)
        try:
            found = self._estimate(self.point, run := Evaluation())
            if sides and any(y == 0 for y, _ in run.angles):
                found = self._estimate(self.point, Evaluation(signs=self._angles_along(sides)))
        except Undefined:
            return self._limit()
        if found is None or not sides or found.radius or mp.isnan(found.value):
            return found
        if found.value and not (mp.isinf(found.value) and 0 in self.point):
            return found
        # mpmath has no -0, so the side from which a zero or a pole is reached gives the sign.
        try:
            nearby = [self._along(path, APPROACH[0]) for path in paths_to(self.point)]
        except (Undefined, OutOfReach):
            return found
        signs = {each and (0 if mp.isnan(each.value) else each.sign) for each in nearby}
        if None in signs and mp.prec < _SIGN_BITS:
            return None
        return math.copysign(found.value, signs.pop() or 0) if signs in ({1}, {-1}) else found

    def _limit(self) -> Estimate | float | None:
        if math.inf in map(abs, self.point) and 0 not in self.point:
            try:
                self._estimate(at_whole_numbers(self.mp, self.point), Evaluation())
            except Undefined:
                return math.nan
        limits = []
        for path in paths_to(self.point):
            run = []
            with suppress(Undefined):
                for bits in APPROACH:
                    if (found := self._along(path, bits)) is None:
                        return None
                    run.append(found)
                if not any(self.mp.isnan(each.value) for each in run):
                    limits.append(limit_of(self.mp, run))
        values = [x.value if isinstance(x, Estimate) else x for x in limits if x is not None]
        if not limits or not all(self._are_close(each, values[0]) for each in values):
            return math.nan
        return None if None in limits else limits[0]

    def _are_close(self, a: Real | float, b: Real | float) -> bool:
        return bool(a == b or abs(a - b) < self.mp.ldexp(min(abs(a), abs(b)), -SHORT_BITS))

    def _near(self, path: Path, bits: int) -> tuple[Point, Evaluation]:
        bits += self._cancelling_bits(self.point)  # closer than any other input's size
        has_minus_zero = any(x == 0 and path.get(n, 0) < 0 for n, x in enumerate(self.point))
        run = Evaluation(vanishing=-bits // 2 if has_minus_zero else None)
        return moved(self.mp, self.point, path, bits), run

    def _along(self, path: Path, bits: int) -> Estimate | None:
        return self._estimate(*self._near(path, bits))

    def _angles_along(self, path: Path) -> list[tuple[int, int]]:
        point, run = self._near(path, APPROACH[0])
        with suppress(Undefined):
            self._estimate(point, run)
        return run.angles

    def _cancelling_bits(self, point: Point) -> int:
        """Terms up to an operand's cube may cancel."""
        numbers = [x for x in (*point, *self.parameters) if x and self.mp.isfinite(x)]
        return 3 * min(max((abs(int(self.mp.mag(x))) for x in numbers), default=0), 2**13)

    def _estimate(self, point: Point, first: Evaluation) -> Estimate | None:
        stop_if_asked()
        length = max((x._mpf_[3] for x in point if not isinstance(x, float)), default=0)
        precision = max(self.mp.prec + self._cancelling_bits(point), length) + SHORT_BITS
        with hooked(precision):
            arguments = [mpmath.mp.convert(each) for each in (*point, *self.parameters)]
            return estimate(self.mp, partial(self._outcome, arguments), first)

    def _outcome(self, arguments: Sequence[Real], run: Evaluation) -> Outcome:
        try:
            value = run(lambda: _as_number(self.user(*arguments)))
        except (OutOfReach, CancelledError):
            raise
        except _Faulty as fault:
            raise BadInput(f"{self.label} {fault}") from None
        except (ZeroDivisionError, ValueError):  # ValueError is mpmath's word for a pole
            return None
        except Exception as error:
            if run.mask is not None or not all(map(mpmath.isfinite, arguments)):
                return None
            if isinstance(error, NoConvergence | OverflowError | MemoryError):
                raise OutOfReach(f"raises {error!r}") from error
            is_about_arrays = isinstance(error, AttributeError | TypeError) and "mpf" in str(error)
            advice = f" {_USE_A_DEFINITION}" * is_about_arrays
            raise BadInput(f"{self.label} raised {error!r}.{advice}") from error
        # A comparison, as in min, would swallow a NaN on the way.
        has_nan = run.has_made(fnan)
        return None if has_nan or mpmath.isnan(value) else self.mp.convert(value)


class _Faulty(Exception):
    """The function is not what `register_op` asks for."""


def _as_number(value: Any) -> Real:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, float) and abs(store(value, FLOAT32).item() - value) > 0:
        raise _Faulty(f"returned {_NO_FLOATS}")
    try:
        number = mpmath.mpmathify(value)
    except (TypeError, ValueError):
        raise _Faulty(f"returned {value!r}, not a number.") from None
    return +number if isinstance(number, mpmath.mp.constant) else number


def _in_numpy(_: Real, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    if function not in _ELEMENTWISE_IN_NUMPY:
        raise _Faulty(f"calls np.{function.__name__}. {_USE_A_DEFINITION}")
    return np.empty(0).__array_function__(function, (), arguments, options)


@lru_cache(maxsize=1024)
def _probe(user: UserFunction, parameters: tuple[float, ...]) -> None:
    """Refuse a function that works in floats, or mixes elements. Other errors may be its domain."""

    def outcome(inputs: Sequence[Any], float_error: float = 0.0) -> Any:
        try:
            return Evaluation(float_error=float_error)(
                lambda: user(*inputs, *map(mpmath.mpf, parameters))
            )
        except (_Faulty, CancelledError):
            raise
        except Exception:
            return mpmath.nan

    def differ(first: Iterable[Real], second: Iterable[Real]) -> bool:
        pairs = zip(first, second, strict=True)
        return any(abs(a - b) > abs(a) * 2.0**-SHORT_BITS for a, b in pairs)

    with hooked(2 * SHORT_BITS):
        probes = np.array([mpmath.mpf(each) for each in _PROBES], object)
        columns = [probes / (n + 1) for n in range(user.arity)]
        rows = list(zip(*columns, strict=True))
        try:
            with seen_by_numpy(_in_numpy):
                singly = [_as_number(outcome(row)) for row in rows]
            if differ(singly, (_as_number(outcome(row, 2.0**-40)) for row in rows)):
                raise _Faulty(f"computes with {_NO_FLOATS}")
            together = outcome(columns)
            is_like = isinstance(together, np.ndarray | mpmath.mpf)
            if is_like and differ(singly, np.resize(together, len(rows))):
                raise _Faulty(f"mixes the elements of an array. {_USE_A_DEFINITION}")
        except _Faulty as fault:
            raise BadInput(f"{user.name} {fault}") from None
