import html
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter

import workbench as wb
from workbench.backends import BACKENDS
from workbench.cli import main
from workbench.report import gathering, write_report

FIXTURES = Path(__file__).parents[1] / "fixtures"


def words_of(page):
    text = re.sub(r"<(script|style).*?</\1>", "", page.read_text(encoding="utf-8"), flags=re.S)
    return html.unescape(re.sub(r"<.*?>", "", text, flags=re.S))


def test_with_no_subject_the_machine_is_surveyed(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "SURVEYED_OPS", ["sqrt", "silu"])
    monkeypatch.setattr(gathering, "adapters", tuple)
    assert main(["report", "--out", str(tmp_path / "new/folder")]) == 0
    summary = wb.load(tmp_path / "new/folder/summary.csv")
    assert set(summary.dtype) == {"float32", "float16"}
    assert set(summary.backend) == {"numpy", "libm"} & set(BACKENDS)
    words = words_of(tmp_path / "new/folder/index.html")
    assert "There is no WebGPU adapter" in words
    assert "silu are of the workbench's formula" in words


def test_the_findings_name_what_was_planted(tmp_path):
    def planted(x):
        with np.errstate(invalid="ignore"):
            return np.where(x == 9, np.nan, np.where(x == 4, 2.25, np.sqrt(x))).astype(x.dtype)

    wb.save(wb.sweep("sqrt", dtype="f16", backend=[planted, "numpy+ftz"]), tmp_path / "run.parquet")
    words = words_of(write_report(tmp_path, tmp_path / "run.parquet"))
    first, second = words.split("Overview")[0].split("numpy+ftz in float16")
    assert "The largest finite error is 128 ULP, in sqrt(4.0)." in first
    assert "sqrt(9.0) gives nan, not 3.0" in first
    assert ("subnormals" in first, "subnormals" in second) == (False, True)
    assert wb.load(tmp_path / "sweeps/01-sqrt-float16.csv").summary.max_finite_ulp[0] == 128


def test_a_sample_gives_only_a_lower_bound(tmp_path):
    assert "error is at least" in words_of(write_report(tmp_path, "exp", dtype="f32", samples=99))


def test_a_backend_that_fails_costs_only_its_own_rows(tmp_path):
    options = {"backend": ["numpy", "webgpu"], "dtype": "f16", "samples": 99}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("workbench.backends.webgpu.device.adapters", tuple)
        page = write_report(tmp_path, "exp", **options)
    assert wb.load(tmp_path / "summary.csv").backend.tolist() == ["numpy"]
    assert "exp in f16 on webgpu: There is no WebGPU adapter" in words_of(page)


def test_fixtures_are_checked_and_names_stay_text(tmp_path):
    name = "=1+1<b>"
    (tmp_path / "test.json").write_text(
        re.sub(
            r'"name": "\w*',
            f'"name": "{name}',
            (FIXTURES / "tan/test.json").read_text(encoding="utf-8"),
        ),
        encoding="utf-8",
    )
    (tmp_path / "broken.json").write_text("{", encoding="utf-8")
    page = write_report(tmp_path / "out", *tmp_path.glob("*.json"), backend="numpy")
    assert name in words_of(page)
    assert name not in page.read_text(encoding="utf-8")
    assert "1 fail" in words_of(page)
    assert pd.read_csv(tmp_path / "out/checks.csv").case.dropna().str.startswith("'=").all()
    assert name in words_of(write_report(tmp_path / "again", tmp_path / "out/checks.csv"))


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine", encoding="utf-8")
    words = [
        "report",
        "--op",
        "exp",
        "--dtype",
        "f16",
        "--backend",
        "numpy",
        "--out",
        str(tmp_path),
    ]
    assert main(words) == 2
    assert (tmp_path / "index.html").read_text(encoding="utf-8") == "mine"
    assert main([*words, "--overwrite"]) == 0
    assert main([*words, "--overwrite", str(tmp_path / "sweeps/01-exp-float16.csv")]) == 2
    assert "being read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["tann"], "did you mean tan"),
        (["lost.csv"], "no file"),
        (["reduce_sum"], "elementwise"),
        (["tan", "--dtype", "int8"], "no meaning for int8"),
        (["tan", "--samples", "0"], "samples"),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(words, cause, tmp_path, capsys):
    assert main(["report", *words, "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_sweeps_checks_and_tunings_display_their_findings():
    shown = wb.sweep("exp", dtype="f16", backend="numpy+ftz")._repr_html_()
    assert all(each in shown for each in ("all 65,536", "flushed_output", "<svg"))
    checked = wb.check(FIXTURES / "tan")
    assert f"<b>{len(checked)} pass</b>" in DisplayFormatter().format(checked)[0]["text/html"]
    assert type(checked) is pd.DataFrame
    assert "digest" in checked[["case", "digest"]]._repr_html_()
    del checked["outcome"]
    assert "<b>" not in checked._repr_html_()
    assert "rows, " in wb.tune(FIXTURES / "tan")._repr_html_()


def test_a_broken_contract_is_a_finding(tmp_path):
    def spoilt(x):
        return np.where(x == 2, 3, np.abs(x)).astype(x.dtype)

    page = write_report(tmp_path, "abs", dtype="f16", backend=["numpy", spoilt], contract="wgsl")
    assert "No result measured is outside the contract wgsl." in words_of(page)
    assert "The contract wgsl is broken in abs: abs(2.0) gives 3.0, not 2.0." in words_of(page)


def test_a_range_is_in_the_findings_the_figures_and_the_files(tmp_path):
    pole = wb.sweep("tan", over=(1.5, 1.6), samples=999)
    box = wb.sweep("pow", dtype="f16", over=[None, (-2, 0.5)], samples=999, bins=4)
    page = write_report(tmp_path, pole, box, wb.sweep("tan", samples=999))
    findings, sections = words_of(page).split("Each op")
    assert "Only part of the format was measured for tan (with x from 1.5 to 1.6)." in findings
    assert "pow (with y from -2.0 to 0.5)" in findings
    assert "of 2 sweeps are within" in findings
    assert "tan in float32, with x from 1.5 to 1.6" in sections
    ranges = ["x from 1.5 to 1.6", "y from -2.0 to 0.5", "every bit pattern"]
    assert pd.read_csv(tmp_path / "summary.csv").over.tolist() == ranges
    assert pd.read_csv(tmp_path / "sweeps/01-tan-float32.csv", dtype=str).over[0] == ranges[0]
    assert ranges[0] in wb.plot.error_map(pole).layout.title.subtitle.text
    for given in [pole, box], wb.load(tmp_path / "summary.csv"):
        assert wb.plot.overview(given).layout.yaxis.ticktext[0] == f"tan<br><sup>{ranges[0]}</sup>"
    again = write_report(tmp_path / "again", tmp_path / "sweeps/01-tan-float32.csv")
    assert ranges[0] in words_of(again)


def test_attributes_and_the_output_format_are_named(tmp_path):
    leaky = wb.sweep("leaky_relu", dtype="f16", alpha=0.25)
    words = words_of(write_report(tmp_path, leaky, wb.sweep("cast", out_dtype="f16", samples=99)))
    assert ", alpha=0.25)." in words
    assert "leaky_relu in float16, alpha=0.25" in words
    assert "numpy in float32 to float16" in words


def power(is_spoilt):
    """pow, which answers NaN where `is_spoilt` says so of y's being a quiet NaN."""

    def kernel(x, y):
        is_quiet = y.view(f"u{y.itemsize}") >> (np.finfo(y.dtype).nmant - 1) & 1 == 1
        with np.errstate(all="ignore"):
            result = wb.reference("pow", x, y)
            return np.where(np.isnan(y) & (x == 1) & is_spoilt(is_quiet), np.nan, result)

    return kernel


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_signalling_nan_is_named_and_not_called_a_fault(dtype, tmp_path):
    options = {"dtype": dtype, "samples": 999}
    page = write_report(tmp_path, "pow", backend=power(np.logical_not), **options)
    again = write_report(tmp_path / "again", tmp_path / f"sweeps/01-pow-{dtype}.csv")
    for words in map(words_of, (page, again)):
        assert "pow(1.0, signalling NaN) gives nan, not 1.0. IEEE 754 allows that." in words
        assert "wrongly" not in words
    words = words_of(write_report(tmp_path / "all", "pow", backend=power(np.ones_like), **options))
    assert "wrongly given or missed in pow: pow(1.0, " in words
    assert "IEEE 754 allows" not in words


def test_a_signalling_nan_does_not_count_against_an_accurate_op(tmp_path):
    run = wb.sweep("pow", dtype="f16", backend=power(np.logical_not), samples=999, bins=4)
    words = words_of(write_report(tmp_path, run, run))
    assert "2 of 2 sweeps are within 1 ULP at every input tried, signalling NaNs apart." in words


def test_a_nan_whose_kind_a_sweep_has_lost_is_not_passed_off_as_quiet(tmp_path):
    run = wb.sweep("pow", backend=power(np.logical_not), samples=999, bins=4)
    assert "signalling NaN) gives nan" in words_of(write_report(tmp_path, run))


def names_in(folder):
    return {each.relative_to(folder).as_posix() for each in folder.rglob("*")}


SMALL = {"backend": "numpy", "dtype": "f16", "samples": 99, "overwrite": True}


def test_overwriting_leaves_nothing_of_the_old_report(tmp_path):
    write_report(tmp_path, "exp", "log", FIXTURES / "tan", **SMALL)
    write_report(tmp_path, "log", **SMALL)
    assert names_in(tmp_path) == {
        "index.html",
        "summary.csv",
        "sweeps",
        "sweeps/01-log-float16.csv",
    }
    write_report(tmp_path, FIXTURES / "tan", **SMALL)
    assert names_in(tmp_path) == {"index.html", "checks.csv"}


@pytest.mark.parametrize("has_digests", [True, False])
def test_overwriting_removes_no_file_that_the_user_made_changed_or_named(has_digests, tmp_path):
    page = write_report(tmp_path, "exp", "log", "sin", "cos", **SMALL)
    if not has_digests:  # as the first release wrote it
        page.write_bytes(re.sub(rb' data-sha256="\w+"', b"", page.read_bytes()))
    stale, edited, read, _ = sorted((tmp_path / "sweeps").iterdir())
    edited.write_bytes(edited.read_bytes() + b"my note")
    os.utime(edited, (page.stat().st_mtime + 5,) * 2)
    alike = [tmp_path / "checks.csv", tmp_path / "sweeps/09-exp-float16.csv"]
    for each in alike:
        each.write_bytes(stale.read_bytes())
    mine = {each: each.read_bytes() for each in (edited, read, *alike)}
    write_report(tmp_path, read, overwrite=True)
    assert {each: each.read_bytes() for each in mine} == mine
    new = {tmp_path / "summary.csv", tmp_path / "sweeps/01-sin-float16.csv"}
    assert set(tmp_path.rglob("*.csv")) == {*mine, *new}


def test_a_report_that_fails_removes_nothing(tmp_path):
    write_report(tmp_path, "exp", "log", **SMALL)
    before = names_in(tmp_path)
    with pytest.raises(wb.BadInput):
        write_report(tmp_path, "tann", **SMALL)
    assert names_in(tmp_path) == before
