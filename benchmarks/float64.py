"""References that need more than float64, beside NumPy's long double and a loop over MPFR."""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

import gmpy2
import numpy as np
from peers import Scorecard, best_times, mpfr_loop, random_bits

import workbench as wb
from workbench.ops import find_op

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracle import FUNCTIONS, SAME_NAME

HEADLINE, RANGE = ("exp", "log", "sin", "tan", "tanh"), (0.01, 10.0)
SAMPLES, CHUNK, ROWS, PEER_ROWS = 2**25, 2**13, 1_000_000, 10_000
IN_MPFR = (
    *SAME_NAME.split(),
    *("abs", "neg", "add", "sub", "mul", "div", "pow", "min", "max", "sign", "rsqrt"),
    *("floor", "ceil", "trunc", "round"),
)


def long_double(function):
    """The largest error against long double, unchecked, in chunks that stay in the cache.

    Like a sweep, it draws one input from each of many equal stretches of bit patterns.
    """
    first, last = np.array(RANGE).view(np.int64)
    step, largest = (last - first) // SAMPLES, 0.0
    ramp, (x, result, binade) = first + step * np.arange(CHUNK), np.empty((3, CHUNK))
    exact, random = np.empty(CHUNK, np.longdouble), np.random.default_rng(0)
    for start in range(0, SAMPLES, CHUNK):
        offsets = random.integers(step << 16, size=CHUNK) >> 16  # faster than a bound near 2^32
        np.add(ramp, offsets + start * step, out=x.view(np.int64))
        function(x, out=result)
        exact[:] = x
        x[:] = np.subtract(result, function(exact, out=exact), out=exact)
        np.bitwise_and(result.view(np.int64), 0x7FF << 52, out=binade.view(np.int64))
        largest = max(largest, np.abs(np.divide(x, binade, out=x), out=x).max())
    return largest * 2**52


def expect_mean(card, ratios, target):
    mean = statistics.geometric_mean(ratios)
    card.expect(f"geometric mean: {mean:.2f} times (target {target})", mean >= target)


def sweeps(card, ops):
    print(f"long double has {np.finfo(np.longdouble).nmant + 1} bits here")
    options = {"dtype": "float64", "over": RANGE, "samples": SAMPLES, "workers": 1}
    ratios = []
    for op in ops or HEADLINE:
        sweep = partial(wb.sweep, op, progress=False, **options)
        ours, theirs = best_times(sweep, partial(long_double, getattr(np, op)), repeats=3) / SAMPLES
        ratios.append(theirs / ours)
        print(f"{op:5} {ours * 1e9:5.1f} ns, long double {theirs * 1e9:5.1f} ns: {ratios[-1]:.2f}")
    expect_mean(card, ratios, 2)


def beside_mpfr(op, function, inputs):
    """How many times as fast a table is, and a line that says so. Both are given the results."""
    results = wb.measure(op, *inputs).result.to_numpy(inputs.dtype)
    rows = inputs[:, :PEER_ROWS].T.tolist()
    loop = partial(mpfr_loop, function, rows, results[:PEER_ROWS].tolist(), np.finfo(inputs.dtype))
    ours, theirs = best_times(partial(wb.score, op, *inputs, result=results), loop, repeats=3)
    ours, theirs = ours / inputs.shape[1] * 1e9, theirs / PEER_ROWS * 1e9
    return (
        theirs / ours,
        f"{op:6} {ours:6.1f} ns, MPFR {theirs:6.0f} ns: {theirs / ours:5.1f} times",
    )


def tables(card, ops):
    inputs = np.random.default_rng(0).uniform(*RANGE, (1, ROWS))
    ratios, lines = zip(
        *(beside_mpfr(x, FUNCTIONS[x], inputs) for x in ops or HEADLINE), strict=True
    )
    print(*lines, sep="\n")
    expect_mean(card, ratios, 20)


def bits(card, ops):
    for op in ops or IN_MPFR:
        arity = find_op(op).arity
        inputs = random_bits(np.float64, arity * ROWS).reshape(arity, -1)
        ratio, line = beside_mpfr(op, FUNCTIONS[op], inputs)
        card.expect(f"{line} on random bits (target 5)", ratio >= 5)


def registered(card, _):
    wb.register_op("mish", definition=lambda xp, x: x * xp.tanh(xp.log1p(xp.exp(x))))
    random = np.random.default_rng(0)
    for name, x in (
        ("0.01 to 10", random.uniform(*RANGE, ROWS)),
        ("normal", random.normal(size=ROWS)),
    ):
        ratio, line = beside_mpfr(
            "mish", lambda x: x * gmpy2.tanh(gmpy2.log1p(gmpy2.exp(x))), x.astype(np.float32)[None]
        )
        card.expect(f"{line} in float32, {name} (target 30)", ratio >= 30)


def main():
    parts = {each.__name__: each for each in (sweeps, tables, bits, registered)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("ops", nargs="*")
    arguments, card = parser.parse_args(), Scorecard()
    for name in arguments.part or parts:
        parts[name](card, arguments.ops)
    card.close()


if __name__ == "__main__":
    main()
