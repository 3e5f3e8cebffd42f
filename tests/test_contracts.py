import json
import math
import pickle
from dataclasses import replace

import mpmath
import numpy as np
import pytest

import workbench as wb
from workbench.contracts import CONTRACTS, VERDICTS, judge, prepare_bounds
from workbench.contracts.intervals import Extent, within_ulps
from workbench.contracts.webnn_table import TOLERANCES, Absolute
from workbench.contracts.wgsl_table import accuracy_table
from workbench.formats import FLOAT16, FLOAT32
from workbench.kernels.wgsl import templates
from workbench.ops import OPS, Method, bind, find_op

UNBOUNDED = (-math.inf, math.inf)
FLOAT_OPS = [op for op in OPS if op.is_elementwise and not op.signature]


def interval(op, *inputs, dtype="float32", **options):
    return tuple(end.item() for end in wb.allowed(op, *inputs, dtype=dtype, **options))


def verdicts(op, *inputs, result, dtype="float32", **options):
    bounds = wb.allowed(op, *inputs, dtype=dtype, **options)
    return [VERDICTS[code] for code in judge(bounds, np.array(result, dtype))]


def mixed_inputs(arity, dtype, count=3000):
    """Half are bit patterns, and half are of everyday size."""
    random = np.random.default_rng(1)
    bits = random.integers(0, 256, (arity, count * np.dtype(dtype).itemsize), np.uint8)
    return np.hstack([bits.view(dtype), random.normal(0, 2, (arity, count)).astype(dtype)])


def test_matches_the_conformance_suite(shared):
    vectors = json.loads((shared / "vectors/wgsl-intervals.json").read_text(encoding="utf-8"))
    cases = vectors["cases"] + vectors["computed_cases"]
    assert len(cases) == 86
    for case in cases:
        op = {"addition": "add", "division": "div"}.get(case["function"], case["function"])
        found = interval(op, *map(float.fromhex, case["inputs"]), dtype=case["dtype"])
        due = tuple(float.fromhex(case[end]) for end in ("lo", "hi"))
        assert found == pytest.approx(due, rel=1e-12, abs=0), case


@pytest.mark.parametrize(
    ("op", "inputs", "due"),
    [
        ("add", (1, 1), (2, 2)),
        ("add", (1, 2.0**-25), (1, 1 + 2.0**-23)),  # either direction
        ("add", (1, 2.0**-100), (1, 1 + 2.0**-23)),  # though float64 loses the term
        ("sub", (1, 2.0**-100), (1 - 2.0**-24, 1)),
        ("sub", (1.5, 1.25 * 2.0**-52), (1.5 - 2.0**-23, 1.5)),
        ("mul", (2.0**-130, 2.0**20), (0, 2.0**-110)),  # a flushed input
        ("mul", (-(2.0**-120), 2.0**-10), (-(2.0**-130), 0)),  # a flushed output
        ("mul", (2.0**127, 2), UNBOUNDED),
        ("div", (3, 1), (3 - 2.5 * 2.0**-22, 3 + 2.5 * 2.0**-22)),
        ("div", (1, 1), (1 - 2.5 * 2.0**-24, 1 + 2.5 * 2.0**-24)),  # the lower gap
        ("div", (1, 2.0**127), UNBOUNDED),
        ("exp2", (3,), (8 - 9 * 2.0**-21, 8 + 9 * 2.0**-21)),
        ("log2", (1,), (-(2.0**-21), 2.0**-21)),
        ("log2", (8,), (3 - 3 * 2.0**-22, 3 + 3 * 2.0**-22)),
        ("log", (1e-40,), UNBOUNDED),
        ("cos", (0,), (1 - 2.0**-11, 1 + 2.0**-11)),
        ("sin", (3.2,), UNBOUNDED),
        ("tanh", (0,), (-1e-5, 1e-5)),
        ("pow", (-2, 2), UNBOUNDED),
        ("atan2", (0, 1), UNBOUNDED),
        ("abs", (math.inf,), UNBOUNDED),
        ("abs", (math.nan,), UNBOUNDED),
        ("min", (2.0**-140, 2.0**-130), (0, 2.0**-130)),  # either subnormal
        ("clamp", (0, 3, 1), (1, 1)),
        ("clamp", (5, 3, 1), (1, 3)),  # min of max, or the median
        ("quantize_to_f16", (2049,), (2048, 2050)),
        ("quantize_to_f16", (70000,), UNBOUNDED),
    ],
)
def test_intervals_worked_out_from_the_text(op, inputs, due):
    assert interval(op, *inputs) == due


def test_exp_of_a_tiny_number_has_the_ulp_above_one():
    assert interval("exp", 1e-30)[1] >= 1 + 3 * 2.0**-23


def test_ulps_hold_for_every_float16_inside_an_interval():
    values = np.unique(np.arange(2**16, dtype=np.uint16).view(np.float16)[:0x7000]).astype(float)
    values = np.concatenate([-values[:0:-1], values])
    gaps = np.minimum(np.diff(values, prepend=-np.inf), np.diff(values, append=np.inf))
    ulps = np.where(abs(values) < 2.0**-14, 2.0**-14, gaps)
    random = np.random.default_rng(0)
    starts = np.clip(random.integers(0, 56, 3000) * 1024 + random.integers(-9, 9, 3000), 0, 57000)
    ends = starts + random.integers(0, 12, 3000)
    lo, hi, _ = within_ulps(Extent(values[starts], values[ends]), FLOAT16, 20, 20)
    for n, rows in enumerate(map(slice, starts, ends + 1)):
        due = min(values[rows] - 20 * ulps[rows]), max(values[rows] + 20 * ulps[rows])
        assert lo[n] <= due[0] <= due[1] <= hi[n]
        if min(abs(values[rows])) > 2.0**-13:
            assert (lo[n], hi[n]) == due


@pytest.mark.finding
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", FLOAT_OPS, ids=lambda op: f"{op.name}{op.arity}")
def test_an_adapter_stays_inside_but_for_asin_on_opengl(op, dtype, adapter):
    inputs = mixed_inputs(op.arity, dtype)
    table = wb.measure(op.name, *inputs, backend="webgpu")
    if table.kernel[0] != "builtin" and not adapter.is_software:
        pytest.skip("a GPU's compiler may reorder a formula")
    bounds = wb.allowed(op.name, *inputs, compute=table.compute[0])
    outside = table[judge(bounds, table.result.to_numpy()) == VERDICTS.index("outside")]
    assert outside.empty != ((op.name, dtype) == ("asin", "float32") and "OpenGL" in adapter.name)


@pytest.mark.parametrize("name", accuracy_table(FLOAT32))
def test_a_built_in_may_return_the_reference(name):
    inputs = mixed_inputs(3 if name == "clamp" else find_op(name).arity, "float32")
    codes = judge(wb.allowed(name, *inputs), wb.reference(name, *inputs))
    assert VERDICTS.index("outside") not in codes
    assert (codes == VERDICTS.index("within")).mean() > 0.1


def test_the_table_covers_the_built_ins_that_shaders_use():
    assert set(accuracy_table(FLOAT32)) == set(templates(FLOAT32))


def test_a_formula_is_bounded_in_the_order_written():
    left = wb.formula(lambda xp, x, y, z: (x + y) + z)
    right = wb.formula(lambda xp, x, y, z: x + (y + z))
    assert interval("fma", 1, -1, 2.0**-30, kernel=left) == (2.0**-30, 2.0**-30)
    assert interval("fma", 1, -1, 2.0**-30, kernel=right) == (0, 2.0**-24)


def test_select_takes_both_branches_only_when_in_doubt():
    step = wb.formula(lambda xp, x: xp.select(xp.sin(x) > 0, 1, xp.log(x - x + 4)))
    assert interval("abs", 1, kernel=step) == (1, 1)
    lo, hi = interval("abs", 1e-4, kernel=step)
    assert (lo, hi) == (1, pytest.approx(math.log(4)))
    guarded = wb.formula(lambda xp, x: xp.select(x < 0, 0, xp.log(x)))
    assert interval("abs", -1, kernel=guarded) == (0, 0)


def test_a_peak_inside_an_interval_counts():
    # sin(0) is anywhere in 2^-11 of 0, so the outer operand spans about [-2, 2].
    assert interval("abs", 0, kernel=wb.formula(lambda xp, x: xp.sin(4096 * xp.sin(x)))) == (
        -1 - 2.0**-11,
        1 + 2.0**-11,
    )


def test_conversions_and_integers():
    assert interval("cast", 1.0007, out_dtype="float16") == (1, 1 + 2.0**-10)
    assert interval("cast", 2**24 + 1, dtype="int32", out_dtype="float32") == (2**24, 2**24 + 2)
    assert interval("cast", -2.7, out_dtype="int32") == (-2, -2)
    assert interval("cast", 1e20, out_dtype="int32") == (2**31 - 128, 2**31 - 1)
    assert interval("cast", math.nan, out_dtype="int32") == UNBOUNDED
    assert interval("abs", -(2**15), dtype="int16") == (-(2**15), -(2**15))
    assert interval("relu", -3, dtype="int32") == (0, 0)
    assert interval("add", 1, 2.0**-9, dtype="bfloat16") == (1, 1 + 2.0**-7)


def test_a_sum_is_bounded_in_its_order():
    terms = [2048, 1, 1, 2]
    assert interval("reduce_sum", terms, dtype="float16", order="serial") == (2050, 2054)
    assert interval("reduce_sum", [2048, 2, 1, 1], dtype="float16") == (2052, 2052)


@pytest.mark.parametrize("contract", CONTRACTS)
def test_formats_that_came_from_another_process_get_the_same_bounds(contract):
    for dtype in ("float32", "float16"):
        call, stored = bind("exp", [[1.5]], dtype)
        formats = pickle.loads(pickle.dumps(call.formats))
        copy = replace(call, formats=formats, out_format=formats[0])
        accuracy_table.cache_clear()
        found = prepare_bounds(contract, copy)(stored)
        accuracy_table.cache_clear()
        assert found == prepare_bounds(contract, call)(stored)


def test_bounds_have_the_shape_of_the_output():
    assert wb.allowed("pow", np.ones((2, 1)), np.ones(3), dtype="f32").lo.shape == (2, 3)
    assert wb.allowed("tan", [], dtype="f32").hi.shape == (0,)


def test_verdicts():
    results = [2.185011386871338, 2.2, math.nan, math.nan]
    assert verdicts("tan", [-2, -2, -2, 100], result=results) == [
        *("within", "outside", "outside", "unbounded")
    ]


def test_wgsl_text_gets_no_guarantee_but_can_be_held_to_the_built_ins_bound():
    kernel = wb.wgsl("fn kernel(x: f32) -> f32 { return x; }")
    with pytest.raises(wb.Unsupported, match=r"wb\.formula"):
        wb.allowed("sin", 0, dtype="float32", kernel=kernel)
    call, stored = bind("sin", [[0]], "float32")
    assert prepare_bounds("wgsl", call, Method(kernel), as_replacement=True)(stored).hi == 2.0**-11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contract": "wsgl"}, "did you mean wgsl"),
        ({"dtype": "float64"}, "WGSL has no float64"),
        ({"dtype": "bfloat16", "contract": "webnn"}, "WebNN has no bfloat16"),
        ({"compute": "bfloat16"}, "computed in bfloat16"),
        ({"kernel": [None, None]}, "one kernel"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(wb.BadInput, match=message):
        interval("tan", 1, **options)


def test_contracts_name_their_version_and_sources():
    for contract in CONTRACTS.values():
        assert contract.version in contract.sources[0]


def test_webnn_counts_steps_from_the_reference():
    assert interval("pow", 2, 2, contract="webnn") == (4 - 32 * 2.0**-22, 4 + 32 * 2.0**-21)
    assert interval("pow", -2, 3, contract="webnn", dtype="f16") == (-8 - 2.0**-6, -8 + 2.0**-7)
    assert interval("add", 1, -1, contract="webnn") == (-(2.0**-149), 2.0**-149)
    assert interval("add", 1, -1, contract="webnn", dtype="f16") == (0, 2.0**-24)
    assert interval("sin", 0, contract="webnn") == (-(2.0**-10), 2.0**-10)
    assert interval("reduce_sum", [1, 1, 1], contract="webnn")[1] == 3 + 3 * 2.0**-22
    assert interval("abs", 1 - 2**63, dtype="int64", contract="webnn") == (2**63 - 1,) * 2
    assert interval("cbrt", 8, contract="webnn") == UNBOUNDED
    found = verdicts("sqrt", [-1, -1, 4], result=[math.nan, 0, math.nan], contract="webnn")
    assert found == ["within", "outside", "outside"]


LAYERS = {
    "softmax": ([np.ones((2, 5))], {}, 18),
    "cumulative_sum": ([np.ones(5)], {}, 4),
    "matmul": ([np.ones((2, 5)), np.ones((5, 3))], {}, 10),
    "gemm": ([np.ones((2, 5)), np.ones((5, 3)), [1]], {"alpha": 2, "beta": 2}, 13),
}


@pytest.mark.parametrize("op", LAYERS)
def test_webnn_tolerances_of_layers_grow_with_their_terms(op):
    inputs, attrs, steps = LAYERS[op]
    _, hi = wb.allowed(op, *inputs, dtype="float32", contract="webnn", **attrs)
    reference = wb.reference(op, *inputs, dtype="float32", **attrs)
    assert set((np.float32(hi).view(np.int32) - reference.view(np.int32)).flat) == {steps}


def test_webnn_tolerances_are_those_of_the_conformance_tests(shared):
    """The vectors are older than the suite's change to three of its budgets."""
    changed = {
        "tanh": lambda _: 16,
        "max": lambda _: 0,
        "reduce_l2": lambda terms: 2 * terms + 2,
    }
    for name, tolerance in TOLERANCES.items():
        if name in LAYERS or not (shared / f"vectors/webnn/{name}.json").exists():
            continue
        for test in json.loads((shared / f"vectors/webnn/{name}.json").read_text(encoding="utf-8")):
            graph = test["graph"]
            given, out = (
                next(iter(graph[part].values()))["descriptor"]
                for part in ("inputs", "expectedOutputs")
            )
            if out["dataType"].startswith("float"):
                terms = math.prod(given["shape"]) // math.prod(out["shape"])
                value = getattr(tolerance, out["dataType"])
                value += getattr(tolerance, "per_term", 0) * terms
                metric = "ATOL" if isinstance(tolerance, Absolute) else "ULP"
                due = test["tolerance"]
                if name in changed:
                    due = {"metricType": "ULP", "value": changed[name](terms)}
                assert {"metricType": metric, "value": value} == due, test["name"]


def test_quantize_to_f16_rounds_once(backend):
    x = [2049, 2051, 65500, 1 / 3, 0.1]
    with mpmath.workprec(11):
        due = [float(+mpmath.mpf(float(np.float32(each)))) for each in x]
    assert wb.reference("quantizeToF16", x, dtype="float32").tolist() == due
    assert wb.reference("quantize_to_f16", [65520, -1e-9], dtype="f32").tolist() == [math.inf, 0]
    table = wb.measure("quantize_to_f16", x, dtype="float32", backend=backend)
    assert (table.result == table.result.to_numpy().astype(np.float16)).all()
    assert (abs(table.result / table.x - 1) < 2.0**-10).all()


def test_wgsl_guarantees_no_case_of_the_tan_sample(shared):
    cases = json.loads((shared / "samples/ai.onnx.Tan/test.json").read_text(encoding="utf-8"))[
        "cases"
    ]
    guaranteed = []
    for case in cases:
        given, out = case["inputs"]["x"], case["outputs"]["y"]
        if x := given["data"].get("values"):
            lo, hi = wb.allowed("tan", x, dtype=given["dtype"])
            due = wb.reference("tan", x, dtype=given["dtype"]).astype(float)
            room = out.get("tolerance", 0) + out.get("relTolerance", 0) * abs(due)
            guaranteed.append(((due - room <= lo) & (hi <= due + room)).all())
    assert guaranteed == [False] * 16
