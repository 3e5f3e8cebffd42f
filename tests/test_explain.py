"""Causes, sentences, tolerances, the assertions and the command."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from test_budgets import F16, F32, normal, serial

import workbench as wb
from workbench.budgets import parts
from workbench.budgets.samples import faulty_sample
from workbench.cli import main
from workbench.testing import assert_close, assert_ulp

A, B, X = normal(24, 100), normal(100, 20), normal(16, 64)


def tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32)


def rms(x, count=64, epsilon=1e-5):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / count + F32(epsilon))


def spoilt(*place):
    result = A @ B
    result[place] += normal(24, 20)[place]
    return result


BUGS = [
    ("narrow_inputs", "matmul", [A, B], tf32(A) @ tf32(B)),
    ("narrow_total", "sum", [A[0]], serial(A[0].astype(F16)).astype(F32)),
    ("narrow_steps", "exp", [X], np.exp(X).astype(F16).astype(F32)),
    ("overflow", "tanh", [F32([1000, 1])], F32([np.nan, np.tanh(1)])),
    ("flush", "log", [F32([1e-38, 2])], F32([-np.inf, np.log(2)])),
    ("look_alike", "layer_norm", [X], rms(X)),
    ("lost_term", "matmul", [A, B], A[:, :96] @ B[:96]),
    ("lost_term", "matmul", [A, B], np.delete(A, 37, 1) @ np.delete(B, 37, 0)),
    ("doubled_term", "matmul", [A, B], A @ B + A[:, :1] @ B[:1]),
    ("n_minus_1", "rms_norm", [X], rms(X, count=63)),
    ("wrong_epsilon", "rms_norm", [X / 50], rms(X / 50, epsilon=3e-6)),
    ("wrong_scale", "matmul", [A, B], A @ B * F32(1.001)),
    ("edge", "matmul", [A, B], spoilt(slice(None), slice(16, None))),
    ("tile", "matmul", [A, B], spoilt(slice(8, 16), slice(8, 16))),
    ("row", "matmul", [A, B], spoilt(5)),
    (None, "matmul", [A, B], A @ B + normal(24, 20) / 100),
]


@pytest.mark.parametrize(("cause", "op", "inputs", "result"), BUGS, ids=[str(x[0]) for x in BUGS])
def test_a_planted_bug_is_named(cause, op, inputs, result):
    found = wb.explain(op, *inputs, result=result)
    assert (found.verdict, found.cause) == ("fault", cause)
    assert ("None of the usual causes" in str(found)) == (cause is None)


TALL, ROWS, HEADS = normal(4096, 100), normal(2048, 64), normal(3, 16, 128, 32)
LARGE_BUGS = {
    "narrow_inputs": ("matmul", [TALL, B], lambda: tf32(TALL) @ tf32(B)),
    "lost_term": ("matmul", [TALL, B], lambda: np.delete(TALL, 37, 1) @ np.delete(B, 37, 0)),
    "narrow_steps": ("exp", [ROWS], lambda: np.exp(ROWS).astype(F16).astype(F32)),
    "wrong_epsilon": ("rms_norm", [ROWS / 50], lambda: rms(ROWS / 50, epsilon=3e-6)),
    "look_alike": ("softmax", [ROWS], lambda: wb.reference("softmax", ROWS, axis=0)),
    "wrong_scale": ("attention", HEADS, lambda: wb.reference("attention", *HEADS, scale=0.2)),
    None: ("matmul", [TALL, B], lambda: TALL @ B + normal(4096, 20) / 100),
}


@pytest.mark.parametrize("cause", LARGE_BUGS)
def test_trying_suspects_on_a_part_first_changes_no_word(cause, monkeypatch):
    op, inputs, kernel = LARGE_BUGS[cause]
    found = wb.explain(op, *inputs, result=(result := kernel()))
    judge = found.trial.judge
    assert faulty_sample(judge, judge.judge(found.trial.result).comparison).rows.size <= 2**14
    assert found.cause == cause
    monkeypatch.setattr("workbench.budgets.causes.faulty_sample", lambda *_: None)
    assert str(wb.explain(op, *inputs, result=result)) == str(found)


def test_a_part_whose_outputs_are_all_equal_clears_no_suspect():
    x = np.repeat(np.random.default_rng(4).uniform(0.1, 1, (8, 1)) / 50, 2**14, 1).astype(F16)
    result = rms(x.astype(F32), 2**14, epsilon=1e-6).astype(F16)
    assert wb.explain("rms_norm", x, result=result).cause == "wrong_epsilon"


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "is_cut"),
    [
        ("attention", [(6, 40, 8)] * 3, {"causal": True}, True),
        ("layer_norm", [(96, 128), (128,), (128,)], {}, True),
        ("gelu", [(9000,)], {}, True),
        ("conv", [(4, 3, 12, 12), (5, 3, 3, 3)], {}, True),
        ("matmul", [(200, 40), (40, 60)], {}, False),
        ("softmax", [(96, 128)], {"axis": 0}, False),
    ],
)
@pytest.mark.parametrize("dtype", [F16, F32])
def test_a_budget_found_in_parts_is_the_whole_s(op, shapes, attrs, is_cut, dtype, monkeypatch):
    inputs = [normal(*each).astype(dtype) for each in shapes]
    whole = wb.explain(op, *inputs, backend="numpy", **attrs).trial.judge.budget()
    monkeypatch.setattr(parts, "LARGEST_STEP", 2**11)
    judge = wb.explain(op, *inputs, backend="numpy", **attrs).trial.judge
    assert (len(parts._parts(judge.form, judge.assumed)) > 1) == is_cut
    np.testing.assert_allclose((found := judge.budget()).inner, whole.inner, rtol=0.1)
    assert (found.groups, found.pooled) == pytest.approx((whole.groups, whole.pooled), rel=0.25)


def test_causes_that_the_inputs_cannot_tell_apart_are_listed_and_not_named():
    x = np.ones(2048, F32)  # a mean over one too few, or one more term
    found = wb.explain("rms_norm", x, result=rms(x, count=2047))
    assert (found.verdict, found.cause) == ("fault", None)
    assert "cannot tell the causes apart" in str(found)


def test_a_fault_that_narrow_steps_could_hide_is_found_by_its_pattern():
    x = normal(16, 1024, dtype=F16)
    found = wb.explain("rms_norm", x, result=rms(x.astype(F32), count=1023).astype(F16))
    assert (found.verdict, found.cause) == ("fault", "n_minus_1")
    root = np.sqrt((x.astype(F32) ** 2).mean(-1, keepdims=True) + F32(1e-5))
    assert_close("rms_norm", x, result=x / root.astype(F16))


def test_one_output_is_no_evidence_for_a_fitted_scale():
    assert wb.explain("exp", F32(1), result=F32(8.5)).cause is None


def test_narrow_totals_are_found_in_a_norm_and_a_stored_total_is_not():
    x = normal(16, 250, dtype=F16).astype(F32)
    totals = {"fault": serial((x * x).astype(F16)), "rounding": (x * x).sum(-1).astype(F16)}
    for verdict, total in totals.items():
        result = x / np.sqrt(total.astype(F32)[:, None] / 250 + F32(1e-5))
        assert wb.explain("rms_norm", x.astype(F16), result=result.astype(F16)).verdict == verdict


def test_a_rounding_that_one_row_shares_is_no_evidence_for_a_lost_term():
    x = normal(8, 2048, dtype=F16).astype(F32)
    total = np.exp(x).sum(-1, keepdims=True)
    total[0] -= np.exp(x[0, -1])  # under a ULP of float16
    assert_close("softmax", x.astype(F16), result=(np.exp(x) / total).astype(F16))


def test_a_factor_for_each_row_is_not_taken_for_some_lost_term():
    x = normal(4, 2048, dtype=F16).astype(F32)
    weights = np.exp(x)
    result = weights / weights.sum(-1, keepdims=True) * F32([[1.008], [1.001], [1.002], [1.0005]])
    found = wb.explain("softmax", x.astype(F16), result=result.astype(F16))
    assert (found.verdict, found.cause != "lost_term") == ("fault", True)


def test_stored_steps_are_not_taken_for_a_narrow_total_that_one_term_fills():
    def stored(values):
        return values.astype(ml_dtypes.bfloat16).astype(F32)

    x = stored(np.exp(normal(8, 256)))
    x[:, 0] = 60
    shifted = stored(x - 60)
    result = shifted - stored(np.log(stored(stored(np.exp(shifted)).sum(-1, keepdims=True))))
    assert_close("log_softmax", x, dtype="bfloat16", result=stored(result))


def test_an_overflow_in_one_row_is_not_taken_for_a_narrow_total():
    x = np.random.default_rng(0).normal(size=(8, 512)).astype(F16)
    x[3, 7] = 300
    with np.errstate(over="ignore"):
        result = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-5)
    assert "a square overflows float16" in str(wb.explain("rms_norm", x, result=result))


def test_a_suspect_that_cannot_be_planted_does_not_fit():
    assert wb.explain("left_shift", [12, 5], [1, 3], result=[24, 41]).cause is None
    labels = np.array([0, 9])
    found = wb.explain("nll_loss", X[:2, :3], labels, ignore_index=9, result=F32(77))
    assert (found.verdict, found.cause) == ("fault", None)


# Reports from the field


def test_fused_and_unfused_attention():
    q, k, v = F16([[3.1]]), F16([[7.3], [7.1]]), F16([[10], [-18.5]])
    verdicts = [
        wb.explain("attention", q, k, v, scale=1, result=F16([[seen]])).verdict
        for seen in (0.0150223, -0.0379639)
    ]
    assert verdicts == ["rounding", "undecided"]


@pytest.mark.parametrize("side", [16, pytest.param(128, marks=pytest.mark.slow)])
def test_a_flaky_convolution_is_tf32(side):
    x, w = normal(1, 16, side + 2, side + 2), normal(32, 16, 3, 3)

    def conv(x, w):
        return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, (3, 3), (2, 3)), w)

    found = wb.explain("conv", x, w, result=conv(tf32(x), tf32(w)))
    assert found.cause == "narrow_inputs"
    assert 'input_precision="tf32"' in str(found)
    assert np.allclose(conv(x, w), conv(x.astype(float), w.astype(float)), found.rtol, found.atol)
    assert found.atol < 2e-4
    assert_close("conv", x, w, result=conv(tf32(x), tf32(w)), input_precision="tf32")


def test_the_tolerance_of_a_float16_matmul_holds_on_fresh_data():
    def product(a, b):
        return (a.astype(F32) @ b.astype(F32)).astype(F16)

    a, b, c, d = (
        normal(*shape, dtype=F16, seed=n) for n, shape in enumerate([(96, 512), (512, 96)] * 2)
    )
    found = wb.explain("matmul", a, b, result=product(a, b))
    assert (found.verdict, found.atol < 1e-3, found.rtol < 3e-3) == ("rounding", True, True)
    due = c.astype(float) @ d.astype(float)
    assert np.allclose(product(c, d), due, found.rtol, found.atol)
    assert not np.allclose(product(c, d), due, 0, 0.01)


def test_rms_norm_squares_in_float16():
    found = wb.explain("rms_norm", F16([300, 1, -2, 3]), epsilon=1e-6, result=np.zeros(4, F16))
    assert found.cause == "overflow"
    assert "a square overflows float16" in str(found)


def test_rope_holds_its_positions_in_bfloat16():
    x, stored = np.array([[1, 0]], ml_dtypes.bfloat16), 15936
    result = np.array([[np.cos(stored), np.sin(stored)]], ml_dtypes.bfloat16)
    found = wb.explain("rope", x, np.array([15962]), result=result)
    assert found.cause == "narrow_inputs"
    assert "15962 is read as 15936" in str(found)


def test_an_mxfp8_scale_is_rounded_to_nearest():
    x = F32([[632, 100, -3]])
    found = wb.explain("cast", x, out_dtype="mxfp8:rceil", result=F32([[448, 96, -3]]))
    assert found.cause == "block_scale"


def test_q8_1_keeps_its_sums_in_float16():
    x, w = np.full(32, 2100.0), np.full(32, 0.125)
    found = wb.explain("dot", x, w, dtype=("q8_1", "q4_0"), result=-np.inf)
    assert found.cause == "overflow"


def test_a_conversion_toward_zero():
    x = F32([1.0007, 3.3007, 2.0015, -7.0039])
    result = F16([1, 3.298828125, 2, -7])
    assert wb.explain("cast", x, out_dtype="float16", result=result).cause == "rounding_mode"


# What comes back


def test_the_error_of_storing_the_inputs_is_kept_apart():
    x = np.array([10.003, 0.5])
    found = wb.explain("exp", x, dtype="float16", backend="exact")
    assert found.verdict == "rounding"
    assert found.table.storage_error.tolist() == pytest.approx([np.exp(10) - np.exp(10.003), 0])
    assert "not the kernel's doing" in str(found)
    assert "storage_error" not in wb.explain("exp", x.astype(F16), backend="exact").table


def test_a_fault_a_little_over_the_stated_sensitivity_is_found():
    text = str(wb.explain("matmul", A, B, result=A @ B))
    share = float(text.split("off by ")[1].split(". ")[0])
    result = (A.astype(float) @ B * (1 + 3 * share)).astype(F32)
    assert wb.explain("matmul", A, B, result=result).verdict == "fault"


def test_the_figure_shows_how_many_faults_there_are_and_where():
    found = wb.explain("matmul", A, B, result=spoilt(5))
    within, faults, _, cells = found.figure.data
    assert (within.name, faults.name) == ("within budget (460)", "fault (20)")
    assert (faults.y > faults.x).all()
    assert np.flatnonzero((cells.z > 0).any(1)).tolist() == [5]


def test_float16_totals_fail_until_they_are_declared():
    a, b = A.astype(F16), B.astype(F16)
    with pytest.raises(AssertionError, match=r'(?s)^layer 3\n.*pass accumulate="float16"'):
        assert_close("matmul", a, b, backend="numpy", msg="layer 3")
    assert_close("matmul", a, b, backend="numpy", accumulate="float16")


def test_assert_close_takes_kernels_and_functions():
    assert_close("silu", X, kernel=wb.formula(lambda xp, x: x * xp.sigmoid(x)))
    with pytest.raises(AssertionError, match="the op is quick_gelu"):
        assert_close("silu", X, backend=["numpy", lambda x: x / (1 + np.exp(F32(-1.702) * x))])


def test_assert_close_takes_torch_tensors(torch):
    a, b = (torch.tensor(x, dtype=torch.bfloat16, requires_grad=True) for x in (A, B))
    assert_close("matmul", a, b, result=a @ b)
    assert_close("matmul", a, b, backend=lambda a, b: a.mm(b))
    assert_close("matmul", a, b, backend="torch", accumulate="bfloat16")
    with pytest.raises(AssertionError, match="multiplied by"):
        assert_close("matmul", a, b, result=1.5 * (a @ b))


def test_assert_close_takes_jax_arrays(jax):
    x = jax.numpy.asarray(X)
    assert_close("softmax", x, result=jax.nn.softmax(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to judge"),
        ({"result": X, "backend": np.exp}, "not both"),
        ({"result": X[0]}, "has shape"),
        ({"result": X.astype(F16)}, "out_dtype"),
        ({"backend": ["numpy", "libm"]}, "one backend"),
        ({"result": X, "accumulate": "float16"}, "for reductions"),
    ],
)
def test_bad_requests_name_their_cause(options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.explain("exp", X, **options)


def test_nothing_is_not_a_pass():
    with pytest.raises(wb.BadInput, match="no outputs"):
        assert_close("exp", X[:0], result=X[:0])


def test_assert_ulp_takes_atol_and_msg():
    x, result = F32([1e-3, 1]), F32([1.001e-3, 1])
    assert_ulp("abs", x, result=result, atol=2e-6)
    with pytest.raises(AssertionError, match=r"^mine\n.*1 of 2 results"):
        assert_ulp("abs", x, result=result, atol=5e-7, msg="mine")
    with pytest.raises(AssertionError):
        assert_ulp("abs", x, result=F32([np.nan, 1]), atol=np.inf)


def test_assert_ulp_takes_a_sweep():
    run = wb.sweep("exp", dtype="float16", backend="exact+ftz", samples="all")
    assert_ulp(run, max_ulp=0.5, allow=["flushed_output", "flushed_input"])
    assert_ulp(run, max_ulp=0.5, atol=2**-14)
    with pytest.raises(AssertionError, match="flushed_output"):
        assert_ulp(run, max_ulp=0.5)


def test_the_command_prints_the_explanation_and_gates_on_it(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"a": A, "b": B, "good": A @ B, "bad": tf32(A) @ tf32(B)}.items():
        np.save(f"{name}.npy", values)
    words = ["explain", "matmul", "a.npy", "b.npy", "--result"]
    assert main([*words, "good.npy"]) == 0
    assert main([*words, "bad.npy", "--out", "table.parquet", "--figure", "figure.html"]) == 1
    assert "rounded to tf32" in capsys.readouterr().out
    assert wb.load("table.parquet").over_budget.sum() > 400
    assert "within budget" in (tmp_path / "figure.html").read_text(encoding="utf-8")
    assert main([*words, "bad.npy", "--input-precision", "tf32"]) == 0
    assert main([*words, "good.npy", "--figure", "a.npy"]) == 2
