"""Comparisons, logical ops and `where`. As in WebNN, truth is a uint8: 1 out, not 0 in."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.exceptions import Unsupported
from workbench.formats import FORMATS, Array, FloatFormat, Format, IntegerFormat, common_format
from workbench.ops.exact import rational
from workbench.ops.kinds import Attrs, Elementwise
from workbench.ops.record import Call, Formats, Mixed, Op
from workbench.ops.special import Rule, no_rules

_TRUTH = FORMATS["uint8"]
# These never round, so they have no error to sweep, trace or bound.
LOGICAL = Elementwise("logical")


def _predicate(name: str, test: Callable[..., Any], *aliases: str, arity: int = 2) -> Op:
    """`test` is written with operators, so that it takes arrays and a formula's steps."""

    def formats(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
        if isinstance(out, FloatFormat):
            raise Unsupported(f"{name} gives 0 or 1 as an integer, not as {out}.")
        return given, out or _TRUTH

    def rounded(call: Call, *inputs: Array) -> tuple[Array, float]:
        if len({each.dtype for each in inputs}) > 1:  # only Python compares int64 to float exactly
            inputs = tuple(each.astype(object) for each in inputs)
        return test(*inputs).astype(np.uint8), 0.0

    mixed = Mixed(
        formats,
        rounded,
        compute=lambda call: common_format(call.formats),
        formula=lambda xp, call, compute, *inputs: xp.select(test(*inputs), 1, 0),
    )
    exact = rational(lambda *inputs: Fraction(int(test(*inputs))))
    return Op(name, no_rules, exact, mixed=mixed, kind=LOGICAL, arity=arity, aliases=aliases)


def _exactly_one(x: Any, y: Any) -> Any:
    return ((x != 0) & (y == 0)) | ((x == 0) & (y != 0))


def _where_formats(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    common = common_format(given[1:])
    if isinstance(out, IntegerFormat) and isinstance(common, FloatFormat):
        raise Unsupported(f"where of {common} cannot give {out}; only cast does.")
    return (_TRUTH, *given[1:]), out or common


def _chosen(call: Call, condition: Array, x: Array, y: Array) -> tuple[Array, float]:
    return np.where(condition != 0, x, y), 0.0


OPS = (
    _predicate("equal", operator.eq),
    _predicate("not_equal", operator.ne),
    _predicate("less", operator.lt, "lesser"),
    _predicate("less_equal", operator.le, "less_or_equal", "lesser_or_equal"),
    _predicate("greater", operator.gt),
    _predicate("greater_equal", operator.ge, "greater_or_equal"),
    _predicate("logical_and", lambda x, y: (x != 0) & (y != 0), "and"),
    _predicate("logical_or", lambda x, y: (x != 0) | (y != 0), "or"),
    _predicate("logical_xor", _exactly_one, "xor"),
    _predicate("logical_not", lambda x: x == 0, "not", arity=1),
    Op(
        "where",
        special=lambda condition, x, y: [Rule(condition != 0, x), Rule(condition == 0, y)],
        exact=rational(lambda condition, x, y: x if condition else y),
        mixed=Mixed(
            _where_formats,
            rounded=_chosen,
            compute=lambda call: common_format(call.formats[1:]),
            formula=lambda xp, call, compute, condition, x, y: xp.select(condition != 0, x, y),
        ),
        kind=LOGICAL,
        arity=3,
    ),
)
