import itertools

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench import costs
from workbench.costs import cost
from workbench.plots.costs import cost_chart


def test_the_best_time_after_a_warm_up_stands_beside_the_sweeps_error(monkeypatch):
    # Start and end of each call. The runners take turns, and the first turn does not count.
    seconds = [1, 1, 5, 40, 4, 12]
    readings = itertools.chain.from_iterable((0, each) for each in seconds)
    monkeypatch.setattr(costs, "time", type("Clock", (), {"perf_counter": readings.__next__}))
    options = {"backend": [np.sqrt, np.cbrt], "over": (1, 4), "samples": 1000}
    table = cost("sqrt", repeats=2, **options)
    assert table.ns_per_element.tolist() == [4e6, 12e6]
    assert table.relative_cost.tolist() == [1, 3]
    assert table.max_ulp.tolist() == wb.sweep("sqrt", **options).summary.max_ulp.tolist()


@pytest.mark.parametrize("options", [{"samples": "all"}, {"repeats": 0}])
def test_counts_must_be_positive_numbers(options):
    with pytest.raises(wb.BadInput, match="positive whole number"):
        cost("sqrt", **options)


def test_the_chart_places_each_row_and_marks_wrong_special_values():
    def broken(x):
        return np.where(x > 3, np.nan, np.sqrt(x) * 1.001)

    broken.__name__ = "<b>mine"
    table = cost("sqrt", backend=["exact", broken], over=(1, 4), samples=1000, repeats=1)
    _, exact, key, mine = cost_chart(table).data
    assert (exact.x, exact.y) == ((table.ns_per_element[0],), (0.5,))
    assert (mine.y, mine.marker.symbol) == ((table.max_finite_ulp[1],), ("square-open",))
    assert key.name == "&lt;b&gt;mine"
    with pytest.raises(wb.BadInput, match=r"wb\.cost"):
        cost_chart(pd.DataFrame())
