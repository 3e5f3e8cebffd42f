"""Fixtures of several ops, and ONNX models."""

import json
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from fixture_files import case, kernel_file, operand, tensor, tensor_case, webnn_file

import workbench as wb
from workbench.cli import main
from workbench.fixtures.checking import bounds
from workbench.ops.catalogue import REGISTERED


def chain(folder, inputs, nodes, expected, dtype="float32", ulps=0, out_dtype=None):
    """A WebNN test. Each node is its op, its output, and its operands or other arguments."""
    operators = [
        {
            "name": op,
            "arguments": [x if isinstance(x, dict) else {f"in{n}": x} for n, x in enumerate(given)],
            "outputs": output,
        }
        for op, output, *given in nodes
    ]
    graph = {
        "inputs": {k: x if isinstance(x, dict) else operand(x, dtype) for k, x in inputs.items()},
        "operators": operators,
        "expectedOutputs": {nodes[-1][1]: operand(expected, out_dtype or dtype)},
    }
    return webnn_file(folder, graph, ulps)


def root_of_square(folder, expected):
    nodes = [("mul", "square", "size", "size"), ("sqrt", "root", "square")]
    return chain(folder, {"size": [3, 300]}, nodes, [3, expected], "float16")


@pytest.fixture
def onnx():
    return pytest.importorskip("onnx")


@pytest.fixture
def model(onnx, tmp_path):
    """Writes a node test from ONNX's text, its inputs and its expected outputs."""

    def write(text, inputs, outputs, opset=18, more=""):
        parsed = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> test {text} {more}'
        )
        (data := tmp_path / "case" / "test_data_set_0").mkdir(parents=True, exist_ok=True)
        onnx.save(parsed, data.parent / "model.onnx")
        for kind, arrays in ("input", inputs), ("output", outputs):
            for n, each in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(each), data / f"{kind}_{n}.pb")
        return data.parent

    return write


@pytest.fixture
def registering():
    before = dict(REGISTERED)
    yield wb.register_op
    REGISTERED.clear()
    REGISTERED.update(before)


def test_the_exact_value_of_a_graph_rounds_nowhere(tmp_path):
    path = root_of_square(tmp_path, 300)
    table = wb.case_table(path, "case")
    assert table[["x", "exact", "result"]].values.tolist() == [[3, 3, 3], [300, 300, math.inf]]
    exact, numpy = wb.check(path, backend=["exact", "numpy"]).itertuples()
    assert (exact.outcome, numpy.outcome) == ("pass", "fail")
    assert "reference" not in numpy.audit
    assert numpy.cause == "an overflow inside the graph"
    assert "element 1 (size = 300) is inf, not 300" in numpy.reason
    assert numpy.reason.endswith("it began at the mul that gives 'square', with inf for 90000")
    assert wb.tune(path).verdict[0] == "kernel fault"


def test_values_that_were_rounded_node_by_node_are_not_blamed(tmp_path):
    path = root_of_square(tmp_path, "Infinity")
    exact, numpy = wb.check(path, backend=["exact", "numpy"]).itertuples()
    assert (exact.outcome, numpy.outcome) == ("fail", "pass")
    assert exact.cause == "the expected value has roundings that the standard prescribes"
    assert numpy.audit == "the tolerance asks for less than one ULP (0)"
    assert wb.tune(path).faults[0] == ""
    assert "not the reference" in wb.check(root_of_square(tmp_path, 301)).audit[0]


def test_a_cast_rounds_even_in_the_exact_value(tmp_path):
    nodes = [
        ("add", "sum", "a", "b"),
        ("cast", "half", "sum", {"type": "float16"}),
        ("cast", "single", "half", {"type": "float32"}),
        ("sub", "y", "single", "a"),
    ]
    # In float32 the second sum is a tie of float16, which would go down to 2048.
    path = chain(tmp_path, {"a": [2048, 2049], "b": [0.75, 2**-20]}, nodes, [0, 1])
    table = wb.case_table(path, "case")
    assert (table.exact.tolist(), table.result.tolist()) == ([0, 1], [0, -1])


def test_integers_wrap_inside_a_graph(tmp_path):
    nodes = [("mul", "square", "x", "x"), ("cast", "real", "square", {"type": "float32"})]
    nodes.append(("div", "y", "real", "d"))
    inputs = {"x": operand([3, 20], "int8"), "d": [2, 2]}
    path = chain(tmp_path, inputs, nodes, [4.5, (400 - 512) / 2])
    assert set(wb.check(path, backend=["exact", "numpy"]).outcome) == {"pass"}
    assert "x" not in wb.case_table(path, "case")  # it would be the square


def test_a_graph_with_a_product_agrees_with_rationals(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float16)
    inputs = {k: operand(x.ravel().tolist(), "float16", [4, 4]) for k, x in (("a", a), ("b", b))}
    nodes = [("matmul", "p", "a", "b"), ("mul", "q", "p", "p"), ("sub", "r", "q", "a")]
    nodes.append(("reduceSum", "y", "r", {"options": {"axes": [1]}}))
    left, right = (np.vectorize(Fraction)(x.astype(float)) for x in (a, b))
    due = ((left @ right) ** 2 - left).sum(axis=1).astype(float)
    table = wb.case_table(chain(tmp_path, inputs, nodes, [0] * 4, "float16"), "case")
    assert table.reference.tolist() == due.astype(np.float16).tolist()
    np.testing.assert_allclose(table.exact, due, rtol=1e-9)


@pytest.mark.parametrize("faulty", range(4))
def test_a_failure_names_the_step_that_is_at_fault(tmp_path, faulty):
    def skewed(x, alpha):
        return x * np.float32(alpha * (1.01 if alpha == faulty + 2 else 1))

    nodes = [("linear", f"t{n + 1}", f"t{n}", {"options": {"alpha": n + 2}}) for n in range(4)]
    path = chain(tmp_path, {"t0": [0.1]}, nodes, [12], ulps=8)
    assert (
        f"began at the linear that gives 't{faulty + 1}'"
        in wb.check(path, backend=skewed).reason[0]
    )


def test_an_error_that_no_step_makes_alone_is_said_to_build_up(tmp_path):
    nodes = [("identity", f"t{n + 1}", f"t{n}") for n in range(10)]
    path = chain(tmp_path, {"t0": [1]}, nodes, [1])
    reason = wb.check(path, backend=lambda x: x + np.float32(2**-10)).reason[0]
    assert "built up over several steps, and passed half at the identity that gives 't5'" in reason


def test_a_nan_inside_a_graph_is_no_overflow(tmp_path):
    path = chain(tmp_path, {"x": [1]}, [("neg", "t", "x"), ("neg", "y", "t")], [1])
    row = wb.check(path, backend=lambda x: -np.sqrt(-x)).iloc[0]
    assert row.cause == "NaN where a number is due"
    assert row.reason.endswith("it began at the neg that gives 't', with nan for -1")


def test_a_cancellation_is_traced_to_the_rounding_before_it(tmp_path):
    nodes = [("add", "sum", "small", "large"), ("sub", "y", "sum", "large")]
    path = chain(tmp_path, {"small": [0.25], "large": [1024]}, nodes, [0.25], "float16")
    reason = wb.check(path).reason[0]
    assert "(small = 0.25, large = 1024) is 0, not 0.25" in reason
    assert reason.endswith("it began at the add that gives 'sum', with 1024 for 1024.25")


@pytest.mark.parametrize(("last", "outcome"), [("neg", "pass"), ("reduceMax", "fail")])
def test_a_long_chain_frees_its_intermediates(tmp_path, last, outcome):
    """They would take 400 MB. The search for a failure's origin must not keep them either."""

    def peak(length, size):
        nodes = [("add", f"t{n + 1}", f"t{n}", "one") for n in range(length)]
        nodes.append((last, "y", f"t{length}"))
        inputs = {"t0": operand(1, shape=[size]), "one": [1 if outcome == "pass" else 0.1]}
        path = chain(tmp_path, inputs, nodes, [0])
        (test,) = json.loads(path.read_text(encoding="utf-8"))
        due = (-1 - length, [size]) if last == "neg" else (1 + length / 10, [])
        test["graph"]["expectedOutputs"]["y"]["data"] = due[0]
        test["graph"]["expectedOutputs"]["y"]["descriptor"]["shape"] = due[1]
        path.write_text(json.dumps([test]), encoding="utf-8")
        tracemalloc.start()
        try:
            return wb.check(path).outcome[0], tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(3, 8)  # which imports and compiles
    found, most = peak(100, 2**20)
    assert found == outcome
    assert most < (40e6 if last == "neg" else 200e6)


def test_an_unresolved_reference_does_not_hide_other_cases(tmp_path):
    nodes = [("exp", "e", "x"), ("log", "back", "e"), ("floor", "y", "back")]
    (tmp_path / "open").mkdir()
    chain(tmp_path / "open", {"x": [3]}, nodes, [3])
    kernel_file(tmp_path / "plain", "abs", case([-1]))
    checked = wb.check(tmp_path, backend=["exact", "numpy"])
    assert checked.outcome.tolist() == ["unsupported"] * 2 + ["pass"] * 2
    assert "unresolved" in checked.reason[1]
    assert wb.tune(tmp_path).verdict.tolist() == ["no evidence", "right"]


def test_a_planted_fault_that_changes_nothing_in_a_graph_is_not_said_to_pass(tmp_path):
    x = np.linspace(0.01, 0.5, 50).astype(np.float32).astype(float)
    nodes = [("sqrt", "root", "x"), ("mul", "y", "root", "root")]
    row = wb.tune(chain(tmp_path, {"x": x.tolist()}, nodes, x.tolist(), ulps=200)).iloc[0]
    assert (row.current_lets_through, row.never_seen) == ("", "flushed subnormals")


def test_a_contract_bounds_a_graph_of_one_format(tmp_path):
    nodes = [("add", "sum", "a", "b"), ("sub", "y", "sum", "a")]
    for ulps, guaranteed in (2**12, "yes"), (16, "no"):
        row = wb.check(chain(tmp_path, {"a": [1024], "b": [0.6]}, nodes, [0.6], ulps=ulps)).iloc[0]
        assert (row.guaranteed, row.verdict) == (guaranteed, "within")
    path = chain(tmp_path, {"a": [1024], "b": [0.6]}, nodes, [0.6], "float16")
    assert wb.check(path, compute="float32").guaranteed[0] == "unknown"


def test_only_a_contract_that_tune_is_asked_for_bounds_a_large_product(tmp_path, monkeypatch):
    entry = tensor_case([np.ones((2, 8)), np.ones((8, 2))], [2, 2], tolerance=1e-5)
    path = kernel_file(tmp_path, "MatMul", entry)
    assert wb.check(path).guaranteed[0] == "yes"
    monkeypatch.setattr(bounds, "_product_terms", lambda _: bounds.MOST_PRODUCT_TERMS + 1)
    assert wb.check(path).guaranteed[0] == wb.tune(path).guaranteed[0] == "unknown"
    assert wb.tune(path, contract="wgsl").guaranteed[0] == "yes"


def test_input_precision_reaches_check_tune_and_case_table(tmp_path, capsys):
    entry = tensor_case([np.full((1, 1), 1 + 2.0**-12), np.ones((1, 1))], [1, 1], tolerance=1e-6)
    path = kernel_file(tmp_path, "MatMul", entry)
    assert wb.check(path).outcome[0] == "pass"
    row = wb.check(path, input_precision="tf32").iloc[0]
    assert (row.outcome, row.input_precision, row.max_abs) == ("fail", "tf32", 2**-12)
    assert wb.case_table(path, "case", input_precision="tf32").result[0] == 1
    assert wb.tune(path, input_precision="tf32").needed_ulp[0] == 2**11
    assert main(["check", str(path), "--input-precision", "tf32"]) == 1
    main(["tune", str(path), "--input-precision", "tf32"])
    assert "numpy: 2048 ULP" in capsys.readouterr().out
    integers = kernel_file(tmp_path, "abs", case([-1], dtype="int32"))
    assert wb.check(integers, input_precision="tf32").outcome[0] == "pass"
    with pytest.raises(wb.BadInput, match="input precision"):
        wb.check(path, input_precision="tf33")


def test_a_registered_op_is_checked_and_tuned_with_inputs_by_its_own_names(tmp_path, registering):
    registering(
        "my_normalization",
        definition=lambda xp, v, gain, eps=0.0: v * xp.rsqrt(xp.mean(v * v, axis=-1) + eps) * gain,
    )
    inputs = {"gain": tensor([2, 4]), "v": tensor([1, 7])}
    outputs = {"y": tensor([0.25, 3.5], tolerance=1e-6)}
    entry = {"name": "case", "attrs": {"eps": 39}, "inputs": inputs, "outputs": outputs}
    path = kernel_file(tmp_path, "my_normalization", entry)
    assert set(wb.check(path, backend=["exact", "numpy"]).outcome) == {"pass"}
    outputs["y"]["tolerance"] = 2
    passing = wb.tune(kernel_file(tmp_path, "my_normalization", entry)).current_lets_through[0]
    assert "n-1 for n" in passing
    assert "a dropped term" in passing


def softmax_over(x, axes):
    weights = np.exp(x.astype(np.float64))
    return weights / weights.sum(axes, keepdims=True)


X = np.random.default_rng(1).normal(size=(2, 3, 4)).astype(np.float32)


@pytest.mark.parametrize(
    ("opset", "attribute", "axes"),
    [(11, "", (1, 2)), (9, "<axis=0>", (0, 1, 2)), (11, "<axis=-1>", 2), (13, "<axis=1>", 1)],
)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_follows_its_opset(model, op, opset, attribute, axes):
    due = softmax_over(X, axes)
    due = (due if op == "Softmax" else np.log(due)).astype(np.float32)
    text = f"(float[N, 3, 4] x) => (float[N, 3, 4] y) {{ y = {op} {attribute} (x) }}"
    row = wb.check(model(text, [X], [due], opset), backend="exact").iloc[0]
    assert (row.outcome, row.max_distance_ulp) == ("pass", 0)


def test_an_old_softmax_after_a_reshape_to_a_shape_that_is_fed(model):
    text = """(float[24] x, int64[3] s) => (float[2, 3, 4] y) {
        t = Reshape (x, s)
        u = Softmax (t)
        y = Neg (u)
    }"""
    due = -softmax_over(X, (1, 2)).astype(np.float32)
    row = wb.check(model(text, [X.ravel(), np.array(X.shape)], [due], 11)).iloc[0]
    assert row.outcome == "pass", row.reason


def test_an_old_broadcast_follows_its_axis(model):
    text = "(float[3, 3] a, float[3] b) => (float[3, 3] y) { y = Add <broadcast=1, axis=0> (a, b) }"
    a, b = X[0, :, :3], X[1, :, 0]
    assert wb.check(model(text, [a, b], [a + b[:, None]], 6)).outcome[0] == "pass"


def test_shapes_are_folded_and_never_reach_the_backend(model):
    text = """(float[N, 3, 4] x) => (float[N, 12] y) {
        zero = Constant <value_ints=[0]> ()
        rest = Constant <value_ints=[-1]> ()
        shape = Shape (x)
        batch = Gather (shape, zero)
        flat = Concat <axis=0> (batch, rest)
        rows = Reshape (x, flat)
        size = Size (x)
        count = Cast <to=1> (size)
        y = Div (rows, count)
    }"""
    seen = []

    def backend(*inputs, **attrs):
        seen.append([each.dtype.name for each in inputs])
        return inputs[0].reshape(attrs["shape"]) if attrs else inputs[0] / inputs[1]

    path = model(text, [X], [X.reshape(2, 12) / 24])
    assert wb.check(path, backend=backend).outcome[0] == "pass"
    assert seen == [["float32"], ["float32", "float32"]]


def test_function_bodies_are_expanded(model):
    wide = X.astype(np.float64)
    due = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + np.float32(1e-5)) * wide[0, 0]
    text = """(float[2, 3, 4] x, float[4] w) => (float[2, 3, 4] y) {
        t = RMSNormalization (x, w)
        y = own.Twice (t)
    }"""
    twice = '<domain: "own", opset_import: ["": 23]> Twice (a) => (b) { b = Add (a, a) }'
    path = model(text, [X, X[0, 0]], [(2 * due).astype(np.float32)], 23, twice)
    checked = wb.check(path, backend=["exact", "numpy"])
    assert set(checked.outcome) == {"pass"}
    assert checked.max_distance_ulp[0] <= 2  # its body casts


def test_a_sum_of_one_tensor_does_not_round_it(model):
    text = "(float16[1] x) => (float16[1] y) { s = Mul (x, x) \n t = Sum (s) \n y = Sqrt (t) }"
    x = np.array([300], np.float16)
    assert wb.case_table(model(text, [x], [x]), "case").exact[0] == 300


def test_layer_normalization_keeps_its_statistics_in_the_stash_type(model, backend):
    x, scale = np.array([[1000, -1000, 300]], np.float16), np.array([1.1, 1.3, 1.7], np.float16)
    wide = x.astype(np.float32)
    mean, inverse = wide.mean(-1, keepdims=True), 1 / wide.std(-1, keepdims=True)
    y = ((wide - mean) * inverse).astype(np.float16) * scale + scale
    text = """(float16[1, 3] x, float16[3] w) => (float16[1, 3] y, float[1, 1] m, float[1, 1] r) {
        y, m, r = LayerNormalization (x, w, w)
    }"""
    checked = wb.check(model(text, [x, scale], [y, mean, inverse]), backend=backend)
    assert set(checked.outcome) == {"pass"}
    assert checked.max_distance_ulp[0] == 0


def test_the_bits_that_stash_type_prescribes_pass_and_are_not_blamed(shared):
    path = shared / "vectors" / "kernel-tests" / "ai.onnx.LayerNormalization"
    checked = wb.check(path).query("dtype == 'float16'")
    assert checked.outcome.tolist() == ["pass"] * 5
    assert not checked.audit.str.contains("reference|correctly rounded").any()
    assert "fixture fault" not in set(wb.tune(path).verdict)


def test_casts_that_do_not_saturate_pass_on_onnxruntime(onnx, require):
    require("onnxruntime")
    checked = wb.check("onnx:test_cast_no_saturate_FLOAT_to_FLOAT8E5M2", backend="onnxruntime")
    assert checked.outcome.tolist() == ["pass"]


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("cast", [[1e6, 1]], {"out_dtype": "float8_e5m2"}),
        ("cast", [[1e6, 1]], {"out_dtype": "float8_e5m2", "saturate": True}),
        ("cast", [[1e6, 1]], {"out_dtype": "float16", "saturate": True}),
        ("gelu_tanh", [[1, -2]], {}),
        ("fmod", [[7, -2], 3], {}),
        ("less", [[7, -2], 3], {}),
        ("where", [[1, 0], [7, -2], 3], {}),
    ],
)
def test_an_exported_fixture_means_what_was_measured(tmp_path, op, inputs, options):
    wb.export_fixture(wb.measure(op, *inputs, dtype="f32", **options), tmp_path / "test.json")
    checked = wb.check(tmp_path, backend="exact")
    assert (checked.outcome[0], checked.max_distance_ulp[0]) == ("pass", 0)


def test_digests_are_those_of_the_first_release(onnx):
    digests = {
        "sum_example": "a7de08ee42f27a0f",
        "cast_no_saturate_FLOAT_to_FLOAT8E5M2": "805b19274dd9101c",
        "layer_normalization_default_axis": "f30bf06a401876c2",
        "clip_default_min_expanded": "4d678ee22ec4882f",
    }
    for name, digest in digests.items():
        assert wb.check(f"onnx:test_{name}").digest[0] == digest
