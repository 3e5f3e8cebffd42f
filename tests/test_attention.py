"""Attention and rotary embeddings against MPFR, written as loops over single elements."""

from itertools import product

import gmpy2 as g
import ml_dtypes
import numpy as np
import oracle
import pytest
from gmpy2 import mpfr

import workbench as wb
from workbench.ops import bind
from workbench.references.identities import pivoted
from workbench.references.ladder import find_truth

DTYPES = ["float16", "bfloat16", "float32", "float64"]
INF = np.inf


def normal(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def exactly(values):
    return np.vectorize(lambda x: mpfr(float(x)), [object])(values.astype(np.float64))


def assert_rounds(found, exacts):
    assert found.shape == exacts.shape
    due = [oracle.rounded(each, found.dtype) for each in exacts.ravel()]
    np.testing.assert_array_equal(found.astype(np.float64).ravel(), due)


def attended(q, k, v, mask=None, causal=False, scale=None, softcap=0):
    """Of (heads, length, size)."""
    out = np.full((*q.shape[:2], v.shape[2]), mpfr(0), object)
    mask = np.broadcast_to(True if mask is None else mask, (*q.shape[:2], k.shape[1]))
    with g.context(precision=oracle.PRECISION):
        q, k, v = map(exactly, (q, k, v))
        for head, row in np.ndindex(q.shape[:2]):
            shared, weights = head * len(k) // len(q), {}
            for key, entry in enumerate(mask[head, row].tolist()):
                if entry is False or entry == -INF or (causal and key > row):
                    continue
                score = sum(q[head, row] * k[shared, key])
                score = score / g.sqrt(q.shape[2]) if scale is None else score * scale
                score = softcap * g.tanh(score / softcap) if softcap else score
                weights[key] = g.exp(score + (0 if entry is True else entry))
            for key, weight in weights.items():
                out[head, row] += v[shared, key] * (weight / sum(weights.values()))
    return out


SETTINGS = [{}, {"causal": True}, {"scale": -0.75}, {"scale": 0}, {"softcap": 1.5, "causal": True}]
GROUPED = (4, 3, 5), (2, 7, 5), (2, 7, 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("attrs", SETTINGS, ids=str)
def test_attention_is_correctly_rounded(dtype, attrs):
    inputs = normal(dtype, *GROUPED)
    assert_rounds(wb.reference("attention", *inputs, **attrs), attended(*inputs, **attrs))


@pytest.mark.parametrize("attrs", [{}, {"softcap": 2}], ids=str)
def test_equal_scores_give_ties_though_the_scale_is_irrational(attrs):
    ones, v = np.ones((2, 3), np.float16), np.float16([[2048, 2050, 1], [2050, 2052, -1]])
    assert wb.reference("attention", ones, ones, v, **attrs).tolist() == [[2048, 2052, 0]] * 2


def test_a_key_that_is_hidden_may_hold_anything(backend):
    q, k, v = np.float32([[1]]), [[2], [np.nan]], [[3], [4]]
    table = wb.measure("attention", q, k, v, causal=True, backend=backend)
    assert table.reference[0] == table.result[0] == 3


def test_large_scores_and_no_keys():
    assert wb.reference("attention", [[1e9]], [[1e9], [-1e9]], [[3], [4]], dtype="float32") == 3
    assert wb.reference("attention", *normal("float32", (1, 2), (0, 2), (0, 1))).tolist() == [[0]]


@pytest.mark.parametrize("attrs", SETTINGS, ids=str)
def test_the_default_kernel_is_close(attrs, backend):
    inputs = normal("float32", *((2, *shape) for shape in GROUPED))
    assert wb.measure("attention", *inputs, backend=backend, **attrs).abs_error.max() < 2e-6


ATTENDS = np.array([[1, 0, 1, 1, 0, 0, 1], [0] * 7, [0, 0, 0, 0, 0, 1, 1]], bool)
MASKS = {
    "boolean": ATTENDS,
    "float": np.where(ATTENDS, np.arange(7) / 4, -INF).astype(np.float16),
    "of keys": ATTENDS[2],
    "of queries": ATTENDS[:, :1],
    "zeros and ones": ATTENDS.astype(np.float16),
}


@pytest.mark.parametrize(
    "mask", [*MASKS.values(), np.float16(-65504) * ~ATTENDS], ids=[*MASKS, "least float"]
)
@pytest.mark.parametrize("attrs", SETTINGS, ids=str)
def test_masks(mask, attrs):
    inputs = normal("float16", *GROUPED)
    due = attended(*inputs, mask, **attrs)
    for dtype in None, "float32":
        assert_rounds(wb.reference("attention", *inputs, mask, dtype=dtype, **attrs), due)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("attrs", [{}, SETTINGS[-1]], ids=str)
def test_both_kernels_are_close_under_masks(mask, attrs, backend):
    inputs, kernels = normal("float32", *GROUPED), ["formula", wb.tiled_attention(3)]
    table = wb.measure("attention", *inputs, mask, kernel=kernels, backend=backend, **attrs)
    assert set(table.kernel) == {"formula", "tiled:3"}
    assert (table.abs_error < 2e-6).all()
    assert (table.result[table.exact == 0] == 0).all()


def test_the_tiled_kernel_divides_last():
    """So its total of the values overflows, where that of the weighted ones does not."""
    inputs = np.zeros((1, 1)), np.zeros((4, 1)), np.full((4, 1), 2.0**15)
    kernels = ["formula", wb.tiled_attention(2)]
    table = wb.measure("attention", *inputs, dtype="float16", kernel=kernels)
    assert table.result.tolist() == [2**15, INF]


def test_a_mask_of_other_integers_is_refused():
    with pytest.raises(wb.BadInput, match="booleans or floats, not int64"):
        wb.reference("attention", *normal("float32", *GROUPED), ATTENDS.astype(np.int64))


def test_totals_follow_accumulate_and_order(half_backend):
    q, k, v = np.zeros((1, 1)), np.zeros((4096, 1)), np.ones((4096, 1))
    options = {"dtype": "float16", "compute": "float16", "order": "serial", "backend": half_backend}
    narrow = wb.measure("attention", q, k, v, **options)
    assert narrow.event[0] == "stalled"
    wide = wb.measure("attention", q, k, v, accumulate="float32", **options)
    assert (wide.result[0], wide.event[0]) == (1, "none")


def test_unfused_attention_in_float16_gets_the_sign_wrong():
    """flash-attention's issue 1624."""
    inputs = [[3.1]], [[7.3], [7.1]], [[10], [-18.5]]
    narrow, wide = (
        wb.measure("attention", *inputs, dtype="float16", scale=1, compute=compute)
        for compute in ("float16", "float32")
    )
    assert narrow.exact[0] == pytest.approx(0.0150198, abs=1e-7)
    assert -0.04 < narrow.result[0] < -0.03  # as reported, but each product is rounded too
    assert wide.result[0] == wide.reference[0] == pytest.approx(0.0150223, abs=1e-7)


def turned(x, cos_and_sin, size, interleaved):
    with g.context(precision=oracle.PRECISION):
        out = exactly(x)
        for place in np.ndindex(x.shape[:-1]):
            for pair in range(size // 2):
                at = [2 * pair, 2 * pair + 1] if interleaved else [pair, pair + size // 2]
                number = g.mpc(*out[place][at]) * g.mpc(*cos_and_sin(place, pair))
                out[place][at] = number.real, number.imag
    return out


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("interleaved", "size"), [(False, 6), (True, 6), (False, 4), (True, 4)])
def test_rope_is_correctly_rounded(dtype, interleaved, size):
    (x,), positions = normal(dtype, (2, 4, 6)), np.array([0, 1, 257, 2**24 + 1])

    def cos_and_sin(place, pair):
        angle = int(positions[place[-1]]) / mpfr(500) ** (mpfr(2 * pair) / size)
        return g.cos(angle), g.sin(angle)

    found = wb.reference("rope", x, positions, base=500, interleaved=interleaved, rotary_dim=size)
    assert_rounds(found, turned(x, cos_and_sin, size, interleaved))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_in_both_layouts(interleaved, backend):
    x, cos, sin = normal("float32", (2, 3, 4, 6), (2, 4, 2), (2, 4, 2))
    due = turned(x, lambda at, n: [float(y[at[0], at[2], n]) for y in (cos, sin)], 4, interleaved)
    attrs = {"interleaved": interleaved, "rotary_dim": 4}
    assert_rounds(wb.reference("rotary_embedding", x, cos, sin, **attrs), due)
    x, due = (each.swapaxes(1, 2).reshape(2, 4, 18) for each in (x, due))
    assert_rounds(wb.reference("rotary_embedding", x, cos, sin, num_heads=3, **attrs), due)
    table = wb.measure("rotary_embedding", x, cos, sin, num_heads=3, backend=backend, **attrs)
    assert table.abs_error.max() < 1e-6


@pytest.mark.parametrize("positions", [[15962], np.array([15962]), np.float32([15962])], ids=repr)
def test_bfloat16_cannot_hold_a_position(positions):
    """candle's pull request 3520."""
    x = np.array([[1, 0]], "bfloat16")
    for dtype in None, "bfloat16":
        usual = wb.measure("rope", x, positions, dtype=dtype)
        assert usual.exact[0] == pytest.approx(-0.908016, abs=1e-6)
        assert usual.result[0] == usual.reference[0]
    narrow = wb.measure("rope", x, positions, compute="bfloat16")
    assert narrow.result[0] == pytest.approx(-0.268, abs=1e-3)


def test_rope_runs_with_numpys_own_integers(backend):
    (x,) = normal("float32", (2, 5, 8))
    assert wb.measure("rope", x, np.arange(5), backend=backend).abs_error.max() < 1e-3


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "message"),
    [
        ("attention", [(3,), (3,), (3,)], {}, "length, size"),
        ("attention", [(2, 3), (2, 4), (2, 4)], {}, "one positive size, not 3 and 4"),
        ("attention", [(2, 3), (2, 3), (5, 3)], {}, "2 keys but 5 values"),
        ("attention", [(3, 1, 1), (2, 1, 1), (2, 1, 1)], {}, "share 2 key or value heads among 3"),
        ("attention", [(3, 1, 1, 1), (2, 1, 1, 1), (1, 1)], {}, "batch axes"),
        ("attention", [(2, 3), (2, 3), (2, 3), (3,)], {}, "a mask of shape"),
        ("attention", [(1, 1)] * 3, {"softcap": -1}, "softcap"),
        ("rope", [(2, 3), (2,)], {}, "cannot turn 3 of 3"),
        ("rope", [(2, 4), (2,)], {"rotary_dim": 6}, "cannot turn 6 of 4"),
        ("rope", [(2, 4), (3,)], {}, "a position for each vector"),
        ("rope", [(2, 4), (2,)], {"base": 0}, "must be positive"),
        ("rotary_embedding", [(1, 2, 4), (1, 2, 2), (1, 2, 2)], {}, "num_heads"),
        ("rotary_embedding", [(1, 1, 2, 4), (1, 2, 4), (1, 2, 4)], {}, r"of shape \(1, 2, 2\)"),
    ],
)
def test_what_does_not_fit_is_refused(op, shapes, attrs, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.reference(op, *map(np.ones, shapes), **attrs)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_definition_hands_on_a_boolean_mask_as_one(dtype):
    wb.register_op("block", definition=lambda xp, x, mask: x + xp.attention(x, x, x, mask))
    wb.register_op("causal", definition=lambda xp, x: x + xp.attention(x, x, x, causal=True))
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    masked = wb.measure("block", x, np.tri(5, dtype=bool), dtype=dtype)
    causal = wb.measure("causal", x, dtype=dtype)
    assert masked[["reference", "result"]].equals(causal[["reference", "result"]])


def test_fully_masked_rows_need_no_second_rung(monkeypatch):
    q, k, v = normal("float32", (3, 8), (7, 8), (7, 5))
    v[0], v[:, 1], v[3, 2] = 1, -abs(v[:, 1]), INF
    found = wb.reference("attention", q, k, v, np.zeros((3, 7), bool))
    oracle.assert_identical(found[0], np.float32([0, -0.0, np.nan, 0, 0]))

    v, due = v[:, [0, 3, 4]], wb.reference("attention", q, k, v[:, [0, 3, 4]])
    monkeypatch.setattr("workbench.references.ladder._rungs", lambda _: ())
    assert not wb.reference("attention", q, k, v, np.zeros((3, 7), bool)).any()
    least = np.full((3, 7), np.finfo("float32").min)
    oracle.assert_identical(wb.reference("attention", q, k, v, least), due)


@pytest.mark.parametrize("dtype", DTYPES)
def test_equal_values_average_to_themselves_without_mpmath(dtype, monkeypatch):
    q, k, v = normal(dtype, *[(2, 9, 4)] * 3)
    v[..., :3], mask = [1, -0.0, -4], np.arange(9)[:, None] != 5
    monkeypatch.setattr("workbench.references.ladder.PRECISIONS", ())
    table = wb.measure("attention", q, k, v, mask)
    found = table.reference.to_numpy().reshape(v.shape)
    oracle.assert_identical(found[:, :5, :3], v[:, :5, :3].astype(found.dtype))
    assert not found[:, 5].any()
    assert table.condition.max() > 2  # of the last column, which does cancel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("gap", [20, 100, 3000])
def test_a_key_with_nearly_all_the_weight_needs_no_mpmath(dtype, gap, monkeypatch):
    """The next key's value says on which side of 1 the output lies, and so what its ULP is."""
    q, k = np.ones((1, 1, 1), dtype), np.array([[[-gap], [0], [-2 * gap]]], dtype)
    v = np.array([[[3, -3, 3, 0.5], [1, 1, -1, -1], [-9, 9, 5, -7]]], dtype)
    monkeypatch.setattr("workbench.references.ladder.PRECISIONS", ())
    truth = find_truth(*bind("attention", [q, k, v], attrs={"scale": 1}))
    assert_rounds(truth.reference.astype(dtype), attended(q, k, v, scale=1).ravel())
    assert (truth.ulp / ml_dtypes.finfo(dtype).eps).tolist() == [1, 0.5, 0.5, 0.5]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_counting_from_the_heaviest_value_changes_no_special_case(dtype, monkeypatch):
    wb.register_op("average", definition=lambda xp, w, v: w @ v / xp.sum(w, -1, keepdims=True))
    weights = [0, -0.0, 2.0**-24, -(2.0**-24), 1, -1, 1024, INF, np.nan]
    values = [0, -0.0, 1, -1, 3, 2.0**-14, INF, np.nan]
    w, v = (np.array(list(product(each, repeat=2)), dtype) for each in (weights, values))
    call, inputs = bind("average", [w, v.T])
    assert pivoted(call.graph) is not call.graph
    due = find_truth(call, inputs, short_cuts=False)
    monkeypatch.setattr("workbench.references.ladder.uncancelled", pivoted)
    oracle.assert_identical(find_truth(call, inputs).reference, due.reference)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("special", [INF, -INF, np.nan])
def test_one_special_key_leaves_no_product_to_sum_term_by_term(dtype, special, monkeypatch):
    q, k, v = normal(dtype, *[(1, 12, 4)] * 3)
    due = attended(q, np.delete(k, 5, 1), np.delete(v, 5, 1))
    k[0, 5, 2], is_hidden = special, q[0, :, 2] * special == -INF
    monkeypatch.setattr("workbench.references.arithmetic.Arithmetic.term_by_term", None)
    found = wb.reference("attention", q, k, v)
    assert_rounds(found[:, is_hidden], due[:, is_hidden])
    assert np.isnan(found[:, ~is_hidden]).all()
