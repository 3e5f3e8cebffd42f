"""The exact values of a block of consecutive float32 inputs, from the truth at a few of them.

In a block that lies in one piece of the op, the exact values are between those at its ends. If the
ends have one sign and one ULP, then so has the block, and its exact values, counted in ULPs, are
either almost constant or follow a polynomial whose error Cauchy's estimate bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from workbench.exceptions import ReferenceFault
from workbench.formats import FLOAT32, VANISHING, Array, FloatFormat
from workbench.numerics.error_free import compiled, inlined, loosely_inlined
from workbench.ops import Call
from workbench.ops.smoothness import GROWTH
from workbench.references import Truth, find_truth
from workbench.sweeps.angles import FUNCTIONS, angle_parts, turned
from workbench.sweeps.sampling import BLOCK, Span

# Chebyshev-Lobatto points, which take in both ends and magnify the truth's error less than twice.
_NODES = np.rint((BLOCK - 1) * np.sin(np.linspace(0, np.pi / 2, 6)) ** 2).astype(np.int64)
_NODE_PRODUCT = np.abs(np.prod(np.arange(float(BLOCK))[:, None] - _NODES, axis=1)).max()
LARGEST_TRUNCATION = 2.0**-22
# The truth is within 2^-20 ULP, so a polynomial is within this of the exact value.
DOUBT = 2.0**-18

MODEL = np.dtype(
    [
        ("holds", bool),  # input k has the exact value `ulp * polynomial(terms, k)`
        ("is_turned", bool),  # or else `turned(terms, turns[table], k)`
        ("slope", np.int8),  # 1 if the exact values rise, -1 if they fall, 0 if that is not known
        ("table", np.int32),
        ("first", float),  # the reference of the first input, and of all if that is not finite
        ("ulp", float),
        ("least", float),  # the smaller magnitude at the ends, in ULPs
        ("most", float),
        ("terms", float, len(_NODES)),  # a polynomial's constant comes first
    ]
)
Model = Any  # one record of that dtype


class Models(NamedTuple):
    records: Array  # one for each block
    turns: Array | None  # a table for each spacing of inputs, if the op is circular

    def at(self, blocks: Array | slice) -> "Models":
        return Models(self.records[blocks], self.turns)


def can_model(call: Call, span: Span) -> bool:
    """Whether the op can be modelled, and each block of the span lies inside a bin."""
    return (
        call.op.smoothness is not None
        and span.format == FLOAT32
        and isinstance(call.out_format, FloatFormat)
        and FLOAT32.holds(call.out_format)
        and 2**span.shift >= BLOCK
    )


@np.errstate(all="ignore")
def fit(call: Call, ends: Array) -> Models:
    """A model for each block, where one holds. `ends` has their first inputs, and their last."""
    assert call.op.smoothness is not None
    reach, piece, is_circular = call.op.smoothness
    low, high = x = FLOAT32.widen(ends)
    steps, models = (high - low) / (BLOCK - 1), np.zeros(len(low), MODEL)
    exacts, (first, last), residuals, (ulp, last_ulp) = _truth(call, x)

    is_one_piece = piece(low, *call.parameters) == piece(high, *call.parameters)
    is_one_piece &= np.isfinite(low) == np.isfinite(high)
    is_special = np.isnan(first) & np.isnan(last) | np.isinf(first) & (first == last)
    is_level = is_one_piece & (ulp == last_ulp) & (np.signbit(first) == np.signbit(last))
    is_level &= np.isfinite(first) & np.isfinite(last)
    # A format that saturates puts a corner in the exact values.
    is_level &= np.equal(
        *((exacts == call.out_format.lowest) | (exacts == call.out_format.largest))
    )

    start, rise = first / ulp + residuals[0], (last - first) / ulp + (residuals[1] - residuals[0])
    sizes = abs(start), abs(start + rise)
    models["first"], models["ulp"] = first, ulp
    models["least"], models["most"] = np.minimum(*sizes), (most := np.maximum(*sizes))
    models["slope"] = np.where(is_level, np.sign(rise), 0)
    models["terms"][:, 0], models["terms"][:, 1] = start, rise / (BLOCK - 1)
    holds = is_one_piece & is_special | is_level & (abs(rise) <= LARGEST_TRUNCATION)

    if len(at := np.flatnonzero(is_level & ~holds)):
        clearance = np.maximum(reach(low[at], *call.parameters) / steps[at] - (BLOCK - 1), 0)
        at = at[GROWTH * most[at] * _NODE_PRODUCT / clearance ** len(_NODES) <= LARGEST_TRUNCATION]
    if len(at):
        inner = _truth(call, low[at] + steps[at] * _NODES[1:-1, None])
        rises = (inner.reference - first[at]) / ulp[at] + (inner.residual - residuals[0, at])
        models["terms"][at, 1:] = _interpolated(np.vstack([rises, rise[at]])).T
        holds[at] = True
    models["holds"] = holds
    if not is_circular:
        return Models(models, None)

    models["is_turned"] = is_turned = ~holds & np.isfinite(steps) & (abs(x).min(axis=0) > 1)
    if not is_turned.any():
        return Models(models, np.empty((0, 3, BLOCK)))
    spacings, models["table"][is_turned] = np.unique(steps[is_turned], return_inverse=True)
    models["terms"][is_turned, :3] = angle_parts(low[is_turned]).T
    models["terms"][is_turned, 3] = FUNCTIONS.index(call.op.name)
    return Models(models, np.array([angle_parts(each * np.arange(BLOCK)) for each in spacings]))


def _truth(call: Call, x: Array) -> Truth:
    return Truth(*(each.reshape(x.shape) for each in find_truth(call, [x.ravel()])))


def _interpolated(rises: Array) -> Array:
    """The terms after the constant, by divided differences, which keep a straight line exact."""
    terms = np.vstack([np.zeros(rises.shape[1]), rises])
    for level in range(1, len(_NODES)):
        terms[level:] = (
            np.diff(terms[level - 1 :], axis=0) / (_NODES[level:] - _NODES[:-level])[:, None]
        )
    for level in range(len(_NODES) - 2, 0, -1):
        terms[level:-1] -= _NODES[level] * terms[level + 1 :]
    return terms[1:]


@loosely_inlined
def polynomial(c: tuple[float, ...], k: float) -> float:
    return c[0] + k * (c[1] + k * (c[2] + k * (c[3] + k * (c[4] + k * c[5]))))


@inlined
def terms_of(model: Model) -> tuple[float, ...]:
    """As a tuple, which stays in registers."""
    c = model["terms"]
    return c[0], c[1], c[2], c[3], c[4], c[5]


def differ(modelled: Array, measured: Array) -> Array:
    """Where the sizes of two ULP errors are further apart than a model may stray."""
    return ~(abs(modelled - measured) <= DOUBT * (1 + measured))


def refuse_strays(call: Call, x: Array) -> None:
    if len(x):
        raise ReferenceFault(
            f"The audit failed at {call.op.name}({x[0]}): the sweep and a direct measurement "
            "disagree. This is a fault in the workbench."
        )


def block_truth(call: Call, models: Models, x: Array) -> Truth:
    """The truth for these blocks, whose widened inputs are `x`."""
    records = models.records
    if models.turns is not None and records["is_turned"].all():
        return find_truth(call, [x], screened=turned_values(records, models.turns).ravel())
    if not records["holds"].any():
        return find_truth(call, [x])
    truth, doubtful = Truth(*np.empty((4, len(x)))), np.empty(len(x), np.bool_)
    _expand(records, *(each.reshape(-1, BLOCK) for each in (*truth, doubtful)))
    if len(rows := np.flatnonzero(doubtful)):
        truth.put(rows, find_truth(call, [x[rows]]))
    return truth


@compiled
def turned_values(records: Array, turns: Array) -> Array:
    """A screen of each of these blocks."""
    values = np.empty((len(records), BLOCK))
    for n in range(len(records)):
        first, table = terms_of(records[n]), turns[records[n]["table"]]
        for k in range(BLOCK):
            values[n, k] = turned(first, table, k)
    return values


@compiled
def _expand(
    records: Array,
    exacts: Array,
    references: Array,
    residuals: Array,
    ulps: Array,
    doubtful: Array,
) -> None:
    for n in range(len(records)):
        model = records[n]
        first, ulp, terms = model["first"], model["ulp"], terms_of(model)
        is_finite, is_unknown = abs(first) < np.inf, not model["holds"]
        for k in range(BLOCK):
            in_ulps = polynomial(terms, np.float64(k))
            steps = np.rint(in_ulps)
            residual = in_ulps - steps if is_finite else 0.0
            exacts[n, k] = in_ulps * ulp if abs(in_ulps) != VANISHING else 0.0
            references[n, k] = np.copysign(steps * ulp, first) if is_finite else first
            residuals[n, k], ulps[n, k] = residual, ulp
            doubtful[n, k] = is_unknown | (abs(residual) > 0.5 - DOUBT)
