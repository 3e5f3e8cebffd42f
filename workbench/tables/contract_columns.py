"""A contract's bounds and verdicts, as columns of an error table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.contracts import VERDICT_DTYPE, judge
from workbench.contracts.records import Bounder
from workbench.formats import Array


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
