"""Formulas: expressions over primitives. Each interpreter lives with its user."""

from workbench.formulas.expression import (
    CONDITIONS,
    Expression,
    apply,
    as_expression,
    fold,
    input_at,
    rebuilt,
)
from workbench.formulas.namespace import Formula, Namespace, formula, xp

__all__ = [
    "CONDITIONS",
    "Expression",
    "Formula",
    "Namespace",
    "apply",
    "as_expression",
    "fold",
    "formula",
    "input_at",
    "rebuilt",
    "xp",
]
