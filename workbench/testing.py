"""An assertion for users' own test suites."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, unknown_name
from workbench.formats import Values
from workbench.measurement import measure, score
from workbench.ops import INPUT_NAMES
from workbench.tables.scoring import STATUSES

_ROWS_SHOWN = 10
_COLUMNS = ("element", *INPUT_NAMES, "reference", "result", "ulp_error", "status")


def assert_ulp(
    op: str,
    *inputs: Values,
    result: Values | None = None,
    max_ulp: float = 1.0,
    allow: str | Iterable[str] = (),
    **options: Any,
) -> None:
    """Assert that every element is within `max_ulp` of the exact value of `op`.

    Pass the `result` to judge, as for `score`, or else a `backend=` or `kernel=` to run, as for
    `measure`. A wrong NaN or infinity always fails, unless `allow` names its status. A result
    that does not fit the inputs' format is refused, unless `dtype` or `out_dtype` is stated.

    >>> assert_ulp("sqrt", [2.0], result=[1.4142135], dtype="float32", max_ulp=0.5)
    """
    __tracebackhide__ = True
    if not max_ulp >= 0:
        raise BadInput(f"max_ulp must not be negative, and is {max_ulp}.")
    allowed = [allow] if isinstance(allow, str) else list(allow)
    if unknown := set(allowed) - set(STATUSES):
        raise unknown_name("status", min(unknown), STATUSES)
    if result is not None:
        table = score(op, *inputs, result=result, **options)
    elif options.keys() & {"backend", "kernel"}:
        table = measure(op, *inputs, **options)
    else:
        raise BadInput("There is nothing to judge: pass result=, backend= or kernel=.")
    if table.empty:
        raise AssertionError(f"{op} was given no elements, so nothing was checked.")

    sizes = table.ulp_error.abs()
    fails = ((sizes > max_ulp) | np.isinf(sizes)) & ~table.status.isin(allowed)
    if fails.any():
        worst = table.loc[sizes[fails].nlargest(_ROWS_SHOWN).index]
        varying = [name for name in ("backend", "kernel") if table[name].nunique() > 1]
        digits = 17 if "float64" in {*table.dtype[0].split(","), table.out_dtype[0]} else 9
        rows = worst.filter([*_COLUMNS, *varying]).to_string(
            index=False, float_format=lambda x: f"{x:.{digits}g}"
        )
        raise AssertionError(
            f"{table.op[0]} in {table.out_dtype[0]}: {fails.sum()} of {len(table)} results are "
            f"more than {max_ulp:g} ULP from the exact value. The worst:\n{rows}"
        )
