"""What a sweep says of whole blocks, of contracts and of edges, is what their rows say."""

import numpy as np
import pandas as pd
import pytest
from test_sweeps import MODELLED

import workbench as wb
from workbench.contracts import Verdict, judge, prepare_bounds
from workbench.contracts.margins import prepare_margins
from workbench.contracts.wgsl_table import accuracy_table
from workbench.formats import FLOAT32, from_ranks, to_ranks
from workbench.ops import Method, make_call
from workbench.sweeps import blocks, plain_blocks
from workbench.sweeps.sampling import BLOCK, Blocks
from workbench.sweeps.tally import Tally

LANDMARKS = [2.0**-126, 2.0**-24, 0.5, np.log(2), 1, np.pi / 2, 2, np.pi, 44.4, 88.7, 2.0**64, 3e38]


def blocks_at(ranks):
    firsts = np.unique(np.asarray(ranks, np.uint64) // BLOCK * BLOCK)
    return from_ranks(firsts[:, None] + np.arange(BLOCK, dtype=np.uint64), FLOAT32)


def stepped(values, steps):
    ranks = to_ranks(values, FLOAT32).astype(np.int64) + steps * np.isfinite(values)
    return from_ranks(ranks.astype(np.uint64), FLOAT32)


@pytest.mark.parametrize("contract", ["wgsl", "webnn"])
@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_a_block_s_verdict_is_that_of_every_row(contract, count):
    rng, decided = np.random.default_rng(0), []
    for op in MODELLED:
        call = make_call(op, "float32")
        marginer = prepare_margins(contract, call, Method())
        moderate = rng.choice([-1, 1], count) * 2 ** rng.uniform(-6, 7, count)
        centres = to_ranks(np.float32([*moderate, *rng.choice(LANDMARKS, 4)]), FLOAT32)
        x = blocks_at([*centres, *(centres[count:] - 1), *rng.integers(2**32, size=count)])
        ends, reference = x[:, [0, -1]].T, wb.reference(op.name, x)
        models, margins = blocks.fit(call, ends), marginer(*FLOAT32.widen(ends))
        if not np.any(margins):
            continue
        bounds = prepare_bounds(contract, call)([x.ravel()])
        batch = Blocks(None, np.arange(len(x)), ends, None, None)
        for steps in 0, 1, -1, 2, -2, 3, -3, 4, -9, 17, -33, 4000:
            result, tally = stepped(reference, steps).ravel(), Tally.empty(batch.bins, 1)
            skimmer = plain_blocks.Skimmer(models, batch, FLOAT32, None, margins)
            skimmer.skim(slice(0, len(x)), result.reshape(x.shape))
            skimmer.count_into(tally)
            claims = np.where(tally.verdicts.any(axis=1), tally.verdicts.argmax(axis=1), -1)
            rows = judge(bounds, result).reshape(x.shape)
            assert (rows == claims[:, None])[claims >= 0].all(), (op.name, steps)
            decided += claims.tolist()
    assert min(decided.count(Verdict.within), decided.count(Verdict.unbounded)) > 40 * count


@pytest.mark.slow
@pytest.mark.parametrize("op", MODELLED, ids=lambda op: op.name)
def test_no_bound_hides_inside_a_block_near_the_end_of_a_domain(op):
    call = make_call(op, "float32")
    if op.name not in accuracy_table(FLOAT32) or call.parameters:
        pytest.skip("not built into WGSL")
    marginer = prepare_margins("wgsl", call, Method())
    firsts = np.arange(0, 2**32, BLOCK, dtype=np.uint64)
    ends = (FLOAT32.widen(from_ranks(firsts + each, FLOAT32)) for each in (0, BLOCK - 1))
    is_unbounded = marginer(*ends).is_unbounded
    near = np.flatnonzero(np.diff(is_unbounded))[:, None] + np.arange(-32, 33)
    lo, hi = wb.allowed(op.name, blocks_at(firsts[near[is_unbounded[near]]]))
    assert lo.size
    assert np.isinf([lo, hi]).all()


def wavering(op):
    def kernel(x):
        return stepped(wb.reference(op, x), (x.view(np.uint32) % 5003 == 0) * 9000)

    return kernel


@pytest.mark.parametrize(
    ("op", "start"),
    [("exp", 1e-3), ("exp", 88.6), ("log", 1.99), ("sin", 1.56), ("sin", 3.13), ("tan", 1e9)],
)
def test_a_sweep_by_blocks_finds_the_verdicts_and_edges_of_one_by_rows(op, start, monkeypatch):
    first = int(to_ranks(np.float32(start), FLOAT32)) // BLOCK * BLOCK
    over = from_ranks(np.array([first, first + 32 * BLOCK - 1], np.uint64), FLOAT32).tolist()
    for backend in "numpy", wavering(op):
        options = {"over": over, "backend": backend, "contract": "wgsl", "edges": True, "bins": 4}
        options["max_ulp"] = None if backend == "numpy" else 100
        quick = wb.sweep(op, **options)
        with monkeypatch.context() as patch:
            patch.setattr("workbench.sweeps.driver.can_model", lambda *_: False)
            plain = wb.sweep(op, **options)
        pd.testing.assert_frame_equal(quick.edges, plain.edges)
        verdicts = ["within", "outside", "unbounded"]
        pd.testing.assert_frame_equal(quick.bins[verdicts], plain.bins[verdicts])
    assert "non_monotonic" in set(quick.edges.kind) or op == "tan"
