"""Real processes, killed or out of room in the middle of a write."""

import signal
import subprocess
import sys

import pytest
from fixture_files import case, kernel_file

import workbench as wb

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="needs a limit on the size of files"
)

# No file may grow past 100 bytes. The signal then kills at once or, ignored, gives an OSError.
CRAMPED = """
import resource, signal, sys
import workbench as wb

def cramp(event, arguments):
    if event == "open" and ".workbench-" in str(arguments[0]):
        signal.signal(signal.SIGXFSZ, signal.{disposition})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

path = sys.argv[1]
sys.addaudithook(cramp)
{statement}
"""
CHECKPOINTED = "wb.sweep('neg', dtype='f16', checkpoint=path)"
STATEMENTS = {
    "old.csv": "wb.save(wb.measure('neg', range(999), dtype='f32'), path)",
    "old.parquet": "wb.save(wb.measure('neg', range(999), dtype='f32'), path)",
    "test.json": "wb.tune(path, write=True, tighten=True)",
}


def cramped(statement, path, is_killed):
    script = CRAMPED.format(statement=statement, disposition="SIG_DFL" if is_killed else "SIG_IGN")
    done = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, encoding="utf-8"
    )
    if is_killed:
        assert done.returncode == -signal.SIGXFSZ, done.stderr
    else:
        assert "File too large" in done.stderr
        assert not list(path.parent.glob(".workbench-*"))


@pytest.mark.parametrize("is_killed", [True, False])
@pytest.mark.parametrize("name", STATEMENTS)
def test_the_old_file_stays_whole(name, is_killed, tmp_path):
    old = kernel_file(tmp_path, "sqrt", case([2, 3], tolerance=0.5)).read_bytes()
    (path := tmp_path / name).write_bytes(old)
    cramped(STATEMENTS[name], path, is_killed)
    assert path.read_bytes() == old


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_checkpoint_is_never_left_half_written(is_killed, tmp_path):
    cramped(CHECKPOINTED, path := tmp_path / "progress", is_killed)
    assert wb.sweep("neg", dtype="f16", checkpoint=path).summary.correct[0] == 2**16
