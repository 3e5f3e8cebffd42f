"""Scaled dot-product attention, as PyTorch defines it, and the rotary embedding of positions."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FLOAT32, FORMATS, FloatFormat, Format, IntegerFormat, common_format
from workbench.formulas import Formula, Namespace, Step
from workbench.formulas.shapes import BadShape, Shape, common_shape
from workbench.formulas.steps import Constant
from workbench.ops.attributes import (
    Attribute,
    Attrs,
    read_coefficient,
    read_flag,
    read_integer,
    read_nonnegative,
    read_positive,
)
from workbench.ops.record import Formats, tensor_op

INF = math.inf


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(n in (1, due) for n, due in pairs)


def _for_each_head(xp: Namespace, x: Step, q: Step) -> Step:
    """Keys or values, repeated for the neighbouring query heads that share them."""
    if min(x.ndim, q.ndim) < 3 or (own := x.shape[-3]) in (1, heads := q.shape[-3]) or heads == 1:
        return x
    if not own or heads % own:
        raise BadShape(
            f"attention cannot share {own} key or value heads among {heads} query heads."
        )
    return xp.take(x, np.repeat(np.arange(own), heads // own), axis=-3)


@dataclass(frozen=True)
class _Attention:
    """The checked parts of a call, from which the definition and the kernels are put together."""

    xp: Namespace
    q: Step
    k: Step
    v: Step
    scale: float
    softcap: float
    attends: Step | None  # a condition for each score
    bias: Step | None  # a number for each score

    @classmethod
    def of(
        cls,
        xp: Namespace,
        q: Step,
        k: Step,
        v: Step,
        mask: Step | None = None,
        *,
        causal: bool,
        softcap: float,
        scale: float | None = None,
        **_: Any,
    ) -> "_Attention":
        given = f"{q.shape}, {k.shape} and {v.shape}"
        if min(q.ndim, k.ndim, v.ndim) < 2:
            raise BadShape(f"attention takes q, k and v as (..., length, size), not {given}.")
        if q.shape[-1] != k.shape[-1] or not q.shape[-1]:
            raise BadShape(
                "attention needs queries and keys of one positive size, "
                f"not {q.shape[-1]} and {k.shape[-1]}."
            )
        if k.shape[-2] != v.shape[-2]:
            raise BadShape(f"attention has {k.shape[-2]} keys but {v.shape[-2]} values.")
        k, v = (_for_each_head(xp, each, q) for each in (k, v))
        try:
            batch = common_shape(*(each.shape[:-2] for each in (q, k, v)))
        except BadShape:
            raise BadShape(f"The batch axes of attention's inputs {given} differ.") from None
        pairs = q.shape[-2], k.shape[-2]
        attends, bias = xp.asarray(np.tri(*pairs, dtype=bool)) if causal else None, None
        if mask is not None:
            if not _broadcasts(mask.shape, scores := (*batch, *pairs)):
                raise BadShape(
                    f"attention has scores of shape {scores}, "
                    f"to which a mask of shape {mask.shape} does not broadcast."
                )
            spread = xp.broadcast_to(mask, common_shape(mask.shape, pairs))
            if isinstance(mask.format, IntegerFormat):
                attends = spread != 0 if attends is None else attends & (spread != 0)
            else:
                bias = spread
        scale = Constant(q.shape[-1]) ** -0.5 if scale is None else scale
        return cls(xp, q, k, v, scale, softcap, attends, bias)

    def over_keys(self, keys: slice) -> "_Attention":
        attends, bias = (x if x is None else x[..., keys] for x in (self.attends, self.bias))
        k, v = self.k[..., keys, :], self.v[..., keys, :]
        return replace(self, k=k, v=v, attends=attends, bias=bias)

    @property
    def products(self) -> Step:
        return self.q @ self.k.mT

    def scaled(self, products: Step) -> Step:
        scores = products if self.scale == 1 else products * self.scale
        return self.softcap * self.xp.tanh(scores / self.softcap) if self.softcap else scores

    def hidden(self, scores: Step) -> Step:
        return scores if self.attends is None else self.xp.where(self.attends, scores, -INF)

    def masked(self, scores: Step) -> Step:
        return self.hidden(scores if self.bias is None else scores + self.bias)

    def peak(self, scores: Step) -> Step:
        return self.xp.max(scores, axis=-1, keepdims=True)

    def shift(self, peak: Step) -> Step:
        """A row that is fully masked has nothing to take off, and -inf would cancel itself."""
        return self.xp.where(peak == -INF, 0, peak)

    def divisor(self, total: Step, peak: Step) -> Step:
        return self.xp.where(peak == -INF, 1, total)

    def weighed(self, scores: Step) -> tuple[Step, Step]:
        """The weights, and the peak that they count from."""
        peak = self.peak(scores := self.masked(scores))
        return self.xp.exp(scores - self.shift(peak)), peak

    def total(self, weights: Step, peak: Step) -> Step:
        return self.divisor(self.xp.sum(weights, -1, keepdims=True), peak)

    def averaged(self, weights: Step, peak: Step) -> tuple[Step, Step]:
        sums, total = weights @ self.v, self.xp.sum(weights, -1, keepdims=True)
        return self.xp.where(peak == -INF, sums, sums / total), peak


def attention(xp: Namespace, *inputs: Step, **attrs: Any) -> Step:
    """An average of equal values is that value, which no precision could show.

    A fully masked row is +0 if a value is positive, which only a slower rung could show.
    """
    parts = _Attention.of(xp, *inputs, **attrs)
    average, peak = _average(parts)
    highest, lowest = (find(parts.v, axis=-2, keepdims=True) for find in (xp.max, xp.min))
    is_level = (highest == lowest) & xp.isfinite(highest) & xp.isfinite(peak)
    is_zero = (highest > 0) & xp.isfinite(highest) & xp.isfinite(lowest) & (peak == -INF)
    return xp.where(is_level | is_zero, xp.where(is_zero, 0, highest), average)


def _average(parts: _Attention) -> tuple[Step, Step]:
    """And each row's peak. Scores count from the largest, which changes no exact value.

    Equal products then have weights of exactly 1, even if the scale is irrational. No precision
    could otherwise show that their average is a tie.
    """
    xp, products = parts.xp, parts.products
    if parts.bias is not None:  # beside a mask of -3e38 in a whole row, the scores would vanish
        most = parts.peak(parts.hidden(parts.bias))
        parts = replace(parts, bias=parts.bias - xp.where(xp.isfinite(most), most, 0))
    top = parts.shift(peak := parts.peak(shown := parts.hidden(products)))
    if parts.softcap:
        scores = xp.where(products == top, 0, parts.scaled(products) - parts.scaled(top))
    elif parts.bias is not None or parts.scale <= 0:
        scores = parts.scaled(products - top)
    else:  # the largest is then 0 already
        return parts.averaged(xp.exp(parts.scaled(shown - top)), peak)
    return parts.averaged(*parts.weighed(scores))


def _unfused(xp: Namespace, *inputs: Step, **attrs: Any) -> Step:
    parts = _Attention.of(xp, *inputs, **attrs)
    weights, peak = parts.weighed(parts.scaled(parts.products))
    return weights / parts.total(weights, peak) @ parts.v


def tiled_attention(block: int = 64) -> Formula:
    """A kernel for attention with an online softmax, as in FlashAttention.

    It takes `block` keys at a time, rescales its totals whenever the largest score grows, and
    divides once, at the end.

    Returns a formula to pass as `kernel=`.

    >>> import workbench as wb
    >>> q, k, v = [[1.0]], [[2.0], [2.0]], [[1.0], [3.0]]
    >>> wb.measure("attention", q, k, v, kernel=tiled_attention(1)).result.tolist()
    [2.0]
    """
    if not isinstance(block, int) or block < 1:
        raise BadInput(f"A block of attention is a positive number of keys, not {block!r}.")

    def tiled(xp: Namespace, *inputs: Step, **attrs: Any) -> Step:
        whole = _Attention.of(xp, *inputs, **attrs)
        peak, total, output = map(xp.asarray, (-INF, 0, 0))
        for start in range(0, max(whole.k.shape[-2], 1), block):
            tile = whole.over_keys(slice(start, start + block))
            scores = tile.masked(tile.scaled(tile.products))
            earlier, peak = peak, xp.max(peak, tile.peak(scores))
            decay, weights = (xp.exp(each - tile.shift(peak)) for each in (earlier, scores))
            total = total * decay + xp.sum(weights, -1, keepdims=True)
            output = output * decay + weights @ tile.v
        return output / whole.divisor(total, peak)

    return Formula(tiled, f"tiled:{block}")


def _float_result(name: str, given: Formats, out: Format | None) -> Format:
    for each in (*given, out):
        if isinstance(each, IntegerFormat):
            raise Unsupported(f"{name} has no meaning for {each}; pass a float format as dtype=.")
    return out or common_format(given)


def _attention_signature(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    result = _float_result("attention", given[:3], out)
    for mask in given[3:]:
        if isinstance(mask, IntegerFormat) and mask != FORMATS["uint8"]:
            raise BadInput(f"The mask of attention holds booleans or floats, not {mask}.")
    return given, result


def _turned(xp: Namespace, x: Step, cos: Step, sin: Step, interleaved: bool) -> Step:
    """Each pair of features, turned by its angle. Features past the last pair stay as they are."""
    size = 2 * (half := cos.shape[-1])
    a, b = (
        (x[..., 0:size:2], x[..., 1:size:2]) if interleaved else (x[..., :half], x[..., half:size])
    )
    pairs = xp.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2)
    turned = pairs.reshape(*x.shape[:-1], size)
    return turned if size == x.shape[-1] else xp.concat([turned, x[..., size:]], axis=-1)


def _turning(name: str, size: int, rotary_dim: int) -> int:
    """How many of a head's features turn."""
    if not 0 <= (count := rotary_dim or size) <= size or count % 2:
        raise BadShape(f"{name} turns features in pairs, so it cannot turn {count} of {size}.")
    return count


def rope(
    xp: Namespace, x: Step, positions: Step, base: float, interleaved: bool, rotary_dim: int
) -> Step:
    if not x.ndim or not _broadcasts(positions.shape, x.shape[:-1]):
        raise BadShape(
            f"rope needs a position for each vector of shape {x.shape}, "
            f"and shape {positions.shape} does not broadcast to {x.shape[:-1]}."
        )
    size = _turning("rope", x.shape[-1], rotary_dim)
    angles = positions[..., None] * xp.pow(base, xp.arange(0, -size, -2) / size)
    return _turned(xp, x, xp.cos(angles), xp.sin(angles), interleaved)


def _rope_signature(given: Formats, out: Format | None, _: Attrs) -> tuple[Formats, Format]:
    """Positions are never stored in a narrow float: bfloat16 cannot count past 256."""
    x, positions = given
    held = FORMATS["int32"] if isinstance(positions, IntegerFormat) else _wide(positions)
    return (x, held), _float_result("rope", (x,), out)


def _wide(source: Format) -> Format:
    return common_format([source, FLOAT32])


def rotary_embedding(
    xp: Namespace,
    x: Step,
    cos: Step,
    sin: Step,
    interleaved: bool,
    rotary_dim: int,
    num_heads: int,
) -> Step:
    """ONNX's, without `position_ids`: the caches have a row for each token."""
    if x.ndim == 4:
        heads = xp.moveaxis(x, 1, 2)
    elif x.ndim == 3 and num_heads > 0 and x.shape[-1] % num_heads == 0:
        heads = x.reshape(*x.shape[:2], num_heads, x.shape[-1] // num_heads)
    else:
        raise BadShape(
            "rotary_embedding takes (batch, heads, length, size), or (batch, length, features) "
            f"with a num_heads that divides the features, not shape {x.shape}."
        )
    due = (*heads.shape[:2], _turning("rotary_embedding", heads.shape[-1], rotary_dim) // 2)
    if not all(each.shape[-1:] == due[-1:] and _broadcasts(each.shape, due) for each in (cos, sin)):
        raise BadShape(
            f"rotary_embedding needs cosines and sines of shape {due}, "
            f"not {cos.shape} and {sin.shape}."
        )
    turned = _turned(xp, heads, cos[..., None, :], sin[..., None, :], interleaved)
    return xp.moveaxis(turned, 2, 1) if x.ndim == 4 else turned.reshape(x.shape)


_ATTENTION = tensor_op(
    "attention",
    attention,
    formula=_unfused,
    signature=_attention_signature,
    compute=lambda call: common_format([x for x in call.formats if isinstance(x, FloatFormat)]),
    arity=3,
    attributes={
        "causal": Attribute(False, read_flag, aliases=("is_causal",)),
        "scale": Attribute(None, read_coefficient, is_optional=True),
        "softcap": Attribute(0.0, read_nonnegative),
    },
    aliases=("scaled_dot_product_attention", "sdpa"),
)
_PAIRING = {
    "interleaved": Attribute(False, read_flag),
    "rotary_dim": Attribute(0, read_integer, aliases=("rotary_embedding_dim",)),
}

OPS = (
    _ATTENTION,
    replace(_ATTENTION, arity=4, mask=3),
    tensor_op(
        "rope",
        rope,
        signature=_rope_signature,
        compute=lambda call: _wide(call.formats[0]),
        arity=2,
        attributes={"base": Attribute(10000.0, read_positive, aliases=("theta",)), **_PAIRING},
    ),
    tensor_op(
        "rotary_embedding",
        rotary_embedding,
        arity=3,
        attributes={**_PAIRING, "num_heads": Attribute(0, read_integer)},
    ),
)
