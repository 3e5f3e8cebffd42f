"""Stopping, resuming and spreading a sweep."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from test_sweeps import assert_same_sweep

import workbench as wb

OPTIONS = {"over": (0.001, 100), "samples": "all", "edges": True}
KERNEL = """
import numpy as np
def tanh(x):
    notice(x)
    return np.tanh(x)
"""
# Its later batches are slow, which leaves time to stop it midway.
STALLING = f"""
import signal, sys, time, workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
def notice(x):
    if x.min() > 0.5:
        print(flush=True)
        time.sleep(0.4)
{KERNEL}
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


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes(how, whole, tmp_path):
    path = tmp_path / "progress"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLING, path], **pipes) as child:
        for _ in range(8):  # three seconds, in which the progress has been saved
            assert child.stdout.readline(), child.stderr.read()
        child.send_signal(how)
        child.communicate()
    assert child.returncode == -how

    measured = []
    exec(KERNEL, names := {"notice": lambda x: measured.append(len(x))})
    assert_same_sweep(wb.sweep("tanh", backend=names["tanh"], checkpoint=path, **OPTIONS), whole)
    assert 2**22 < sum(measured) < whole.summary["count"][0] - 2**21


def test_a_checkpoint_of_anything_else_is_refused_and_kept(tmp_path, monkeypatch):
    options = {"dtype": "float16", "checkpoint": tmp_path / "progress", "backend": lambda x: x}
    wb.sweep("tan", **options)
    before = options["checkpoint"].read_bytes()
    for change, message in [
        ({"op": "sin"}, "op was tan, and is now sin"),
        ({"over": (0, 1)}, "ranks was"),
        ({"backend": "numpy"}, "labels was"),
        ({"backend": lambda x: -x}, "the kernels' digest was"),
        ({"backend": lambda x: np.where(x == 1, 0, x)}, "the kernels' digest was"),
    ]:
        with pytest.raises(wb.BadInput, match=message):
            wb.sweep(**{"op": "tan"} | options | change)
    monkeypatch.setattr("workbench.sweeps.surveying.processor_name", lambda: "another")
    with pytest.raises(wb.BadInput, match="is now another"):
        wb.sweep("tan", **options)
    assert options["checkpoint"].read_bytes() == before

    (tmp_path / "notes").write_text("mine")
    with pytest.raises(wb.BadInput, match="is not a sweep's checkpoint"):
        wb.sweep("tan", dtype="float16", checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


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
            os.kill(os.getpid(), signal.SIGKILL)
        return np.tanh(x)

    assert_same_sweep(wb.sweep("tanh", backend=tanh, workers=client, **OPTIONS), whole)
    assert (tmp_path / "killed").exists()


def test_unlike_workers_are_reported(client):
    def pretend():
        from workbench.sweeps import surveying

        surveying.processor_name = lambda: "another"

    client.wait_for_workers(2)
    client.run(pretend, workers=list(client.nthreads())[:1])
    with pytest.raises(wb.DeviceError, match="the processor another"):
        wb.sweep("tanh", workers=client, **OPTIONS)
