import math

import gmpy2
import mpmath
import numpy as np
import pytest

import workbench as wb
from workbench.ops import OPS, bind, catalogue
from workbench.references import audit, find_reference
from workbench.references.conditioning import condition_number

INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def own_catalogue(monkeypatch):
    """Other tests walk the catalogue, and must not meet these ops."""
    before = list(OPS)
    monkeypatch.setattr(catalogue, "_NAMES", dict(catalogue._NAMES))
    yield
    OPS[:] = before


def texts(values):
    return [repr(float(each)) for each in values]


def patterns(dtype, count=150):
    bits = np.random.default_rng(0).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8)
    tiny = np.finfo(dtype).smallest_subnormal
    edges = [0, -0.0, INF, -INF, NAN, 1, -1, 4, 27, 20, -20, tiny, 3 * tiny, -tiny]
    return np.concatenate([bits.view(dtype), np.array(edges, dtype)])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("built_in", "naive"),
    [
        ("expm1", lambda mp, x: mp.exp(x) - 1),
        ("log1p", lambda x: mpmath.log(1 + x)),
        ("silu", lambda mp, x: x / (1 + mp.exp(-x))),
        ("cbrt", lambda mp, x: mp.sign(x) * abs(x) ** (mp.mpf(1) / 3)),
        ("reciprocal", lambda x: 1 / x),
        ("tanh", lambda mp, x: (mp.exp(2 * x) - 1) / (mp.exp(2 * x) + 1)),
        ("sin", lambda mp, x: mp.sin(x)),
        ("atanh", lambda mp, x: (mp.log(1 + x) - mp.log(1 - x)) / 2),
    ],
)
def test_a_naive_definition_gives_the_built_ins_reference(built_in, naive, dtype):
    wb.register_op("mine", naive)
    x = patterns(dtype)
    assert texts(wb.reference("mine", x)) == texts(wb.reference(built_in, x))


def test_an_op_that_the_catalogue_lacks_agrees_with_mpfr():
    wb.register_op("digamma", lambda x: mpmath.digamma(x))
    x = np.array([0.1, 1.4616321449683623, 3.5, -0.5, 1e10])
    with gmpy2.ieee(64):
        due = [float(gmpy2.digamma(each)) for each in x]
    assert wb.reference("digamma", x).tolist() == due


def test_exact_values_and_ties_survive_mpmaths_rounding():
    wb.register_op("roundabout_sum", lambda mp, x, y: mp.log(mp.exp(x) * mp.exp(y)))
    table = wb.score(
        "roundabout_sum", 2048, [1, 3, 0, -2048], result=[2048, 2052, 2048, 0], dtype="f16"
    )
    assert table.status.tolist() == ["correct"] * 4
    assert table.ulp_error.tolist() == [-0.5, 0.5, 0, 0]
    wb.register_op("sinpi", lambda mp, x: mp.sin(mp.pi * x))
    assert wb.reference("sinpi", [3, 0.5], dtype="float32").tolist() == [0, 1]


def test_cancellation_deeper_than_the_first_precision():
    wb.register_op("remainder_of_sin", lambda mp, x: (x - mp.sin(x)) / x**3)
    assert wb.reference("remainder_of_sin", [1e-300, 0]).tolist() == [1 / 6, 1 / 6]


@pytest.mark.parametrize(
    ("function", "x", "due"),
    [
        (lambda mp, x: (x - 1) / mp.log(x), 1, 1.0),
        (lambda x: 1 / (x - 1) ** 2, 1, INF),
        (lambda x: 1 / (x - 1), 1, NAN),  # the two sides disagree
        (lambda mp, x: mp.atan(1 / x), -0.0, -math.pi / 2),
        (lambda mp, x: x * mp.log(x), 0, -0.0),
        (lambda mp, x: x * mp.sin(x), INF, NAN),
        (lambda mp, x: x / mp.sqrt(1 + x * x), -INF, -1.0),
        (lambda mp, x: mp.sqrt(x), -4, NAN),
    ],
)
def test_limits(function, x, due):
    wb.register_op("mine", function)
    assert texts(wb.reference("mine", [x], dtype="float64")) == texts([due])


def test_stated_values_and_domains_come_first():
    wb.register_op("mine", lambda x: 1 / (x - 1), special={1: INF, -0.0: 7}, domain=(-2, 3))
    assert texts(wb.reference("mine", [1, -0.0, 0, 3, 4, -3])) == texts([INF, 7, -1, 0.5, NAN, NAN])


def test_a_format_without_infinity():
    wb.register_op("mine", lambda x: 1 / x)
    assert texts(wb.reference("mine", [0, 2], dtype="e4m3fn")) == texts([NAN, 0.5])


def test_it_works_as_a_built_in_does(backend):
    wb.register_op(
        "celu",
        lambda mp, x, alpha=1.0: x if x > 0 else alpha * mp.expm1(x / alpha),
        formula=lambda xp, x, alpha: xp.select(x > 0, x, alpha * (xp.exp(x / alpha) - 1)),
    )
    options = {"dtype": "float32", "alpha": 2}
    table = wb.measure("celu", [-2, 3], backend=backend, **options)
    assert table.exact.tolist() == pytest.approx([2 * math.expm1(-1), 3])
    lo, hi = wb.allowed("celu", [-2, 3], **options)
    assert ((lo <= table.result) & (table.result <= hi) & (hi - lo < 1e-5)).all()
    assert wb.trace("celu", -1e-6, **options).cause[0] == "cancellation"
    as_step = wb.formula(lambda xp, x: xp.celu(x))
    assert wb.measure("elu", -2, dtype="float32", kernel=as_step).ulp_distance[0] < 4


def test_it_can_be_swept_on_threads_and_sent_to_other_processes():
    wb.register_op("mine", lambda mp, x: mp.exp(x) - 1, formula=lambda xp, x: xp.expm1(x))
    options = {"dtype": "float16", "over": (-0.5, -0.25), "samples": "all", "workers": 2}
    mine, built_in = (wb.sweep(name, **options).summary for name in ("mine", "expm1"))
    assert mine.max_ulp[0] == pytest.approx(built_in.max_ulp[0], abs=1e-6)
    cloudpickle = pytest.importorskip("cloudpickle")
    call, stored = bind("mine", [[1.0]], "float64")
    copy = cloudpickle.loads(cloudpickle.dumps(call))
    assert find_reference(copy, stored) == wb.reference("expm1", 1.0)


def test_a_screen_spares_mpmath_and_is_audited():
    calls = []
    wb.register_op("mine", lambda mp, x: calls.append(x) or mp.exp(x), screen=np.exp)
    x = np.linspace(1, 2, 1000, dtype=np.float32)
    assert (wb.reference("mine", x) == wb.reference("exp", x)).all()
    assert len(calls) < 20
    wb.register_op("mine", lambda mp, x: mp.exp(x), screen=lambda x: np.exp(x) * (1 + 1e-9))
    with pytest.raises(wb.ReferenceFault, match="audit"):
        audit(*bind("mine", [x[:5]]))


def test_the_global_precision_is_left_alone():
    wb.register_op("mine", lambda x: mpmath.exp(x))
    assert wb.reference("mine", 1) == math.e
    assert mpmath.mp.prec == 53


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("tan", lambda x: x, "built-in op tan"),
        ("My Op", lambda x: x, "snake case"),
        ("mine", 3, "needs a function"),
        ("mine", lambda mp: 1, "one to three inputs"),
        ("mine", lambda x: math.exp(x), "Python float"),
        ("mine", lambda x: None, "not a number"),
        ("mine", lambda mp, x: mp.exq(x), r"mine\(0.7\) raised AttributeError"),
    ],
)
def test_bad_definitions(name, function, message):
    def define_and_use():
        wb.register_op(name, function)
        wb.reference(name, 0.7)

    with pytest.raises(wb.BadInput, match=message):
        define_and_use()


def test_a_value_that_never_settles_is_refused():
    wb.register_op("mine", lambda mp, x: x + mp.prec)
    with pytest.raises(wb.ReferenceFault, match="unresolved"):
        wb.reference("mine", 1)


@pytest.mark.parametrize(
    ("op", "inputs", "due"),
    [
        ("tan", [1.5707963], 2 * 1.5707963 / math.sin(2 * 1.5707963)),
        ("sin", [1e30], abs(1e30 / math.tan(1e30))),
        ("exp", [-2000], 2000),
        ("exp", [0], 0),
        ("log", [1.0001], 1 / math.log(1.0001)),
        ("log", [1], INF),
        ("log", [-1], NAN),
        ("asin", [1], INF),
        ("cos", [1e-20], 1e-40),
        ("tanh", [30], 60 / math.sinh(60)),
        ("elu", [2], 1),
        ("relu", [-2], NAN),
        ("sub", [3, 2], 5),
        ("pow", [2, 10], 10 + 10 * math.log(2)),
        ("pow", [-2, 3], 3),
        ("sqrt", [INF], NAN),
    ],
)
def test_condition_numbers(op, inputs, due):
    call, stored = bind(op, [[each] for each in inputs], "float64")
    assert condition_number(call, stored)[0] == pytest.approx(due, rel=1e-6, abs=0, nan_ok=True)


def test_the_condition_number_of_a_users_op():
    wb.register_op("cube", lambda x: x**3)
    assert condition_number(*bind("cube", [[0.3, -7]], "float32")) == pytest.approx(3)


def test_an_elementwise_ops_own_formula_cannot_reduce():
    wb.register_op("doubled", lambda x: 2 * x, formula=lambda xp, x: xp.sum(x))
    with pytest.raises(wb.BadInput, match="cannot reduce"):
        wb.measure("doubled", [1, 2], dtype="float32")
