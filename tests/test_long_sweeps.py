"""Stopping, resuming and spreading a sweep."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from test_sweeps import assert_same_sweep

import workbench as wb
from workbench.cli import main
from workbench.sweeps.batches import Measurer

OPTIONS = {"over": (0.001, 100), "samples": "all", "edges": True}
# Its later batches are slow, which leaves time to stop it midway.
STALLING = """
import signal, sys, time, numpy as np, workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
def tanh(x):
    if x.min() > 0.5:
        print(flush=True)
        time.sleep(0.15)
    return np.tanh(x)
wb.sweep("tanh", backend=tanh, over=(0.001, 100), samples="all", edges=True, checkpoint=sys.argv[1])
"""


@pytest.fixture(scope="module")
def whole():
    return wb.sweep("tanh", backend=np.tanh, workers=1, **OPTIONS)


def test_any_number_of_workers_gives_the_same_sweep(whole):
    assert_same_sweep(wb.sweep("tanh", backend=np.tanh, workers=5, **OPTIONS), whole)


def test_later_sweeps_use_the_same_threads():
    threads = set()

    def neg(x):
        threads.add(threading.current_thread())
        return -x

    for _ in range(3):
        wb.sweep("neg", dtype="float16", backend=neg, workers=1)
    assert len(threads - {threading.current_thread()}) == 1


@pytest.fixture
def scored(monkeypatch):
    """The size of each batch that is scored."""
    sizes, survey = [], Measurer.survey
    monkeypatch.setattr(
        Measurer, "survey", lambda self, x: sizes.append(x.span.size) or survey(self, x)
    )
    return sizes


def assert_resumed(run, whole):
    settings = dict(run.settings)
    assert settings.pop("resumed")["batches"]
    assert_same_sweep(replace(run, settings=settings), whole)


@pytest.mark.parametrize("how", ["kill", "interrupt"])
def test_a_stopped_sweep_resumes(how, whole, scored, tmp_path):
    if how == "interrupt" and sys.platform == "win32":
        pytest.skip("SIGINT cannot be sent to one process")
    path = tmp_path / "progress"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLING, path], **pipes) as child:
        for _ in range(20):  # three seconds, in which the progress has been saved
            assert child.stdout.readline(), child.stderr.read()
        child.kill() if how == "kill" else child.send_signal(signal.SIGINT)
        child.communicate()
    assert child.returncode == -signal.SIGINT if how == "interrupt" else child.returncode

    assert_resumed(wb.sweep("tanh", backend=np.tanh, checkpoint=path, **OPTIONS), whole)
    assert 2**22 < sum(scored) < whole.summary["count"][0] - 2**21


def test_a_resumed_sweep_says_so_everywhere(tmp_path, capsys, scored):
    words = ["sweep", "exp", "--dtype", "f16", "--max-ulp", "9", "--out", str(tmp_path / "a.csv")]
    words += ["--checkpoint", str(tmp_path / "progress")]
    note = "Resumed from a checkpoint: the findings of 1 of 1 batches are from an earlier run."
    for is_resumed in False, True:
        assert main(words) == 0
        run = wb.load(tmp_path / "a.csv")
        texts = capsys.readouterr().out, repr(run), run._repr_html_()
        assert [note in each for each in texts] == [is_resumed] * 3
    assert scored == [2**16]


@pytest.mark.parametrize("kind", ["function", "file", "formula"])
def test_a_pass_does_not_outlive_a_change_in_what_the_kernel_calls(kind, tmp_path):
    """The fault is at one input in millions, where no sample would find it."""
    (data := tmp_path / "fault").write_bytes(b"0")
    helpers = {"fault": lambda: 0.0}

    def neg(x):
        return np.where(x == (float(data.read_bytes()) or helpers["fault"]()), x, -x)

    formula = wb.formula(lambda xp, x: xp.where(xp.equal(x, helpers["fault"]()), x, -x))
    options = {"kernel": formula} if kind == "formula" else {"backend": neg}
    options |= {"over": (1, 3), "samples": "all"}
    first = wb.sweep("neg", checkpoint=(path := tmp_path / "progress"), **options)
    assert first.summary.max_ulp[0] == 0
    assert_resumed(wb.sweep("neg", checkpoint=path, **options), first)

    if kind == "file":
        data.write_bytes(b"2.7182817459106445")
    else:
        helpers["fault"] = lambda: 2.7182817459106445
    before = path.read_bytes()
    with pytest.raises(wb.BadInput, match="a kernel's results have changed"):
        wb.sweep("neg", checkpoint=path, **options)
    assert path.read_bytes() == before
    assert wb.sweep("neg", **options).summary.inexact[0] == 1


def test_a_pass_does_not_outlive_a_change_in_a_registered_op(tmp_path):
    def run(odd_one):
        helper = f"def helper(x): return x if x == {odd_one} else -x"
        exec(f"import mpmath\n{helper}\ndef exact(x): return mpmath.mpf(helper(x))", names := {})
        wb.register_op("opposite", names["exact"])
        options = {"dtype": "f16", "over": (1, 100), "checkpoint": tmp_path / "progress"}
        return wb.sweep("opposite", backend=np.negative, **options)

    first = run(1000)
    assert_resumed(run(1000), first)
    with pytest.raises(wb.BadInput, match="the op's digest was"):
        run(2.71875)


def test_a_checkpoint_follows_the_ops_that_a_definition_names(tmp_path):
    def run(factor, other):
        wb.register_op(other, definition=lambda xp, x: x)
        wb.register_op("inner", definition=lambda xp, x: factor * x)
        wb.register_op("outer", definition=lambda xp, x: -xp.inner(x))
        return wb.sweep("outer", dtype="f16", checkpoint=tmp_path / "progress")

    first = run(2, "one")
    assert_resumed(run(2, "another"), first)
    with pytest.raises(wb.BadInput, match="the op's digest was"):
        run(4, "one")


def test_a_pass_does_not_outlive_a_change_in_the_workbench(tmp_path, monkeypatch):
    wb.sweep("neg", dtype="f16", checkpoint=tmp_path / "progress")
    monkeypatch.setattr("workbench.sweeps.checkpoints.OWN_CODE", "edited")
    with pytest.raises(wb.BadInput, match="the workbench's digest was"):
        wb.sweep("neg", dtype="f16", checkpoint=tmp_path / "progress")


def test_a_checkpoint_of_anything_else_is_refused_and_kept(tmp_path, monkeypatch):
    options = {"dtype": "float16", "checkpoint": tmp_path / "progress", "backend": lambda x: x}
    wb.sweep("tan", **options)
    before = options["checkpoint"].read_bytes()
    for change, message in [
        ({"op": "sin"}, "op was tan, and is now sin"),
        ({"over": (0, 1)}, "ranks was"),
        ({"backend": "numpy"}, "labels was"),
        ({"backend": lambda x: -x}, "the kernels' digest was"),
        (
            {"backend": lambda x: np.where(x == 1, 0, x)},
            "the kernels' digest was|results have changed",
        ),
    ]:
        with pytest.raises(wb.BadInput, match=message):
            wb.sweep(**{"op": "tan"} | options | change)
    monkeypatch.setattr("workbench.sweeps.batches.processor_name", lambda: "another")
    with pytest.raises(wb.BadInput, match="is now another"):
        wb.sweep("tan", **options)
    assert options["checkpoint"].read_bytes() == before

    (tmp_path / "notes").write_bytes(b"mine")
    with pytest.raises(wb.BadInput, match="is not a sweep's checkpoint"):
        wb.sweep("tan", dtype="float16", checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_bytes() == b"mine"


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def test_a_cluster_survives_a_killed_worker(client, whole, tmp_path):
    def tanh(x):
        if x[0] > 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return np.tanh(x)

    assert_same_sweep(wb.sweep("tanh", backend=tanh, workers=client, **OPTIONS), whole)
    assert (tmp_path / "killed").exists()


def test_a_cluster_resumes_what_threads_began(client, tmp_path):
    options = {"over": (1, 3), "samples": "all", "checkpoint": tmp_path / "progress"}
    first = wb.sweep("neg", backend=np.negative, **options)
    assert_resumed(wb.sweep("neg", backend=np.negative, workers=client, **options), first)


@pytest.mark.parametrize("name", ["inner", "outer"])
def test_a_cluster_sweeps_registered_ops(name, client):
    lock = threading.Lock()  # cannot be pickled, and need not be
    wb.register_op("unused", definition=lambda xp, x: x * lock.locked())
    wb.register_op("inner", lambda mp, x: mp.exp(x) - 1, formula=lambda xp, x: xp.expm1(x))
    wb.register_op("outer", definition=lambda xp, x, gain=2.0: gain * xp.inner(x))
    options = {"dtype": "float16", "over": (1, 1.25), "samples": "all"}
    assert_same_sweep(wb.sweep(name, workers=client, **options), wb.sweep(name, **options))


def test_a_cluster_sweeps_float64(client):
    options = {"dtype": "float64", "over": (0.5, 9), "samples": 2**18}
    assert_same_sweep(wb.sweep("log", workers=client, **options), wb.sweep("log", **options))


def test_unlike_workers_are_reported(client):
    def pretend():
        from workbench.sweeps import batches

        batches.processor_name = lambda: "another"

    client.wait_for_workers(2)
    client.run(pretend, workers=list(client.nthreads())[:1])
    with pytest.raises(wb.DeviceError, match="the processor another"):
        wb.sweep("tanh", workers=client, **OPTIONS)
