"""What a sweep's figures are true of: the range of its inputs, and its op's attributes."""

import json
from typing import Any

import pandas as pd

from workbench.tables.sweep_record import Sweep

WHOLE_FORMAT = "every bit pattern"


def swept_range(run: Sweep) -> str:
    return run.limits and f"with {run.limits}"


def summary_with_range(run: Sweep) -> pd.DataFrame:
    """The summary, with the column `over` before the count of inputs."""
    summary = run.summary.drop(columns="over", errors="ignore")
    over = run.limits or WHOLE_FORMAT
    summary.insert(list(summary).index("count"), "over", over)
    return summary


def range_of(row: Any) -> str:
    """As `swept_range`, from a row of a summary that may have `over`."""
    over = row.get("over")
    return f"with {over}" if isinstance(over, str) and over != WHOLE_FORMAT else ""


def attributes(row: Any) -> list[str]:
    return [f"{name}={value}" for name, value in json.loads(row["attrs"]).items()]
