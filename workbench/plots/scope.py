"""What a sweep's figures are true of: the range of its inputs, and its op's attributes."""

import json
from typing import Any

import numpy as np
import pandas as pd

from workbench.formats import find_format
from workbench.ops import INPUT_NAMES
from workbench.sweeps.sampling import Span
from workbench.tables.sweep_record import Sweep

WHOLE_FORMAT = "every bit pattern"


def swept_range(run: Sweep) -> str:
    """Such as "with x from 1.5 to 1.6". Empty where no input was limited."""
    dtype, ranks = run.summary.dtype.iloc[0], run.settings["ranks"]
    formats = list(map(find_format, dtype.split(",") * len(ranks)))  # one name stands for all
    limits = []
    for name, source, (first, last) in zip(INPUT_NAMES, formats, ranks, strict=False):
        if (span := Span(source, first, last)).size < 2**source.bits:
            low, high = span.wide_values(np.array([first, last], np.uint64)).tolist()
            limits.append(f"{name} from {number(low, source.name)} to {number(high, source.name)}")
    return f"with {' and '.join(limits)}" if limits else ""


def summary_with_range(run: Sweep) -> pd.DataFrame:
    """The summary, with the column `over` before the count of inputs."""
    summary = run.summary.drop(columns="over", errors="ignore")
    over = swept_range(run).removeprefix("with ") or WHOLE_FORMAT
    summary.insert(list(summary).index("count"), "over", over)
    return summary


def range_of(row: Any) -> str:
    """As `swept_range`, from a row of a summary that may have `over`."""
    over = row.get("over")
    return f"with {over}" if isinstance(over, str) and over != WHOLE_FORMAT else ""


def attributes(row: Any) -> list[str]:
    return [f"{name}={value}" for name, value in json.loads(row["attrs"]).items()]


def number(value: Any, dtype: str) -> str:
    """With just enough digits to name the value."""
    is_short = all(find_format(name).bits <= 32 for name in dtype.split(","))
    is_short &= isinstance(value, float) and not np.isnan(value)
    return str(np.float32(value) if is_short else value)
