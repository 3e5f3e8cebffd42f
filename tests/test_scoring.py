import csv

import numpy as np
import oracle
import pytest
from values import every_value, mixed_inputs, random_bits

import workbench as wb

INF, NAN, TINY = np.inf, np.nan, 2.0**-149


def test_scoring_traps(shared):
    with (shared / "vectors" / "scoring-traps.csv").open(encoding="utf-8") as file:
        traps = list(csv.DictReader(file))
    assert traps
    for trap in traps:
        inputs = [trap[name] for name in "xy" if trap[name]]
        row = wb.score(trap["op"], *inputs, result=trap["result"], dtype=trap["dtype"]).iloc[0]
        oracle.assert_identical(row.reference, float(trap["reference"]))
        assert row.ulp_error == pytest.approx(float(trap["ulp_error"]), rel=1e-6, abs=1e-6), trap
        assert (row.ulp_distance, row.status) == (float(trap["ulp_distance"]), trap["status"]), trap


@pytest.mark.parametrize(
    ("op", "inputs", "result", "status", "ulp_error"),
    [
        ("sqrt", [4], 2, "correct", 0),
        ("sqrt", [-4], -NAN, "correct", 0),
        ("exp", [100], INF, "correct", 0),
        ("neg", [0.0], 0.0, "zero_sign", 0),
        ("abs", [3 * TINY], 0, "flushed_input", -3),
        ("log", [TINY], -INF, "flushed_input", INF),
        ("div", [TINY, TINY], NAN, "flushed_input", INF),
        ("add", [TINY, 4 * TINY], TINY, "flushed_input", -4),
        ("mul", [2.0**-70, 2.0**-70], 0, "flushed_output", -512),
        ("sqrt", [4], NAN, "spurious_nan", INF),
        ("exp", [100], NAN, "spurious_nan", INF),
        ("sqrt", [-4], INF, "missed_nan", INF),
        ("sqrt", [4], INF, "spurious_inf", INF),
        ("exp", [100], -INF, "spurious_inf", INF),
        ("exp", [100], 3e38, "missed_inf", INF),
        ("sqrt", [4], 2 - 2.0**-23, "inexact", -0.5),
        ("tanh", [1000], 1 - 2.0**-24, "inexact", -1),  # the exact value is still below 1
        ("exp", [-1e-30], 1 + 2.0**-23, "inexact", 2),
    ],
)
def test_statuses(op, inputs, result, status, ulp_error):
    row = wb.score(op, *inputs, result=result, dtype="float32").iloc[0]
    assert (row.status, row.ulp_error) == (status, pytest.approx(ulp_error, abs=1e-6))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fnuz"])
def test_distance_counts_the_values_between(dtype):
    with np.errstate(invalid="ignore"):
        values = every_value(dtype).astype(np.float64)
    ladder = np.unique(values[np.isfinite(values)])
    start, end = np.random.default_rng(0).integers(len(ladder), size=(2, 2000))
    table = wb.score("neg", -ladder[start], result=ladder[end], dtype=dtype)
    np.testing.assert_array_equal(table.ulp_distance, abs(start - end))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_errors_of_arbitrary_results_agree_with_mpfr(dtype):
    (x,) = mixed_inputs(dtype, 1, 100)
    table = wb.score("asinh", x, result=random_bits(dtype, len(x), seed=5))
    assert not table[["ulp_error", "ulp_distance", "abs_error", "rel_error"]].isna().any(axis=None)
    for row in table[np.isfinite(table.reference) & np.isfinite(table.result)].itertuples():
        exact = oracle.exact("asinh", row.x)
        assert row.ulp_error == pytest.approx(oracle.ulp_error(row.result, exact, dtype), rel=1e-6)
        assert row.abs_error == pytest.approx(float(abs(row.result - exact)), rel=1e-6)
        relative = float(abs((row.result - exact) / exact)) if exact else INF
        assert row.rel_error == pytest.approx(relative, rel=1e-6)


def test_integer_errors_do_not_wrap():
    row = wb.score("neg", 2**63 - 1, result=2**63 - 1, dtype="int64").iloc[0]
    assert (row.reference, row.ulp_error, row.status) == (1 - 2**63, 2.0**64, "inexact")


def test_a_narrower_result_is_not_scored_in_the_inputs_format():
    with pytest.raises(wb.BadInput, match='Pass dtype="float32"'):
        wb.score("exp", [1.0], result=np.exp(np.float32([1])))
