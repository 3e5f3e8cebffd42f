import numpy as np
import pytest
from values import random_bits

import workbench as wb
from workbench.plots.axes import FloatAxis


def traces(figure, name):
    return [trace for trace in figure.data if trace.name == name]


def test_a_small_figure_keeps_one_spike_among_many():
    x = np.linspace(1, 2, 500_000, dtype=np.float32)
    result = np.sqrt(x)
    result[123_456] += np.float32(2.0**-13)
    figure = wb.plot.error_map(wb.score("sqrt", x, result=result))
    (points,) = figure.data
    assert len(points.y) <= 1024
    assert points.y.max() == pytest.approx(1024, abs=0.5)
    assert float(x[123_456]).hex()[:10] in points.customdata[points.y.argmax()][0]


@pytest.mark.parametrize("metric", ["ulp", "relative", "absolute"])
def test_each_backend_has_a_panel_and_each_status_a_mark(metric):
    def broken(x):
        return np.where(x > 5, np.nan, np.exp(x))

    run = wb.sweep("exp", dtype="float16", backend=["numpy+ftz", broken])
    figure = wb.plot.error_map(run, metric=metric)
    assert [each.text.split("</b>")[0] for each in figure.layout.annotations] == [
        "<b>numpy+ftz · builtin",
        "<b>broken",
    ]
    assert [len(each.x) > 0 for each in traces(figure, "spurious_nan")] == [False, True]
    assert any(len(each.x) for each in traces(figure, "flushed_output"))


def test_two_inputs_make_a_heat_map_with_x_across():
    table = wb.score(
        "add", [[1], [2], [3]], [1, 2], result=[[2, 3], [3, 4], [4, 5.125]], dtype="f16"
    )
    (cells,) = wb.plot.error_map(table).data
    assert cells.type == "heatmap"
    assert np.argwhere(cells.z == cells.z.max()).tolist() == [[1, 2]]


def test_headings_say_what_was_widened_and_keep_text_as_text():
    table = wb.score("abs", 1, result=1, dtype="f16", compute="f32", backend="<a href=x>$1$")
    heading = wb.plot.error_map(table).layout.annotations[0].text
    assert "computed in float32" in heading
    assert "<a" not in heading
    assert "$" not in heading


@pytest.mark.parametrize(
    "measured",
    [
        lambda: wb.measure("tan", 1.0),
        lambda: wb.measure("tan", [np.nan, np.inf]),
        lambda: wb.score("tan", [np.nan, np.inf], result=[1.0, 2.0]),
        lambda: wb.measure("exp", random_bits("float64", 500)),
        lambda: wb.measure("neg", [-1.7e308, 1.7e308]),
        lambda: wb.measure("reduce_sum", np.ones((3, 4), np.float16), axis=1),
        lambda: wb.sweep("div", dtype="int8"),
        lambda: wb.sweep("fma", dtype="e4m3fn", samples=999),
        lambda: wb.sweep("log", dtype="float64", samples=999),
        lambda: wb.sweep("tan", over=(1, 1)),
    ],
)
@pytest.mark.parametrize("metric", ["ulp", "relative"])
def test_odd_tables_get_finite_axes(measured, metric):
    figure = wb.plot.error_map(measured(), metric)
    low, high = figure.layout.xaxis.range
    assert -np.inf < low < high < np.inf


def test_the_axis_tells_subnormals_apart_and_can_be_read_back():
    values = np.array([-3e38, -1.0, -1e-45, 0.0, 1e-45, 1e-40, 1.0, 3e38])
    axis = FloatAxis.fitting(values)
    places = axis.positions(values)
    assert np.diff(places).min() > axis.length / 1000
    assert [axis.value_at(each) for each in places] == pytest.approx(values, rel=1e-9, abs=1e-60)


def test_bad_requests_name_their_cause():
    with pytest.raises(wb.BadInput, match="did you mean relative"):
        wb.plot.error_map(wb.measure("tan", 1.0), metric="relativ")
    with pytest.raises(wb.BadInput, match="no rows"):
        wb.plot.error_map(wb.measure("tan", []))
