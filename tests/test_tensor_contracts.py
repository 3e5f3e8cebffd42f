"""WGSL's bounds on tensor formulas, against devices simulated in rationals and real ones."""

import math
import random
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

import workbench as wb

ORDERS = ["pairwise", "serial", "blocked:3"]
GRIDS = {"float16": (11, -14), "float32": (24, -126)}


class Device:
    """It makes each choice that WGSL leaves open with `choose`, from the legal results."""

    def __init__(self, choose, terms, totals, fuses=False):
        self.choose, self.terms, self.totals, self.fuses = choose, terms, totals, fuses

    def rounded(self, value, dtype):
        digits, least = GRIDS[dtype]
        exponent = max(math.frexp(value)[1] - 1, least) if value else least
        step = Fraction(2) ** (exponent - digits + 1)
        near = [math.floor(value / step) * step, math.ceil(value / step) * step]
        return self.choose(near + [0] * any(abs(each) < 2.0**least for each in near))

    def term(self, value):
        if self.terms != self.totals:
            return self.rounded(self.rounded(value, self.terms), self.totals)
        return value

    def product(self, a, b):
        exact = Fraction(a) * Fraction(b)
        return exact if self.fuses else self.term(self.rounded(exact, self.terms))

    def add(self, a, b):
        a, b = (x if self.fuses else self.rounded(x, self.totals) for x in (a, b))
        return self.rounded(a + b, self.totals)

    def sum(self, terms, order):
        if order == "blocked:3":
            terms = [reduce(self.add, terms[n : n + 3]) for n in range(0, len(terms), 3)]
        if order != "pairwise" or len(terms) == 1:
            return reduce(self.add, terms)
        half = 2 ** math.ceil(math.log2(len(terms)) - 1)
        return self.add(self.sum(terms[:half], order), self.sum(terms[half:], order))

    def matmul(self, a, b, order):
        rows, columns = a.tolist(), b.T.tolist()
        return [[self.sum(list(map(self.product, x, y)), order) for y in columns] for x in rows]


def normal(dtype, *shape, scale=1.0, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) * scale
    return values.astype(dtype)


def without_subnormals(x):
    return np.where(abs(x) < np.finfo(x.dtype).smallest_normal, 0, x)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("length", [1, 2, 7, 13])
@pytest.mark.parametrize(
    ("dtype", "totals", "scale"),
    [
        *[("float32", "float32", 1), ("float16", "float16", 1), ("float16", "float16", 0.01)],
        *[("float16", "float32", 0.01), ("float32", "float16", 1)],
    ],
)
def test_a_product_is_bounded_by_the_devices_that_always_round_one_way(
    order, length, dtype, totals, scale
):
    a = without_subnormals(normal(dtype, 3, length, scale=scale))
    b = without_subnormals(normal(dtype, length, 2, scale=scale))
    lo, hi = wb.allowed("matmul", a, b, accumulate=totals, out_dtype=totals, order=order)
    for end, choose in (lo, min), (hi, max):
        assert end.tolist() == Device(choose, dtype, totals).matmul(a, b, order)
    for seed in range(6):
        fuses = seed % 2 and length > 1 and dtype == totals
        device = Device(random.Random(seed).choice, dtype, totals, fuses)
        result = np.array(device.matmul(a, b, order), float)
        assert ((lo <= result) & (result <= hi)).all()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("scale", [1, 1e-4])
def test_a_scan_is_bounded_as_the_sums_of_its_prefixes(order, scale):
    x = normal("float16", 14, 2, scale=scale)
    bounds = wb.allowed("cumsum", x, axis=0, order=order)
    for end, choose in zip(bounds, (min, max), strict=True):
        device = Device(choose, "float16", "float16")
        columns = [list(map(Fraction, each)) for each in x.T.tolist()]
        assert end.T.tolist() == [
            [device.sum(c[: n + 1], order) for n in range(14)] for c in columns
        ]


def test_a_fused_multiply_add_stays_inside():
    near = 1 + 2.0**-12
    lo, hi = wb.allowed("vecdot", [-1, near], [1 + 2.0**-11, near], dtype="float32", order="serial")
    assert (lo, hi) == (0, 2.0**-23)  # fused, it is 2^-24


def test_a_result_of_unknown_order_is_held_to_every_order():
    x = np.array([2048] + [1] * 63, np.float16)

    def verdict(result, **options):
        return wb.score("sum", x, result=np.float16(result), contract="wgsl", **options).verdict[0]

    assert verdict(2048) == verdict(2048, order="serial") == "within"
    assert verdict(2048, order="pairwise") == verdict(1024) == "outside"


@pytest.mark.parametrize("scale", [100, 1, 1e-4])
def test_the_bound_of_every_order_holds_each_shuffle(scale):
    x, shuffler = normal("float16", 12, scale=scale), random.Random(0)
    row = wb.score("sum", x, result=x.sum(), contract="wgsl").iloc[0]
    for order in ORDERS * 20:
        terms = shuffler.sample(list(map(Fraction, x.tolist())), len(x))
        lo, hi = (Device(each, "float16", "float16").sum(terms, order) for each in (min, max))
        assert -math.inf < row.lo <= lo <= hi <= row.hi < math.inf


def test_what_may_overflow_on_the_way_has_no_bound():
    x = np.array([4e4, -4e4, 4e4, -4e4, 1], np.float16)
    assert wb.allowed("sum", x, order="serial") == (1, 1)
    assert wb.allowed("sum", np.sort(x), order="serial") == (-math.inf, math.inf)
    assert wb.score("sum", x, result=np.float16(1), contract="wgsl").verdict[0] == "unbounded"
    assert wb.allowed("amax", [], dtype="float32") == (-math.inf, math.inf)


CALLS = [
    ("softmax", [(5, 9)], {"axis": 0}),
    ("log_softmax", [(3, 70)], {}),
    ("logsumexp", [(3, 9)], {"axis": 1}),
    ("layer_norm", [(3, 20), (20,), (20,)], {}),
    ("instance_norm", [(2, 3, 8), (3,), (3,)], {}),
    ("gemm", [(9, 4), (9, 5), (5,)], {"trans_a": True, "alpha": 0.3}),
    ("matmul", [(2, 3, 300), (300, 2)], {}),
    ("cumsum", [(3, 21)], {"reverse": True, "exclusive": True}),
    ("prod", [(9, 4)], {"axis": 1}),
    ("amin", [(4, 9)], {"axis": 1}),
]


@pytest.mark.parametrize(("op", "shapes", "attrs"), CALLS, ids=[each[0] for each in CALLS])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("dtype", "totals"), [("f32", None), ("f16", None), ("f16", "f32")])
def test_real_results_are_inside(backend, op, shapes, attrs, order, dtype, totals):
    inputs = [normal(float, *shape, seed=n) for n, shape in enumerate(shapes)]
    options = {"dtype": dtype, "accumulate": totals, "order": order, "contract": "wgsl"}
    table = wb.measure(op, *inputs, backend=backend, attrs=attrs, **options)
    assert set(table.verdict) == {"within"}
    assert ((table.lo <= table.exact + 1e-7) & (table.exact - 1e-7 <= table.hi)).all()


def test_a_registered_definition_is_bounded_through_views_casts_and_arrays(backend):
    def definition(xp, q, k):
        scores = xp.astype(q @ k.mT, "float16") * np.linspace(0.1, 1, 4)
        return xp.concat([xp.softmax(scores)[:, 1:], xp.flip(q, axis=0)], axis=1)

    wb.register_op("bounded_scores", definition=definition)
    q, k = normal("float32", 3, 5), normal("float32", 4, 5)
    table = wb.measure("bounded_scores", q, k, backend=backend, contract="wgsl")
    assert set(table.verdict) == {"within"}
    widths = (table.hi - table.lo).to_numpy().reshape(3, 8)
    assert (widths[:, 3:] == 0).all()
    assert 0 < widths[:, :3].min() < widths.max() < 0.05


def test_quantized_ops_are_bounded(backend):
    options = {"dtype": ("float32", "float32", "int8"), "contract": "wgsl"}
    x = [0.75, 0.8, -100, 100]
    lo, hi = wb.allowed("quantize_linear", x, 0.5, 3, **options)
    assert (lo.tolist(), hi.tolist()) == ([4, 5, -128, 127], [5, 5, -128, 127])  # 1.5 is a tie
    table = wb.measure("quantize_linear", x, 0.5, 3, backend=backend, **options)
    assert set(table.verdict) == {"within"}
    bounds = wb.allowed("dequantize_linear", [-128, 7], 0.5, 3, dtype=("int8", "float32", "int8"))
    assert np.array(bounds).tolist() == [[-65.5, 2]] * 2


@pytest.mark.parametrize("order", ORDERS)
def test_integer_totals_are_exact_and_wrap(order):
    a = np.arange(-60, 60, dtype=np.int8).reshape(6, 20)
    assert all((end == a @ a.T).all() for end in wb.allowed("matmul", a, a.T, order=order))
    sums = a.cumsum(axis=1, dtype=np.int8)
    assert all((end == sums).all() for end in wb.allowed("cumsum", a, order=order))


def test_a_huge_product_is_refused_before_any_work():
    a = np.ones((1024, 1024), np.float32)
    with pytest.raises(wb.Unsupported, match="1,073,741,824 terms"):
        wb.allowed("matmul", a, a)
    with pytest.raises(wb.Unsupported, match=r"2\^24 elements"):
        wb.allowed("matmul", a, a, kernel=wb.formula(lambda xp, a, b: xp.sum(a * b)))
