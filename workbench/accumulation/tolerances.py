"""A tolerance for a reduction of one length."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.accumulation.lengths import LABELS, error_by_length
from workbench.exceptions import BadInput
from workbench.formats import FLOATS

_ROUNDOFFS = {each.name: 2.0**-each.precision for each in FLOATS}
_CANCELLING = 10  # a condition number


def suggest_tolerance(
    op: str, length: int, *, headroom: float = 2.0, trials: int = 256, **settings: Any
) -> pd.DataFrame:
    """A row per setting of `error_by_length`, with the worst error seen times `headroom`.

    `scaled` is a share of the sum of magnitudes, `absolute` suits inputs of the size drawn, and
    `ulp` counts steps from the reference. What cannot be trusted is NaN, and `note` says why.
    """
    if not 1 <= headroom < np.inf:
        raise BadInput(f"headroom must be 1 or more, not {headroom}.")
    seen = error_by_length(op, [length], trials=trials, **settings)
    scaled = np.fmin(headroom * seen.max_scaled_error, seen.worst_case)
    found = seen[[*LABELS, "distribution", "length", "trials"]].assign(
        scaled=np.maximum(scaled, seen.dtype.map(_ROUNDOFFS)),  # the output's own rounding
        absolute=headroom * seen.max_abs_error,
        ulp=np.maximum(np.ceil(headroom * seen.max_ulp_distance), 1),
        worst_case=seen.worst_case,
        webnn_ulp=seen.webnn_ulp,
        note="",
    )
    cancels = seen.median_condition > _CANCELLING
    found.loc[cancels, ["ulp", "note"]] = np.nan, "the terms cancel, so no count of ULPs holds"
    for event, verb in ("stalled", "stalls"), ("overflow", "overflows"):
        found.loc[seen[event] > 0, ["scaled", "absolute", "ulp"]] = np.nan
        found.loc[seen[event] > 0, "note"] = f"the sum {verb}: mend the kernel, not the tolerance"
    return found
