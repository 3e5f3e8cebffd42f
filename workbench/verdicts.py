"""A contract's bounds and verdicts, as columns of an error table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.contracts import VERDICT_DTYPE, judge, prepare_bounds
from workbench.contracts.records import Bounder
from workbench.formats import FORMATS, Array
from workbench.ops import Call


def bounder_of(contract: str, call: Call, kernel: Any, labels: Mapping[str, Any]) -> Bounder:
    """For the formats and the order that a run's labels give."""
    compute, accumulate = (FORMATS.get(labels.get(x, "")) for x in ("compute", "accumulate"))
    order = labels["order"] if accumulate else None
    return prepare_bounds(contract, call, kernel, compute, accumulate, order, as_replacement=True)


def with_verdicts(
    table: pd.DataFrame, operands: Sequence[Array], bounders: Sequence[Bounder]
) -> pd.DataFrame:
    """Insert `lo`, `hi` and `verdict`. The table has the operands' rows once for each bounder."""
    lo, hi = map(np.concatenate, zip(*(each(operands) for each in bounders), strict=True))
    codes = judge((lo, hi), table.result.to_numpy())
    after_status = list(table).index("status") + 1
    verdicts: Any = pd.Categorical.from_codes(codes, dtype=VERDICT_DTYPE)
    table.insert(after_status, "verdict", verdicts)
    table.insert(after_status, "hi", hi)
    table.insert(after_status, "lo", lo)
    return table
