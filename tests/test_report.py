import html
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
    text = re.sub(r"<(script|style).*?</\1>", "", page.read_text(), flags=re.S)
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
        re.sub(r'"name": "\w*', f'"name": "{name}', (FIXTURES / "tan/test.json").read_text())
    )
    (tmp_path / "broken.json").write_text("{")
    page = write_report(tmp_path / "out", *tmp_path.glob("*.json"), backend="numpy")
    assert name in words_of(page)
    assert name not in page.read_text()
    assert "1 fail" in words_of(page)
    assert pd.read_csv(tmp_path / "out/checks.csv").case.dropna().str.startswith("'=").all()
    assert name in words_of(write_report(tmp_path / "again", tmp_path / "out/checks.csv"))


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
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
    assert (tmp_path / "index.html").read_text() == "mine"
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
