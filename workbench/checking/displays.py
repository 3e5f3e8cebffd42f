"""Checks and tunings as HTML: their counts, then the columns that matter, the worst rows first."""

import html
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath

import pandas as pd

from workbench.sweep_record import html_table

_MOST_ROWS = 40
_CASE = ["file", "case", "output"]
_CHECK_COLUMNS = [*_CASE, "backend", "kernel", "outcome", "guaranteed", "max_ulp", "reason"]
_TUNING_COLUMNS = [
    *_CASE,
    "verdict",
    "current",
    "proposed",
    "needs",
    "guaranteed",
    "bound_ulp",
    "note",
]


def check_html(checked: pd.DataFrame, most_rows: int = _MOST_ROWS) -> str:
    rows = checked.assign(
        backend=checked.backend + checked.software.map({True: " (software)", False: ""}),
        reason=_joined(checked.reason, checked.audit, "Audit"),
    )
    return _digest(rows, "outcome", ["fail", "unsupported", "pass"], _CHECK_COLUMNS, most_rows)


def tuning_html(tuned: pd.DataFrame, most_rows: int = _MOST_ROWS) -> str:
    rows = tuned.assign(note=_joined(tuned.note, tuned.faults, "Faults"))
    order = sorted(tuned.verdict.unique(), key="right".__eq__)
    return _digest(rows, "verdict", order, _TUNING_COLUMNS, most_rows)


def _joined(texts: Iterable[str], more: Iterable[str], title: str) -> list[str]:
    pairs = zip(texts, more, strict=True)
    return [". ".join(filter(None, [text, extra and f"{title}: {extra}"])) for text, extra in pairs]


def _digest(
    table: pd.DataFrame, by: str, order: Sequence[str], columns: Sequence[str], most_rows: int
) -> str:
    counts = table[by].value_counts()
    heading = ", ".join(f"{counts[name]:,} {name}" for name in order if name in counts)
    rows = table.sort_values(by, key=lambda names: names.map(order.index), kind="stable")
    rows = rows.assign(file=["/".join(PurePath(each).parts[-2:]) for each in rows.file])
    # These are shown only where they tell rows apart.
    is_dull = {
        "file": rows.file.nunique() < 2,
        "output": not (rows.groupby(["file", "case"]).output.nunique() > 1).any(),
        "kernel": not table.filter([*_CASE, "backend"]).duplicated().any(),
    }
    shown = rows[[x for x in columns if not is_dull.get(x) and (rows[x] != "").any()]].head(
        most_rows
    )
    size = f"{len(shown):,} of {len(rows):,} rows, {shown.shape[1]} of {rows.shape[1]} columns"
    return f"<p><b>{html.escape(heading)}</b></p>{html_table(shown)}<p><small>{size}</small></p>"


def shown_as(table: pd.DataFrame, to_html: Callable[[pd.DataFrame], str]) -> pd.DataFrame:
    """Have notebooks display this one DataFrame so. What is derived from it displays as usual."""

    def display() -> str | None:
        with suppress(AttributeError, KeyError):  # the user has taken a column out
            return to_html(table)
        return pd.DataFrame._repr_html_(table)  # type: ignore[attr-defined]

    object.__setattr__(table, "_repr_html_", display)
    return table
