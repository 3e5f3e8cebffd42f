"""`register_op`: a user's definition, or mpmath function, as an op."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT32, Array, Format
from workbench.formulas import Formula, Operand, in_order
from workbench.formulas import formula as make_formula
from workbench.ops.attributes import Attribute, read_axes, read_coefficient, read_flag
from workbench.ops.binding import make_call
from workbench.ops.call import INPUT_NAMES
from workbench.ops.catalogue import REGISTERED, add_op
from workbench.ops.record import Op
from workbench.ops.stated_values import with_stated_values


def register_op(
    name: str,
    exact: Callable[..., Any] | None = None,
    *,
    definition: Formula | Callable[..., Operand] | None = None,
    formula: Formula | Callable[..., Operand] | None = None,
    domain: Sequence[float] | Sequence[Sequence[float]] | None = None,
    special: Mapping[Any, float] | None = None,
    screen: Callable[..., Array] | None = None,
) -> None:
    """Add an op, which every function of the workbench then takes by `name`.

    `definition(xp, x, ...)` says what it means, in steps of other ops that are read in exact
    arithmetic. It takes any number of inputs of any shapes, and is also the default kernel.
    Or `exact(mp, x, ...)` is an elementwise op of one to three inputs, written with mpmath.
    In both, parameters with defaults are attributes.

    `formula` is the default kernel. An elementwise op is NaN outside `domain`, a closed range or
    one per input, and `special` maps its inputs to values that are fixed by rule. `screen` is the
    op on float64 arrays, right to 2^-44 of its value, which spares most calls to mpmath.

    >>> import workbench as wb
    >>> register_op("unit", definition=lambda xp, x: x / xp.sqrt(xp.sum(x * x, axis=-1)))
    >>> wb.reference("unit", [3, 4], dtype="float16").tolist()
    [0.60009765625, 0.7998046875]
    """
    from workbench.ops import mpmath_functions  # mpmath is slow to import

    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise BadInput(f"An op's name is lower snake case, such as gelu_tanh, not {name!r}.")
    if (exact is None) == (definition is None):
        raise BadInput(
            f"{name} needs either definition=, such as lambda xp, x: x * xp.sigmoid(x), "
            "or a function in mpmath, such as lambda mp, x: mp.gamma(x)."
        )
    op = mpmath_functions.as_op(name, exact) if definition is None else _defined(name, definition)
    if (domain, special, screen) != (None, None, None) and not op.is_elementwise:
        raise BadInput(
            f"domain=, special= and screen= are for elementwise ops, and {name} is not one."
        )
    if definition is None or (domain, special, screen) != (None, None, None):
        op = with_stated_values(op, domain, special or {}, screen)
    kernel = formula if isinstance(formula, Formula | None) else make_formula(formula)
    add_op(replace(op, formula=kernel, scope=dict(REGISTERED)))


def _defined(name: str, given: Formula | Callable[..., Operand]) -> Op:
    function = given.function if isinstance(given, Formula) else make_formula(given).function
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].name in ("mp", "ctx", *INPUT_NAMES):
        raise BadInput(
            f"A definition takes xp and then its inputs, not {parameters[0].name} first."
        )
    kinds = [each.kind for each in parameters]
    named = [x for x in parameters[1:] if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    arity = sum(x.default is x.empty and x.kind is not x.KEYWORD_ONLY for x in named)
    is_variadic = inspect.Parameter.VAR_POSITIONAL in kinds
    if not (arity or is_variadic):
        raise BadInput(f"The definition of {name} must name xp and then at least one input.")
    op = Op(
        name,
        function,
        arity=max(arity, 1),
        is_variadic=is_variadic,
        is_elementwise=False,
        attributes={each.name: _attribute(each.default) for each in named[arity:]},
        scope=dict(REGISTERED),
    )
    return replace(op, is_elementwise=_is_elementwise(op))


def _is_elementwise(op: Op) -> bool:
    """Whether its steps are, and are the same whatever the shapes."""
    if op.is_variadic or op.arity > len(INPUT_NAMES):
        return False
    found = []
    for shape in (), (2, 3):
        try:
            steps = in_order(make_call(op, FLOAT32, shapes=[shape] * op.arity).definition)
        except BadInput:
            return False
        if not all(each.is_elementwise for each in steps):
            return False
        found.append([(each.name, each.op, repr(each.attrs)) for each in steps])
    return found[0] == found[1]


def _attribute(default: Any) -> Attribute:
    """Like its default: a flag, whole numbers, a float32, or text. Without one, like its value."""

    def read(value: Any, source: Format) -> Any:
        if value is None and default is None:
            return None
        if value is inspect.Parameter.empty:
            raise BadInput("it must be given.")
        if isinstance(default, bool) or isinstance(value, bool | np.bool_):
            return read_flag(value, source)
        if isinstance(value, str) and not isinstance(default, Real):
            return value
        if np.ndim(value):
            return read_axes(value, source)
        if isinstance(value, int | np.integer) and not isinstance(default, float):
            return int(value)
        return read_coefficient(value, source)

    return Attribute(default, read)
