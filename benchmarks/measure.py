"""`wb.measure` on a million float32 inputs, beside a Python loop over mpmath."""

import math
import subprocess
import sys
from functools import partial

import mpmath
import numpy as np
from peers import Scorecard, best_time, random_bits

import workbench as wb

COUNT, PEER_COUNT = 1_000_000, 10_000
mp = mpmath.mp.clone()
mp.prec = 64  # about the least that gives an error to 1e-6 ULP, so the loop is at its fastest
FUNCTIONS = {name: getattr(mp, name) for name in ("exp", "log", "sin", "tan", "tanh", "erf")}
FUNCTIONS |= {"gelu": lambda x: x * mp.erfc(-x / mp.sqrt(2)) / 2, "pow": mp.power}


def mpmath_loop(function, rows, results):
    errors = []
    for row, result in zip(rows, results, strict=True):
        exact = function(*map(mp.mpf, row))
        if isinstance(exact, mp.mpf) and mp.isfinite(exact) and math.isfinite(result):
            exponent = min(max(mp.mag(exact) - 1, -126), 127)
            errors.append(float(mp.ldexp(result - exact, 23 - exponent)))
    return errors


def main():
    card, random = Scorecard(), np.random.default_rng(0)
    inputs = {
        ("0.01 to 10", 150): random.uniform(0.01, 10, (2, COUNT)).astype(np.float32),
        ("random bits", 50): random_bits(np.float32, 2 * COUNT).reshape(2, COUNT),
    }
    for (kind, target), pair in inputs.items():
        for op, function in FUNCTIONS.items():
            own = pair[: 2 if op == "pow" else 1]
            results = wb.measure(op, *own).result[:PEER_COUNT].tolist()
            ours = best_time(partial(wb.measure, op, *own)) / COUNT
            loop = partial(mpmath_loop, function, own[:, :PEER_COUNT].T.tolist(), results)
            theirs = best_time(loop, 2) / PEER_COUNT
            card.expect(
                f"{op:5} {kind:12} {ours * 1e9:6.1f} ns, mpmath {theirs * 1e9:7.0f} ns: "
                f"{theirs / ours:5.0f} times (target {target})",
                theirs / ours >= target,
            )

    x = inputs["0.01 to 10", 150][0, :100]
    small = best_time(lambda: wb.measure("tan", x), 50)
    card.expect(f"100 elements, warm: {small * 1e3:.2f} ms (target 5)", small < 5e-3)
    for name, words, target in [
        ("import workbench", ["-c", "import workbench"], 0.5),
        ("workbench --help", ["-m", "workbench", "--help"], 0.3),
    ]:
        seconds = best_time(partial(subprocess.check_output, [sys.executable, *words]))
        card.expect(
            f"{name}, with Python's start: {seconds:.3f} s (target {target})", seconds < target
        )
    card.close()


if __name__ == "__main__":
    main()
