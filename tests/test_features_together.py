"""Ops, labels and backends where they meet the rest of the package."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import workbench as wb


def embedded(ids=None, **options):
    tables = np.eye(50, 2), np.ones((200, 2)), np.ones(2), np.zeros(2)
    return wb.measure("embed_layer_normalization", *tables, **(options or {"input_ids": ids}))


def test_long_data_in_an_attribute_is_labelled_by_a_digest():
    ids = np.arange(200)[None] % 50
    one, other, short = (embedded(x)["attrs"][0] for x in (ids, ids[:, ::-1], ids[:, :3]))
    assert len(one) < 250
    assert one != other
    assert json.loads(short)["input_ids"] == [[0, 1, 2]]
    with pytest.raises(wb.BadInput, match=r"input_ids.*pass its values"):
        embedded(attrs=one)


@pytest.mark.parametrize("op", ["rope", "cross_entropy"])
def test_a_definition_may_use_an_op_whose_inputs_differ_in_shape_and_kind(op):
    wb.register_op("wrapped", definition=lambda xp, x, n: getattr(xp, op)(x, n))
    inputs = np.arange(8, dtype=np.float32).reshape(2, 4), np.int32([3, 1])
    found = wb.reference("wrapped", *inputs, out_dtype="float32")
    np.testing.assert_array_equal(found, wb.reference(op, *inputs))


def test_a_measurement_on_numpy_loads_no_parser_reader_spellings_or_small_formats():
    program = (
        "import sys; from workbench.cli import main; main(['measure', 'tan', '1.5']);"
        "words = 'lark', 'onnx', 'spellings', 'ml_dtypes';"
        "print([x for x in sys.modules if any(y in x for y in words)])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8")
    assert printed.endswith("[]\n")


def test_a_function_may_be_annotated_with_any_text():
    def kernel(x: "an array of floats"):  # noqa: F722
        return -x

    assert wb.measure("neg", [2.0], backend=kernel).result[0] == -2


def test_triton_can_be_imported_after_an_adapter_is_used(adapter):
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
    program = "import workbench as wb; wb.adapters(); import triton"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_diagonal_does_not_broadcast():
    with pytest.raises(wb.BadInput, match="a diagonal of unequal axes"):
        wb.reference("einsum", np.ones((1, 3)), equation="ii->i")


def test_a_far_index_is_not_misquoted():
    with pytest.raises(wb.BadInput, match=r"An index of 2\^62 or more"):
        wb.reference("gather", [1.0], np.uint64([2**64 - 1]))


def test_a_shaders_setting_may_be_a_function_without_a_signature(adapter):
    source = """
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1)
        fn main(@builtin(workgroup_id) at: vec3u) { y[at.x] = -x[at.x]; }"""
    kernel = wb.wgsl(source, bindings={"x": 0, "result": 1}, workgroups=int)
    table = wb.measure("neg", np.float32([2, 3]), backend="webgpu", kernel=kernel)
    assert table.result.tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("op", "count", "attrs", "hint"),
    [
        ("linear", 3, {}, "gemm with trans_b=True"),
        ("conv_transpose", 2, {"padding": 1}, "no padding; pass pads"),
        ("conv", 2, {"stride": 1}, "did you mean strides"),
        ("conv", 2, {"dilation": 1}, "did you mean dilations"),
        ("max_pool", 1, {"kernel_size": 1}, "pass kernel_shape, and strides"),
    ],
)
def test_pytorchs_names_lead_to_ours(op, count, attrs, hint):
    with pytest.raises(wb.BadInput, match=hint):
        wb.reference(op, *[np.ones((1, 1, 1))] * count, **attrs)


def test_the_webgpu_plugin_is_given_no_product_over_no_terms(ort_webgpu):
    a, b = np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)
    with pytest.raises(wb.Unsupported, match="a product over no terms"):
        wb.measure("matmul", a, b, backend=ort_webgpu)
    assert wb.measure("gemm", a, b, backend=ort_webgpu).result.tolist() == [0] * 6


def test_a_long_expression_of_many_arrays_runs_on_any_adapter(backend):
    wb.register_op("columns", definition=lambda xp, x: sum(x[:, n] * n for n in range(40)))
    table = wb.measure("columns", np.ones((3, 40), np.float32), backend=backend)
    assert table.result.tolist() == [780] * 3


def test_a_linear_layer_s_usual_faults_are_named():
    a, w = np.random.default_rng(0).normal(size=(2, 16, 64)).astype(np.float32)
    bias, (cut_a, cut_w) = a[0, :16], ((x.view("u4") & 0xFFFFE000).view("f4") for x in (a, w))
    for result, words in (a @ w.T, "beta is 0, not 1"), (cut_a @ cut_w.T + bias, "inputs 1 and 2"):
        assert words in str(wb.explain("gemm", a, w, bias, trans_b=True, result=result))


def test_attributes_under_another_key_are_not_passed_over(tmp_path):
    x = {"dtype": "float32", "shape": [1], "data": {"kind": "values", "values": [-2]}}
    case = {"attributes": {"alpha": 0.5}, "inputs": {"x": x}, "outputs": {"y": x}}
    path = tmp_path / "test.json"
    path.write_text(json.dumps({"op": "LeakyRelu", "cases": [case]}), encoding="utf-8")
    assert "under 'attrs'" in wb.check(path).reason[0]


def test_tune_says_when_declared_totals_are_narrower_than_a_case():
    folder = Path(__file__).parents[1] / "fixtures" / "reduce_sum"
    assert wb.tune(folder, accumulate="float16").note.str.contains("totals in float16, as").any()
    assert not wb.tune(folder).note.str.contains("as declared").any()
