"""`register_op`: a user's mpmath function as an op."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import mpmath
import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT64, Array, store
from workbench.formulas import Expression, Formula, Namespace
from workbench.formulas import formula as make_formula
from workbench.ops.attributes import Attribute, read_coefficient
from workbench.ops.call import INPUT_NAMES
from workbench.ops.catalogue import add_op
from workbench.ops.custom_values import UserFunction, Value
from workbench.ops.exact import Context, ExactValue, Real, fraction
from workbench.ops.kinds import CHUNK
from workbench.ops.record import Op
from workbench.ops.special import Rule, Special, is_edge, nan_rule

# Beyond these powers of two only the sign of a value counts, and a Fraction would be huge.
_LARGEST_EXPONENT = 4000


def register_op(
    name: str,
    exact: Callable[..., Any],
    *,
    formula: Formula | Callable[..., Any] | None = None,
    domain: Sequence[Any] | None = None,
    special: Mapping[Any, float] | None = None,
    screen: Callable[..., Array] | None = None,
) -> None:
    """Add an elementwise op, which every function of the workbench then takes by `name`.

    `exact(x, ...)` or `exact(mp, x, ...)` is written with mpmath, and takes one to three inputs;
    parameters with defaults are attributes. A complex value is NaN, and where there is no value
    the limit is taken. `formula` is the default kernel. The op is NaN outside `domain`, a closed
    range or one per input. `special` maps inputs to values that are fixed by rule. `screen` is
    the op on float64 arrays, right to 2^-44 of its value, which spares most calls to mpmath.

    >>> import workbench as wb
    >>> register_op("sinc", lambda mp, x: mp.sin(x) / x)
    >>> wb.reference("sinc", [0, 1, math.inf], dtype="float16").tolist()
    [1.0, 0.84130859375, 0.0]
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise BadInput(f"An op's name is lower snake case, such as gelu_tanh, not {name!r}.")
    function, arity, defaults = _read_signature(name, exact)
    user, stated = UserFunction(name, function), _stated_rules(arity, domain, special or {})

    def value_at(*arguments: Value) -> Value:
        return _remembered(user, arguments, tuple(math.copysign(1, each) < 0 for each in arguments))

    def exact_value(mp: Context, *arguments: Real) -> ExactValue:
        return _as_fraction(value_at(*map(_in_global_context, arguments)))

    def rules(*arguments: Any) -> list[Rule]:
        fixed = stated(*arguments[:arity])
        return [*fixed, _derived_rule(value_at, arguments[:arity], arguments[arity:], fixed)]

    def screened(*arguments: Any) -> Array:
        assert screen is not None
        inputs = arguments[:arity]
        values = np.asarray(screen(*arguments))
        if values.dtype != np.float64 or values.shape != inputs[0].shape:
            raise BadInput(f"The screen of {name} must return a float64 array like its inputs.")
        # NaN sends a row on to the rules.
        return np.where(is_edge(values, *inputs) | _covered(stated(*inputs)), np.nan, values)

    add_op(
        Op(
            name,
            special=rules,
            exact=exact_value,
            screen=screened if screen else None,
            formula=_default_kernel(formula, arity, list(defaults)) if formula else None,
            arity=arity,
            attributes={key: Attribute(each, read_coefficient) for key, each in defaults.items()},
        )
    )


@lru_cache(maxsize=4 * CHUNK)
def _remembered(user: UserFunction, arguments: tuple[Value, ...], signs: tuple[bool, ...]) -> Value:
    """The rules and the exact function ask for the same rows in turn. `signs` tells 0 from -0."""
    return user.value(arguments)


# The op's closures reach mpmath through these, because Dask cannot pickle that module.
def _global_context() -> Context:
    return mpmath.mp


def _in_global_context(number: Real) -> Real:
    return mpmath.mp.make_mpf(number._mpf_)


def _read_signature(name: str, exact: Any) -> tuple[Callable[..., Real], int, dict[str, Any]]:
    """The function of inputs and attributes in a row, its arity, and the attributes' defaults."""
    if not callable(exact):
        raise BadInput(f"{name} needs a function, such as lambda mp, x: mp.sin(x) / x.")
    parameters = [
        each
        for each in inspect.signature(exact).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    takes_context = bool(parameters) and parameters[0].name in ("mp", "ctx")
    arity = sum(each.default is each.empty for each in parameters) - takes_context
    defaults = {
        each.name: each.default for each in parameters if type(each.default) in (int, float)
    }
    if not 1 <= arity <= len(INPUT_NAMES):
        raise BadInput(f"{name} must name one to three inputs, as in lambda x: mpmath.gamma(x).")

    def function(*arguments: Real) -> Real:
        attributes = dict(zip(defaults, arguments[arity:], strict=True))
        return exact(*[_global_context()] * takes_context, *arguments[:arity], **attributes)

    return function, arity, defaults


def _default_kernel(given: Any, arity: int, attributes: Sequence[str]) -> Callable[..., Expression]:
    kernel = given if isinstance(given, Formula) else make_formula(given)

    def express(xp: Namespace, *operands: Expression) -> Expression:
        return kernel.express(
            operands[:arity], dict(zip(attributes, operands[arity:], strict=True))
        )

    return express


def _stated_rules(arity: int, domain: Any, special: Mapping[Any, float]) -> Special:
    ranges = store((-math.inf, math.inf) if domain is None else domain, FLOAT64)
    if ranges.shape not in [(2,), (arity, 2)] or not (ranges[..., 0] <= ranges[..., 1]).all():
        raise BadInput(f"domain= takes (low, high), or one such range per input, not {domain!r}.")
    points = [(store(at, FLOAT64).ravel(), store(special[at], FLOAT64).item()) for at in special]
    if any(len(at) != arity for at, _ in points):
        raise BadInput(f"Each key of special= must hold the op's {arity} input(s).")

    def rules(*inputs: Array) -> list[Rule]:
        columns = np.stack(inputs, axis=-1)
        found = []
        for at, value in points:  # 0 stands for both zeros, and -0.0 for itself
            is_there = (columns == at) & (np.signbit(columns) | ~np.signbit(at))
            found.append(Rule(np.asarray(is_there.all(axis=-1)), value))
        is_outside = (columns < ranges[..., 0]) | (columns > ranges[..., 1])
        return [*found, nan_rule(*inputs), Rule(np.asarray(is_outside.any(axis=-1)), np.nan)]

    return rules


def _covered(rules: Sequence[Rule]) -> Array:
    return reduce(np.logical_or, (rule.where for rule in rules))


def _derived_rule(
    value_at: Callable[..., Value],
    inputs: Sequence[Array],
    attributes: Sequence[float],
    earlier: Sequence[Rule],
) -> Rule:
    """The rows with a zero, an infinity or NaN going in or coming out."""
    is_open = ~_covered(earlier)
    where = is_edge(*inputs) & is_open
    heads, tails = np.zeros((2, len(where)))
    for row in np.flatnonzero(is_open):
        value = value_at(*(float(x[row]) for x in inputs), *attributes)
        if isinstance(value, float):
            where[row], heads[row] = True, value
        elif where[row]:
            heads[row] = head = float(value)
            tails[row] = mpmath.fsub(value, head, prec=53) if math.isfinite(head) else 0.0
    return Rule(where, heads, tails)


def _as_fraction(value: Value) -> Fraction | float:
    if isinstance(value, float):
        return value
    exponent = mpmath.mag(value)
    excess = exponent - min(max(exponent, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    return fraction(mpmath.ldexp(value, -excess))
