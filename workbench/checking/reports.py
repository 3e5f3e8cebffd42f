"""A check's table as text for the terminal, and as JUnit XML."""

import os
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from workbench.checking.contenders import is_gpu
from workbench.checking.tables import is_success
from workbench.files import replacing


def printable(text: str) -> str:
    """A fixture's text may hold control characters, which terminals obey and XML forbids."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def device_name(row: Any) -> str:
    return row.device + " (software adapter)" * bool(row.software)


def _runner_names(checked: pd.DataFrame) -> "pd.Series[str]":
    """The backend, and the kernel too where one backend ran several."""
    if checked.duplicated(["file", "case", "output", "backend"]).any():
        return checked.backend + " " + checked.kernel
    return checked.backend


def _case_names(checked: pd.DataFrame) -> "pd.Series[str]":
    has_several = checked.groupby(["file", "case"]).output.transform("nunique") > 1
    names = checked.case.where(~has_several, checked.case + " [" + checked.output + "]")
    return names.where(names != "", "the whole file")


def terminal_lines(checked: pd.DataFrame, *, verbose: bool = False) -> Iterator[str]:
    named = checked.assign(runner=_runner_names(checked), title=_case_names(checked))
    for file, rows in named.groupby("file", sort=False):
        counts = rows.outcome.value_counts()
        yield f"{file}: " + ", ".join(f"{count} {name}" for name, count in counts.items())
        yield from _file_lines(rows, verbose)
        yield from _contract_lines(rows, verbose)
    yield ""
    for runner, rows in named.groupby("runner", sort=False):
        excused = (rows.outcome == "fail") & (rows.skip_gpu != "")
        passed, failed, unsupported = (
            (rows.outcome == each).sum() for each in ("pass", "fail", "unsupported")
        )
        yield (
            f"{runner}: {passed} pass, {failed} fail"
            + f" ({excused.sum()} marked skipGpu)" * bool(excused.any())
            + f", {unsupported} unsupported, on {device_name(rows.iloc[0])}"
        )
        if widened := rows.widened.sum():
            yield f"  {widened} ran in a wider format, which is no evidence for a narrow kernel"
    if not (checked.outcome == "pass").any() and not is_success(checked):
        yield "Nothing passed." if checked.failures.any() else "Nothing could be checked."


def _file_lines(rows: pd.DataFrame, verbose: bool) -> Iterator[str]:
    row: Any
    for row in rows[rows.broken].drop_duplicates("title").itertuples():
        yield f"  BROKEN {row.title}: {row.reason}"
    for row in rows[~rows.broken].itertuples():
        subject = f"{row.title} on {row.runner}"
        if row.skip_gpu.endswith("needed") or (row.skip_gpu and row.reason):
            yield f"  skipGpu {row.skip_gpu}: {subject}" + f": {row.reason}" * bool(row.reason)
        elif row.outcome == "fail":
            yield f"  FAIL {subject}: {row.reason}"
        elif verbose:
            yield f"  {row.outcome} {subject}: {row.reason or f'{row.max_ulp:.3g} ULP'}"
    if not verbose:
        for reason, alike in rows[rows.outcome == "unsupported"].groupby("reason", sort=False):
            titles, runners = alike.title.unique(), ", ".join(alike.runner.unique())
            others = f" and {len(titles) - 1} more" * (len(titles) > 1)
            yield f"  unsupported {titles[0]}{others} on {runners}: {reason}"
    for row in rows[rows.audit != ""].drop_duplicates("title").itertuples():
        yield f"  audit {row.title}: {row.audit}"


def _contract_lines(rows: pd.DataFrame, verbose: bool) -> Iterator[str]:
    row: Any
    for row in rows[rows.verdict == "outside"].itertuples():
        if verbose or is_gpu(row.backend):
            yield f"  outside the contract: {row.title} on {row.runner}"
    known = rows[(rows.guaranteed != "unknown") & (rows.elements > 0)]
    if len(known):
        is_guaranteed = (known.guaranteed == "yes").groupby(known.title, sort=False).all()
        yield (
            f"  guaranteed on every conformant device: {is_guaranteed.sum()} of the "
            f"{len(is_guaranteed)} non-empty cases that the contract covers"
        )
    for row in known.drop_duplicates(["title", "guaranteed"]).itertuples() if verbose else ():
        bound = f"{row.unbounded} element(s) have no bound" if row.unbounded else ""
        yield f"    {row.guaranteed}: {row.title}: {bound or f'up to {row.bound_ulp:.4g} ULP'}"


def write_junit(checked: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """A suite per file. Unsupported cases, and failing ones marked skipGpu, are skipped."""
    root = ElementTree.Element("testsuites")
    named = checked.assign(runner=_runner_names(checked), title=_case_names(checked))
    for file, rows in named.groupby("file", sort=False):
        name = printable(str(file))
        suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(rows)))
        row: Any
        for row in rows.itertuples():
            title = printable(f"{row.title} on {row.runner}")
            test = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
            if row.outcome != "pass":
                is_skipped = row.outcome == "unsupported" or row.skip_gpu
                tag = "error" if row.broken else "skipped" if is_skipped else "failure"
                ElementTree.SubElement(test, tag, message=printable(row.reason))
            notes = [device_name(row), row.skip_gpu and f"skipGpu: {row.skip_gpu}", row.audit]
            ElementTree.SubElement(test, "system-out").text = printable(
                "; ".join(filter(None, notes))
            )
        for count, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    with replacing(path) as report:
        ElementTree.ElementTree(root).write(report, encoding="utf-8", xml_declaration=True)
