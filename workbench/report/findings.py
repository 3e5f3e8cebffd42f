"""What the measurements show, in plain sentences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from workbench.ops import INPUT_NAMES
from workbench.plots import scope
from workbench.plots.style import brief_size
from workbench.report import nans
from workbench.tables.sweep_record import Sweep, number

_WRONG_SPECIALS = ["spurious_nan", "missed_nan", "spurious_inf", "missed_inf"]
_FLUSHES = ["flushed_input", "flushed_output"]
_LARGE_ULPS = 1000
_MOST_LISTED = 8


class Finding(NamedTuple):
    subject: str
    device: str
    sentences: list[str]


class _Result(NamedTuple):
    """One kernel's part of one sweep."""

    row: dict[Any, Any]  # of the summary
    points: pd.DataFrame

    def has(self, statuses: Iterable[str]) -> bool:
        return any(self.row.get(name, 0) for name in statuses)

    @property
    def name(self) -> str:
        """The op, with the range outside which nothing is known."""
        limits = scope.range_of(self.row)
        return self.row["op"] + f" ({limits})" * bool(limits)

    @property
    def wrong_specials(self) -> pd.DataFrame:
        return self.points[self.points.status.isin(_WRONG_SPECIALS)]

    @property
    def errs_only_on_signalling_nans(self) -> bool:
        """Going by the points that the sweep kept: one of each status in each bin."""
        return all(
            row["status"] == "spurious_nan" and nans.SIGNALLING in nans.kinds_in(row).values()
            for row in self.wrong_specials.to_dict("records")
        )


def _size(row: Any, *, is_sample: bool) -> str:
    return "at least " * is_sample + brief_size(row["max_finite_ulp"], is_lower_bound=is_sample)


def of_sweeps(sweeps: Sequence[Sweep]) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[_Result]] = {}
    for run in sweeps:
        for row in scope.summary_with_range(run).to_dict("records"):
            is_own = (run.points.backend == row["backend"]) & (run.points.kernel == row["kernel"])
            is_plain = row["kernel"] in ("builtin", "formula") and run.summary.backend.is_unique
            is_plain |= row["kernel"] in ("reference", "callable")
            subject = row["backend"] + ("" if is_plain else f", kernel {row['kernel']},")
            key = f"{subject} in {_formats(row)}", _device(row)
            groups.setdefault(key, []).append(_Result(row, run.points[is_own]))
    for (subject, device), results in groups.items():
        yield Finding(subject, device, list(_sentences(results)))


def title(run: Sweep) -> str:
    row = run.summary.iloc[0]
    parts = [f"{row['op']} in {_formats(row)}", *scope.attributes(row), scope.swept_range(run)]
    parts += ["resumed from a checkpoint"] * bool(run.settings.get("resumed"))
    return ", ".join(filter(None, parts))


def _formats(row: Any) -> str:
    return row["dtype"] + f" to {row['out_dtype']}" * (row["out_dtype"] != row["dtype"])


def sizes(run: Sweep) -> str:
    rows = run.summary.to_dict("records")
    return " · ".join(f"{x['backend']} {_size(x, is_sample=not x['exhaustive'])} ULP" for x in rows)


def _device(row: Any) -> str:
    return row["device"] + ", a software adapter" * bool(row["software"])


def _sentences(results: Sequence[_Result]) -> Iterator[str]:
    worst = max(results, key=lambda each: each.row["max_finite_ulp"])
    inputs = {name: worst.row.get(f"worst_{name}") for name in INPUT_NAMES}
    size = _size(worst.row, is_sample=not all(each.row["exhaustive"] for each in results))
    limited = dict.fromkeys(each.name for each in results if scope.range_of(each.row))
    where = f"Only part of the format was measured for {'; '.join(limited)}. " * bool(limited)
    call = _called(worst.row | inputs, {})
    yield f"{where}The largest finite error is {size} ULP, in {call}."
    special = [each for each in results if each.has(_WRONG_SPECIALS)]
    signalled = [each for each in special if each.errs_only_on_signalling_nans]
    if len(results) > 1:
        close = sum(each.row["max_ulp"] <= 1 for each in results)
        close += sum(each.row["max_finite_ulp"] <= 1 for each in signalled)
        apart = ", signalling NaNs apart" * bool(signalled)
        things = "ops" if len({each.row["op"] for each in results}) == len(results) else "sweeps"
        yield f"{close} of {len(results)} {things} are within 1 ULP at every input tried{apart}."
        if large := [x for x in results if x.row["max_finite_ulp"] > _LARGE_ULPS]:
            yield f"Errors pass {_LARGE_ULPS:,} ULP in {_ops(large)}."
    if wrong := [each for each in special if not each.errs_only_on_signalling_nans]:
        example = _example(each.wrong_specials for each in wrong)
        yield f"NaN or infinity is wrongly given or missed in {_ops(wrong)}: {example}."
    if signalled:
        example = _example(each.wrong_specials for each in signalled)
        yield (
            f"A signalling NaN gives NaN in {_ops(signalled)}: {example}. IEEE 754 allows that. "
            "The tables count it as spurious_nan, since the reference takes every NaN as quiet."
        )
    if flushing := [each for each in results if each.has(_FLUSHES)]:
        yield f"Some subnormals become zero in {_ops(flushing)}."
    if judged := [each for each in results if "outside" in each.row]:
        contract = _listed(each.row["contract"] for each in judged)
        if outside := [each for each in judged if each.has(["outside"])]:
            points = (x.points[x.points.verdict == "outside"] for x in outside)
            yield f"The contract {contract} is broken in {_ops(outside)}: {_example(points)}."
        else:
            yield f"No result measured is outside the contract {contract}."
    if widened := [x for x in results if x.row["compute"] not in (x.row["dtype"], "exact")]:
        formats = _listed(each.row["compute"] for each in widened)
        which = "every op" if len(widened) == len(results) else _ops(widened)
        yield f"It computes {which} in {formats}, and rounds at the end."
    if formulas := [each for each in results if each.row["kernel"] == "formula"]:
        yield f"The figures for {_ops(formulas)} are of the workbench's formulas."


def _example(tables: Iterable[pd.DataFrame]) -> str:
    """The point whose inputs are the most ordinary, which is to say the nearest to 1."""

    def oddness(row: Any) -> tuple[bool, bool, float]:
        sizes = [abs(row[name]) for name in INPUT_NAMES if name in row]
        distance = sum(abs(math.log2(x)) if 0 < x < math.inf else 2000 for x in sizes)
        kinds = nans.kinds_in(row).values()
        return nans.SIGNALLING in kinds, nans.DOUBTFUL in kinds, distance

    row = min((row for table in tables for row in table.to_dict("records")), key=oddness)
    result, due = (number(row[name], row["out_dtype"]) for name in ("result", "reference"))
    return f"{_called(row, nans.kinds_in(row))} gives {result}, not {due}"


def _called(row: Any, words: Mapping[str, str]) -> str:
    """`words` stand in for the inputs that they name."""
    names = [name for name in INPUT_NAMES if row.get(name) is not None]
    inputs = [words.get(name) or number(row[name], row["dtype"]) for name in names]
    return f"{row['op']}({', '.join([*inputs, *scope.attributes(row)])})"


def _ops(results: Iterable[_Result]) -> str:
    return _listed(each.name for each in results)


def _listed(names: Iterable[str]) -> str:
    *first, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_LISTED + 1:
        first, last = first[:_MOST_LISTED], f"{len(distinct) - _MOST_LISTED} more"
    return f"{', '.join(first)} and {last}" if first else last


def of_checks(checked: pd.DataFrame) -> Iterator[Finding]:
    for (backend, _), rows in checked.groupby(["backend", "device"], sort=False):
        passed, failed, unsupported = (
            rows[rows.outcome == x] for x in ("pass", "fail", "unsupported")
        )
        sentences = [f"Of {len(rows)} checks, {len(passed)} pass and {len(failed)} fail."]
        if len(unsupported):
            sentences.append(f"It cannot run the other {len(unsupported)}.")
        if len(failed):
            causes = failed.cause.where(failed.cause != "", "a case that could not be run")
            counts = (f"{cause} ({count})" for cause, count in causes.value_counts().items())
            sentences.append(f"The causes: {_listed(counts)}.")
        if excused := (failed.skip_gpu != "").sum():
            sentences.append(f"Marked skipGpu among the failures: {excused}.")
        if widened := rows.widened.sum():
            sentences.append(
                f"{widened} ran in a wider format, which is no evidence for a narrow kernel."
            )
        yield Finding(f"Fixtures on {backend}", _device(rows.iloc[0]), sentences)
