import time
from dataclasses import replace
from fractions import Fraction

import mpmath
import numba
import numpy as np
import pandas as pd
import pytest
from values import every_value

import workbench as wb
from workbench.backends.webgpu import counting
from workbench.formats import FLOAT32, find_format, from_ranks, to_ranks
from workbench.ops import OPS, find_op, make_call
from workbench.references import find_truth
from workbench.sweeps import blocks
from workbench.sweeps.sampling import BLOCK, Sampled, binned, read_spans
from workbench.tables.scoring import STATUSES

MODELLED = [op for op in OPS if op.smoothness and not op.signature]
TABLES = ("summary", "bins", "worst", "points", "edges")


def floats_from(start, count):
    first = int(to_ranks(np.float32(start), FLOAT32))
    return from_ranks(np.arange(count, dtype=np.uint64) + first, FLOAT32)


def assert_sums_up(run, table):
    """The sweep says what the error table of the same inputs says."""
    for row, (name, rows) in zip(
        run.summary.itertuples(), table.groupby("backend", sort=False), strict=True
    ):
        sizes = rows.ulp_error.abs()
        finite = sizes[np.isfinite(sizes)]
        counts = {status: getattr(row, status) for status in STATUSES}
        assert counts == rows.status.value_counts().to_dict(), name
        assert row.max_ulp == pytest.approx(sizes.max(), abs=1e-6), name
        if len(finite):
            assert row.max_finite_ulp == pytest.approx(finite.max(), abs=1e-6), name
            assert row.mean_ulp == pytest.approx(finite.mean(), abs=1e-6), name
            worst = run.worst[run.worst.backend == name].ulp_error.abs()
            np.testing.assert_allclose(worst[np.isfinite(worst)], finite.nlargest(50), atol=1e-6)


def assert_same_sweep(one, other):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)
    assert one.settings == other.settings


def test_few_values_are_all_measured(backend):
    run = wb.sweep("tan", dtype="float16", backend=[backend, "exact+ftz"])
    assert run.summary.exhaustive.all()
    assert_sums_up(run, wb.measure("tan", every_value("float16"), backend=[backend, "exact+ftz"]))


@pytest.mark.parametrize(("op", "dtype"), [("pow", "float8_e4m3fn"), ("div", "int8")])
def test_all_pairs_and_their_bins(op, dtype):
    def sloppy(x, y):
        return wb.reference(op, np.maximum(x, y), y)

    run = wb.sweep(op, dtype=dtype, backend=sloppy, bins=8)
    table = wb.measure(op, every_value(dtype)[:, None], every_value(dtype), backend=sloppy)
    assert_sums_up(run, table)
    for cell in run.bins.dropna().query("x_low > 0 and y_high < 0").itertuples():
        inside = table.x.between(cell.x_low, cell.x_high) & table.y.between(cell.y_low, cell.y_high)
        assert (cell.count, cell.max_ulp) == (inside.sum(), table.ulp_error[inside].abs().max())


def test_a_range_is_closed_and_its_ends_are_stored_values():
    run = wb.sweep("exp", dtype="float16", over=(1.0001, 1e9))
    assert (run.bins.x_low.min(), run.bins.x_high.max()) == (1, 65504)
    assert run.summary["count"][0] == 16 * 1024


def test_a_sample_is_even_distinct_and_holds_the_probes():
    seen = []

    def spy(x):
        seen.append(x)
        return np.tan(x)

    run = wb.sweep("tan", backend=spy, samples=2**14, workers=1)
    inputs = np.concatenate(seen)
    assert len(np.unique(inputs.view("u4"))) == len(inputs) == run.summary["count"][0]
    assert run.bins["count"].min() == 16
    assert {np.float32(np.pi / 2), np.float32(-np.inf), np.float32(2**-149)} <= set(inputs)
    assert (run.summary.exhaustive[0], run.summary.max_is[0]) == (False, "a lower bound (sample)")


@pytest.mark.parametrize(
    ("op", "dtype", "over"),
    [
        ("pow", "float32", [(0.5, 2), (-3, 3)]),
        ("add", "float64", None),
        ("log", "float64", None),
        ("mul", "uint64", None),
        ("fma", "bfloat16", (1, 2)),
    ],
)
def test_samples_follow_the_seed_and_not_the_workers(op, dtype, over):
    options = {"dtype": dtype, "over": over, "samples": 3000}
    first = wb.sweep(op, **options, workers=1)
    assert_same_sweep(first, wb.sweep(op, **options, workers=3))
    assert not first.points.equals(wb.sweep(op, **options, seed=1).points)
    assert first.bins["count"].sum() == first.summary["count"][0] >= 3000
    if over:
        assert first.points.x.between(0.5, 2).all()


@pytest.mark.parametrize("op", MODELLED, ids=lambda op: op.name)
def test_block_models_are_within_their_bound(op):
    random = np.random.default_rng(0)
    anywhere = random.integers(2**32, size=64, dtype=np.uint64)
    moderate = np.float32(random.choice([-1, 1], 192) * 2 ** random.uniform(-3, 7, 192))
    firsts = np.append(anywhere, to_ranks(moderate, FLOAT32)) // BLOCK * BLOCK
    x = from_ranks(firsts[:, None] + np.arange(BLOCK, dtype=np.uint64), FLOAT32)
    call, wide = make_call(op, "float32"), FLOAT32.widen(x).ravel()
    models = blocks.fit(call, x[:, [0, -1]].T)
    assert models.records["holds"].any()
    found, due = blocks.block_truth(call, models, wide), find_truth(call, [wide])
    np.testing.assert_array_equal(found.reference, due.reference)
    is_finite = np.isfinite(due.reference)
    np.testing.assert_array_equal(found.ulp[is_finite], due.ulp[is_finite])
    assert abs(found.residual - due.residual).max() < 2.0**-21


def half(op):
    return lambda x: wb.reference(op.name, x.astype(np.float16).astype(x.dtype)).astype("f2")


@pytest.mark.parametrize("op", MODELLED, ids=lambda op: op.name)
@pytest.mark.parametrize(
    "rounds", [1, pytest.param(30, marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_fast_path_agrees_with_measure(op, rounds):
    random = np.random.default_rng(list(op.name.encode()))
    landmarks = [
        0,
        1,
        -1,
        2.0**-126,
        *(x for each in op.probes(FLOAT32).values() for x in each[:4]),
    ]
    for _ in range(rounds):
        for centre in (
            *random.choice(landmarks, 2),
            random.normal() * 4,
            2 ** random.uniform(-99, 99),
        ):
            first = from_ranks(to_ranks(np.float32(centre), FLOAT32) - 30_000, FLOAT32)
            x = floats_from(first, 60_000)
            x = x[np.isfinite(x)]
            backend = ["numpy", "numpy+ftz", half(op)]
            run = wb.sweep(op.name, over=(x[0], x[-1]), backend=backend, bins=2)
            assert_sums_up(run, wb.measure(op.name, x, backend=backend))


@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
@pytest.mark.parametrize("start", [-3e38, 900, 2.0**24 - 9000, 1e20])
def test_angle_addition_agrees_with_measure(op, start):
    x = floats_from(start, 200_000)
    assert_sums_up(wb.sweep(op, over=(x[0], x[-1]), bins=2), wb.measure(op, x))


@pytest.mark.parametrize(
    "out_dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn"]
)
@pytest.mark.parametrize("op", ["sinh", "sin"])
def test_blocks_agree_with_measure_at_the_ends_of_a_narrow_output(op, out_dtype):
    target = find_format(out_dtype)
    for size in target.smallest_subnormal / 2, target.smallest_normal, target.largest, 1e9:
        for centre in np.arcsinh([size, -size]):
            x = floats_from(
                from_ranks(to_ranks(np.float32(centre), FLOAT32) - 15_000, FLOAT32), 30_000
            )
            options = {"out_dtype": out_dtype, "backend": ["numpy", "numpy+ftz"]}
            run = wb.sweep(op, over=(x[0], x[-1]), bins=2, **options)
            assert_sums_up(run, wb.measure(op, x, **options))


def test_no_float32_above_one_is_near_a_multiple_of_a_quarter_turn():
    with mpmath.workprec(400):
        for exponent in range(-23, 105):
            rate = Fraction(int(mpmath.ldexp(2 / mpmath.pi, exponent + 300)), 2**300)
            # Of all multiples under a bound, one of a continued fraction's convergents is nearest.
            rest, count, earlier = rate % 1, 1, 0
            while (following := int(1 / rest) * count + earlier) < 2**24:
                rest, count, earlier = 1 / rest % 1, following, count
            assert abs(count * rate - round(count * rate)) * np.pi / 2 > 2.0**-30


@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_angle_addition_is_right_where_it_cancels_most(op):
    centres = np.float32([16367173 * 2.0**72, 16367173 * 2.0**73, -10741887 * 2.0**11, 1e4, 3e38])
    firsts = to_ranks(centres, FLOAT32) // BLOCK * BLOCK
    x = from_ranks(firsts[:, None] + np.arange(BLOCK, dtype=np.uint64), FLOAT32)
    models = blocks.fit(make_call(find_op(op), "float32"), x[:, [0, -1]].T)
    due = wb.reference(op, x.astype(float))
    assert min(abs(due).min(), 1 / abs(due).max()) < 2.0**-28
    np.testing.assert_allclose(blocks.turned_values(*models), due, rtol=2.0**-48)


def test_each_bin_keeps_its_worst_by_every_metric():
    x = floats_from(0.6, 2**22)
    run, table = wb.sweep("exp", over=(x[0], x[-1]), samples="all", bins=4), wb.measure("exp", x)
    for cell in run.bins.itertuples():
        rows = table[table.x.between(cell.x_low, cell.x_high)]
        assert cell.worst_x == rows.x[rows.ulp_error.abs().idxmax()]
        assert (cell.max_abs, cell.max_rel) == (rows.abs_error.max(), rows.rel_error.max())


def planted(function, at, wrong):
    def kernel(x):
        return np.where(x.view("u4") == np.float32(at).view("u4"), np.float32(wrong), function(x))

    return kernel


@pytest.mark.parametrize(
    ("op", "at", "wrong", "status"),
    [
        ("exp", 1e-20, 1 + 2.0**-23, "inexact"),
        ("exp", 1e20, 3e38, "missed_inf"),
        ("exp", 1e20, -np.inf, "spurious_inf"),
        ("exp", -1e20, -0.0, "zero_sign"),
        ("exp", -1e20, 2.0**-149, "inexact"),
        ("exp", -100, 0, "flushed_output"),
        ("log", -5, 0, "missed_nan"),
        ("log", -5, np.inf, "missed_nan"),
        ("tanh", 44, np.nan, "spurious_nan"),
        ("tanh", 1e-40, 0, "flushed_input"),
        ("sin", 1e30, 2, "inexact"),
    ],
)
def test_one_wrong_result_is_caught_in_any_kind_of_block(op, at, wrong, status):
    x = floats_from(from_ranks(to_ranks(np.float32(at), FLOAT32) - 50_000, FLOAT32), 100_000)
    kernel = planted(lambda x: wb.reference(op, x), at, wrong)
    run = wb.sweep(op, over=(x[0], x[-1]), backend=kernel, bins=1)
    assert (run.summary[status][0], run.summary.correct[0]) == (1, len(x) - 1)
    assert np.float32(at) in run.points.x[run.points.status == status].to_numpy()


@pytest.mark.slow
def test_one_wrong_result_is_caught_among_all_floats():
    run = wb.sweep("exp", samples="all", backend=planted(np.exp, 3.3e-12, 1.00001))
    assert (run.summary["count"][0], run.summary.worst_x[0]) == (2**32, np.float32(3.3e-12))


def test_the_audit_stops_a_sweep_with_a_wrong_model(monkeypatch):
    lying = replace(find_op("sin"), smoothness=find_op("abs").smoothness)
    monkeypatch.setattr("workbench.sweeps.driver.find_op", lambda *_: lying)
    with pytest.raises(wb.ReferenceFault, match="audit failed"):
        wb.sweep("sin", over=(2**20, 2**21), samples="all")


def test_edges_are_found_to_the_adjacent_float():
    low, high, step = np.float32([43.67, 44.36, 50.5])

    def banded(x):
        return np.where((low <= x) & (x <= high), 0, np.where(x > 60, np.nan, np.float32(1)))

    run = wb.sweep("tanh", over=(10, 100), backend=banded, edges=True, max_ulp=4)
    assert run.edges[["kind", "x_low", "x_high", "solid"]].to_numpy().tolist() == [
        ["spurious_nan", np.nextafter(np.float32(60), step * 2), 100, True],
        ["over_max_ulp", low, high, True],
        ["over_max_ulp", np.nextafter(np.float32(60), step * 2), 100, True],
        ["non_monotonic", np.nextafter(low, -step), low, True],
    ]


@pytest.mark.parametrize("at", [3, np.nextafter(np.float32(3), 0), 3.1])
def test_a_backward_step_is_seen_between_batches_too(at):
    kernel = planted(lambda x: np.sqrt(x), at, 1)
    steps = wb.sweep("sqrt", over=(2.5, 3.5), backend=kernel, edges=True).edges
    assert steps[["kind", "x_high", "count"]].to_numpy().tolist() == [
        ["non_monotonic", np.float32(at), 1]
    ]


def test_scattered_edges_are_joined_and_still_counted():
    run = wb.sweep("exp", over=(1, 2), edges=True, max_ulp=0.25)
    over = run.edges[run.edges.kind == "over_max_ulp"]
    errors = wb.measure("exp", floats_from(1, 2**23 + 1)).ulp_error.abs()
    assert len(over) <= 256
    assert over["count"].sum() == pytest.approx((errors > 0.25).sum(), abs=2)


def test_a_search_climbs_a_peak_that_the_sample_only_grazes():
    def bumpy(x, y):
        distance = np.hypot(x.astype(float) - 1.3, y.astype(float) - 1.7)
        return x * y * (1 + 1e-3 / (1 + 1e4 * distance))

    options = {"over": (1, 2), "backend": bumpy, "samples": 2**13}
    sampled, searched = wb.sweep("mul", **options), wb.sweep("mul", **options, search=True)
    peak = abs(wb.measure("mul", 1.3, 1.7, dtype="f32", backend=bumpy).ulp_error[0])
    assert sampled.summary.max_ulp[0] < peak / 2 < 0.98 * peak < searched.summary.max_ulp[0]
    assert searched.summary.max_is[0] == "a lower bound (search)"
    assert not searched.worst.duplicated(["x", "y"]).any()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "options",
    [
        {"op": "log", "dtype": "float16", "backend": ["numpy", "numpy+ftz"], "edges": True},
        {"op": "pow", "samples": 500},
        {"op": "mul", "dtype": "uint64", "samples": 500},
    ],
)
def test_a_sweep_saves_and_loads_whole(options, suffix, tmp_path):
    run = wb.sweep(**options)
    wb.save(run, tmp_path / f"run.{suffix}")
    assert_same_sweep(wb.load(tmp_path / f"run.{suffix}"), run)


def test_a_sweep_shows_the_range_that_its_figures_are_for():
    run = wb.sweep("pow", dtype="float16", over=[(1.5, 2), None], samples=100)
    for shown in repr(run), run._repr_html_():
        assert "The figures are for x from 1.5 to 2.0." in shown
    assert "figures are for" not in repr(wb.sweep("exp", dtype="float16"))


def test_a_sweep_cuts_down_the_inputs_that_the_kernel_reads():
    run = wb.sweep("abs", over=(1, 2), samples="all", input_precision="tf32_truncated")
    assert run.summary.max_ulp[0] == 2**13 - 1


@pytest.mark.parametrize("over", [(-70, 1e6), (999_900, 1e6)])
@pytest.mark.parametrize(("dtype", "count"), [("float32", 1000), ("float64", 1000), ("int32", 64)])
def test_each_stretch_gives_one_sample(dtype, count, over):
    call = make_call(find_op("abs"), dtype, None, {})
    (span,) = spans = binned(read_spans(over, call.formats))
    plan = Sampled(spans, 300, count, 0, call.op)
    ranks = [each for n in range(0, count, 300) for each in plan.draw(n, min(n + 300, count))[0]]
    for n, rank in enumerate(ranks):
        assert n * span.size // count <= int(rank) - span.first < (n + 1) * span.size // count
    batch = plan.batch(1)
    bins = span.bins_of(to_ranks(batch.inputs[0], span.format))
    assert np.repeat(batch.bins, np.diff(batch.starts)).tolist() == bins.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sample_saved_without_its_batch_size_is_compared_only_if_drawn_alike(dtype):
    run = wb.sweep("exp", dtype=dtype, samples=100)
    old = replace(run, settings={key: x for key, x in run.settings.items() if key != "batch"})
    if dtype == "float32":
        assert wb.compare(old, run).empty
    else:
        with pytest.raises(wb.BadInput, match="drawn in different ways"):
            wb.compare(old, run)


def test_compare_shows_only_what_got_worse():
    good, bad = (wb.sweep("exp", dtype="f16", backend=each) for each in ("exact", "exact+ftz"))
    worse = wb.compare(good, bad)
    assert set(worse.figure) == {"flushed_output", "max_finite_ulp"}
    assert worse.after[worse.figure == "flushed_output"].sum() == bad.summary.flushed_output[0]
    assert worse.worst_x.between(-18, -9).all()
    assert wb.compare(bad, good).empty
    with pytest.raises(wb.BadInput, match="op was exp, and is exp2"):
        wb.compare(good, wb.sweep("exp2", dtype="f16"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": (2, 1)}, "runs backwards"),
        ({"over": (1e50, 1e60)}, "has no value from"),
        ({"over": 3}, "takes ranges as"),
        ({"over": (0, np.nan)}, "must be numbers"),
        ({"over": [(0, 1), (0, 1)]}, "over has 2 range"),
        ({"samples": 0}, "whole number from 1"),
        ({"samples": "every"}, "whole number from 1"),
        ({"samples": "all", "dtype": "float64"}, "the limit is 2\\^40"),
        ({"samples": 10, "edges": True}, "edges=True needs"),
        ({"workers": 0}, "workers must be"),
        ({"op": "reduce_sum"}, "sweep takes elementwise ops"),
    ],
)
def test_bad_requests_name_their_cause(options, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.sweep(**{"op": "tan"} | options)


@pytest.mark.parametrize("start", [1, -3])
@pytest.mark.usefixtures("adapter")
def test_inputs_that_the_device_makes_are_those_that_were_asked_for(start):
    x = floats_from(start, 2**17).copy()
    assert counting.first_and_step(x) is not None
    for _ in range(2):
        np.testing.assert_array_equal(wb.measure("neg", x, backend="webgpu").result, -x)
        x[77_777] = 5  # and now they are not consecutive


def test_the_bar_says_when_a_loop_is_being_compiled(capsys):
    def compiling(x):
        time.sleep(0.11)  # the bar is drawn at most ten times a second
        return numba.njit(lambda: 1)() * x

    wb.sweep("identity", dtype="float16", backend=compiling, progress=True)
    assert "identity (compiling, only this once)" in capsys.readouterr().err
