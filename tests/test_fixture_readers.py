import json
import math
import shutil

import numpy as np
import pytest
from fixture_files import case, graph, kernel_file, operand, returning, tensor, webnn_file

import workbench as wb
from workbench.fixtures import read_fixtures
from workbench.fixtures.formats import webnn_scripts

ROOTS = json.dumps([{"name": "roots", "graph": graph("sqrt", [4, 9], [2, 3])}])


def only(table):
    (row,) = table.itertuples()
    return row


def script(folder, text):
    (path := folder / "op.https.any.js").write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("data", "due"),
    [
        ({"kind": "values", "values": [1, "NaN", "-Infinity", -0.0]}, [1, np.nan, -np.inf, -0.0]),
        ({"kind": "values", "values": {"$ref": "#/fixtureArrays/link"}}, [5, 6, 7, 8]),
        ({"kind": "constant", "value": 0.5}, [0.5] * 4),
        ({"kind": "cycle", "values": [1, 2, 3]}, [1, 2, 3, 1]),
        ({"kind": "linspace", "start": -1, "end": 2}, [-1, 0, 1, 2]),
        ({"kind": "negativeInfinity"}, [-np.inf] * 4),
    ],
)
def test_each_kind_of_data(tmp_path, data, due):
    entry = case([0] * 4)
    entry["inputs"]["x"]["data"] = data
    arrays = {"link": {"$ref": "#/fixtureArrays/end"}, "end": [5, 6, 7, 8]}
    table = wb.case_table(kernel_file(tmp_path, "abs", entry, fixtureArrays=arrays), "case")
    assert table.x.to_numpy().tobytes() == np.array(due, np.float64).tobytes()


@pytest.mark.parametrize(
    ("op", "inputs", "due"),
    [
        ("LayerNormalization", {"B": [5, 7], "Scale": [2, 3], "X": [1000, -1000]}, [7, 4]),
        ("Clip", {"input": [1, 5], "max": [3]}, [1, 3]),
        ("Clip", {"input": [1, 5], "min": [3]}, [3, 5]),
    ],
)
def test_inputs_are_known_by_name_in_sorted_json(tmp_path, op, inputs, due):
    entry = case(due, expected=due) | {"inputs": {n: tensor(x) for n, x in inputs.items()}}
    checked = wb.check(kernel_file(tmp_path, op, entry), backend="exact")
    assert checked.outcome[0] == "pass", checked.reason[0]


def named(op, inputs, due):
    tensors = {name: tensor(values) for name, values in inputs.items()}
    return op, {
        "name": "case",
        "inputs": tensors,
        "outputs": {"out": {"dtype": "float32", "shape": [len(due)]}},
    }


@pytest.mark.parametrize(
    ("op", "inputs", "due"),
    [
        ("atan2", {"y": [1], "x": [2]}, [math.atan2(1, 2)]),
        ("atan2", {"b": [2], "a": [1]}, [math.atan2(1, 2)]),
        ("Div", {"denominator": [2], "numerator": [1]}, [0.5]),
        ("Pow", {"exponent": [3], "base": [2]}, [8]),
        ("Sub", {"x10": [1], "x9": [5]}, [4]),
        ("Add", {"this": [1], "that": [5]}, [6]),
        ("Neg", {"anything": [1]}, [-1]),
        ("Where", {"y": [3, 4], "x": [1, 2], "condition": [1, 0]}, [1, 4]),
        ("Clip", {"max": [3], "min": [2], "x": [1, 5]}, [2, 3]),
        ("Concat", {"d": [3], "b": [2], "a": [1]}, [1, 2, 3]),
        ("LayerNormalization", {"bias": [5, 7], "x": [1000, -1000]}, [6, 6]),
        ("LayerNormalization", {"x": [1000, -1000], "B": [5, 7]}, [6, 6]),
        ("LayerNormalization", {"gamma": [5, 7], "x": [1000, -1000]}, [5, -7]),
    ],
)
def test_operands_are_bound_by_name(tmp_path, op, inputs, due):
    path = kernel_file(tmp_path, *named(op, inputs, due))
    assert wb.case_table(path, "case").reference.tolist() == pytest.approx(due, rel=1e-6)


def test_the_published_names_of_batch_normalization_in_any_order(tmp_path):
    inputs = {"inputVar": [1e4], "inputMean": [100], "b": [7], "scale": [3], "x": [300]}
    op, entry = named("ai.onnx.BatchNormalization", inputs, [13])
    entry["inputs"]["x"]["shape"] = entry["outputs"]["out"]["shape"] = [1, 1]
    assert wb.case_table(kernel_file(tmp_path, op, entry), "case").reference[0] == 13


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("Div", "p q"),
        ("Sub", "x a"),
        ("MatMul", "w x"),
        ("atan2", "x y"),
        ("Concat", "tail head"),
        ("LayerNormalization", "x shift"),
        ("LayerNormalization", "scale bias"),
        ("BatchNormalization", "x scale b"),
    ],
)
def test_ambiguous_operands_are_refused(tmp_path, op, names):
    path = kernel_file(tmp_path, *named(op, {name: [1] for name in names.split()}, [1]))
    row = only(wb.check(path))
    assert row.broken
    assert f"cannot be told from the inputs {', '.join(names.split())}" in row.reason


def test_an_exported_atan2_keeps_its_order(tmp_path):
    wb.export_fixture(wb.measure("atan2", 1, 2, dtype="float32"), path := tmp_path / "test.json")
    text = path.read_text(encoding="utf-8")
    for spelt in text, text.replace('"a":', '"x":').replace('"b":', '"y":'):  # as in version 1
        path.write_text(spelt, encoding="utf-8")
        reference = wb.case_table(path, "atan2_float32_worst").reference[0]
        assert reference == np.float32(math.atan2(1, 2))


@pytest.mark.parametrize(
    ("op", "arguments", "due"),
    [
        ("div", [{"a": "p"}, {"b": "q"}], [2, 0.5]),
        ("div", [{"first one": "q"}, {"other one": "p"}], [0.5, 2]),
        ("mul", [{"b": "q"}, {"a": "p"}], [8, 2]),
        ("div", [{"b": "q"}, {"a": "p"}], None),
        ("div", [{"denominator": "q"}, {"numerator": "p"}], None),
        ("layerNormalization", [{"input": "p"}, {"options": {"beta": "q"}}], None),
        ("batchNormalization", [{"input": "p"}, {"variance": "q"}, {"mean": "q"}], None),
    ],
)
def test_webnn_names_must_not_contradict_their_positions(tmp_path, op, arguments, due):
    whole = {
        "inputs": {"p": operand([4, 1]), "q": operand([2, 2])},
        "operators": [{"name": op, "arguments": arguments, "outputs": "y"}],
        "expectedOutputs": {"y": operand(due or [0, 0])},
    }
    row = only(wb.check(webnn_file(tmp_path, whole)))
    assert (row.outcome, "cannot be told" in row.reason) == (
        ("pass", False) if due else ("fail", True)
    )


def test_args_are_only_hints_and_data_may_be_left_to_the_runner(tmp_path):
    hinted = case([-4], expected=[-2], beside={"args": {"constantY": 2, "alpha": 0.5}})
    unfilled = case([1])
    del unfilled["inputs"]["x"]["data"]
    table = wb.check(kernel_file(tmp_path, "LeakyRelu", hinted, unfilled))
    assert table.outcome.tolist() == ["pass", "unsupported"]


def test_the_op_comes_from_manifest_folder_or_user(tmp_path):
    path = kernel_file(tmp_path / "ai.onnx.Neg" / "build", None, case([4], expected=[-4]))
    assert only(wb.check(path)).outcome == "pass"
    path.with_name("manifest.json").write_text(
        '{"domain": "ai.onnx", "name": "Sqrt"}', encoding="utf-8"
    )
    assert only(wb.check(tmp_path)).op == "Sqrt"
    nameless = kernel_file(tmp_path / "other", None, case([4]))
    assert "--op" in only(wb.check(nameless)).reason
    assert only(wb.check(nameless, op="exp")).op == "exp"


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "due"),
    [
        ("Clip", {"input": [-3, 3], "max": [1], "min": [-2]}, {}, [-2, 1]),
        ("Clip", {"input": [-3, 3], "max": [1]}, {}, [-3, 1]),
        ("Sum", {"a": [1, 2], "b": [10, 20], "c": [100, 200]}, {}, [111, 222]),
        ("Max", {"a": [1, 2]}, {}, [1, 2]),
        ("Sub", {"b": [1, 2], "a": [10, 20]}, {}, [9, 18]),
        ("Mod", {"a": [-7, 7], "b": [4, 4]}, {"fmod": 1}, [-3, 3]),
        ("LeakyRelu", {"x": [-4, 4]}, {"alpha": 0.25}, [-1, 4]),
        ("ReduceSum", {"x": [1, 2]}, {}, [3]),
        ("ReduceSum", {"x": [1, 2]}, {"noop_with_empty_axes": 1}, [1, 2]),
        ("Gelu", {"x": [1]}, {"approximate": "tanh"}, [0.8411919906082768]),
    ],
)
def test_onnx_names_inputs_and_defaults(tmp_path, op, inputs, attrs, due):
    tensors = {name: tensor(values) for name, values in inputs.items()}
    entry = {"name": "case", "attrs": attrs, "inputs": tensors, "outputs": {"y": tensor(due)}}
    row = only(wb.check(kernel_file(tmp_path, f"ai.onnx.{op}", entry), backend="exact"))
    assert (row.outcome, row.reason) == ("pass", "")


@pytest.mark.parametrize(
    ("x", "result", "settings", "outcome"),
    [
        (8, 8.5, {"tolerance": 0.25, "relTolerance": 1 / 32}, "pass"),  # the parts add
        (8, 8.5, {"tolerance": 0.25, "relTolerance": 1 / 33}, "fail"),
        (8, 8.5, {"beside": {"tolerance": 1}}, "pass"),
        (8, 8.5, {"beside": {"tolerance": 1}, "tolerance": 0}, "fail"),
        (8, 9, {"dtype": "uint8", "tolerance": 1}, "pass"),
        (8, 10, {"dtype": "uint8", "tolerance": 1}, "fail"),
        (8, 9, {"dtype": "int32"}, "fail"),
        ("NaN", np.nan, {"tolerance": 1}, "fail"),
        ("NaN", np.nan, {"allowNaN": True}, "pass"),
        (8, np.nan, {"allowNaN": True, "tolerance": 1}, "fail"),
        ("Infinity", np.inf, {}, "pass"),
        ("Infinity", 3e38, {"relTolerance": 0.5}, "fail"),
    ],
)
def test_the_kernel_rule(tmp_path, x, result, settings, outcome):
    path = kernel_file(tmp_path, "abs", case([x], **settings))
    assert only(wb.check(path, backend=returning(result))).outcome == outcome


@pytest.mark.parametrize(
    ("dtype", "expected", "result", "steps"),
    [
        ("float32", 1, 1 + 3 * 2**-23, 3),
        ("float32", 2**-149, -(2**-149), 2),
        ("float32", 0, -0.0, 0),
        ("float32", "Infinity", float(np.finfo(np.float32).max), 1),
        ("float32", "NaN", -np.nan, 0),
        ("float16", 2**-24, -(2**-24), 32768),
        ("float16", 0, -0.0, 0),
        ("float16", 2049, 2050, 0),  # a tie, which IEEE 754 would round to 2048
        ("float16", 0.75 * 2**-24, 0, 0),  # and this to 2^-24
        ("int32", -(2**31), 2**31 - 1, 2**32 - 1),
    ],
)
def test_webnn_counts_ulps_its_own_way(tmp_path, dtype, expected, result, steps):
    path = webnn_file(tmp_path, graph("abs", [1], [expected], dtype), steps)
    row = only(wb.case_table(path, "case", backend=returning(result)))
    assert (row.distance, row.passes) == (steps, True)


def test_webnn_atol_starts_from_the_literal_and_fails_infinity(tmp_path):
    path = webnn_file(tmp_path, graph("abs", [0.1, "Infinity"], [0.1, "Infinity"]), 1, "ATOL")
    table = wb.case_table(path, "case")
    assert table.distance.tolist() == [float(np.float32(0.1)) - 0.1, math.inf]


def test_webnn_judges_only_the_start_of_a_fill(tmp_path):
    filled = graph("abs", [], [])
    filled["inputs"]["x"] = filled["expectedOutputs"]["y"] = operand(2, shape=[1001])
    path = webnn_file(tmp_path, filled)
    assert only(wb.check(path, backend=returning(*[2] * 1000, 7))).outcome == "pass"
    assert only(wb.check(path, backend=returning(*[2] * 999, 7, 2))).outcome == "fail"


def test_a_graph_of_several_ops_and_outputs(tmp_path, backend):
    operators = [
        {"name": "sub", "arguments": [{"a": "p"}, None, {"b": "q"}], "outputs": "gap"},
        {
            "name": "clamp",
            "arguments": [{"input": "gap"}, {"options": {"minValue": 0, "maxValue": "Infinity"}}],
            "outputs": "positive",
        },
        {"name": "cast", "arguments": [{"input": "positive"}, {"type": "int32"}], "outputs": "n"},
        {"name": "neg", "arguments": [{"input": "n"}], "outputs": "last"},
    ]
    inputs = {"p": operand([7.5, 1]), "q": operand([2])}
    outputs = {"gap": operand([5.5, -1]), "last": operand([-5, 0], "int32")}
    whole = {"inputs": inputs, "operators": operators, "expectedOutputs": outputs}
    table = wb.check(webnn_file(tmp_path, whole), backend=backend)
    assert table[["output", "outcome"]].to_numpy().tolist() == [["gap", "pass"], ["last", "pass"]]


@pytest.mark.parametrize(
    "registration",
    [
        "webnn_conformance_test(tests, buildAndExecuteGraph, tolerance);",
        "if (navigator.ml) tests.forEach(t => webnn_conformance_test(null, tolerance, t));",
    ],
)
def test_scripts_are_run_not_matched(tmp_path, registration):
    text = """
        const tolerance = (graph) => ({metricType: 'ULP', value: graph.inputs.x.data.length ** 2});
        const operand = (data, dataType) => ({data, descriptor: {shape: [data.length], dataType}});
        const tests = [];
        for (const [type, data] of [['int64', [2n ** 62n + 1n]], ['float32', [-0, 1 / 0, NaN]]]) {
          tests.push({name: type, graph: {
            inputs: {x: operand(data, type)},
            operators: [{name: 'neg', arguments: [, {input: 'x'}], outputs: 'y'}],
            expectedOutputs: {y: operand(data.map((x) => -x), type)}}});
        }"""
    path = script(tmp_path, text + registration)
    table = wb.check(path)
    assert table.tolerance.tolist() == ["1 ULP", "9 ULP"]
    assert set(table.outcome) == {"pass"}
    assert wb.case_table(path, "int64").x.tolist() == [2**62 + 1]
    assert np.signbit(wb.case_table(path, "float32").x[0])


def test_the_suites_own_helpers_win_over_the_built_in_ones(tmp_path):
    for name in "resources", "tests":
        (tmp_path / name).mkdir()
    path = script(tmp_path / "tests", f"webnn_conformance_test({ROOTS}, 0, getPrecisionTolerance)")
    assert only(wb.check(path)).tolerance == "1 ULP"
    (tmp_path / "resources/utils.js").write_text(
        "const chosen = new URLSearchParams(location.search).getAll('tc');"
        "function isTargetTest(test) { return !chosen.length || chosen.includes(test.name); }"
        "const getPrecisionTolerance = () => ({metricType: 'ULP', value: 77});"
        "const webnn_conformance_test = () => { throw 'needs a browser'; };",
        encoding="utf-8",
    )
    assert only(wb.check(tmp_path)).tolerance == "77 ULP"


@pytest.mark.parametrize(
    ("ops", "ulps"),
    [
        ("tanh", 16),
        ("max", 0),
        ("reduceL2", 2 * 6 + 2),
        ("add sub mul tanh", 3 + 16),
        ("add reduceSum", 1 + 6),
        ("transpose matmul reduceMean", 2 * 2 + 9 + 2),
    ],
)
def test_the_built_in_budgets_are_the_suites(tmp_path, ops, ulps):
    operators = [
        {"name": op, "arguments": [{"a": f"t{n}"}, {"b": "t0"}], "outputs": f"t{n + 1}"}
        for n, op in enumerate(ops.split())
    ]
    whole = {
        "inputs": {"t0": operand(1, shape=[2, 3])},
        "operators": operators,
        "expectedOutputs": {f"t{len(operators)}": operand([0])},
    }
    text = f"webnn_conformance_test({json.dumps([{'graph': whole}])}, 0, getPrecisionTolerance)"
    (fixture,) = read_fixtures(script(tmp_path, text))
    assert fixture.cases[0].outputs[0].tolerance.absolute == ulps


def test_the_webnn_contract_has_the_same_budgets():
    assert wb.allowed("tanh", 0, dtype="float32", contract="webnn").hi == 16 * 2.0**-149
    assert wb.allowed("max", 1, 2, dtype="float32", contract="webnn").hi == 2
    assert wb.allowed("reduce_l2", [3, 4], dtype="f32", contract="webnn").hi == 5 + 6 * 2.0**-21


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("while (true) {}", "over the limit of 0.2 s"),
        ("/(a+)+b/.test('a'.repeat(99))", "over the limit of 0.2 s"),
        ("new Float64Array(2 ** 27)", "MiB"),
        ("const f = () => f(); f()", "stack"),
        ("\n\nconst = 3", "Line 3"),
        ("\nrequire('fs')", "Line 2"),
    ],
)
def test_a_bad_script_is_stopped_and_named(tmp_path, monkeypatch, text, words):
    monkeypatch.setattr(webnn_scripts, "SECONDS", 0.2)
    row = only(wb.check(script(tmp_path, f"{text}; webnn_conformance_test([])")))
    assert row.broken
    assert words in row.reason


def test_a_script_that_was_cut_short_is_broken(tmp_path):
    assert only(wb.check(script(tmp_path, "const tests = [{\nname: 'a',"))).broken


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-40], "Line "),
        (lambda text: text.replace('"op"', '"cases": [], "op"'), "twice"),
        (lambda text: "[" * 100_000, "nested"),
        (lambda text: text.replace("7.5", "null"), "null"),
        (lambda text: text.replace("7.5", '"seven"'), "seven"),
        (lambda text: text.replace("7.5", "7, 5"), "needs 1 values"),
        (lambda text: text.replace("0.25", "-1"), "negative"),
        (lambda text: text.replace('"outputs"', '"output"'), "'outputs' is missing"),
        (lambda text: text.replace("float32", "int8"), "not an integer"),
    ],
)
def test_a_broken_file_is_named_and_the_rest_are_checked(tmp_path, spoil, words):
    path = kernel_file(tmp_path / "a", "abs", case([7.5], tolerance=0.25))
    path.write_text(spoil(path.read_text(encoding="utf-8")), encoding="utf-8")
    kernel_file(tmp_path / "b", "abs", case([1]))
    bad, good = wb.check(tmp_path).itertuples()
    assert (bad.file, bad.broken, bad.outcome, good.outcome) == (str(path), True, "fail", "pass")
    assert words in bad.reason


def test_loops_and_huge_shapes_are_refused_at_once(tmp_path):
    looping, huge = case([1], "looping"), case([1], "huge")
    looping["inputs"]["x"]["data"]["values"] = link = {"$ref": "#/fixtureArrays/a"}
    huge["inputs"]["x"] |= {"shape": [2**20, 2**20], "data": {"kind": "constant", "value": 1}}
    table = wb.check(kernel_file(tmp_path, "abs", looping, huge, fixtureArrays={"a": link}))
    assert "loops" in table.reason[0]
    assert "over the limit" in table.reason[1]


def test_an_onnx_folder(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) {'
        "top = Constant<value_float = 4.0>() low = Clip(x, , top) y = Sqrt(low) }"
    )
    onnx.save(model, tmp_path / "model.onnx")
    for n, due in enumerate([[1, 2.002], [1, 2.0021]]):  # rtol is 1e-3 of the expected value
        (folder := tmp_path / f"test_data_set_{n}").mkdir()
        for name, values in ("input_0.pb", [1, 9]), ("output_0.pb", due):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values)), folder / name)
    assert wb.check(tmp_path).outcome.tolist() == ["pass", "fail"]
    (tmp_path / "model.onnx").write_bytes(b"\xff" * 9)
    assert only(wb.check(tmp_path)).broken


@pytest.mark.slow
def test_onnx_node_tests_pass_on_exact():
    pytest.importorskip("onnx")
    table = wb.check("onnx:", backend="exact")
    failed = table.query("outcome == 'fail'").case
    explained = "to_INT4|dynamicquantizelinear(?:_expanded)?$|attention_4d_causal_fp16"  # in docs
    explained += "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    assert failed[~failed.str.contains(explained)].tolist() == []
    assert not table.broken.any()
    passed = set(table.query("outcome == 'pass'").case) - set(failed)
    assert {"test_tan", "test_sum_example", "test_attention_4d", "test_mvn"} <= passed
    assert len(passed) >= 1421


@pytest.mark.slow
def test_every_shared_webnn_test_is_reported(shared):
    table = wb.check(shared / "vectors/webnn", backend="exact")
    assert len(table.drop_duplicates(["file", "case"])) == 1734
    assert not table.broken.any()
    assert (table.outcome == "pass").sum() >= 536


def test_a_byte_order_mark_and_crlf_change_nothing(shared, tmp_path):
    shutil.copytree(shared / "samples", tmp_path / "copy", copy_function=shutil.copyfile)
    for fixture in read_fixtures(tmp_path):
        fixture.path.write_bytes(b"\xef\xbb\xbf" + fixture.text.replace("\n", "\r\n").encode())
    clean, marked = (wb.check(each).drop(columns="file") for each in (shared / "samples", tmp_path))
    assert marked.equals(clean)
