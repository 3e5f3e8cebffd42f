"""A box of a graph has the values of that part of the whole, and tiles change no table."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_identical
from test_formulas import AS_IN_NUMPY, call_of, small_integers

import workbench as wb
from workbench.formulas import in_order
from workbench.formulas.boxes import Box, around, tiled
from workbench.ops import bind
from workbench.references import ladder
from workbench.references.in_balls import InBalls


def values_of(root, inputs):
    with np.errstate(all="ignore"):
        values = np.broadcast_to(InBalls().evaluate(root, inputs), root.shape)
        return InBalls().ends(values.ravel()).low.reshape(root.shape)


@pytest.mark.parametrize("text", AS_IN_NUMPY)
def test_each_kind_of_step_can_be_cut(text):
    inputs, rng = small_integers(), np.random.default_rng(0)
    root = call_of(
        lambda xp, x, y: eval(text, {"xp": xp, "x": x * 2, "y": y - x}) + 1, *inputs
    ).graph
    whole = values_of(root, inputs)
    for axis, length in enumerate(root.shape):
        for cut in slice(-2, None), slice(1), np.arange(0, length, 2):
            part = values_of(Box(root.shape, {axis: cut}).of(root), inputs)
            np.testing.assert_allclose(part, whole[*[slice(None)] * axis, cut], rtol=1e-14)
    outputs = np.sort(rng.choice(root.size, min(root.size, 2), replace=False))
    box, places = around(root, outputs)
    np.testing.assert_allclose(values_of(box, inputs).flat[places], whole.flat[outputs], rtol=1e-14)


@pytest.mark.parametrize(
    "key", ["..., :2", "..., 1, :", ":, 1:", ":, None, ..., 0", "..., None, ::2", "1:", ":, :, :"]
)
def test_a_slice_is_cut_on_the_axes_that_it_leaves_alone(key):
    x = np.arange(120.0).reshape(4, 5, 6)
    root = call_of(lambda xp, x: eval(f"(x * 2)[{key}]") + 1, x).graph
    whole = values_of(root, [x])
    for axis in range(root.ndim):
        part = Box(root.shape, {axis: slice(-2, None)}).of(root)
        assert_identical(values_of(part, [x]), whole[*[slice(None)] * axis, -2:])
        if not axis and key != "1:":
            assert all(each.size <= 60 for each in in_order(part) if each.name == "mul")


def graph_of(op, *shapes, **attrs):
    return bind(op, [np.zeros(each, np.float32) for each in shapes], attrs=attrs)[0].graph


def test_no_tile_of_attention_holds_all_the_scores():
    root = graph_of("attention", (4, 512, 16), *[(2, 512, 16)] * 2, causal=True)
    boxes = list(tiled(root, 2**16))
    assert sum(np.prod(box.shape) for box in boxes) == root.size
    assert max(step.size for box in boxes for step in in_order(box.of(root))) <= 2**17


def test_a_row_is_not_cut_where_each_part_would_sum_all_of_it():
    assert [box.shape for box in tiled(graph_of("softmax", (3, 1000)), 250)] == [(1, 1000)] * 3


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("attention", [(4, 24, 2), (2, 24, 2), (2, 24, 2)], {"causal": True}),
        ("attention", [(2, 24, 2)] * 3 + [(24, 24)], {"softcap": 3}),
        ("layer_normalization", [(9, 40), (40,), (40,)], {}),
        ("cumulative_sum", [(40, 9)], {"axis": 1}),
        ("rotary_embedding", [(9, 2, 3, 8), (3, 4), (3, 4)], {}),
        ("matmul", [(5, 1, 6, 7), (3, 7, 4)], {}),
    ],
)
def test_tiles_change_no_table(op, shapes, attrs, dtype, monkeypatch):
    inputs = [np.random.default_rng(n).normal(size=x).astype(dtype) for n, x in enumerate(shapes)]
    inputs[0][1] = 0  # ties, for the next rung
    whole = wb.measure(op, *inputs, **attrs)
    monkeypatch.setattr(ladder, "_LARGEST_STEP", 100)
    assert len(list(tiled(graph_of(op, *shapes, **attrs), 100))) > 1
    parts = wb.measure(op, *inputs, **attrs)
    assert_identical(parts.reference.to_numpy(), whole.reference.to_numpy())
    pd.testing.assert_frame_equal(parts, whole, atol=2e-3)


def test_many_chosen_outputs_are_found_by_tiles(monkeypatch):
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 24, 4)).astype(np.float32)
    (call, inputs), outputs = bind("attention", [q * (q > 0), k, v]), np.arange(1, v.size, 3)
    due = ladder.find_truth(call, inputs, outputs=outputs, short_cuts=False)
    monkeypatch.setattr(ladder, "_LARGEST_STEP", 100)
    assert_identical(ladder.find_truth(call, inputs, outputs=outputs).reference, due.reference)
