"""Enclosing a matrix product: all of it roughly, then what is in doubt without rounding.

The operands are laid out as a Contraction lays them out. BLAS is trusted only to add the float64
products of each output, in some order.
"""

import math
from collections.abc import Sequence

import numba
import numpy as np

from workbench.formats import Array
from workbench.ops.enclosures import FEW_ROUNDINGS, Enclosure, is_wild, signs, split_product
from workbench.ops.estimates import two_sum
from workbench.ops.exact_sum import add_to_lanes, dot_rows, sum_rows

_MOST_SLICES = 8
# About how many times faster BLAS is per term than `dot_rows`, on matrices with sides this long.
_BLAS_ADVANTAGE = 64


def _multiply(a: Array, b: Array, out: Array | None = None) -> Array:
    return np.matmul(a[..., 0, :], b[..., 0, :, :].swapaxes(-1, -2), out=out)


def _tamed(x: Array) -> tuple[Array, Array]:
    """`x` with zeros for its wild values, and which rows had any."""
    wild = is_wild(x)
    return np.where(wild, 0, x) if wild.any() else x, np.asarray(wild.any(axis=-1))


def _magnitudes(a: Array, b: Array) -> tuple[Array, float]:
    """The sums of the products' magnitudes, and by what factor they may fall short."""
    sizes, length = [np.abs(a), np.abs(b)], a.shape[-1]
    is_large = min(a.shape[-3], b.shape[-2]) >= 256 and 256 <= length <= 2**16
    if is_large and all(x.dtype == np.float32 and _is_moderate(x.ravel()) for x in sizes):
        return _multiply(*sizes), 1 + length * 2.0**-22  # float32 takes half the time
    return _multiply(*(x.astype(np.float64, copy=False) for x in sizes)), 1 + length * 2.0**-50


@numba.njit(cache=True, nogil=True)
def _is_moderate(sizes: Array) -> bool:
    extremes = 0
    for at in range(len(sizes)):
        extremes += (sizes[at] > 2.0**50) | ((sizes[at] < 2.0**-60) & (sizes[at] > 0))
    return extremes == 0


def in_float64(
    a: Array, b: Array, *addend: Array, alpha: float = 1.0, beta: float = 1.0
) -> Enclosure:
    """One float64 product. In any order, K terms are off by K roundings of their magnitudes."""
    (a, wild_rows), (b, wild_columns) = _tamed(a), _tamed(b)
    head = _multiply(a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
    magnitude, shortfall = _magnitudes(a, b)
    if alpha != 1:
        head, magnitude = alpha * head, abs(alpha) * magnitude.astype(np.float64)
    for each in addend:
        scaled = beta * each[..., 0].astype(np.float64)
        head, magnitude = head + scaled, magnitude + abs(scaled)
    bound = np.multiply(magnitude, (a.shape[-1] + 4) * 2.0**-53 * shortfall, dtype=np.float64)
    bound[magnitude == 0] = np.nan  # the sign of this zero is open
    for wild in wild_rows, wild_columns, *(is_wild(each[..., 0]) for each in addend):
        if wild.any():
            bound = np.where(wild, np.nan, bound)
            magnitude = np.where(wild, np.nan, magnitude)
    return Enclosure(head, 0.0, bound, magnitude)


def _slices(x: Array, bits: int) -> list[Array] | None:
    """Parts that add up to `x`. Within a row, each is `bits`-bit multiples of a power of two."""
    rest, slices = x.astype(np.float64), list[Array]()
    top = np.frexp(np.abs(x).max(axis=-1, keepdims=True))[1]
    while rest.any():
        if len(slices) == _MOST_SLICES:
            return None
        rounder = np.ldexp(1.5, top + 52 - bits * (len(slices) + 1))
        slices.append(part := rest + rounder)
        part -= rounder
        rest -= part
    return slices


def by_slices(
    outputs: Array, a: Array, b: Array, *addend: Array, alpha: float = 1.0, beta: float = 1.0
) -> Enclosure | None:
    """Products of slices so short that BLAS cannot round them. For when much is in doubt."""
    shape, length = np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), a.shape[-1]
    count = math.prod(shape)
    affordable = min(*shape[-2:], length, _BLAS_ADVANTAGE) * len(outputs) / count - 4
    if affordable < 1:
        return None
    bits = (53 - (length - 1).bit_length()) // 2
    (tame_a, wild_rows), (tame_b, wild_columns) = _tamed(a), _tamed(b)
    left, right = _slices(tame_a, bits), _slices(tame_b, bits)
    if left is None or right is None or len(left) * len(right) > affordable:
        return None

    lanes, product = np.zeros((3, count)), np.empty(shape)
    for i, j in sorted(np.ndindex(len(left), len(right)), key=sum):
        add_to_lanes(_multiply(left[i], right[j], product).ravel(), *lanes)
    lanes[2, (wild_rows | wild_columns).ravel()] = np.nan
    highs, lows, losses = lanes if len(outputs) == count else lanes[:, outputs]
    head, tail = map(np.asarray, two_sum(highs, lows)[:2])
    zeros = np.flatnonzero(head == 0)
    head[zeros] = _zeros(*_rows_of(outputs[zeros], a, b))
    return _scaled(Enclosure(head, tail, 2 * losses), outputs, addend, alpha, beta)


@numba.njit(cache=True, nogil=True)
def _zeros(a: Array, b: Array, a_rows: Array, b_rows: Array) -> Array:
    """A sum that is zero is -0 only if every product is negative."""
    zeros = np.full(len(a_rows), -0.0)
    for n in range(len(zeros)):
        for k in range(a.shape[1]):
            if np.signbit(a[a_rows[n], k]) == np.signbit(b[b_rows[n], k]):
                zeros[n] = 0.0
                break
    return zeros


def _as_matrix(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _rows_of(outputs: Array, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Both operands as matrices, and the row of each that an output draws on."""
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    left, right = _as_matrix(a), _as_matrix(b)
    a_rows, b_rows = (
        np.broadcast_to(np.arange(len(rows), dtype=np.uint32).reshape(x.shape[:-1]), shape)
        for rows, x in ((left, a), (right, b))
    )
    return left, right, a_rows.ravel()[outputs], b_rows.ravel()[outputs]


def one_by_one(
    outputs: Array, a: Array, b: Array, *addend: Array, alpha: float = 1.0, beta: float = 1.0
) -> Enclosure:
    return _scaled(dot_rows(*_rows_of(outputs, a, b)), outputs, addend, alpha, beta)


def _scaled(
    sums: Enclosure, outputs: Array, addend: Sequence[Array], alpha: float, beta: float
) -> Enclosure:
    """`alpha * sums + beta * addend`, of which only `alpha * tail` is rounded."""
    if alpha == 1 and not addend:
        return sums
    added = addend[0].ravel()[outputs].astype(np.float64) if addend else np.zeros(len(outputs))
    beta = beta if addend else -0.0
    tail = alpha * np.asarray(sums.tail)
    terms = np.stack([*split_product(alpha, sums.head), *split_product(beta, added), tail], axis=1)
    scaled = sum_rows(np.where(np.isfinite(terms), terms, 0.0))
    bound = abs(alpha) * sums.bound + FEW_ROUNDINGS * abs(tail)
    is_known = np.isfinite(terms).all(axis=1) & ~is_wild(np.asarray(sums.tail))
    magnitude = None if sums.magnitude is None else abs(alpha) * sums.magnitude + abs(beta * added)
    enclosure = Enclosure(scaled.head, scaled.tail, np.where(is_known, bound, np.nan), magnitude)

    # Zeros, infinities and NaN follow IEEE, given the sign of the sum.
    left, right = alpha * signs(sums.head), beta * signs(added)
    is_special = ~np.isfinite(left + right) | ((left == 0) & (right == 0))
    is_sure = (sums.bound == 0) & ~np.isnan(sums.tail)
    return enclosure.fixed(is_special & is_sure, left + right)


def reach_of_flushing(
    terms: Sequence[Array], flushed: Sequence[Array], alpha: float = 1.0, beta: float = 1.0
) -> Array:
    """For each output, a bound on how far flushing any of the operands moves it."""
    (a, b, *addend), (flushed_a, flushed_b, *flushed_addend) = terms, flushed
    rows, columns = (
        _loss_and_size(*(_as_matrix(each) for each in (x, y))).reshape(*x.shape[:-1], 2)
        for x, y in ((a, flushed_a), (b, flushed_b))
    )
    reach = _multiply(abs(alpha) * rows, columns[..., ::-1].copy())
    for x, y in zip(addend, flushed_addend, strict=True):
        reach += abs(beta * (x - y)[..., 0].astype(np.float64))
    return reach.ravel()


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _loss_and_size(rows: Array, flushed: Array) -> Array:
    """For each row, the sum of what flushing takes, and the largest magnitude."""
    found = np.empty((len(rows), 2))
    for n in range(len(rows)):
        loss, size = 0.0, 0.0
        for k in range(rows.shape[1]):
            loss += abs(rows[n, k] - flushed[n, k])
            size = max(size, abs(rows[n, k]))
        found[n, 0], found[n, 1] = loss, size
    return found
