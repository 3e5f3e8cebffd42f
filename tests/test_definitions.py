"""`register_op(name, definition=...)`, against MPFR."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import oracle
import pytest

import workbench as wb
from workbench.ops import bind
from workbench.references import audit

DTYPES = ["float16", "float32", "float64"]
INF = math.inf
to_mpfr = np.vectorize(lambda x: gmpy2.mpfr(float(x)), otypes=[object])
exp, sqrt = (np.vectorize(each, otypes=[object]) for each in (gmpy2.exp, gmpy2.sqrt))
CAUSAL = np.tri(4, dtype=bool)


def define(name, definition, **options):
    wb.register_op(name, definition=definition, **options)


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def rounded(oracle, inputs, dtype):
    with gmpy2.context(precision=400):
        exact = oracle(*map(to_mpfr, inputs))
    with gmpy2.ieee(np.finfo(dtype).bits):
        return np.array([float(+each) for each in exact.ravel()], dtype).reshape(exact.shape)


def my_norm(xp, x, w, eps=1e-6):
    return x * xp.rsqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps) * w


def norm_oracle(x, w, eps=1e-6):
    return x * w / sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + float(np.float32(eps)))


def mish_oracle(x):
    square = (1 + exp(x)) ** 2
    return x * (square - 1) / (square + 1)


def attention(xp, q, k, v, mask):
    scores = q @ k.mT / xp.sqrt(q.shape[-1])
    return xp.softmax(xp.where(mask, scores, -xp.inf), axis=-1) @ v


def attention_oracle(q, k, v, mask):
    weights = exp(q @ k.T / gmpy2.sqrt(q.shape[-1])) * mask
    return weights / weights.sum(-1, keepdims=True) @ v


CASES = {
    "my_norm": (my_norm, norm_oracle, [(3, 7), (7,)]),
    "mish": (lambda xp, x: x * xp.tanh(xp.softplus(x)), mish_oracle, [(40,)]),
    "attend": (attention, attention_oracle, [(4, 3), (4, 3), (4, 2), None]),
    "average": (
        lambda xp, *xs: sum(xs) / len(xs),
        lambda *xs: sum(xs) / 5,
        [(2, 3), (3,), (2, 1), (), (3,)],
    ),
    "determinant": (
        lambda xp, a, b, c, d: a * d - b * c,
        lambda a, b, c, d: a * d - b * c,
        [(9,)] * 4,
    ),
}


def prepared(name, dtype):
    definition, oracle, shapes = CASES[name]
    define(name, definition)
    inputs = [CAUSAL if x is None else normal(x, dtype, seed) for seed, x in enumerate(shapes)]
    return inputs, rounded(oracle, inputs, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_the_reference_is_correctly_rounded(name, dtype):
    inputs, due = prepared(name, dtype)
    np.testing.assert_array_equal(wb.reference(name, *inputs), due, strict=True)
    call, stored = bind(name, inputs)
    audit(call, call.arrange(stored).operands)


@pytest.mark.parametrize("name", CASES)
def test_it_is_measured_and_bounded(name, backend):
    inputs, due = prepared(name, "float32")
    table = wb.measure(name, *inputs, backend=backend)
    assert table.reference.tolist() == due.ravel().tolist()
    np.testing.assert_allclose(table.result, due.ravel(), atol=1e-5)
    low, high = (each.ravel() for each in wb.allowed(name, *inputs))
    assert ((low <= table.result) & (table.result <= high)).all()
    # WGSL promises nothing of a row with a masked score, which is infinite.
    assert (high - low < 1e-2)[-2 if name == "attend" else 0 :].all()


@pytest.mark.parametrize("name", CASES)
def test_it_is_scored_and_asserted(name):
    inputs, due = prepared(name, "float32")
    off = np.nextafter(np.nextafter(due, np.float32(INF)), np.float32(INF))
    assert set(wb.score(name, *inputs, result=due).status) == {"correct"}
    assert set(wb.score(name, *inputs, result=off).ulp_distance) == {2}
    wb.testing.assert_ulp(name, *inputs, result=due, max_ulp=1)
    with pytest.raises(AssertionError):
        wb.testing.assert_ulp(name, *inputs, result=off, max_ulp=1)


def test_a_trace_finds_the_step_that_overflows():
    define("my_norm", my_norm)
    assert set(wb.trace("my_norm", [300, 400], [1, 1], dtype="float16").cause) == {"overflow"}


def test_an_elementwise_one_is_swept(backend):
    define("ramp", lambda xp, x, *, gain: xp.where(x > 0, gain * x, xp.zeros_like(x)))
    options = {"dtype": "float16", "over": (-100, 100), "samples": "all", "backend": backend}
    run = wb.sweep("ramp", gain=3, kernel=wb.formula(lambda xp, x: 3 * x), workers=2, **options)
    assert (run.worst.x < 0).all()
    assert wb.sweep("ramp", gain=2, **options).summary.max_ulp[0] == 0


def test_a_mask_is_a_condition():
    define("masked", lambda xp, x, mask: xp.where(mask, x, 0))
    x = normal((4, 4))
    assert (wb.measure("masked", x, CAUSAL).result == np.tril(x).ravel()).all()


@pytest.mark.parametrize(
    ("definition", "attrs", "due"),
    [
        (lambda xp, x, n=2: x**n, {}, [16, 81]),
        (lambda xp, x, n=2: x**n, {"n": 0.5}, [2, 3]),
        (lambda xp, x, n=2: sum(x for _ in range(n)), {"n": 3.0}, [12, 27]),
        (lambda xp, x, c=0.1: 0 * x + c, {}, [float(np.float32(0.1))] * 2),
        (lambda xp, x, c=3.0: x * (1 / c) * 3 - x, {}, [0, 0]),
        (lambda xp, x, high=INF: xp.min(x, high), {}, [4, 9]),
        (lambda xp, x, cap=None: x if cap is None else xp.min(x, cap), {}, [4, 9]),
        (lambda xp, x, cap=None: x if cap is None else xp.min(x, cap), {"cap": 4.5}, [4, 4.5]),
        (lambda xp, x, axis=None: x if axis is None else xp.sum(x, axis=axis), {"axis": 0}, 13),
        (lambda xp, x, axis=-1: xp.sum(x[None], axis=axis), {"axis": [0, 1]}, 13),
        (lambda xp, x, flip=False: -x if flip else x, {"flip": 1}, [-4, -9]),
        (lambda xp, x, by="neg": getattr(xp, by)(x), {"by": "sqrt"}, [2, 3]),
        (lambda xp, x, terms=(1, 1): xp.polynomial(x, terms), {"terms": [1, 0.5]}, [3, 5.5]),
        (lambda xp, x, *, gain: gain * x, {"gain": 2}, [8, 18]),
        (lambda xp, x: x / x.size, {}, [2, 4.5]),
        (lambda xp, x: x * Fraction(1, 3) * 3 - x, {}, [0, 0]),
        (lambda xp, x, axis=0: xp.sum(x[None], axis=axis), {"axis": None}, 13),
    ],
)
def test_attributes_and_constants(definition, attrs, due):
    define("mine", definition)
    assert wb.reference("mine", [4, 9], dtype="float64", **attrs).tolist() == due


@pytest.mark.parametrize(
    ("definition", "attrs", "message"),
    [
        (lambda xp, x, *, gain: gain * x, {}, "gain of mine: it must be given"),
        (lambda xp, x, gain=1.0: gain * x, {"gain": [1, 2]}, "single number"),
        (lambda xp, x, gain=1.0: gain * x, {"gain": 1e300}, "finite in float32"),
        (lambda xp, x, gain=1.0: gain * x, {"gian": 2}, "did you mean gain"),
        (lambda xp, x, flip=False: x, {"flip": 2}, "true or false"),
        (lambda xp, x, mode="a": x, {"mode": 2}, "must be text"),
        (lambda xp, x, on=False: x / x.size if on else x, {"on": True}, "not with these"),
        (lambda xp, x, on=False: x - xp.mean(x) if on else x, {"on": True}, "not with these"),
    ],
)
def test_bad_attributes(definition, attrs, message):
    define("mine", definition)
    with pytest.raises(wb.BadInput, match=message):
        wb.reference("mine", [4, 9], dtype="float64", **attrs)


def test_built_ins_keep_their_meaning_when_a_name_is_taken(backend):
    x, names = normal(5), ["silu", "log_softmax"]
    before = [wb.measure(name, x, backend=backend) for name in names]
    for _ in range(2):  # as when a cell is run again
        define("softmax", lambda xp, x: 2 * xp.softmax(x, axis=-1))
        define("sigmoid", lambda xp, x: -x)
    assert wb.measure("softmax", [0, 0], dtype="f32", backend=backend).result.tolist() == [1, 1]
    table = wb.measure("sigmoid", x, backend=backend)
    assert table.result.tolist() == table.reference.tolist() == (-x).tolist()
    for name, table in zip(names, before, strict=True):
        assert wb.measure(name, x, backend=backend).equals(table)


def test_it_keeps_the_registered_ops_that_it_named(backend):
    def helper(xp, x, w):
        return xp.my_norm(x, w, eps=0.5)

    define("my_norm", my_norm)
    define("outer", lambda xp, x, w: -helper(xp, x, w))
    define("my_norm", lambda xp, x, w: x)
    x, w = normal((2, 5)), normal(5, seed=1)
    due = rounded(lambda x, w: -norm_oracle(x, w, 0.5), [x, w], "float32").ravel()
    table = wb.measure("outer", x, w, backend=backend)
    assert table.reference.tolist() == due.tolist()
    np.testing.assert_allclose(table.result, due, rtol=1e-5)
    assert (wb.reference("my_norm", x, w) == x).all()


def test_stated_values_and_a_careful_kernel():
    define(
        "mine",
        lambda xp, x: (xp.exp(x) - 1) / x,
        formula=lambda xp, x: xp.expm1(x) / x,
        special={0: 1},
        domain=np.array([-1, 1]),
    )
    np.testing.assert_array_equal(wb.reference("mine", [0, 2, 1e-300]), [1, np.nan, 1])
    assert wb.measure("mine", 1e-20, dtype="float32").result[0] == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("exp", {"definition": lambda xp, x: x}, "primitive exp"),
        ("mine", {}, "needs either definition="),
        ("mine", {"definition": 3}, "is a function"),
        ("mine", {"definition": lambda x: x}, "xp and then its inputs"),
        ("mine", {"definition": lambda xp: 1}, "at least one input"),
        ("mine", {"definition": lambda xp, x: xp.exq(x)}, "did you mean exp"),
        ("mine", {"definition": lambda xp, x: xp.exq(x.mT @ x)}, "did you mean exp"),
        ("mine", {"definition": lambda xp, x: xp.exp(x, x)}, "takes 1 input"),
        ("mine", {"definition": lambda xp, x: math.exp(x)}, "use those of xp"),
        ("mine", {"definition": lambda xp, x: x if x > 0 else 0}, "cannot branch"),
        ("mine", {"definition": lambda xp, x: x > 0}, "returns a condition"),
        ("mine", {"definition": lambda xp, x: None}, "not on None"),
        ("mine", {"definition": lambda xp, x, c=object: x}, "Bad attribute c"),
        ("mine", {"definition": my_norm, "special": {0: 0}}, "for elementwise ops"),
        ("mine", {"definition": lambda xp, x: x, "special": [1]}, "maps inputs to values"),
        ("mine", {"definition": lambda xp, x: x, "screen": 1}, "takes a function"),
    ],
)
def test_a_fault_is_found_at_registration(name, options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.register_op(name, **options)
    with pytest.raises(wb.BadInput, match="Unknown op"):
        wb.reference("mine", 1)


def test_a_definition_may_need_particular_shapes():
    define("blocks", lambda xp, x: xp.max(x.reshape(-1, 35), axis=-1))
    assert wb.reference("blocks", np.arange(70.0)).tolist() == [34, 69]
    with pytest.raises(wb.BadInput, match="shape"):
        wb.reference("blocks", np.arange(71.0))
    with pytest.raises(wb.BadInput, match="elementwise"):
        wb.sweep("blocks")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "textbook"),
    [
        ("gelu", lambda xp, x: x * (1 + xp.erf(x / xp.sqrt(2))) / 2),
        ("sigmoid", lambda xp, x: (xp.tanh(x / 2) + 1) / 2),
        ("erfc", lambda xp, x: 1 - xp.erf(x)),
    ],
)
def test_a_textbook_form_is_exact_far_in_its_tail(name, textbook, dtype):
    wb.register_op("textbook", definition=textbook)
    x = np.array([-1e30, -700, -38, -9, -0.0, 0.0, 0.3, 9, 26, 1e30], dtype)
    due = [oracle.rounded(oracle.exact(name, each), dtype) for each in x]
    oracle.assert_identical(wb.reference("textbook", x).astype(float), np.array(due))
