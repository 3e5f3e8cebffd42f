"""What a sweep finds about one kernel, and the scoring of rows that adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from workbench.contracts import judge
from workbench.contracts.records import Bounder
from workbench.formats import Array
from workbench.ops import Call
from workbench.references import Truth
from workbench.sweeps.edges import Edges, Steps, add_scored, no_edges
from workbench.sweeps.tally import Tally
from workbench.tables.error_tables import score_rows
from workbench.tables.scoring import Errors


class Findings(NamedTuple):
    """Of a sweep, or of a part of one."""

    tally: Tally
    edges: Edges

    @classmethod
    def empty(cls, bins: Array, arity: int) -> Self:
        return cls(Tally.empty(bins, arity), no_edges())

    def merge(self, later: "Findings") -> None:
        self.tally.merge(later.tally)
        for kind, ranges in self.edges.items():
            ranges.merge(later.edges[kind])


class Piece(NamedTuple):
    """Some rows of a batch, in a size that stays in the cache, with their truth."""

    starts: Array
    bins: Array
    inputs: Sequence[Array]  # widened
    truth: Truth
    ranks: Array | None = None  # if edges are sought


@dataclass(frozen=True)
class Scorer:
    """Of one kernel in one batch."""

    call: Call
    found: Findings
    bounder: Bounder | None
    steps: Steps | None  # if edges are sought
    max_ulp: float | None

    def tally(self, piece: Piece, results: Array) -> Errors:
        errors, wide = Errors.empty(len(results)), self.call.out_format.widen(results)
        score_rows(errors, self.call, piece.inputs, piece.truth, wide)
        self.found.tally.add(piece.starts, piece.bins, errors, [*piece.inputs, wide])
        return errors

    def score(self, piece: Piece, results: Array, is_unbounded: bool = False) -> None:
        """Tally the rows, and note their edges and verdicts. All may be known to have no bound."""
        errors = self.tally(piece, wide := self.call.out_format.widen(results))
        if is_unbounded:
            self.found.tally.add_unbounded(piece.starts, piece.bins)
        elif self.bounder:
            verdicts = judge(self.bounder(piece.inputs), wide)
            self.found.tally.add_verdicts(piece.starts, piece.bins, verdicts, [*piece.inputs, wide])
        if piece.ranks is not None:
            add_scored(self.found.edges, piece.ranks, errors, self.max_ulp)
