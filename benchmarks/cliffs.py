"""Layers on awkward data and at ten times the size, each against its own time on normal data."""

import argparse
from functools import partial

import numpy as np
from peers import Scorecard, best_time

import workbench as wb

MOST_SLOWDOWN = 10  # for awkward data
MOST_GROWTH = 20  # of the time, for ten times the job
RANDOM = np.random.default_rng(0)


def normal(shape, dtype, scale=1.0):
    return (scale * RANDOM.standard_normal(shape)).astype(dtype)


def with_one(value, shape, dtype):
    """In each of two halves, which may be two inputs."""
    values = normal(shape, dtype)
    values.flat[[7, values.size // 2 + 7]] = value
    return values


KINDS = {
    "a NaN": partial(with_one, np.nan),
    "an infinity": partial(with_one, np.inf),
    "equal": lambda shape, dtype: np.full(shape, 0.3, dtype),
    "zeros": np.zeros,
    "integers": lambda shape, dtype: RANDOM.integers(-3, 4, shape).astype(dtype),
    "subnormal": lambda shape, dtype: normal(shape, dtype, np.finfo(dtype).smallest_normal / 8),
    "large": partial(normal, scale=40),
    "huge": lambda shape, dtype: normal(shape, dtype, float(np.finfo(dtype).max) / 8),
}


def attention(draw, dtype, times, mask=()):
    q, k = draw((2, 2 * times, 384, 64), dtype)
    return partial(wb.reference, "attention", q, k, normal(q.shape, dtype), *mask)


def convolution(draw, dtype, times):
    x, w = draw((times, 48, 50, 50), dtype), normal((48, 48, 3, 3), dtype)
    return partial(wb.measure, "conv", x, w, pads=1)


def on_rows(op, length=1024, **options):
    def job(draw, dtype, times):
        return partial(wb.measure, op, draw((2**19 * times // length, length), dtype), **options)

    return job


def block_product(draw, dtype, times):
    x, w = normal((64, 1024), "float16"), draw((1024, 512 * times), dtype)
    return partial(wb.measure, "matmul", x, w, dtype=("float16", "q4_0"))


def explained(factor):
    """With its sentences, for which the cause is sought."""

    def job(draw, dtype, times):
        a, b = draw((2, 2 * times, 256, 256), dtype)
        result = factor * wb.reference("matmul", a, b)
        return lambda: str(wb.explain("matmul", a, b, result=result))

    return job


JOBS = {
    "attention": attention,
    "conv": convolution,
    "layer_norm": on_rows("layer_norm"),
    "softmax of long rows": on_rows("softmax", 2**18),
    "a registered norm": on_rows("own_norm"),
    "a registered mish": on_rows("own_mish"),
    "a cast to mxfp4": on_rows("cast", out_dtype="mxfp4"),
    "a product with q4_0": block_product,
    "explain, a correct matmul": explained(1),
    "explain, a faulty matmul": explained(0.5),
}


def masks(dtype):
    scattered = RANDOM.random((384, 384)) < 0.5
    for name, attends in ("scattered", scattered), ("whole rows", scattered[:, :1]):
        yield f"{name}, boolean", attends
        for fill in -np.inf, np.finfo(dtype).min:
            yield f"{name}, {fill:.0e}", np.where(attends, 0, fill).astype(dtype)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "float16"], action="append")
    dtypes, card = parser.parse_args().dtype or ["float32", "float16"], Scorecard()
    wb.register_op(
        "own_norm",
        definition=lambda xp, x: x * xp.rsqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6),
    )
    wb.register_op("own_mish", definition=lambda xp, x: x * xp.tanh(xp.log1p(xp.exp(x))))
    for dtype in dtypes:
        for name, job in JOBS.items():
            usual = best_time(job(normal, dtype, 1), 3)
            growth = best_time(job(normal, dtype, 10), 3) / usual
            awkward = {kind: job(draw, dtype, 1) for kind, draw in KINDS.items()}
            if job is attention:
                awkward |= {kind: job(normal, dtype, 1, [mask]) for kind, mask in masks(dtype)}
            slowdowns = {kind: best_time(work, 2) / usual for kind, work in awkward.items()}
            worst = sorted(slowdowns, key=slowdowns.get, reverse=True)[:3]
            card.expect(
                f"{name}, {dtype}: {usual * 1e3:.0f} ms; {growth:.1f} times for ten times as much; "
                + ", ".join(f"{kind} {slowdowns[kind]:.1f}" for kind in worst),
                growth <= MOST_GROWTH and slowdowns[worst[0]] <= MOST_SLOWDOWN,
            )
    card.close()


if __name__ == "__main__":
    main()
