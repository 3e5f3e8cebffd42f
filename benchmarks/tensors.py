"""Exact tensor references beside their peers: `python benchmarks/tensors.py`.

The exit status is 1 if a target is missed.
"""

import math
import sys
import time
from functools import partial

import numpy as np

import workbench as wb

SIDE, TERMS, ROUNDS = 1024, 10_000_000, 7


def best_times(*functions):
    """The fastest of several turns each, taken in rotation after one to warm up."""
    times = []
    for _ in range(ROUNDS + 1):
        for function in functions:
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    return np.reshape(times, (-1, len(functions)))[1:].min(axis=0)


def matmul_cases(rng):
    for dtype in ("float32", "float16"):
        a, b = rng.normal(size=(2, SIDE, SIDE)).astype(dtype)
        yield f"{dtype}, random", a, b, 6
        half, order = SIDE // 2, rng.permutation(SIDE)
        a, b = np.hstack([a[:, :half]] * 2), np.vstack([b[:half], -b[:half]])
        a, b = np.ascontiguousarray(a[:, order]), b[order]
        assert not wb.reference("matmul", a, b).any()
        yield f"{dtype}, cancelling", a, b, 30


def report(name, ours, peer, ratio, target, is_met):
    verdict = "met" if is_met else "MISSED"
    print(f"{name:36}{ours * 1e3:9.1f}{peer * 1e3:9.1f}  {ratio:24}{target:14}{verdict}")
    return is_met


def main():
    rng, met = np.random.default_rng(0), []
    print(f"{'':36}{'ours, ms':>9}{'peer':>9}")
    for name, a, b, most in matmul_cases(rng):
        result = (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
        ours, peer = best_times(
            partial(wb.score, "matmul", a, b, result=result),
            partial(np.matmul, a.astype(np.float64), b.astype(np.float64)),
        )
        ratio = f"{ours / peer:.1f} x float64 matmul"
        met.append(
            report(f"score matmul, {name}", ours, peer, ratio, f"<= {most}", ours <= most * peer)
        )

    for dtype in ("float32", "float64"):
        x = rng.normal(size=TERMS).astype(dtype)
        cancelling = rng.permutation(np.append(x[: TERMS // 2], -x[: TERMS // 2]))
        for name, terms in ("random", x), ("cancelling", cancelling):
            ready = terms.tolist()
            assert wb.reference("reduce_sum", terms, out_dtype="float64") == math.fsum(ready)
            ours, peer = best_times(
                partial(wb.reference, "reduce_sum", terms), partial(math.fsum, ready)
            )
            ratio = f"{peer / ours:.1f} x as fast as fsum"
            met.append(
                report(f"exact sum, {dtype}, {name}", ours, peer, ratio, ">= 10", peer >= 10 * ours)
            )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
