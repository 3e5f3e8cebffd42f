"""Ops that combine many elements into each output."""

import numpy as np

from workbench.formats import Array
from workbench.ops.estimates import Estimate
from workbench.ops.exact import fraction
from workbench.ops.exact_sum import sum_rows
from workbench.ops.kinds import REDUCTION
from workbench.ops.record import Op
from workbench.ops.special import Rule


def _sum_special(rows: Array) -> list[Rule]:
    is_finite = np.isfinite(rows)
    all_negative_zeros = ((rows == 0) & np.signbit(rows)).all(axis=1) & (rows.shape[1] > 0)
    return [
        Rule(np.asarray(~is_finite.all(axis=1)), rows.sum(axis=1, where=~is_finite)),
        Rule(all_negative_zeros, -0.0),
    ]


OPS = (
    Op(
        "reduce_sum",
        special=_sum_special,
        exact=lambda mp, terms: sum(map(fraction, terms)),
        refine=lambda rows: Estimate(*sum_rows(rows))._replace(margin=2.0**-50),  # a few roundings
        integer=lambda rows: rows.sum(axis=1),
        formula=lambda xp, x: xp.sum(x),
        kind=REDUCTION,
        aliases=("sum",),
    ),
)
