"""Orders and accumulator formats as kernels, and what the table says of them."""

import json

import numpy as np
import pytest
from oracle import assert_identical

import workbench as wb
from workbench.backends.webgpu.device import Adapter

ORDERS = ["serial", "pairwise", "blocked", "blocked:5", "compensated"]


def added(terms, order):
    """The order again, on NumPy scalars, which round at every step."""
    if order == "pairwise" and len(terms) > 1:
        half = 1 << (len(terms) - 1).bit_length() - 1
        return added(terms[:half], order) + added(terms[half:], order)
    if order.startswith("blocked"):
        size = int(order[8:] or 64)
        terms = [added(terms[at : at + size], "serial") for at in range(0, len(terms), size)]
    total, excess = terms[0], terms[0] * 0
    for term in terms[1:]:
        term = term - excess
        if order == "compensated":
            excess = ((total + term) - total) - term
        total = total + term
    return total


def rounds_to_nearest(backend, dtype):
    """WGSL lets an adapter round either way, and then no bit-exact answer is due."""
    x = np.random.default_rng(0).normal(size=(2, 999)).astype(dtype)
    tables = [wb.measure(op, *x, backend=backend) for op in ("add", "mul")]
    return all(set(each.status) == {"correct"} and each.compute[0] == dtype for each in tables)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16"])
def test_each_order_is_kept_to_the_bit(order, dtype, backend):
    if not rounds_to_nearest(backend, dtype):
        pytest.skip(f"the adapter does not round {dtype} to nearest")
    a, b = (np.random.default_rng(0).integers(1, 2**20, (2, 3, 601)) / 2**18 + 1).astype(dtype)
    a[:, ::3] *= -1
    options = {"order": order, "backend": backend}
    due = [added(list(x * y), order) for x in a for y in b]
    assert_identical(wb.measure("matmul", a, b.T, **options).result, due)
    due = [added(list(x[:end]), order) for x in a[:2] for end in range(1, 141)]
    assert_identical(wb.measure("cumsum", a[:2, :140], **options).result, due)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reductions_outlast_a_limit_on_loops(order, dtype, backend):
    x = (np.arange(140_001) % 7).astype(dtype)
    for op, inputs in ("reduce_sum", [x]), ("dot", [x, x]), ("cumsum", [x]), ("reduce_max", [x]):
        assert set(wb.measure(op, *inputs, order=order, backend=backend).status) == {"correct"}, op


@pytest.mark.usefixtures("adapter")
@pytest.mark.parametrize("order", ORDERS)
def test_webgpu_tiles_what_one_binding_cannot_hold(order, monkeypatch):
    monkeypatch.setattr(Adapter, "most_elements", 1024)
    x = np.random.default_rng(0).integers(-9, 9, (2, 3, 700)).astype(np.float32)
    for op, inputs in ("matmul", [x, x[0].T]), ("matmul", [x.T, x[:, :, 0]]), ("cumsum", [x]):
        assert not wb.measure(op, *inputs, order=order, backend="webgpu").ulp_error.any()


@pytest.mark.parametrize(
    "op", ["sum", "prod", "amin", "amax", "reduce_l1", "reduce_sum_square", "cumsum"]
)
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int4"])
def test_integer_reductions_wrap(op, dtype, backend):
    table = wb.measure(op, [7, 5, 3, 7, 7, 7], dtype=dtype, backend=backend)
    assert set(table.status) == {"correct"}
    assert wb.reference("prod", [7, 5, 3, 7], dtype="int8") == 735 - 768


def test_a_serial_float16_softmax_is_wrong_by_a_factor_of_two(half_backend):
    options = {"dtype": "float16", "backend": half_backend}
    table = wb.measure("softmax", np.zeros(4096), order="serial", **options)
    np.testing.assert_allclose(table.result / table.exact, 2, rtol=0.01)
    assert set(table.event) == {"stalled"}
    for cure in {"order": "pairwise"}, {"order": "serial", "accumulate": "float32"}:
        table = wb.measure("softmax", np.zeros(4096), **options, **cure)
        assert (table.rel_error.max() < 0.01, set(table.event)) == (True, {"none"})


def test_a_float16_layer_normalization_collapses_to_zeros():
    x = np.float16([[795, -795, 1, -1], [1, 2, 3, 4], [np.inf, 1, 1, 1]])
    table = wb.measure("layer_normalization", x)
    assert_identical(table.result[:4], [0, -0.0, 0, -0.0])
    np.testing.assert_allclose(
        table.exact[:4], [1.4142124, -1.4142124, 0.00177888, -0.00177888], 1e-5
    )
    assert table.event.tolist() == ["overflow"] * 4 + ["none"] * 8
    assert wb.measure("layer_normalization", x, accumulate="float32").ulp_distance.max() == 0


def test_a_count_that_overflows_is_named():
    row = wb.measure("reduce_mean", np.full(70_000, 0.25), dtype="float16").iloc[0]
    assert (row.result, row.event) == (0, "overflow")


@pytest.mark.parametrize("order", ["serial", "blocked:32768"])
def test_a_stall_is_named_from_where_it_starts(order, backend):
    table = wb.measure("cumsum", [2**24, *[0.5] * 9], dtype="f32", order=order, backend=backend)
    if table.result.max() == 2**24:  # WGSL also lets an adapter round up
        assert table.event.tolist() == ["none"] * 5 + ["stalled"] * 5
    x = np.random.default_rng(0).normal(size=100_000)
    assert wb.measure("sum", x, dtype="f32", order=order, backend=backend).event[0] == "none"


def test_events_survive_flushing_and_are_unknown_for_other_results():
    x = np.ones(4096, np.float16)
    table = wb.measure("sum", x, order="serial", backend=["numpy+ftz", "exact", np.sum])
    assert table.event.tolist() == ["stalled", "none", "unknown"]


def test_condition_and_scaled_error():
    row = wb.score("dot", [3, -2], [5, 7], result=2, dtype="float32").iloc[0]
    assert (row.exact, row.condition, row.scaled_error) == (1, 29, 1 / 29)
    table = wb.score("sum", [[1, -1], [0, 0]], axis=1, result=[1, 0], dtype="float32")
    assert (table.condition.tolist(), table.scaled_error.tolist()) == ([np.inf, 1], [0.5, 0])


@pytest.mark.parametrize("op", ["matmul", "reduce_sum"])
def test_flushed_inputs_are_named(op):
    a = np.float16([[3e-5, 3e-5, 1e-4], [1, 2, 3]])
    inputs, attrs = ([a, np.float16([4, 4, 4])], {}) if op == "matmul" else ([a], {"axis": 1})
    table = wb.measure(op, *inputs, backend="numpy+ftz", **attrs)
    assert table.status.tolist() == ["flushed_input", "correct"]


def test_a_near_tie_that_went_the_other_way_is_no_flush():
    terms, ones = np.float16([1, 2**-11, 2**-24]), np.float16([1, 1, 1])
    row = wb.measure("dot", terms, ones, compute="float32", order="serial").iloc[0]
    assert (row.result, row.reference, row.status) == (1, 1 + 2**-10, "inexact")


@pytest.mark.parametrize(
    ("precision", "due"),
    [
        ("tf32", [0, 0, 4, 8]),
        ("tf32_truncated", [0, 0, 0, 4]),
        ("bf16", [0, 0, 0, 0]),
        (None, [1, 2, 3, 6]),
    ],
)
def test_input_precision_cuts_what_the_kernel_reads(precision, due):
    a = 1 + np.float32([[1], [2], [3], [6]]) / 2**12
    table = wb.measure("matmul", a, [1], input_precision=precision)
    assert ((table.result - 1) * 2**12).tolist() == due
    assert table.reference.tolist() == a.ravel().tolist()


def test_a_users_formula_may_reduce(backend):
    scaled_first = wb.formula(lambda xp, x: xp.sum(x * (1 / xp.count)))
    table = wb.measure("mean", [3e38] * 4, dtype="f32", kernel=scaled_first, backend=backend)
    assert table.rel_error[0] < 1e-6


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("softmax", [[1.0]], {"axis": 2}, "Axis 2 is out of range"),
        ("layer_norm", [[1.0]], {"axes": [-2]}, "Axis -2 is out of range"),
        ("layer_norm", [[1.0], [1, 2]], {}, "does not broadcast"),
        ("batch_norm", [[[1.0] * 3], [1, 2], [1, 2]], {}, "needs 3 values"),
        ("matmul", [np.ones((2, 3)), np.ones((4, 2))], {}, "inner sizes .* 3 .* 4"),
        ("gemm", [[1.0], [1.0]], {}, "two matrices"),
        ("dot", [1.0, 1.0], {}, "not scalars"),
        ("sum", [[1.0]], {"order": "serail"}, "did you mean serial"),
        ("sum", [[1.0]], {"order": "blocked:1"}, "from 2 to"),
        ("prod", [[1.0]], {"order": "compensated"}, "Only sums"),
        ("sum", [[1.0]], {"input_precision": "tf32"}, "a way to read float32"),
        ("sum", [[1.0, 2.0]], {"kernel": wb.formula(lambda xp, x: x)}, "must reduce"),
    ],
)
def test_bad_requests_name_their_cause(op, inputs, options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.measure(op, *inputs, **options)


def test_nntrainers_vectors(shared, backend):
    vectors = json.loads(
        (shared / "vectors" / "nntrainer-float16.json").read_text(encoding="utf-8")
    )["vectors"]
    assert len(vectors) == 19
    for vector in vectors:
        inputs = [np.reshape(each["data"], each["shape"]) for each in vector["inputs"]]
        attrs, options = vector["attrs"], {"dtype": "float16", "backend": backend}
        inputs += [attrs.pop("exponent")] if "exponent" in attrs else []
        factor = attrs.pop("alpha", None)
        shape = wb.reference(vector["op"], *inputs, dtype="float16", **attrs).shape
        table = wb.measure(vector["op"], *inputs, **options, **attrs)
        table = wb.measure("mul", table.result, factor, **options) if factor else table
        assert list(shape) == vector["expected"]["shape"], vector["name"]
        assert table.reference.tolist() == vector["expected"]["data"], vector["name"]
        # WGSL does not promise a correctly rounded quotient or power.
        is_promised = backend == "numpy" or table.software[0] or vector["op"] not in ("div", "pow")
        assert table.ulp_distance.max() <= (0 if is_promised else 4), vector["name"]
