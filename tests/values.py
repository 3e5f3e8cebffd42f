"""Inputs for tests."""

import ml_dtypes
import numpy as np

from workbench.ops import OPS

ELEMENTWISE_OPS = [op for op in OPS if op.is_elementwise and not op.signature]


def op_id(op):
    return f"{op.name}/{op.arity}"


def random_bits(dtype, count, seed=0):
    dtype = np.dtype(dtype)
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype)


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def edges(dtype):
    info = ml_dtypes.finfo(dtype)
    extremes = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    sizes = [0, 0.5, 1, 2, 3, np.inf, np.nan, *extremes]
    return np.array([sign * size for size in sizes for sign in (1.0, -1.0)]).astype(dtype)


def mixed_inputs(dtype, arity, count, seed=0):
    """Each pairing of edge values, then random bits, moderate values and short fractions."""
    rng = np.random.default_rng(seed)
    corners = [each.ravel() for each in np.meshgrid(*[edges(dtype)] * min(arity, 2))]
    corners += [rng.permutation(corners[0])] * (arity - len(corners))
    with np.errstate(all="ignore"):
        return [
            np.concatenate(
                [
                    corner,
                    random_bits(dtype, count, seed=rng.integers(2**32)),
                    (rng.normal(size=count) * 2.0 ** rng.uniform(-30, 7, count)).astype(dtype),
                    (rng.normal(size=count) * 6).astype(dtype),
                    (rng.integers(-40, 40, count) / 2.0 ** rng.integers(0, 4, count)).astype(dtype),
                ]
            )
            for corner in corners
        ]
