"""The graph of steps: interning, constants, folds, restriction, and `xp` against NumPy."""

import gc
import math
import pickle
import weakref
from fractions import Fraction

import numpy as np
import pytest
from oracle import assert_identical
from random_graphs import Graph, hard_inputs

import workbench as wb
from workbench.formulas import Constant, as_step, fold, in_order, input_at
from workbench.formulas.restriction import drawn_on, restricted
from workbench.ops import Op, make_call, xp
from workbench.references import find_truth
from workbench.references.in_balls import InBalls
from workbench.references.in_intervals import InIntervals


def call_of(definition, *inputs):
    op = Op("graph", definition, arity=len(inputs), is_elementwise=False, scope={})
    return make_call(op, inputs[0].dtype, shapes=[each.shape for each in inputs])


def reference(definition, *inputs):
    call = call_of(definition, *inputs)
    return find_truth(call, inputs).reference.reshape(call.shape)


def test_equal_steps_are_one_object():
    x = input_at(0, (2, 3))
    assert xp.exp(x + 1)[0, ::2] is xp.exp(x + 1)[0, ::2]
    assert pickle.loads(pickle.dumps(xp.sum(x * x, axis=1))) is xp.sum(x * x, axis=1)
    assert len(in_order(xp.exp(x) / (1 + xp.exp(x)))) == 5


def test_steps_that_differ_are_kept_apart():
    x, long = input_at(0, (2, 2)), np.zeros(5000, int)
    steps = [
        *map(as_step, (0.0, -0.0, 0.1, Fraction(1, 10), np.float32(0.1), math.pi, xp.pi)),
        *map(as_step, (2**60, 2**60 + 1, long, np.where(np.arange(5000) == 2500, 1, long))),
        *(xp.sum(x, axis=axis, keepdims=True) for axis in (0, 1)),
        *(xp.astype(x, name) for name in ("float16", "bfloat16")),
        *(xp.leaky_relu(x, alpha=alpha) for alpha in (0.1, 0.2)),
        *(x - 1, 1 - x, x[0], x[1], x[:, 0], input_at(0, (4,)), input_at(1, (2, 2))),
    ]
    assert len(set(map(id, steps))) == len(steps)


def test_a_step_that_nobody_holds_is_freed():
    step = weakref.ref(xp.exp(input_at(0) * 12345.678))
    gc.collect()
    assert step() is None


def test_a_fold_frees_each_value_after_its_last_use():
    first = step = xp.exp(input_at(0))
    for _ in range(3000):
        step = step + step
    alive, counts = weakref.WeakValueDictionary(), []

    def visit(step, operands):
        counts.append(len(alive))
        alive[len(counts)] = value = np.array(1 + max(operands, default=0))
        return value

    assert fold(step + first, visit) == len(counts) == 3003
    assert max(counts) == 2


@pytest.mark.parametrize(
    ("constant", "due"),
    [
        (xp.pi - math.pi, 1.2246467991473532e-16),
        (+xp.e - math.e, 1.4456468917292502e-16),
        (1 / Constant(3.0) * 3 - 1, 0.0),
        (Constant(0.1) + 0.2 - 0.3, float(Fraction(0.1) + Fraction(0.2) - Fraction(0.3))),
        (abs(-(2 ** Constant(0.5))) - math.sqrt(2), -9.667293313452913e-17),
    ],
)
def test_a_constant_is_exact_in_a_definition(constant, due):
    assert_identical(reference(lambda xp, x: x * constant, np.ones(1)), [due])


def test_a_constant_is_a_plain_float_to_python():
    assert (xp.pi / 2 - 1) ** 2 == (math.pi / 2 - 1) ** 2
    assert pickle.loads(pickle.dumps(xp.pi / 2)).exact is (xp.pi / 2).exact


# Each is exact in float64 on small whole numbers, or else rounds once.
AS_IN_NUMPY = """
xp.abs(x) + xp.negative(y) - xp.square(x) * xp.sign(y)
xp.add(xp.subtract(x, y), xp.multiply(x, y))
xp.divide(x, y)
xp.sqrt(abs(x))
xp.pow(x, 3)
xp.maximum(x, y) + 2 * xp.minimum(x, y)
xp.floor(x / 4) + 3 * xp.ceil(x / 4) + 9 * xp.trunc(x / 4) + 27 * xp.round(x / 4)
xp.clip(x, -2, 3) + 9 * xp.clip(x, min=1) + 81 * xp.clip(x, max=1)
xp.where(xp.logical_xor(xp.greater(x, 0), xp.less_equal(y, 0)), x, y)
xp.where(xp.logical_not(xp.greater_equal(x, y)) | xp.equal(x, 1) & xp.not_equal(y, 1), x, y)
xp.where(xp.isnan(x / (y - y)), 1, 0) + xp.where(xp.isinf(1 / x), 2, 0)
xp.where(xp.isfinite(1 / x), x, y)
xp.where((x > 0)[::-1], x, y)
xp.astype(x * 1001, xp.float16) * 1
xp.sum(x)
xp.sum(x, axis=(2, 0))
xp.sum(x, axis=(), keepdims=True)
xp.sum(x[:, :0], axis=1)
xp.prod(x, axis=-1, keepdims=True)
xp.prod(x[:, :0], axis=1)
xp.max(x, axis=1)
xp.min(x, axis=(0, 1), keepdims=True)
xp.max(x)
xp.mean(x, axis=1)
xp.var(x, axis=-1)
xp.var(x, axis=-1, correction=1, keepdims=True)
xp.std(x, axis=-1)
xp.cumulative_sum(x, axis=1)
xp.matmul(x, xp.matrix_transpose(y))
x[0, 0] @ y.mT
x @ y[0, 0]
x[0, 0] @ y[1, 1]
x[:, None] @ y.mT
xp.vecdot(x, y)
xp.vecdot(x, y[0], axis=-2)
xp.reshape(x, (4, -1))
xp.permute_dims(x, (2, 0, 1))
xp.moveaxis(x, (0, 1), (-1, 0))
x.T
xp.expand_dims(x, axis=-1)
xp.expand_dims(x, axis=(0, 2))
xp.squeeze(x[:1, :, :1], axis=(0, -1))
xp.broadcast_to(x[:, :1], (5, 2, 3, 4))
xp.concat([x, y[:, :1]], axis=-2)
xp.stack([x, y], axis=-1)
xp.flip(x)
xp.flip(x, axis=-2)
xp.take(x, [2, 0, -1], axis=1)
xp.take(x, [[1, 0], [3, 3]], axis=-1)
xp.take(x, [23, 0])
xp.roll(x, -5, axis=2)
x[1, ::-2, None, -3:]
x[..., 1]
x[1, 2, 3]
xp.tril(x, k=1) + 3 * xp.triu(y, k=-1)
xp.zeros_like(x) + xp.ones_like(x) * xp.full((3, 1), 2.5) + xp.arange(1, 9, 2)
x * xp.asarray([1.5, 2, 3, 4])
xp.concat([xp.sqrt(xp.asarray(4.0))[None], x[0, 0]])
xp.sum(xp.sqrt(xp.asarray(4.0))[None]) * x
xp.sum((x * y)[:, :0], axis=1) + (x + y)[:, 0]
(x + y)[:, :, :0] @ (x * y)[:, :, :0].mT
""".strip().splitlines()


def small_integers():
    return list(np.random.default_rng(0).integers(-6, 7, (2, 2, 3, 4)).astype(np.float64))


@pytest.mark.parametrize("text", AS_IN_NUMPY)
def test_xp_means_what_numpy_does(text):
    definition, inputs = eval(f"lambda xp, x, y: {text}"), small_integers()
    if np.lib.NumpyVersion(np.__version__) < "2.1.0" and ("min=" in text or "cumulative" in text):
        pytest.skip("this NumPy lacks the standard's name")
    with np.errstate(all="ignore"):
        due = np.asarray(definition(np, *inputs))
    found = reference(definition, *inputs)
    assert found.shape == due.shape
    np.testing.assert_array_equal(found, due)


def test_an_input_may_be_a_mask_in_any_format():
    x, mask = small_integers()
    found = reference(lambda xp, x, mask: xp.where(mask[0], x, 9), x, mask)
    assert_identical(found, np.where(mask[0], x, 9))


def test_windows_are_numpys():
    x, _ = small_integers()
    due = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 1))
    assert_identical(reference(lambda xp, x: xp.windows(x, (3, 2), axis=(-1, 1)), x), due)


def assert_restriction_changes_nothing(definition, inputs, rng):
    root = call_of(definition, *inputs).graph
    for rung in InBalls(), InIntervals(128):

        def ends(graph, rung=rung):
            with np.errstate(all="ignore"):
                return rung.ends(np.broadcast_to(rung.evaluate(graph, inputs), graph.shape).ravel())

        whole = ends(root)
        for count in {1, (root.size + 2) // 3}:
            outputs = np.sort(rng.choice(root.size, count, replace=False))
            part = ends(restricted(root, outputs))
            if isinstance(rung, InIntervals):  # it may know more, as that x < x is false
                is_float = whole.is_float[outputs]
                assert_identical(part.low[is_float], whole.low[outputs][is_float])
                assert not (np.isnan(part.low) & ~np.isnan(whole.low[outputs])).any()
                assert not (
                    (part.low < whole.low[outputs]) | (part.high > whole.high[outputs])
                ).any()
            # A ball's width may depend on its neighbours, so two need only overlap.
            assert not ((part.low > whole.high[outputs]) | (part.high < whole.low[outputs])).any()


@pytest.mark.parametrize("text", AS_IN_NUMPY)
def test_each_kind_of_step_can_be_restricted(text):
    def definition(xp, x, y):
        return eval(text, {"xp": xp, "x": x * 2, "y": y - x}) + 1

    assert_restriction_changes_nothing(definition, small_integers(), np.random.default_rng(0))


@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_graphs_can_be_restricted(count):
    for seed in range(count):
        graph, inputs = Graph(seed, (2, 3, 3)), hard_inputs(seed, "float32", (2, 3, 3))
        assert_restriction_changes_nothing(graph.definition, inputs, np.random.default_rng(seed))


def test_a_restricted_graph_still_knows_that_a_number_is_not_nan():
    def definition(xp, x):
        weights = xp.exp(x)
        return xp.where(xp.isnan(weights), 0, weights) / xp.sum(weights)

    x = np.log([1.0, 2.0, 5.0])
    found = find_truth(call_of(definition, x), [x], outputs=np.array([1])).reference
    assert found == pytest.approx([0.25], rel=1e-15)


def test_an_output_draws_on_its_own_row_and_column():
    a, b = input_at(0, (3, 2)), input_at(1, (2, 4))
    found = drawn_on(xp.exp(a) @ b, np.array([6]))
    assert (found[a].tolist(), found[b].tolist()) == ([2, 3], [2, 6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x if x > 0 else -x", "cannot branch"),
        ("np.mean(x)", "NumPy's functions"),
        ("math.exp(x)", "functions of math"),
        ("x[x > 0]", "integers and slices"),
        ("x[True]", "integers and slices"),
        ("x + (x > 0)", "must be a number"),
        ("xp.where(x - 1, x, 0)", "must be a condition"),
        ("x + x.T", "do not broadcast"),
        ("x @ x", "inner sizes"),
        ("xp.sum(x, axis=2)", "out of range"),
        ("xp.take(x, [3], axis=1)", "Cannot gather"),
        ("xp.take(x, [0.5], axis=1)", "whole numbers"),
    ],
)
def test_what_a_formula_cannot_mean_is_refused(text, message):
    with pytest.raises(wb.BadInput, match=message):
        reference(eval(f"lambda xp, x: {text}"), np.ones((2, 3)))
