"""Exact tensor references beside NumPy's float64 matmul and `math.fsum`."""

import math
from functools import partial

import numpy as np
from peers import Scorecard, best_times

import workbench as wb

SIDE, TERMS = 1024, 10_000_000


def matmul_cases(rng):
    for dtype in ("float32", "float16"):
        a, b = rng.normal(size=(2, SIDE, SIDE)).astype(dtype)
        yield f"{dtype}, random", a, b, 6
        half, order = SIDE // 2, rng.permutation(SIDE)
        a, b = np.hstack([a[:, :half]] * 2), np.vstack([b[:half], -b[:half]])
        a, b = np.ascontiguousarray(a[:, order]), b[order]
        assert not wb.reference("matmul", a, b).any()
        yield f"{dtype}, cancelling", a, b, 30


def main():
    card, rng = Scorecard(), np.random.default_rng(0)
    for name, a, b, most in matmul_cases(rng):
        result = (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
        ours, peer = best_times(
            partial(wb.score, "matmul", a, b, result=result),
            partial(np.matmul, a.astype(np.float64), b.astype(np.float64)),
        )
        card.expect(
            f"matmul, {name}: {ours * 1e3:.0f} ms, {ours / peer:.1f} times float64's "
            f"{peer * 1e3:.0f} ms (at most {most})",
            ours <= most * peer,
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
            card.expect(
                f"sum, {dtype}, {name}: {ours * 1e3:.1f} ms, fsum {peer * 1e3:.0f} ms: "
                f"{peer / ours:.0f} times (target 10)",
                peer >= 10 * ours,
            )

    x = rng.normal(size=(8, 262_144)).astype(np.float32)
    for name, rows in ("normal", x), ("30 times that", 30 * x), ("equal", 0 * x):
        long, short = best_times(
            partial(wb.reference, "softmax", rows),
            partial(wb.reference, "softmax", rows.reshape(-1, 128)),
            repeats=3,
        )
        card.expect(
            f"softmax, 8 rows, {name}: {long / x.size * 1e9:.0f} ns an element, {long / short:.2f} "
            "times that of rows of 128 (at most 3)",
            long <= 3 * short,
        )
    card.close()


if __name__ == "__main__":
    main()
