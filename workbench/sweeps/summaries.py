"""From findings to a sweep's tables. Every witness is scored again, without any block's model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.contracts import VERDICTS
from workbench.contracts.records import Bounder
from workbench.formats import Array
from workbench.ops import INPUT_NAMES, Call
from workbench.references import audit
from workbench.sweeps.blocks import differ, refuse_strays
from workbench.sweeps.edges import KINDS, NON_MONOTONIC, Edges
from workbench.sweeps.findings import Findings
from workbench.sweeps.sampling import Sampled, Span, batch_at
from workbench.sweeps.tally import METRICS, Tally
from workbench.tables.contract_columns import with_verdicts
from workbench.tables.error_tables import error_table
from workbench.tables.frames import LABELS, labelled_frame
from workbench.tables.scoring import STATUSES, Status
from workbench.tables.sweep_record import Sweep

_AUDITED_AT_RANDOM = 64
_WORST_PER_STATUS = 5
Columns = dict[str, Array]


def summarise(
    call: Call,
    spans: Sequence[Span],
    found: Sequence[Findings],
    labels: Sequence[Mapping[str, Any]],
    bounders: Sequence[Bounder | None],
    settings: Mapping[str, Any],
) -> Sweep:
    sample = Sampled(tuple(spans), 0, _AUDITED_AT_RANDOM, settings["seed"], call.op)
    audit(call, batch_at(spans, sample.draw(0, sample.count)).inputs)

    tables = []
    for (tally, edges), own, bounder in zip(found, labels, bounders, strict=True):
        own = {**own, "contract": settings["contract"]} if bounder else own
        points, places = _points(call, tally, own)
        bins = _bins(spans, tally, points, places)
        summary = _summary(tally, bins, settings["method"])
        every = [call.labels | dict(own)]
        summary_frame, bins_frame, edges_frame = (
            labelled_frame(each, every, [len(each["count"])])
            for each in (summary, bins, _edges(spans[0], edges))
        )
        worst = _worst(call, tally, points, own)
        if bounder:
            worst, points = (with_verdicts(x, _inputs(call, x), [bounder]) for x in (worst, points))
        tables.append((_led_by_names(summary_frame), bins_frame, worst, points, edges_frame))
    summaries, all_bins, all_worst, all_points, all_edges = map(_joined, zip(*tables, strict=True))
    return Sweep(summaries, all_bins, all_worst, all_points, all_edges, settings)


def _inputs(call: Call, table: pd.DataFrame) -> list[Array]:
    return [table[name].to_numpy() for name in INPUT_NAMES[: call.op.arity]]


def _scored(call: Call, rows: Array, labels: Mapping[str, Any]) -> pd.DataFrame:
    formats = (*call.formats, call.out_format)
    *inputs, result = (x.view(f.wide_dtype).copy() for f, x in zip(formats, rows.T, strict=True))
    return error_table(call, inputs, [result], [labels])


def _points(call: Call, tally: Tally, labels: Mapping[str, Any]) -> tuple[pd.DataFrame, Array]:
    """The witnesses' error table, and the row of it for each bin and slot, or -1."""
    is_present = tally.sizes >= 0
    is_present[:, [len(METRICS) + Status.correct, len(METRICS) + Status.inexact]] = False
    rows = tally.witnesses[is_present]
    _, firsts, copies = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    points = _scored(call, rows[np.sort(firsts)], labels)
    places = np.full(is_present.shape, -1)
    places[is_present] = np.argsort(np.argsort(firsts))[copies.ravel()]

    errors, statuses = points.ulp_error.abs().to_numpy(), points.status.cat.codes.to_numpy()
    is_stray = np.zeros_like(is_present)
    is_stray[:, 0] = differ(errors[places[:, 0]], tally.sizes[:, 0])
    by_status = slice(len(METRICS), len(METRICS) + len(STATUSES))
    is_stray[:, by_status] = statuses[places[:, by_status]] != np.arange(len(STATUSES))
    refuse_strays(call, points.x.to_numpy()[places[is_present & is_stray]])
    return points, places


def _bins(spans: Sequence[Span], tally: Tally, points: pd.DataFrame, places: Array) -> Columns:
    used = np.flatnonzero(tally.counts.any(axis=1))
    counts, finite, places = tally.counts[used], tally.finite[used], places[used]
    # A bin with no finite error is represented by a wrong special value.
    worst = np.where(finite > 0, places[:, 0], places.max(axis=1))
    is_all_finite = finite == counts.sum(axis=1)

    def largest(metric: str) -> Array:
        sizes = np.abs(points[metric].to_numpy()[places[:, METRICS.index(metric)]])
        return np.where(finite > 0, sizes, 0.0)

    columns = {}
    numbers = np.unravel_index(used, [span.bin_count for span in spans])
    for name, span, own in zip(INPUT_NAMES, spans, numbers, strict=False):
        columns[f"{name}_low"], columns[f"{name}_high"] = (
            span.wide_values(each[own]) for each in span.bin_ends()
        )
    return columns | {
        "count": counts.sum(axis=1),
        "max_ulp": np.where(is_all_finite, largest("ulp_error"), np.inf),
        "max_finite_ulp": largest("ulp_error"),
        **{f"worst_{name}": points[name].to_numpy()[worst] for name in INPUT_NAMES[: len(spans)]},
        "mean_ulp": tally.total[used] / np.maximum(finite, 1),
        "max_abs": np.where(is_all_finite, largest("abs_error"), np.inf),
        "max_rel": np.where(is_all_finite, largest("rel_error"), np.inf),
        **dict(zip(STATUSES, counts.T, strict=True)),
        **dict(zip(VERDICTS if tally.verdicts.any() else (), tally.verdicts[used].T, strict=False)),
    }


def _summary(tally: Tally, bins: Columns, method: str) -> Columns:
    has_finite = tally.finite[tally.counts.any(axis=1)] > 0
    worst = np.argmax(np.where(has_finite, bins["max_finite_ulp"], -1))
    row = {
        "count": bins["count"].sum(),
        "exhaustive": method == "exhaustive",
        "max_ulp": bins["max_ulp"].max(),
        "max_finite_ulp": bins["max_finite_ulp"][worst],
        **{name: values[worst] for name, values in bins.items() if name.startswith("worst_")},
        "mean_ulp": tally.total.sum() / max(tally.finite.sum(), 1),
        **{name: bins[name].sum() for name in (*STATUSES, *VERDICTS) if name in bins},
        "max_is": "the maximum" if method == "exhaustive" else f"a lower bound ({method})",
    }
    return {name: np.array([value]) for name, value in row.items()}


def _worst(
    call: Call, tally: Tally, points: pd.DataFrame, labels: Mapping[str, Any]
) -> pd.DataFrame:
    """A few wrong special values of each status, then the largest finite errors."""
    special = points[np.isinf(points.ulp_error)]
    special = special.groupby("status", observed=True).head(_WORST_PER_STATUS)
    finite = _scored(call, tally.worst_rows, labels)
    worst = pd.concat([special, finite]).sort_values(
        "ulp_error", key=lambda x: -abs(x), kind="stable"
    )
    audit(call, _inputs(call, worst))
    return worst.assign(element=np.arange(len(worst)))


def _edges(span: Span, edges: Edges) -> Columns:
    kinds = np.repeat(KINDS, [len(edges[kind].counts) for kind in KINDS])
    firsts, lasts, counts = (
        np.concatenate([getattr(edges[kind], name) for kind in KINDS])
        for name in ("firsts", "lasts", "counts")
    )
    return {
        "kind": kinds,
        "x_low": span.wide_values(firsts),
        "x_high": span.wide_values(lasts + (kinds == NON_MONOTONIC)),  # a step has two ends
        "count": counts,
        "solid": counts == lasts - firsts + 1,
    }


def _led_by_names(summary: pd.DataFrame) -> pd.DataFrame:
    names = ["op", "dtype", "backend", "kernel", "compute"]
    return summary[[*names, *summary.columns.drop(names)]]


def _joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0].reset_index(drop=True)
    joined = pd.concat(frames, ignore_index=True)
    for name in set(LABELS) & set(joined.select_dtypes(exclude=["category", "bool"])):
        joined[name] = pd.Categorical(joined[name], categories=joined[name].unique())
    return joined
