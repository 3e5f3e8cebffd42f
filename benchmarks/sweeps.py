"""Exhaustive sweeps in one thread, beside plain NumPy and beside a loop over MPFR."""

import argparse
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from gil import share_holding_the_gil
from peers import Scorecard, best_time, best_times, command_times, mpfr_loop, random_bits

import workbench as wb
from workbench.ops import OPS
from workbench.sweeps import driver
from workbench.sweeps.batches import Measurer
from workbench.sweeps.sampling import Exhaustive

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracle import FUNCTIONS

CHUNK = 2**14
PEER_STRIDE = 31  # its chunks are many and alike, so a share of them gives its rate
_COMPILED = set()
COMMON = "exp", "log", "sin", "tan", "tanh"


def plain_numpy(function, stride):
    """The largest error against float64, unchecked, in chunks that stay in the cache."""
    ramp, bits = np.arange(CHUNK, dtype=np.uint32), np.empty(CHUNK, np.uint32)
    result, (exact, error, binade) = np.empty(CHUNK, np.float32), np.empty((3, CHUNK))
    x, largest = bits.view(np.float32), 0.0
    with np.errstate(all="ignore"):
        for start in range(0, 2**32, CHUNK * stride):
            np.add(ramp, start, out=bits)
            function(x, out=result)
            exact[:], error[:] = x, result
            function(exact, out=exact)
            np.bitwise_and(exact.view(np.int64), 0x7FF << 52, out=binade.view(np.int64))
            np.maximum(binade, 2.0**-126, out=binade)
            np.subtract(error, exact, out=error)
            np.divide(error, binade, out=error)
            largest = max(largest, np.fmax.reduce(np.abs(error, out=error)))
    return largest * 2**23


@contextmanager
def thinned(stride):
    """Let sweeps take only every so many of their batches, made small to cover every binade."""
    length, batch = Exhaustive.__len__, Exhaustive.batch
    with (
        mock.patch.multiple(
            Exhaustive,
            __len__=lambda plan: length(plan) // stride,
            batch=lambda plan, number: batch(plan, number * stride + stride // 2),
        ),
        mock.patch.object(driver, "LARGEST_BATCH", driver.LARGEST_BATCH if stride == 1 else 2**22),
    ):
        yield


def sweep_time(op, stride, workers=1, **options):
    """Seconds per input: in all, and without the kernel's own."""
    run, in_kernel = Measurer.run, []

    def timed(measurer, inputs):
        start = time.perf_counter()
        results = run(measurer, inputs)
        in_kernel.append(time.perf_counter() - start)
        return results

    sweep = partial(wb.sweep, op, samples="all", workers=workers, progress=False, **options)
    if (key := repr((op, options))) not in _COMPILED:
        with thinned(max(stride, 32)):
            sweep()
        _COMPILED.add(key)
    with thinned(stride), mock.patch.object(Measurer, "run", timed):
        start = time.perf_counter()
        count = sweep().summary["count"][0]
        seconds = time.perf_counter() - start
    return seconds / count, (seconds - sum(in_kernel)) / count


def against_numpy(card, ops, stride):
    ratios = []
    for op in ops or COMMON:
        ours, own = sweep_time(op, stride)
        theirs = (
            best_time(partial(plain_numpy, getattr(np, op), PEER_STRIDE), 2) * PEER_STRIDE / 2**32
        )
        ratios.append(theirs / ours)
        card.expect(
            f"{op:5} {ours * 1e9:5.2f} ns ({own * 1e9:.2f} above the kernel), plain NumPy "
            f"{theirs * 1e9:5.2f} ns: {ratios[-1]:.2f} times (target 2.5)",
            ratios[-1] >= 2.5,
        )
    mean = statistics.geometric_mean(ratios)
    card.expect(f"geometric mean: {mean:.2f} times (target 5)", mean >= 5)


def sloppy(x):
    """Wrong nearly everywhere, and with every sign, zeros, infinities and NaN."""
    return x * x * -x


def against_mpfr(card, ops, stride):
    unary = [op.name for op in OPS if op.smoothness and not op.signature]
    cases = [(op, "float32", 1) for op in unary]
    cases += [(op, "float16", 2) for op in ("add", "mul", "div", "pow")]
    for op, dtype, arity in [each for each in cases if not ops or each[0] in ops]:
        inputs = random_bits(dtype, 5000 * arity).reshape(arity, -1)
        table = wb.measure(op, *inputs)
        rows = table[["x", "y"][:arity]].to_numpy().tolist()
        loop = partial(mpfr_loop, FUNCTIONS[op], rows, table.result.tolist(), np.finfo(dtype))
        theirs = best_time(loop, 3) / len(rows)
        backends = {"numpy": "numpy", "+ftz": "numpy+ftz"} | (
            {"sloppy": sloppy} if arity == 1 else {}
        )
        ours = {
            name: sweep_time(op, stride, dtype=dtype, backend=backend)[1]
            for name, backend in backends.items()
        }
        times = ", ".join(f"{name} {seconds * 1e9:5.2f}" for name, seconds in ours.items())
        ratio = theirs / max(ours.values())
        card.expect(
            f"{op:15} {dtype} ns: {times}, MPFR {theirs * 1e9:6.0f}: "
            f"at least {ratio:4.0f} times (target 100)",
            ratio >= 100,
        )


def with_two_workers(card, ops, stride):
    for op in ops or ("exp", "tan"):
        turns = [[sweep_time(op, stride, workers=n)[0] for n in (1, 2)] for _ in range(3)]
        ratio = np.divide(*np.min(turns, axis=0))
        card.expect(f"{op}: two workers give {ratio:.2f} times one (target 1.8)", ratio >= 1.8)
    if sys.platform == "linux":
        share = share_holding_the_gil(lambda: [sweep_time("exp", stride) for _ in range(5)])
        card.expect(f"exp: {share:.1%} of the time holds the GIL (target 5%)", share < 0.05)
    card.expect_memory("peak memory so far", 500)


def with_options(card, ops, stride):
    for options, most in ({"contract": "wgsl"}, 3), ({"edges": True}, 1.5):
        ratios = {
            op: sweep_time(op, stride, **options)[0] / sweep_time(op, stride)[0]
            for op in ops or COMMON
        }
        mean, each = statistics.geometric_mean(ratios.values()), ratios.items()
        card.expect(
            f"{options}: {mean:.2f} times a plain sweep (target {most}); "
            + ", ".join(f"{op} {ratio:.2f}" for op, ratio in each),
            mean <= most,
        )


def one_thread(_):
    return ThreadPoolExecutor(1)


def of_formulas(card, ops, stride):
    own = wb.formula(lambda xp, x: x / (1 + xp.exp(-x)))
    cases = [("gelu", {}), ("erf", {}), ("silu", {"kernel": own}), ("exp", {"backend": "webgpu"})]
    for op, options in [each for each in cases if not ops or each[0] in ops]:
        # Without the thread that waits for a device, whose time would overlap the rest.
        with mock.patch("workbench.sweeps.workers._threads", side_effect=one_thread):
            above = sweep_time(op, stride, **options)[1] * 1e9
        card.expect(f"{op} {list(options)}: {above:.2f} ns above the kernel (target 1)", above <= 1)


def starting(card, *_):
    def python(*words):
        return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)

    ours, bare = best_times(
        python("-m", "workbench", "measure", "tan", "1.5"), python("-c", "import pandas, numba")
    )
    card.expect(
        f"workbench measure: {ours:.2f} s, {ours / bare:.2f} times importing pandas and Numba "
        "(target 1.5)",
        ours <= 1.5 * bare,
    )
    cold, warm = command_times("sweep", "exp", "--over", "1", "8", "--samples", "all")
    card.expect(
        f"the first sweep: {cold:.1f} s, {cold / warm:.1f} times a warm one (target 3)",
        cold <= 3 * warm,
    )


def main():
    parts = {"numpy": against_numpy, "workers": with_two_workers, "mpfr": against_mpfr}
    parts |= {"options": with_options, "formulas": of_formulas, "start": starting}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--stride", type=int, default=1, help="take one batch in this many")
    parser.add_argument("ops", nargs="*")
    arguments, card = parser.parse_args(), Scorecard()
    for name in arguments.part or parts:
        parts[name](card, arguments.ops, arguments.stride)
    card.close()


if __name__ == "__main__":
    main()
