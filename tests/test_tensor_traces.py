import math
from fractions import Fraction

import numpy as np
import pytest

import workbench as wb
from workbench.plots.steps import trace_steps


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def diagnosis(steps, element=0):
    row = steps[steps.element == element].iloc[0]
    return row.cause, row.cause_step


CALLS = [
    ("softmax", [(3, 9)], {"axis": 0}),
    ("log_softmax", [(2, 9)], {}),
    ("logsumexp", [(3, 9)], {"axis": 1}),
    ("layer_norm", [(3, 8), (8,), (8,)], {}),
    ("instance_norm", [(2, 3, 4)], {}),
    ("gemm", [(9, 4), (9, 5), (5,)], {"trans_a": True, "alpha": 0.3}),
    ("matmul", [(2, 3, 70), (70, 2)], {}),
    ("vecdot", [(7,), (7,)], {}),
    ("cumsum", [(5, 3)], {"axis": 0, "reverse": True, "exclusive": True}),
    ("prod", [(3, 4)], {"axis": 1}),
    ("amax", [(3, 4)], {"axis": 0}),
    ("sum", [(2, 0)], {"axis": 1}),
]


@pytest.mark.parametrize(("op", "shapes", "attrs"), CALLS, ids=[each[0] for each in CALLS])
@pytest.mark.parametrize(
    "options",
    [{"dtype": "float32"}, {"dtype": "float16", "accumulate": "float32", "order": "blocked:3"}],
)
def test_a_trace_ends_at_the_measured_result_and_exact_value(backend, op, shapes, attrs, options):
    inputs = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    steps = wb.trace(op, *inputs, backend=backend, attrs=attrs, **options)
    table = wb.measure(op, *inputs, backend=backend, attrs=attrs, **options)
    last = steps.groupby("element").tail(1)
    np.testing.assert_array_equal(last.result, table.result)
    np.testing.assert_allclose(last.total_ulp, table.ulp_error, atol=2e-3)
    np.testing.assert_allclose(last.exact, table.exact, rtol=1e-9)
    assert (steps.formula_ulp == 0).all()
    if backend == "numpy":
        np.testing.assert_array_equal(last.value.astype(options["dtype"]), table.result)


def test_each_row_holds_the_element_that_it_names():
    x = normal(3, 20).astype(np.float16)
    steps = wb.trace("sum", x, axis=1, kernel=wb.formula(lambda xp, x: xp.sum(x * x)))
    assert steps.step[:3].tolist() == ["x", "v1 = x * x", "v2 = sum(v1)"]
    exact = x.astype(float) ** 2
    worst = (abs(x * x - exact) / exact).argmax(axis=1)
    squares, sums = steps[1::3], steps[2::3]
    assert squares.position.tolist() == [f"[{row}, {at}]" for row, at in enumerate(worst)]
    assert squares.exact.tolist() == exact[range(3), worst].tolist()
    assert sums.exact.tolist() == [float(sum(map(Fraction, row))) for row in exact]
    own = (sums.value - (x * x).sum(axis=1, dtype=float)) / np.spacing(sums.value.astype("f2"))
    np.testing.assert_allclose(sums.own_ulp, own, atol=1e-3)


def test_a_scan_draws_only_on_what_came_before():
    steps = wb.trace("cumsum", [1, 1, 1.1, 1], dtype="float32", compute="float16", exclusive=True)
    assert steps[steps.step == "x"].position.tolist() == ["", "[0]", "[0]", "[2]"]
    assert steps.cause.tolist()[::3] == ["none"] * 3 + ["input_rounding"]


ONES = [1.0] * 4096
SERIAL = {"dtype": "float16", "order": "serial"}


@pytest.mark.parametrize(
    ("op", "inputs", "options", "due"),
    [
        ("sum", [ONES], SERIAL, ("stalled", "v1 = sum(x)")),
        ("sum", [ONES], {"dtype": "float16"}, ("none", "")),
        ("sum", [ONES], SERIAL | {"accumulate": "float32"}, ("none", "")),
        ("sum", [[0.1] * 1000], SERIAL, ("accumulation", "v1 = sum(x)")),
        ("sum", [[6e4, 6e4, -6e4]], SERIAL, ("overflow", "v1 = sum(x)")),
        ("sum", [[6e4, 6e4, -6e4, -6e4]], {"dtype": "f16"}, ("overflow", "v1 = sum(x)")),
        ("sum", [[1000, 0.3, -1000]], SERIAL, ("cancellation", "v1 = sum(x)")),
        ("vecdot", [[1.1, -1.2], [1.1, 1]], SERIAL, ("cancellation", "v1 = x @ y.mT")),
        ("matmul", [[[300, 300]], [[300], [-300]]], SERIAL, ("overflow", "v1 = x @ y")),
        ("vecdot", [[1e-4] * 9999] * 2, {"dtype": "f16"}, ("underflow", "v1 = x @ y.mT")),
        (
            "vecdot",
            [[5e-3] * 64] * 2,
            {"dtype": "f16", "backend": "numpy+ftz"},
            ("flush", "v1 = x @ y.mT"),
        ),
        ("prod", [[1e-4, 1e-3, 1e4, 1e3]], SERIAL, ("underflow", "v1 = prod(x)")),
        ("mean", [[2.0**-10] * 70000], {"dtype": "f16"}, ("overflow", "count(70000)")),
        ("norm", [[300, 1]], SERIAL, ("overflow", "v1 = x * x")),
        ("layer_norm", [[1000, 1000.5, 1002]], SERIAL, ("cancellation", "v3 = x - v2")),
        ("log_softmax", [[0, -12]], SERIAL, ("cancellation", "v5 = log(v4)")),
        # The last term underflows, which is not why the sum is wrong.
        ("softmax", [[*ONES, -30]], SERIAL, ("stalled", "v4 = sum(v3)")),
    ],
)
def test_causes(op, inputs, options, due):
    assert diagnosis(wb.trace(op, *inputs, **options)) == due


def test_a_fault_is_blamed_only_for_the_outputs_that_it_reaches(backend):
    naive = wb.formula(lambda xp, x: xp.exp(x) / xp.sum(xp.exp(x), axis=-1, keepdims=True))
    steps = wb.trace("softmax", [[0, 0], [80, 90]], dtype="float32", kernel=naive, backend=backend)
    assert diagnosis(steps, 0) == ("none", "")
    assert diagnosis(steps, 2) == ("overflow", "v1 = exp(x)")
    assert steps.query("element == 2 and step == cause_step").position.tolist() == ["[1, 1]"]


def test_a_registered_definition_is_traced_with_its_views():
    wb.register_op("rises", definition=lambda xp, x: xp.sqrt(x)[1:] - xp.sqrt(x)[:-1])
    steps = wb.trace("rises", [1, 4, 1000, 1001], dtype="float16")
    assert steps.step[:3].tolist() == ["x", "v1 = sqrt(x)", "v2 = v1[1:] - v1[:-1]"]
    assert steps.cause[::3].tolist() == ["none", "none", "cancellation"]
    assert steps.exact.iloc[-1] == pytest.approx(1 / (math.sqrt(1001) + math.sqrt(1000)), rel=1e-15)


def test_the_rounding_of_an_input_is_the_cause_where_it_explains_the_error():
    steps = wb.trace("sin", [100.03, 100], dtype="float32", compute="float16")
    x, row = float(np.float32(100.03)), steps.iloc[0]
    assert row.input_ulp == pytest.approx((math.sin(100) - math.sin(x)) * 2**25, rel=1e-6)
    assert diagnosis(steps) == ("input_rounding", "x")
    assert diagnosis(steps, 1) == ("rounding", "")
    assert steps.input_ulp.iloc[-1] == 0


def test_a_rounded_input_is_not_blamed_for_a_larger_fault():
    steps = wb.trace("sum", [1.0001] * 4096, dtype="float32", compute="float16", order="serial")
    assert diagnosis(steps) == ("stalled", "v1 = sum(x)")
    assert steps.input_ulp[0] < 0


@pytest.mark.parametrize("precision", ["tf32", "tf32_truncated", "bfloat16"])
def test_input_precision_names_the_input_that_it_harmed(precision):
    a, b = np.ones((2, 16), np.float32), abs(normal(16, 2)).astype(np.float32)
    a[0, 0] += 2.0**-20
    steps = wb.trace("matmul", a, b, input_precision=precision)
    assert set(zip(steps.cause, steps.cause_step, strict=True)) == {("input_rounding", "y")}
    assert set(steps.event) == {""}


@pytest.mark.parametrize(("op", "x"), [("atanh", 0.99999), ("acos", 1.00001), ("log", 1.0001)])
def test_rounding_an_input_onto_an_edge_is_the_cause(op, x):
    assert diagnosis(wb.trace(op, x, dtype="float32", compute="float16")) == ("input_rounding", "x")


def test_an_exact_value_that_nothing_settles_is_not_guessed():
    kernel = wb.formula(lambda xp, x: xp.floor(xp.log(xp.exp(x))) + 0.5)
    steps = wb.trace("identity", 3, dtype="float32", kernel=kernel)
    assert steps.exact.isna().tolist() == [False, False, False, True, True]
    assert diagnosis(steps) == ("unknown", "")


def test_a_large_trace_is_refused_before_any_work():
    with pytest.raises(wb.Unsupported, match=r"values in its steps, and the limit is 2\^22"):
        wb.trace("softmax", np.zeros((1024, 1024), np.float32))
    with pytest.raises(wb.Unsupported, match=r"terms in its totals, and the limit is 2\^26"):
        wb.trace("matmul", *[np.zeros((512, 512), np.float32)] * 2)


def test_a_tensor_trace_saves_and_may_be_empty(tmp_path):
    steps = wb.trace("layer_norm", normal(2, 3), dtype="float16")
    wb.save(steps, tmp_path / "steps.csv")
    assert wb.load(tmp_path / "steps.csv").equals(steps)
    assert wb.trace("softmax", np.zeros((0, 3), np.float32)).empty


def test_the_figure_says_which_elements_it_shows():
    figure = trace_steps(wb.trace("norm", [[1, 2], [3, 300]], axis=1, dtype="float16"))
    assert "element 1" in figure.layout.title.text
    assert "[1, 1]" in figure.layout.yaxis.ticktext[1]
