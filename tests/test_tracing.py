import math

import numpy as np
import pytest

import workbench as wb
from workbench.ops import OPS
from workbench.plots.steps import trace_steps

FLOAT_OPS = [op for op in OPS if op.is_elementwise and not op.signature]


def traced(op, x, function, dtype="float32", **options):
    return wb.trace(op, x, dtype=dtype, kernel=wb.formula(function), **options)


def diagnosis(steps):
    return steps.cause[0], steps.cause_step[0]


def test_each_step_has_its_value_exact_value_and_own_error():
    steps = traced("expm1", [2.0**-12, 1], lambda xp, x: xp.exp(x) - 1, "float16")
    assert steps.element.tolist() == [0, 0, 0, 1, 1, 1]
    first = steps[steps.element == 0]
    assert first.step.tolist() == ["x", "v1 = exp(x)", "v2 = v1 - 1"]
    assert first.value.tolist() == [2.0**-12, 1, 0]
    small = math.expm1(2.0**-12)
    assert first.exact.tolist() == pytest.approx([2.0**-12, 1 + small, small], rel=1e-15)
    assert first.own_ulp.tolist() == pytest.approx([0, -small * 2**10, 0])
    assert first.ulp_error.iloc[-1] == pytest.approx(-small * 2**22)
    assert first.event.tolist() == ["", "", "cancellation"]
    assert diagnosis(steps) == ("cancellation", "v2 = v1 - 1")


def test_the_total_splits_into_formula_and_rounding():
    row = traced("sin", 0.5, lambda xp, x: x - x * x * x / 6).iloc[-1]
    series = 0.5 - 0.125 / 6
    assert row.formula_ulp == pytest.approx((series - math.sin(0.5)) * 2**25)
    assert row.rounding_ulp == pytest.approx((row.result - series) * 2**25, abs=1e-5)
    assert row.total_ulp == pytest.approx(row.formula_ulp + row.rounding_ulp)
    assert row.cause == "approximation"


@pytest.mark.parametrize("op", FLOAT_OPS, ids=lambda op: f"{op.name}{op.arity}")
def test_every_op_traces_to_its_measured_result_and_exact_value(op, backend):
    values = [0.75, -2.5, 3, 0, 1e30, -1e30, 1e-40, math.inf, math.nan]
    inputs = [np.roll(np.array(values, np.float32), n) for n in range(op.arity)]
    last = wb.trace(op.name, *inputs, backend=backend).groupby("element").tail(1)
    table = wb.measure(op.name, *inputs, backend=backend)
    np.testing.assert_array_equal(last.total_ulp, table.ulp_error)
    np.testing.assert_allclose(last.exact[:3], table.exact[:3], rtol=1e-6)


def test_a_harmless_event_is_marked_but_not_blamed():
    steps = traced("log1p", 1e-30, lambda xp, x: xp.log(1 + x * x + x))
    assert steps.event[1] == "underflow"
    assert diagnosis(steps) == ("cancellation", "v4 = log(v3)")


def test_a_branch_left_aside_is_not_blamed():
    steps = traced("expm1", -1e-6, lambda xp, x: xp.select(x > 0, xp.sqrt(x), xp.exp(x) - 1))
    assert steps.used.tolist() == [True, True, False, True, True, True]
    assert steps.cause[0] == "cancellation"


@pytest.mark.parametrize(
    ("op", "x", "function", "options", "due"),
    [
        ("abs", 3, lambda xp, x: x, {}, ("none", "")),
        ("abs", 1e30, lambda xp, x: xp.sqrt(x * x), {}, ("overflow", "v1 = x * x")),
        ("abs", 1e-22, lambda xp, x: xp.sqrt(x * x), {}, ("underflow", "v1 = x * x")),
        (
            "abs",
            1e-20,
            lambda xp, x: xp.sqrt(x * x),
            {"backend": "numpy+ftz"},
            ("flush", "v1 = x * x"),
        ),
        ("abs", 1e5, lambda xp, x: x, {"compute": "float16"}, ("overflow", "x")),
        ("abs", 30, lambda xp, x: x * x / x, {"dtype": "e4m3fn"}, ("overflow", "v1 = x * x")),
        ("exp2", 100, lambda xp, x: xp.exp(x * math.log(2)), {}, ("amplification", "v2 = exp(v1)")),
    ],
)
def test_causes(op, x, function, options, due):
    assert diagnosis(traced(op, x, function, **options)) == due


def test_a_trace_saves_and_may_be_empty(tmp_path):
    steps = wb.trace("gelu", [1, -3], dtype="float16")
    wb.save(steps, tmp_path / "steps.csv")
    assert wb.load(tmp_path / "steps.csv").equals(steps)
    assert wb.trace("gelu", [], dtype="float16").empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": wb.wgsl("")}, "one formula"),
        ({"backend": "exact"}, "no steps"),
        ({"backend": ["numpy", "numpy"]}, "backend"),
        ({"dtype": "int32"}, "on floats"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.trace("abs", 1, **{"dtype": "float32", **options})


def test_the_figure_shows_the_worst_element_and_marks_the_cause():
    kernel = wb.formula(lambda xp, x: x / (1 + xp.exp(-x)), "<b>mine</b>")
    steps = wb.trace("silu", [1, -12], dtype="float16", kernel=kernel)
    figure = trace_steps(steps)
    assert figure.layout.title.text == "silu in float16 at x = -12: overflow in v2 = exp(v1)"
    assert "&lt;b&gt;mine" in figure.layout.title.subtitle.text
    assert list(figure.layout.yaxis.ticktext) == steps.step[:5].tolist()
    assert [(each.text, each.y) for each in figure.layout.annotations] == [("<b>overflow</b>", 2)]
    assert figure.data[0].x[2] == pytest.approx(12 / math.log(10))
    assert "x = 1:" in trace_steps(steps, element=0).layout.title.text
    with pytest.raises(wb.BadInput, match="no element 5"):
        trace_steps(steps, element=5)
