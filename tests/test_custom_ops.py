import math
import threading
from concurrent.futures import CancelledError

import gmpy2
import mpmath
import numpy as np
import pytest

import workbench as wb
from workbench import interruption
from workbench.ops import bind, mpmath_hooks
from workbench.references import audit, find_reference
from workbench.references.conditioning import condition_number

INF, NAN = math.inf, math.nan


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
        (lambda mp, x: mp.sin(mp.pi * x), INF, NAN),
        (lambda mp, x: mp.cos(2 * mp.pi / x), 0, NAN),
        (lambda mp, x: x - mp.floor(x), INF, NAN),
        (lambda mp, x: 1 / mp.sqrt(x), -0.0, -INF),
        (lambda mp, x: mp.gamma(x), -INF, NAN),
        (lambda mp, x: mp.sin(x) / x, INF, 0),
        (lambda x: (1 + 1 / x) ** x, INF, math.e),
        (lambda x: min(5, x / (1 + x)), INF, 1),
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


def erfcx(x):
    with gmpy2.context(precision=200):
        return gmpy2.exp(gmpy2.mpfr(x) ** 2) * gmpy2.erfc(x)


@pytest.mark.parametrize(
    ("function", "x", "due"),
    [
        (lambda mp, x: mp.exp(x * x) * (1 - mp.erf(x)), 100, erfcx(100)),
        (lambda mp, x: 1 + mp.exp(x * x) * (1 - mp.erf(x)), 40, 1 + erfcx(40)),
        (lambda mp, x: mp.exp(x * x) * (mp.erf(x + 1) - mp.erf(x)), 40, erfcx(40)),
        (lambda mp, x: mp.exp(-x * x) / (1 - mp.erf(x)), 40, 1 / erfcx(40)),
        (lambda mp, x: mp.tanh((mp.exp(x * x) * (1 - mp.erf(x))) ** -2), 40, 1),
        (lambda mp, x: mp.exp(2 * x) * (1 - mp.tanh(x)), 1000, 2),
        (lambda x: mpmath.exp(x) * (1 + mpmath.expm1(-x)), 1000, 1),
        (lambda mp, x: mp.exp(2 * x) * (mp.hypot(1, mp.exp(-x)) - 1), 1000, 0.5),
        (lambda mp, x: mp.exp(x) * mp.fsum([1, mp.exp(-x), -1]), 1000, 1),
        (lambda mp, x: mp.exp(x) * (mp.hyp1f1(1, 2, mp.exp(-x)) - 1), 1000, 0.5),
        (lambda mp, x: mp.exp(x) * (mp.pi / 2 - mp.atan2(mp.exp(x), 1)), 1000, 1),
        (lambda mp, x: 3 + (1 + mp.exp(-x) - 1) * (1 - mp.exp(-x) - 1) * mp.exp(2 * x), 1000, 2),
    ],
)
def test_a_term_that_is_absorbed_is_not_lost(function, x, due):
    wb.register_op("mine", function)
    assert wb.reference("mine", x, dtype="float32") == np.float32(float(due))


def test_zeros_do_not_score_as_perfect():
    wb.register_op("mine", lambda mp, x: mp.exp(x * x) * (1 - mp.erf(x)))
    assert wb.score("mine", [30], result=[0], dtype="float32").ulp_distance[0] > 1e8


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda mp, x: mp.exp(x * x) * (1 - mp.erf(x)), 1000),
        (lambda mp, x: 1 + mp.exp(x * x) * (1 - mp.erf(x)), 1e10),
        (lambda mp, x: mp.npdf(x) / (1 - mp.ncdf(x)), 1e4),
        (lambda mp, x: mp.log(1 - mp.tanh(x)), 1e6),
        (lambda mp, x: mp.floor(mp.tanh(x)), 1e6),
        (lambda mp, x: 1 / mp.sin(mp.pi * x), 1),
        (lambda mp, x: mp.sin(mp.exp(x)), 1e30),
        (lambda mp, x: mp.gamma(mp.exp(x)), 1e30),
        (lambda mp, x: mp.exp(x) % 1, 1e12),
        (lambda mp, x: int(mp.exp(x)), 1e12),
        (lambda mp, x: mp.log(mp.log(mp.exp(mp.exp(x)))), 1e4),
        (lambda mp, x: mp.exp(mp.exp(x)) * mp.exp(-2 * mp.exp(x)), 1e4),
        (lambda mp, x: 1 + x / (x * mp.log(x)), INF),  # too slow to read
    ],
)
def test_what_cannot_be_known_is_refused(function, x):
    wb.register_op("mine", function)
    with pytest.raises(wb.ReferenceFault, match=r"unresolved|out of mpmath's reach"):
        wb.reference("mine", x, dtype="float64")


def test_a_saturated_tail_keeps_its_side():
    wb.register_op("mine", lambda mp, x: x / 2 * (1 + mp.erf(x / mp.sqrt(2))))
    x = np.array([-20, -40, -100, -1e30, 4102, 1e30], np.float32)  # 4102 is a tie in float16
    due = [-0.0] * 4 + [4100, INF]
    assert texts(wb.reference("mine", x, out_dtype="float16")) == texts(due)


def test_a_step_at_an_exact_value_is_taken():
    wb.register_op("mine", lambda mp, x: mp.floor(mp.log(x, 2)) + int(mp.log(x) / mp.log(2)))
    assert wb.reference("mine", [8, 9, 0.125, 1], dtype="float32").tolist() == [6, 6, -6, 0]


@pytest.mark.parametrize(
    ("function", "x", "due"),
    [
        (lambda mp, x: mp.lambertw(x * mp.exp(x)), 0.7, 0.7),
        (lambda mp, x: mp.findroot(lambda t: t**3 - x, 1), 3, gmpy2.cbrt(3)),
        (lambda mp, x: mp.quad(mp.cos, [0, x]), 1, gmpy2.sin(1)),
        (lambda mp, x: mp.diff(mp.sin, x), 1, gmpy2.cos(1)),
        (lambda mp, x: (mp.exp(1j * x) + mp.exp(-1j * x)) / 2, 1, gmpy2.cos(1)),
        (lambda mp, x: x - mp.fadd(x, 0, prec=24), 0.1, 0.1 - float(np.float32(0.1))),
        (lambda mp, x: mp.workdps(50)(mp.sin)(x), 1, gmpy2.sin(1)),
    ],
)
def test_iterations_and_a_functions_own_precisions(function, x, due):
    wb.register_op("mine", function)
    assert wb.reference("mine", x) == float(due)


def test_a_loop_until_nothing_changes_ends():
    def series(mp, x):
        total, term, last, n = 0, mp.one, None, 0
        while total != last:
            last, total, term, n = total, total + term, term * x / (n + 1), n + 1
        return total

    wb.register_op("mine", series)
    assert wb.reference("mine", 1) == math.e


EDGES = [0.0, -0.0, 1.0, -1.0, INF, -INF]


@pytest.mark.parametrize(
    ("function", "ieee"),
    [
        (lambda x, y: x + y, np.add),
        (lambda x, y: x - y, np.subtract),
        (lambda x, y: x * y, np.multiply),
        (lambda x, y: x / y, np.divide),
        (lambda mp, y, x: mp.atan2(2 * y, 2 * x), np.arctan2),
        (lambda mp, x, y: y / mp.sqrt(abs(x)), lambda x, y: y / np.sqrt(abs(x))),
        (lambda mp, x, y: mp.sqrt(x), lambda x, y: np.sqrt(x)),
        (lambda mp, x, y: mp.floor(x), lambda x, y: np.floor(x)),
        (lambda x, y: 1 if x >= 0 else 0, lambda x, y: x >= 0),
    ],
)
def test_signed_zeros_and_infinities_are_ieees(function, ieee):
    wb.register_op("mine", function)
    x, y = np.array([(x, y) for x in EDGES for y in EDGES]).T
    with np.errstate(all="ignore"):
        due = ieee(x, y)
    rows = ~(np.isinf(x) & np.isinf(y) & (ieee is np.arctan2))  # where there is no limit
    rows &= (x * x != 1) | (y * y != 1)
    assert texts(wb.reference("mine", x[rows], y[rows])) == texts(due[rows])


@pytest.mark.parametrize(
    ("function", "due"),
    [
        (lambda mp, x: mp.exp(-mp.exp(x)), 0),
        (lambda x: mpmath.exp(x - mpmath.exp(x)), 0),
        (lambda x: 2 ** -(2**x), 0),
        (lambda mp, x: mp.erfc(mp.exp(x)), 0),
        (lambda mp, x: mp.tanh(mp.exp(x)), 1),
        (lambda mp, x: mp.cosh(mp.exp(x)), INF),
    ],
)
def test_towers_of_exponentials(function, due):
    wb.register_op("mine", function)
    assert texts(wb.reference("mine", [80, 2000, 3000, 1e30, 1e300, INF])) == texts([due] * 6)


def test_a_sweep_of_a_tower_ends():
    def kernel(x):
        with np.errstate(all="ignore"):
            return np.exp(-np.exp(-x.astype(np.float64))).astype(x.dtype)

    wb.register_op("gumbel", lambda mp, x: mp.exp(-mp.exp(-x)))
    assert wb.sweep("gumbel", backend=kernel, samples=300).summary.max_ulp[0] <= 0.5


def test_a_long_evaluation_heeds_a_stop(monkeypatch):
    stop, terms = threading.Event(), []

    def long(x):
        for n in range(10_000 if x == 5 else 0):
            stop.set()
            terms.append(x * n)
        return x

    wb.register_op("mine", long)
    monkeypatch.setattr(interruption, "_this_thread", threading.local())
    interruption.heed(stop)
    with pytest.raises(CancelledError):
        wb.reference("mine", 5)
    assert len(terms) < 100


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - np.mean(x),
        lambda mp, x: mp.exp(x) / np.sum(mp.exp(x)),
        lambda x: x if x > 0 else x / np.linalg.norm(x),
        lambda x: x - np.asarray(x).max(),
        lambda x: x / np.add.reduce(x),
        lambda x, centre=0: x - np.mean(x) if centre else x,
        lambda x: x - x.mean(),
        lambda x: x / len(x),
    ],
)
def test_a_reduction_is_not_applied_to_each_element(function):
    def define_and_use():
        wb.register_op("mine", function)
        wb.reference("mine", [1, 2], attrs={"centre": 1} if function.__defaults__ else {})

    with pytest.raises(wb.BadInput, match="pass definition="):
        define_and_use()


def test_elementwise_numpy_is_let_through():
    wb.register_op("mine", lambda x: np.where(x > 0, x, 0) * np.float64(2) + np.clip(x, -1, 1))
    assert wb.reference("mine", [3, -3]).tolist() == [7, -1]


def test_a_float_that_only_decides_is_let_through():
    wb.register_op("mine", lambda x: 7 if math.isinf(x) else x - math.floor(x))
    assert wb.reference("mine", [3, 3.25, INF]).tolist() == [0, 0.25, 7]


def test_it_is_a_step_of_definitions():
    wb.register_op("mine", lambda mp, x, y: mp.digamma(x) * y)
    wb.register_op("outer", definition=lambda xp, x: xp.mine(x / 3, 2))
    with gmpy2.context(precision=200):
        due = float(2 * gmpy2.digamma(gmpy2.mpfr(1) / 3))
    assert wb.reference("outer", 1) == due


def test_an_ordinary_input_takes_few_calls_at_low_precision():
    precisions = []
    wb.register_op("mine", lambda mp, x: precisions.append(mp.prec) or x / (1 + mp.exp(-x)))
    precisions.clear()
    wb.reference("mine", 0.7)
    assert len(precisions) == 4
    assert max(precisions) < 1024


def test_mpmath_is_left_as_it_was():
    def state():
        numbers = mpmath.mp.mpf, mpmath.mp.mpc, mpmath.mp.constant
        hooks = [getattr(owner, name) for owner, name, _ in mpmath_hooks._HOOKS]
        insides = [x for each in numbers for x in (*each._ctxdata, *vars(each).values())]
        return list(map(id, [*vars(mpmath.mp).values(), *hooks, *insides]))

    def careless(x):
        mpmath.mp.dps = 40
        return mpmath.exp(x) if x < 5 else None

    with mpmath.workprec(20):
        before = state()
        wb.register_op("mine", careless)
        assert wb.reference("mine", 1) == math.e
        with pytest.raises(wb.BadInput):
            wb.reference("mine", 6)
        assert state() == before
        assert mpmath.mpf(1) / 3 == round(2**21 / 3) / 2**21


@pytest.mark.parametrize(
    "operation",
    [
        *(lambda mp, x: x / 3, lambda mp, x: 3 / (x + 4), lambda mp, x: +mp.pi),
        *(lambda mp, x: mp.mpf("0.1"), lambda mp, x: (mp.mpc(x, 1) / 3).real),
        *(lambda mp, x: mp.sqrt(x), lambda mp, x: x**0.25, lambda mp, x: mp.tanh(100 * x)),
        *(lambda mp, x: mp.hypot(x, 1e-99), lambda mp, x: mp.fsum([x, 1e-199])),
        *(lambda mp, x: mp.hyp0f1(x, 1e-99), lambda mp, x: mp.besselj(0, x * 1e-99)),
    ],
)
def test_the_hooks_reach_every_kind_of_operation(operation):
    """This fails if a release of mpmath moves what they hold on to."""
    with mpmath_hooks.hooked(128):
        runs = (mpmath_hooks.Evaluation().directed(0, flip) for flip in (False, True))
        down, up = (run(lambda: operation(mpmath.mp, mpmath.mpf(5))) for run in runs)
    assert 2.0**-120 < (up - down) / up < 2.0**-70


def test_mpmath_has_the_names_that_the_hooks_list():
    closures = [*mpmath_hooks._OWN_HOOKS, *mpmath_hooks._SLOWLY_VARYING, *mpmath_hooks._SATURATING]
    assert all(mpmath_hooks._cells(getattr(mpmath.mp, name)) for name in closures)
    for name in mpmath_hooks._LOOSELY_ROUNDED:
        assert "make_mpf" in getattr(mpmath.mp, name).__code__.co_names


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("tan", lambda x: x, "primitive tan"),
        ("My Op", lambda x: x, "snake case"),
        ("mine", 3, "needs a function"),
        ("mine", lambda mp: 1, "one to three inputs"),
        ("mine", lambda x: math.exp(x), "Python float"),
        ("mine", lambda xp, x: x, "pass it as definition="),
        ("mine", lambda x: x * math.erf(x), "Python float"),
        ("mine", lambda mp, x: mp.mpf(np.exp(float(x))), "Python float"),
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


def test_a_condition_number_is_not_read_from_noise():
    wb.register_op("mine", lambda mp, x: mp.exp(x * x) * (1 - mp.erf(x)))
    near, far = condition_number(*bind("mine", [[10, 1000]], "float32"))
    assert near == pytest.approx(float(abs(200 - 20 / gmpy2.sqrt(math.pi) / erfcx(10))))
    assert math.isnan(far)


def test_an_elementwise_ops_own_formula_cannot_reduce():
    wb.register_op("doubled", lambda x: 2 * x, formula=lambda xp, x: xp.sum(x))
    with pytest.raises(wb.BadInput, match="cannot reduce"):
        wb.measure("doubled", [1, 2], dtype="float32")
