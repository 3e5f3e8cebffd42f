"""`xp`, the namespace that formulas are written in."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.exceptions import BadInput
from workbench.formulas.expression import CONDITIONS, Expression, apply, as_expression


class Namespace:
    """`xp.exp(x)` is a step of that op. Any elementwise op's name or alias will do."""

    pi, e, inf, nan = math.pi, math.e, math.inf, math.nan
    count = Expression("count")  # how many terms a reduction combines

    def __getattr__(self, name: str) -> Callable[..., Expression]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(apply, name)

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Expression:
        return apply("select", condition, if_true, if_false)

    where = select

    def greater(self, x: Any, y: Any) -> Expression:
        return apply("less", y, x)

    def greater_equal(self, x: Any, y: Any) -> Expression:
        return apply("less_equal", y, x)

    def reduce(self, combine: str, terms: Expression) -> Expression:
        """Combine the terms of each output with the op `combine`, in the kernel's order."""
        return Expression("reduce", (as_expression(terms),), combine)

    def sum(self, terms: Expression) -> Expression:
        return self.reduce("add", terms)

    def mean(self, terms: Expression) -> Expression:
        return self.sum(terms) / self.count

    def scan(self, combine: str, terms: Expression) -> Expression:
        """For each term, what `reduce` gives for the terms up to and including it."""
        return Expression("scan", (as_expression(terms),), combine)

    def polynomial(self, x: Expression, coefficients: Sequence[float]) -> Expression:
        """Horner's rule. The constant term comes first."""
        total = as_expression(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * x + coefficient
        return total


xp = Namespace()


@dataclass(frozen=True)
class Formula:
    """A kernel written once, as `function(xp, *inputs)`, for every backend that has primitives."""

    function: Callable[..., Any]
    name: str

    def express(self, inputs: Sequence[Expression], attrs: Mapping[str, Any]) -> Expression:
        """The formula on these inputs. It is given those attributes that it names."""
        signature = inspect.signature(self.function)
        named = {name: value for name, value in attrs.items() if name in signature.parameters}
        try:
            signature.bind(xp, *inputs, **named)
        except TypeError:
            raise BadInput(
                f"The formula {self.name} takes {signature}, "
                f"but is called with xp and {len(inputs)} input(s)."
            ) from None
        try:
            root = as_expression(self.function(xp, *inputs, **named))
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(f"The formula {self.name} failed: {error!r}.") from error
        if root.name in CONDITIONS:
            raise BadInput(f"The formula {self.name} returns a condition, not a number.")
        return root


def formula(function: Callable[..., Any], name: str | None = None) -> Formula:
    """Make a kernel of `function(xp, *inputs)`. Every step rounds to the compute format.

    `name` labels it in tables and figures, and defaults to the function's own.
    """
    try:
        inspect.signature(function)
    except (TypeError, ValueError):
        raise BadInput(
            "A formula is a function, such as lambda xp, x: x / (1 + xp.exp(-x))."
        ) from None
    own_name = getattr(function, "__name__", "<lambda>")
    return Formula(function, name or ("custom" if own_name == "<lambda>" else own_name))
