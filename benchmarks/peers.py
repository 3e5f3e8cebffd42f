"""What the benchmarks share: timing, inputs and a scorecard."""

import math
import os
import platform
import subprocess
import sys
import tempfile
from timeit import timeit

import gmpy2
import numpy as np

from workbench.backends.cpu import processor_name


def best_time(work, repeats=5):
    """The shortest of some runs, in seconds."""
    return best_times(work, repeats=repeats)[0]


def best_times(*works, repeats=8):
    """They take turns, so that a busy moment hurts them alike."""
    turns = [
        [timeit(work, "import gc; gc.enable()", number=1) for work in works] for _ in range(repeats)
    ]
    return np.min(turns, axis=0)


def command_times(*words):
    """Seconds for a command of the workbench: with no loop compiled yet, and then with all."""
    with tempfile.TemporaryDirectory() as cache:
        line, env = (
            [sys.executable, "-m", "workbench", *words],
            os.environ | {"NUMBA_CACHE_DIR": cache},
        )

        def run():
            ran = subprocess.run(line, env=env, capture_output=True, check=False)
            assert ran.returncode < 2, ran.stderr  # 1 is a check that fails
            assert b"Traceback" not in ran.stderr, ran.stderr

        return best_time(run, 1), best_time(run, 2)


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def mpfr_loop(function, rows, results, info):
    """The largest error, at about the least precision that gives it to 1e-6 ULP."""
    largest, mpfr, lowest, digits = 0.0, gmpy2.mpfr, info.minexp + 1, info.nmant + 1
    with gmpy2.context(precision=max(64, digits + 22)):
        for row, result in zip(rows, results, strict=True):
            exact = function(*map(mpfr, row))
            if gmpy2.is_finite(exact):
                per_ulp = math.ldexp(1.0, min(digits - max(gmpy2.get_exp(exact), lowest), 1023))
                largest = max(largest, abs(float(result - exact)) * per_ulp)
    return largest


def peak_megabytes(whose="RUSAGE_SELF"):
    import resource  # which Windows lacks

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(getattr(resource, whose)).ru_maxrss * unit / 1e6


class Scorecard:
    def __init__(self):
        print(f"{processor_name()}, Python {platform.python_version()}, NumPy {np.__version__}")
        self.missed = []

    def expect(self, line, is_met):
        print(line + ("" if is_met else "   MISSED"), flush=True)
        self.missed += [] if is_met else [line]

    def expect_memory(self, name, most_megabytes, whose="RUSAGE_SELF"):
        """The peak so far, of this process or of RUSAGE_CHILDREN."""
        if sys.platform == "win32":
            print(f"{name}: not measured on Windows")
            return
        peak = peak_megabytes(whose)
        self.expect(f"{name}: {peak:.0f} MB (target {most_megabytes})", peak < most_megabytes)

    def close(self):
        print(f"{len(self.missed)} target(s) missed")
        sys.exit(bool(self.missed))
