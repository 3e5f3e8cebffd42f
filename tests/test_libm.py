import csv
import math
import platform

import numpy as np
import pytest
from values import ELEMENTWISE_OPS, mixed_inputs, op_id

import workbench as wb


def test_libm_is_the_library_that_python_calls():
    x = np.random.default_rng(0).normal(size=1000) * 100
    assert wb.measure("tan", x, backend="libm").result.tolist() == list(map(math.tan, x))


@pytest.mark.parametrize("op", ELEMENTWISE_OPS, ids=op_id)
def test_each_function_of_libm_is_the_op_that_it_stands_for(op):
    inputs = [np.where(np.isnan(x), np.nan, x) for x in mixed_inputs("float32", op.arity, 50)]
    try:
        table = wb.measure(op.name, *inputs, backend="libm")
    except wb.Unsupported as reason:
        pytest.skip(str(reason))
    assert table.ulp_error.abs().max() < 8


def test_narrow_formats_are_widened_and_say_so():
    assert wb.measure("exp", 1, dtype="bf16", backend="libm").compute[0] == "float32"
    with pytest.raises(wb.Unsupported, match="no int8 in libm"):
        wb.measure("abs", 1, dtype="int8", backend="libm")


@pytest.mark.slow
@pytest.mark.finding
def test_exhaustive_sweeps_reproduce_the_known_maxima(shared):
    with (shared / "vectors" / "known-maxima.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    applies = {
        "libm": platform.libc_ver() == ("glibc", "2.36") and platform.machine() == "x86_64",
        "numpy": "NumPy 2.4.6, AVX512" in wb.measure("abs", 1).device[0],
    }
    if not any(applies.values()):
        pytest.skip("the maxima are of other libraries")
    for row in [each for each in rows if applies[each["backend"]]]:
        found = wb.sweep(row["op"], backend=row["backend"], samples="all").summary.iloc[0]
        assert found.max_ulp == pytest.approx(float(row["max_ulp"]), abs=2e-6), row
        assert abs(found.worst_x) == abs(float.fromhex(row["worst_x"])), row
