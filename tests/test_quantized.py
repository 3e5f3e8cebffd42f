"""Scaled and quantized arithmetic against Fraction, and the ops that only compare or move."""

import math
import operator
from fractions import Fraction

import gmpy2
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_identical
from values import mixed_inputs

import workbench as wb
from workbench.formats import FORMATS
from workbench.ops import find_op, make_call
from workbench.references import audit
from workbench.references.in_balls import InBalls

HALF = Fraction(1, 2)
POLICIES = {
    "toward_zero": math.trunc,
    "nearest_even": round,
    "nearest_up": lambda v: math.floor(v + HALF),
    "nearest_away": lambda v: math.floor(v + HALF) if v > 0 else math.ceil(v - HALF),
}
ROUNDINGS = st.sampled_from(list(POLICIES))
SCALES = st.sampled_from([1, 0.5, 2**-8, 1 / 255, 5 / 255, 1.5, 3, 6]) | st.floats(
    2.0**-60, 2.0**60, width=32
)
LIBRARY = {"x_quant": (5 / 255, 20), "y_quant": (2 / 255, 10), "out_quant": (1 / 255, 5)}


def single(value):
    return Fraction(float(np.float32(value)))


def integers(dtype):
    source = FORMATS[dtype]
    return st.integers(source.lowest, source.largest) | st.integers(max(source.lowest, -7), 7)


def assert_rounded(table, values, rounding, zero=0, wraps=False):
    out = FORMATS[table.out_dtype[0]]
    for row, value in zip(table.itertuples(), values, strict=True):
        value = value if wraps else min(max(value, out.lowest - zero), out.largest - zero)
        whole = POLICIES[rounding](value)
        assert row.reference == (whole + zero - out.lowest) % 2**out.bits + out.lowest
        assert row.ulp_error == pytest.approx(float(whole - value), abs=1e-6)


@pytest.mark.parametrize(
    "dtypes", ["uint8 uint8 uint8", "uint8 uint8 int16", "uint8 int16 int16", "int32 int32 int32"]
)
@given(st.data(), SCALES, ROUNDINGS, st.sampled_from(["wrap", "saturate"]))
def test_scaled_mul_of_integers(dtypes, data, scale, rounding, overflow):
    *dtype, out = dtypes.split()
    x, y = zip(*data.draw(st.lists(st.tuples(*map(integers, dtype)), min_size=1)), strict=True)
    attrs = {"scale": scale, "rounding": rounding, "overflow": overflow}
    table = wb.measure("scaled_mul", x, y, dtype=dtype, out_dtype=out, backend="exact", **attrs)
    values = [a * b * single(scale) for a, b in zip(x, y, strict=True)]
    assert_rounded(table, values, rounding, wraps=overflow == "wrap")


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@given(st.data(), SCALES, ROUNDINGS)
def test_quantized_mul(dtype, data, scale, rounding):
    x, y = zip(*data.draw(st.lists(st.tuples(*[integers(dtype)] * 2), min_size=1)), strict=True)
    quants = {name: data.draw(st.tuples(SCALES, integers(dtype))) for name in LIBRARY}
    options = {"dtype": dtype, "scale": scale, "rounding": rounding, "backend": "exact"}
    (sx, zx), (sy, zy), (so, zo) = ((single(s), z) for s, z in quants.values())
    values = [(a - zx) * sx * (b - zy) * sy * single(scale) / so for a, b in zip(x, y, strict=True)]
    assert_rounded(wb.measure("quantized_mul", x, y, **options, **quants), values, rounding, zo)


@pytest.mark.parametrize("out", ["int8", "uint8", "int4", "uint4", "int32"])
@given(st.data(), SCALES, ROUNDINGS, st.sampled_from(["float32", "float64"]))
def test_quantize_linear_at_and_beside_ties(out, data, scale, rounding, dtype):
    zero, halves = data.draw(integers(out)), data.draw(st.integers(-600, 600))
    tie = np.array(halves / 2 * float(np.float32(scale)), dtype)
    x = np.array([tie, *(np.nextafter(tie, np.array(side, dtype)) for side in (-np.inf, np.inf))])
    options = {"out_dtype": out, "rounding": rounding, "backend": "exact"}
    table = wb.measure("quantize_linear", x, scale, np.int32(zero), **options)
    assert_rounded(table, [Fraction(float(each)) / single(scale) for each in x], rounding, zero)


@pytest.mark.parametrize("rounding", POLICIES)
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
@pytest.mark.parametrize("scale", [1, 0.25, 0.75])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_kernels_are_exact_where_float32_is(rounding, overflow, scale, dtype, backend):
    x = np.arange(256).astype(dtype)
    attrs = {"rounding": rounding, "overflow": overflow, "scale": scale}
    table = wb.measure("scaled_mul", x[:, None], x, backend=backend, **attrs)
    assert set(table.status) == {"correct"}
    assert table.compute[0] == ("float32" if scale == 0.75 else "int32")


def test_a_sweep_covers_every_pair(backend):
    summary = wb.sweep(
        "quantized_mul", dtype="uint8", samples="all", backend=backend, **LIBRARY
    ).summary
    assert (summary["count"][0], summary.exhaustive[0]) == (65536, True)
    assert 0.49 < summary.max_ulp[0] < 0.51


def test_the_audit_stops_at_a_wrong_short_cut(monkeypatch):
    call, pairs = (
        make_call(find_op("quantized_mul"), "uint8", attrs=LIBRARY),
        np.uint8([[30], [40]]),
    )
    audit(call, pairs)
    monkeypatch.setattr(InBalls, "evaluate", lambda *_: np.array([48.0]))
    with pytest.raises(wb.ReferenceFault, match="audit failed at quantized_mul"):
        audit(call, pairs)


def test_an_int32_output_is_the_raw_product(backend):
    options = {"dtype": "int16", "out_dtype": "int32", "x_quant": (1 / 32768, 0)}
    table = wb.measure("quantized_mul", [-32768, 32767], 32767, backend=backend, **options)
    assert table.reference.tolist() == table.result.tolist() == [-32768 * 32767, 32767**2]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("scale", [1 / 255, 1, 0])
@pytest.mark.parametrize("activation", ["none", "bounded_relu", "logistic"])
def test_scaled_mul_of_floats(dtype, scale, activation):
    activate = {
        "none": lambda v: v,
        "bounded_relu": lambda v: oracle.FUNCTIONS["clamp"](v, 0, 0.75),
        "logistic": oracle.sigmoid,
    }[activation]
    x, y = mixed_inputs(dtype, 2, 30)
    with gmpy2.context(precision=oracle.PRECISION):
        products = [oracle.exact("mul", a, b) for a, b in zip(x, y, strict=True)]
        due = [oracle.rounded(activate(v * float(single(scale))), dtype) for v in products]
    assert_identical(
        wb.reference("scaled_mul", x, y, scale=scale, activation=activation), due, [x, y]
    )


@pytest.mark.parametrize("activation", ["bounded_relu", "logistic"])
def test_a_tolerance_of_one_passes_a_kernel_of_zeros(activation, backend):
    x, y = np.random.default_rng(0).uniform(-100, 100, (2, 999)).astype(np.float16)
    options = {"scale": 1 / 255, "activation": activation}
    zeros = wb.measure("scaled_mul", x, y, backend=lambda x, y: 0 * x, **options)
    assert 0.7 < zeros.abs_error.max() <= 1
    assert wb.measure("scaled_mul", x, y, backend=backend, **options).abs_error.max() < 0.01


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8"])
@pytest.mark.parametrize(
    ("scale", "attrs", "spread"),
    [
        (2, {}, [[2] * 4] * 2),
        ([2, 4], {"axis": 0}, [[2] * 4, [4] * 4]),
        ([[1, 2], [4, 8]], {"block_size": 3}, [[1, 1, 1, 2], [4, 4, 4, 8]]),
        ([[1, 2]], {}, [[1, 1, 2, 2]] * 2),
    ],
)
def test_scales_per_tensor_axis_and_block(dtype, scale, attrs, spread, backend):
    q, zero = np.array([[0, 1, 2, 3], [4, 5, 6, 7]]), np.full(np.shape(scale), 3)
    x, options = (q - 3) * spread, {"backend": backend, **attrs}
    back = wb.measure("dequantize_linear", q, scale, zero, dtype=dtype, **options)
    assert back.reference.tolist() == back.result.tolist() == x.ravel().tolist()
    x = np.float32(x) + np.float32([[-999, 0, 0, 0], [0, 0, 0, 9999]])
    forth = wb.measure("quantize_linear", x, scale, zero, out_dtype=dtype, **options)
    due = [FORMATS[dtype].lowest, *range(1, 7), FORMATS[dtype].largest]
    assert forth.reference.tolist() == forth.result.tolist() == due


@pytest.mark.parametrize(
    ("op", "due"),
    [
        *((name, getattr(np, name)) for name in ("equal", "not_equal", "less", "greater")),
        ("lesserOrEqual", operator.le),
        ("GreaterOrEqual", operator.ge),
        *((f"logical_{name}", getattr(np, f"logical_{name}")) for name in ("and", "or", "xor")),
    ],
)
def test_comparisons_and_logic(op, due, backend):
    x = np.float32([-1, -0.0, 0, 2, np.nan])
    assert wb.reference(op, x[:, None], x).tolist() == due(x[:, None], x).tolist()
    table = wb.measure(op, x[:4, None], x[:4], backend=backend)
    assert (set(table.status), table.out_dtype[0]) == ({"correct"}, "uint8")


def test_where_not_and_linear(backend):
    chosen = wb.measure("where", [True, False], np.float32([[1], [2]]), 0.5, backend=backend)
    assert chosen.reference.tolist() == chosen.result.tolist() == [1, 0.5, 2, 0.5]
    assert wb.measure("not", np.uint8([0, 9]), backend=backend).result.tolist() == [1, 0]
    line = wb.measure("linear", 4, alpha=0.5, beta=-3, dtype="f32", backend=backend)
    assert line.reference[0] == line.result[0] == -1


@pytest.mark.parametrize(
    ("op", "attrs", "due"),
    [
        ("reshape", {"shape": [3, -1]}, [[1, 2], [3, 4], [5, 6]]),
        ("transpose", {}, [[1, 4], [2, 5], [3, 6]]),
        ("split", {"parts": 2, "axis": 1, "output": 1}, [[3], [6]]),
        ("split", {"sizes": [1, 1]}, [[1, 2, 3]]),
        ("concat", {"axis": -1}, [[1, 2, 3] * 3, [4, 5, 6] * 3]),
        ("slice", {"starts": [2], "ends": [-9], "axes": [1], "steps": [-2]}, [[3, 1], [6, 4]]),
        ("expand", {"shape": [2, 1, 1]}, [[[1, 2, 3], [4, 5, 6]]] * 2),
        ("pad", {"pads": [0, 1, -1, 0], "value": 7}, [[7, 1, 2, 3]]),
        ("pad", {"pads": [-4, 2], "axes": [1]}, [[0], [0]]),
        ("reshape", {"shape": [0, 1, 3], "allowzero": 0}, [[[1, 2, 3]], [[4, 5, 6]]]),
        ("pad", {"pads": [0, 1], "axes": [1], "mode": "reflect"}, [[1, 2, 3, 2], [4, 5, 6, 5]]),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_movement_happens_on_the_host_and_says_so(op, attrs, due, dtype, backend):
    inputs = [np.array([[1, 2, 3], [4, 5, 6]], dtype)] * (3 if op == "concat" else 1)
    assert wb.reference(op, *inputs, **attrs).tolist() == due
    table = wb.measure(op, *inputs, backend=backend, **attrs)
    assert table.result.tolist() == np.ravel(due).tolist()
    assert (table.kernel[0], table.device[0][:4]) == ("moved on the host", "host")


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("scaled_mul", [1.0, 1.0], {"scale": -1}, "must not be negative"),
        ("quantized_mul", [1, 1], {"dtype": "u8", "scale": -1}, "must not be negative"),
        ("quantized_mul", [1, 1], {"dtype": "u8", "x_quant": (-1, 0)}, "must be positive"),
        ("quantized_mul", [1, 1], {"dtype": "u8", "y_quant": (1, -1)}, "outside the range"),
        ("quantized_mul", [1, 1], {"dtype": "u8", "y_quant": 1}, "must be a pair"),
        ("quantized_mul", [1.0, 1.0], {}, "works on integers"),
        ("scaled_mul", [1, 1], {"dtype": "u8", "activation": "logistic"}, "needs a float output"),
        ("scaled_mul", [1, 1], {"dtype": "u8", "rounding": "nearest"}, "did you mean nearest"),
        ("quantize_linear", [[1.0] * 5, [1, 2]], {}, "do not fit axis 0"),
        ("quantize_linear", [1.0, 1, 99], {"out_dtype": "int4"}, "outside the range of int4"),
        ("reshape", [[1.0] * 3], {"shape": [2]}, "Cannot reshape"),
        ("concat", [[1.0], [1.0]], {"axis": 1}, "Axis 1 is out of range"),
        ("split", [[1.0] * 3], {"sizes": [1, 1]}, "do not split"),
    ],
)
def test_bad_requests_name_their_cause(op, inputs, options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.measure(op, *inputs, **options)
