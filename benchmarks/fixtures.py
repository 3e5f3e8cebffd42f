"""Time `check` and `tune`, and find the peak memory of one huge case.

python benchmarks/fixtures.py [PATH...]    the default is the project's fixtures/
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workbench as wb

BACKENDS = ["numpy", "webgpu"]
HUGE = 2**25 + 4096
COMMAND = [sys.executable, "-c", "import sys; from workbench.cli import main; sys.exit(main())"]


def warm_seconds(work, repeats=5):
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_command(*words):
    done = subprocess.run([*COMMAND, *words, "--backend", ",".join(BACKENDS)], capture_output=True)
    if done.returncode > 1 or b"Traceback" in done.stderr:
        sys.exit(done.stdout.decode() + done.stderr.decode())


def huge_case(command):
    """Seconds, and the peak resident gigabytes of any command so far."""
    tensor = {"dtype": "float32", "shape": [HUGE]}
    case = {
        "name": "huge",
        "inputs": {"x": tensor | {"data": {"kind": "linspace", "start": -1.5, "end": 1.5}}},
        "outputs": {"y": tensor | {"tolerance": 1e-4}},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "test.json")
        path.write_text(json.dumps({"op": "tan", "cases": [case]}))
        start = time.perf_counter()
        run_command(command, str(path))
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9


def main(paths):
    checked = wb.check(paths, backend=BACKENDS)
    print(f"{len(checked) // len(BACKENDS)} outputs on {'; '.join(checked.device.unique())}")
    for name, work in {
        "wb.check": lambda: wb.check(paths, backend=BACKENDS),
        "wb.tune": lambda: wb.tune(paths, backend=BACKENDS),
        "workbench check": lambda: run_command("check", *paths),
    }.items():
        print(f"{name}: {warm_seconds(work):.2f} s")
    for command in "check", "tune":
        seconds, gigabytes = huge_case(command)
        print(f"workbench {command}, {HUGE:,} elements: {seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1:] or [str(Path(__file__).resolve().parents[1] / "fixtures")])
