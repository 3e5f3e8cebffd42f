"""Looking for larger errors near the largest found so far."""

from collections.abc import Sequence

import numpy as np

from workbench.formats import Array, to_ranks
from workbench.sweeps.sampling import Span
from workbench.sweeps.tally import MOST_WORST, Tally

ROUNDS = 32


def next_ranks(
    spans: Sequence[Span], tallies: Sequence[Tally], count: int, seed: Sequence[int]
) -> list[Array]:
    """Up to `count` distinct neighbours of the leading inputs, at every scale of distance."""
    random = np.random.default_rng(seed)
    leaders = _ranks(spans, np.concatenate([_leaders(each) for each in tallies]))
    if not len(leaders):
        return list(leaders.T)
    ranks = leaders[random.integers(len(leaders), size=count)]
    for column, span in zip(ranks.T, spans, strict=True):
        # Exponents below 0 leave an input as it is, so that the others move along a ridge.
        scales = random.uniform(-4, max(span.size.bit_length() - 4, 2), count)
        distances = (2.0**scales).astype(np.uint64)
        up = column + np.minimum(distances, span.last - column)
        down = column - np.minimum(distances, column - span.first)
        column[:] = np.where(random.random(count) < 0.5, up, down)
    # A leader that was measured again would take two places among the worst.
    distinct, firsts = np.unique(np.concatenate([leaders, ranks]), axis=0, return_index=True)
    return list(distinct[firsts >= len(leaders)].T)


def _leaders(tally: Tally) -> Array:
    """The worst rows, which may all be on one peak, and those of the worst bins."""
    bins = np.argsort(-tally.sizes[:, 0], kind="stable")[:MOST_WORST]
    return np.concatenate([tally.worst_rows, tally.witnesses[bins[tally.sizes[bins, 0] >= 0], 0]])


def _ranks(spans: Sequence[Span], rows: Array) -> Array:
    columns = [
        to_ranks(bits.view(span.format.wide_dtype).astype(span.format.dtype), span.format)
        for span, bits in zip(spans, rows.T, strict=False)
    ]
    # Widening quiets a signalling NaN, which may move it out of its span.
    return np.stack([x.clip(s.first, s.last) for s, x in zip(spans, columns, strict=True)], axis=1)
