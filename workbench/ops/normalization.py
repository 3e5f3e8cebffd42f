"""Ops that subtract a mean and divide by a spread, and may then scale and shift."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.formulas import Expression, Namespace
from workbench.ops.attributes import Attribute, read_axes, read_integer, read_nonnegative
from workbench.ops.enclosures import FEW_ROUNDINGS, Enclosure, is_wild, signs, split_product
from workbench.ops.estimates import Estimate
from workbench.ops.exact import Context, ExactValue, Near, Real, fraction, real, square_root, total
from workbench.ops.exact_sum import sum_rows
from workbench.ops.kinds import Attrs, Elementwise, Rowwise, along, resolve_axes
from workbench.ops.record import Op
from workbench.ops.reductions import Row, reduction
from workbench.ops.special import Rule, is_edge

T = TypeVar("T", Array, Expression)

_EPSILON = {"epsilon": Attribute(1e-5, read_nonnegative, aliases=("eps",))}
_CHANNELS = Attribute(1, read_integer)


class _Layers(Rowwise):
    """Over `axes`, or as in ONNX over all from `axis` on. By default over the last."""

    def axes(self, rank: int, attrs: Attrs) -> list[int]:
        if attrs["axis"] is None:
            return resolve_axes((-1,) if attrs["axes"] is None else attrs["axes"], rank)
        if attrs["axes"] is not None:
            raise BadInput("Give axes=, or axis= for all axes from that one on, but not both.")
        return list(range(super().axes(rank, attrs)[0], rank))

    def spread(self, parameter: Array, x: Array, attrs: Attrs) -> Array:
        axes = self.axes(x.ndim, attrs)
        if parameter.shape != tuple(x.shape[axis] for axis in axes):
            return parameter
        others = tuple(axis for axis in range(x.ndim) if axis not in axes)
        return np.expand_dims(parameter.transpose(np.argsort(axes)), others)


class _Instances(Rowwise):
    """Over all axes but the batch, which is the first, and the channels."""

    def axes(self, rank: int, attrs: Attrs) -> list[int]:
        kept = resolve_axes([0, attrs["axis"]], rank)
        return [axis for axis in range(rank) if axis not in kept]

    def spread(self, parameter: Array, x: Array, attrs: Attrs) -> Array:
        return along(parameter, x, attrs["axis"])


class _Samples(Rowwise):
    """Over `axes`. By default over all but the batch, of which a vector has none."""

    def axes(self, rank: int, attrs: Attrs) -> list[int]:
        axes = resolve_axes(attrs["axes"], rank)
        return axes[1:] if attrs["axes"] is None and rank > 1 else axes


class _PerChannel(Elementwise):
    def spread(self, inputs: Sequence[Array], attrs: Attrs) -> Sequence[Array]:
        x, *others = inputs
        if x.ndim > 1:
            resolve_axes([attrs["axis"]], x.ndim)
        return [x, *(along(each, x, attrs["axis"]) for each in others)]


def _affine(value: T, scale: T | None = None, bias: T | None = None) -> T:
    value = value if scale is None else value * scale
    return value if bias is None else value + bias


def _affine_exact(mp: Context, deviation: Fraction, spread: Any, *affine: Any) -> ExactValue:
    """`deviation / spread`, scaled and shifted. The spread is a Fraction if it is rational."""
    scale, bias = map(Fraction, (*affine, *(1, 0)[len(affine) :]))
    if isinstance(spread, Fraction):
        return deviation * scale / spread + bias
    if not deviation * scale:
        return bias
    return Near(real(mp, bias), real(mp, deviation * scale) / spread)


def _enclose(rows: Array, affine: Sequence[Array], power: int, epsilon: float) -> Enclosure:
    """The spread's square is the sum of squared deviations over count^power, plus epsilon."""
    rows, count = rows.astype(np.float64), float(rows.shape[1])
    sums = sum_rows(rows)
    assert sums.magnitude is not None
    head, tail = sums.head[:, None], np.asarray(sums.tail)[:, None]
    # Deviations times the count need no division, so that one that is zero comes out as zero.
    product, error = split_product(rows, count)
    deviations = ((product - head) + (error - tail)) + 0.0
    slack = FEW_ROUNDINGS * (abs(error) + abs(tail))
    is_flat = (rows == rows[:, :1]).all(axis=1, keepdims=True)
    deviations, slack = np.where(is_flat, 0.0, deviations), np.where(is_flat, 0.0, slack)

    squares = sum_rows(deviations * deviations).head[:, None]
    spread = np.sqrt(squares / count**power + epsilon * count**2)
    drift = np.where(is_flat, 0, slack.max(axis=1, keepdims=True, initial=0) / np.sqrt(squares))
    gain = (affine[0] if affine else 1.0) / spread
    scaled = deviations * gain
    bound = abs(scaled) * (FEW_ROUNDINGS + 2 * drift * count**0.5) + 2 * slack * abs(gain)
    for wild in is_wild(rows).any(axis=1, keepdims=True), *map(is_wild, affine):
        bound = np.where(wild, np.nan, bound)

    bias = affine[1].astype(np.float64) if len(affine) > 1 else np.zeros_like(rows)
    magnitude = (abs(product) + sums.magnitude[:, None]) * abs(gain) + abs(bias)
    enclosure = Enclosure(bias, scaled, bound, magnitude)
    if len(affine) and (is_special := is_edge(affine[0]) | ~np.isfinite(bias)).any():
        sides = _sides(rows, deviations, slack, is_special)
        enclosure = enclosure.fixed(is_special, _affine(sides, *affine))
    is_zero = (deviations == 0) & (slack == 0)
    is_undefined = ~np.isfinite(rows).all(axis=1, keepdims=True) | (is_flat & (epsilon == 0))
    zeros = _affine(np.zeros_like(rows), *affine)
    return enclosure.fixed(is_zero, zeros).fixed(is_undefined, np.nan)


def _sides(rows: Array, deviations: Array, slack: Array, wanted: Array) -> Array:
    """The exact sign of each deviation that is wanted."""
    sides = np.sign(deviations)
    is_unsure = wanted & ~((abs(deviations) >= 2 * slack) & np.isfinite(deviations))
    for n in np.flatnonzero(is_unsure.any(axis=1) & np.isfinite(rows).all(axis=1)):
        mean = total(terms := rows[n].tolist()) / len(terms)
        sides[n] = [(each > mean) - (each < mean) for each in terms]
    return sides


def _exact(
    mp: Context, terms: Row, affine: Sequence[Row], power: int, epsilon: float
) -> Callable[[int], ExactValue]:
    values = list(map(Fraction, terms))
    mean = total(terms) / len(terms)
    squares = total(each * each for each in values) - mean * mean * len(terms)
    spread = square_root(mp, squares / len(terms) ** power + Fraction(epsilon))
    return lambda at: _affine_exact(mp, values[at] - mean, spread, *(each[at] for each in affine))


def _normalize(xp: Namespace, x: Expression, *affine: Expression, epsilon: float) -> Expression:
    deviation = x - xp.mean(x)
    return _affine(deviation / xp.sqrt(xp.mean(deviation * deviation) + epsilon), *affine)


def _standardize(xp: Namespace, x: Expression) -> Expression:
    deviation = x - xp.mean(x)
    return deviation / (xp.sqrt(xp.sum(deviation * deviation)) / xp.count)


def _normalizations(name: str, kind: Rowwise) -> list[Op]:
    """On x alone, on x and a scale, and on x, a scale and a bias."""
    op = reduction(
        f"{name}_normalization",
        lambda rows, *affine, epsilon: _enclose(rows, affine, 1, epsilon),
        exact=lambda mp, terms, *affine, epsilon: _exact(mp, terms, affine, 1, epsilon),
        formula=_normalize,
        kind=kind,
        attributes=_EPSILON,
        aliases=(f"{name}_norm",),
    )
    return [replace(op, arity=arity) for arity in (1, 2, 3)]


# Batch normalization takes x, then a scale and a bias if there are any, then mean and variance.


def _batch_special(x: Array, *others: Any) -> list[Rule]:
    *affine, mean, variance, epsilon = others
    sides = np.where(np.isfinite(x) & np.isfinite(mean), signs(x - mean), x - mean)
    sides = np.where(np.isinf(sides) & np.isfinite(x) & np.isfinite(mean), np.sign(x), sides)
    ratio = sides / np.sqrt(signs(variance + epsilon))
    where = is_edge(ratio, *affine[:1]) | (~np.isfinite(affine[1]) if affine else False)
    return [Rule(where, _affine(ratio, *affine))]


def _batch_refined(x: Array, *others: Any) -> Estimate:
    *affine, mean, variance, epsilon = others
    scaled = _affine((x - mean) / np.sqrt(variance + epsilon), *affine[:1])
    wild = np.logical_or.reduce([is_wild(each) for each in (x, *others[:-1])])
    return Estimate(affine[1] if affine else 0.0, np.where(wild, np.nan, scaled), FEW_ROUNDINGS)


def _batch_exact(mp: Context, *numbers: Real) -> ExactValue:
    x, *affine, mean, variance, epsilon = map(fraction, numbers)
    return _affine_exact(mp, x - mean, square_root(mp, variance + epsilon), *affine)


def _batch_formula(xp: Namespace, x: Expression, *others: Expression) -> Expression:
    *affine, mean, variance, epsilon = others
    return _affine((x - mean) / xp.sqrt(variance + epsilon), *affine)


_BATCH = Op(
    "batch_normalization",
    special=_batch_special,
    exact=_batch_exact,
    refine=_batch_refined,
    formula=_batch_formula,
    arity=5,
    kind=_PerChannel("per channel", axis=_CHANNELS),
    attributes=_EPSILON,
    aliases=("batch_norm",),
)

OPS = (
    *_normalizations(
        "layer",
        _Layers("layers", axes=Attribute(None, read_axes), axis=Attribute(None, read_integer)),
    ),
    *_normalizations("instance", _Instances("instances", axis=_CHANNELS)),
    _BATCH,
    replace(_BATCH, arity=3),
    reduction(
        "standardize",
        lambda rows: _enclose(rows, (), 2, 0.0),
        exact=lambda mp, terms: _exact(mp, terms, (), 2, 0.0),
        formula=_standardize,
        kind=_Samples("samples", axes=Attribute(None, read_axes, aliases=("axis",))),
        aliases=("standardization",),
    ),
)
