"""Contracts as measure, sweep, check and tune show them."""

import numpy as np
import pytest
from fixture_files import case, kernel_file
from values import every_value

import workbench as wb


def test_each_result_gets_a_verdict():
    table = wb.score("sin", [1, 1, 9], result=[0.8415, 0.85, 7], dtype="f32", contract="wgsl")
    assert table.verdict.tolist() == ["within", "outside", "unbounded"]
    assert table.hi[0] == pytest.approx(np.sin(1) + 2**-11, abs=1e-7)


def test_each_kernel_has_its_own_bound():
    naive = wb.formula(lambda xp, x: xp.log(1 + xp.exp(x)))
    table = wb.measure("softplus", 20, dtype="f16", kernel=[naive, "formula"], contract="wgsl")
    assert table.verdict.tolist() == ["unbounded", "within"]


def test_a_sweep_counts_verdicts_and_keeps_a_witness(tmp_path):
    def skewed(x):
        return np.where(x == 0.75, 0.69, np.sin(x.astype(float)))

    run = wb.sweep("sin", dtype="float16", backend=skewed, contract="wgsl")
    table = wb.measure("sin", every_value("float16"), dtype="f16", backend=skewed, contract="wgsl")
    counts = table.verdict.value_counts().to_dict()
    assert {name: run.summary[name][0] for name in counts} == counts
    assert run.points.x[run.points.verdict == "outside"].tolist() == [0.75]
    wb.save(run, tmp_path / "run.csv")
    assert wb.load(tmp_path / "run.csv").points.verdict.equals(run.points.verdict)


@pytest.fixture
def sines(tmp_path):
    cases = {"wide": ([0.5, 1], 1e-3), "tight": ([0.5, 3.001], 1e-6)}
    cases |= {"far": ([1, 100], 1e-3), "tiny": ([1e-40], 0)}
    made = (case(x, name, tolerance=tolerance) for name, (x, tolerance) in cases.items())
    return kernel_file(tmp_path, "sin", *made)


def test_check_keeps_three_verdicts_apart(sines):
    checked = wb.check(sines, backend=["exact", "exact+ftz"]).set_index(["backend", "case"])
    assert checked.guaranteed["exact"].tolist() == ["yes", "no", "no", "no"]
    assert checked.unbounded["exact"].tolist() == [0, 0, 1, 0]
    flushed = checked.loc["exact+ftz", "tiny"]
    assert (flushed.outcome, flushed.verdict) == ("fail", "within")
    assert set(wb.check(sines, backend=np.cos).verdict) == {"outside"}


def test_tune_proposes_the_portable_tolerance_or_says_why_not(sines):
    assert not wb.tune(sines, backend="exact").changes.any()
    tuned = wb.tune(sines, backend="exact", contract="wgsl", write=True).set_index("case")
    assert tuned.verdict[["tight", "far", "tiny"]].tolist() == ["too tight", *["not portable"] * 2]
    assert (tuned.unbounded["far"], tuned.index[tuned.written].tolist()) == ("sin(100)", ["tight"])
    assert wb.check(sines).guaranteed.tolist() == ["yes", "yes", "no", "no"]
    assert not wb.tune(sines, backend="exact", contract="wgsl").changes.any()


def test_wgsl_guarantees_none_of_the_sample_tan_cases(shared):
    checked = wb.check(shared / "samples" / "ai.onnx.Tan").query("elements > 0")
    assert checked.guaranteed.tolist() == ["no"] * 16
