"""One batch of a sweep: run each kernel on it, and keep what is worth keeping."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.backends import Runner, prepare_runners
from workbench.backends.cpu import processor_name
from workbench.contracts import judge, prepare_bounds
from workbench.contracts.margins import Marginer, prepare_margins
from workbench.contracts.records import Bounder
from workbench.formats import FLOAT32, Array, FloatFormat, from_ranks
from workbench.interruption import stop_if_asked
from workbench.ops import Call, Layout, Method, chunks
from workbench.ops.call import CHUNK
from workbench.references import Truth, find_truth
from workbench.sweeps import blocks, plain_blocks
from workbench.sweeps.edges import Edges, Steps, add_scored, no_edges
from workbench.sweeps.sampling import BLOCK, Batch, Blocks, Span
from workbench.sweeps.tally import Tally
from workbench.tables.error_tables import score_rows
from workbench.tables.scoring import Errors

# So many inputs and their results stay in the last cache. A device wants fewer, larger calls.
_STRIP, _STRIP_FOR_A_DEVICE = 2**20, 2**22


class Findings(NamedTuple):
    """What a sweep, or a part of one, has found about one kernel."""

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
    ranks: Array | None  # if edges are sought


@dataclass(frozen=True)
class Measurer:
    """All that a worker needs to know. It is pickled without its runners, which hold devices."""

    call: Call
    backend: Any
    kernel: Any
    method: Method
    spans: tuple[Span, ...]
    finds_edges: bool
    max_ulp: float | None
    contract: str | None

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def runners(self) -> list[Runner]:
        return prepare_runners(self.call, self.backend, self.kernel, self.method)

    @cached_property
    def bounders(self) -> list[Bounder]:
        if not self.contract:
            return []
        return [
            prepare_bounds(self.contract, self.call, x, as_replacement=True) for x in self.methods()
        ]

    @cached_property
    def marginers(self) -> list[Marginer]:
        contract = self.contract
        return [prepare_margins(contract, self.call, x) for x in self.methods()] if contract else []

    def methods(self) -> list[Method]:
        return [each.method for each in self.runners]

    def machine(self) -> Mapping[str, Any]:
        """What must be the same wherever and whenever a part of one sweep is measured."""
        return {"processor": processor_name(), "labels": [dict(x.labels) for x in self.runners]}

    @cached_property
    def waits_for_a_device(self) -> bool:
        return any(each.labels["backend"].startswith("webgpu") for each in self.runners)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        data = Layout(flat := tuple(inputs), flat, flat[0].shape)
        return [runner.run(data) for runner in self.runners]

    def runs(self, batch: Batch | Blocks) -> Iterator[tuple[slice, Sequence[Array], list[Array]]]:
        """Every call of the kernels for a batch: which of its blocks, the inputs, the results."""
        if isinstance(batch, Blocks):
            for strip, x in batch.strips(
                _STRIP_FOR_A_DEVICE if self.waits_for_a_device else _STRIP
            ):
                stop_if_asked()
                yield strip, [x], self.run([x])
        elif len(batch.bins):
            yield slice(None), batch.inputs, self.run(batch.inputs)

    def following(self, batch: Batch | Blocks) -> list[Array] | None:
        """The results for the next batch's first input, if edges need the step to it."""
        if not (self.finds_edges and (span := batch.span) and span.last < self.spans[0].last):
            return None
        return self.run([from_ranks(np.array([span.last + 1], np.uint64), span.format)])

    def survey(self, batch: Batch | Blocks) -> list[Findings]:
        found = [Findings.empty(np.unique(batch.bins), self.call.op.arity) for _ in self.runners]
        span = batch.span if self.finds_edges else None
        steps = [Steps(self.call, span, each.edges) for each in found] if span else []
        if isinstance(batch, Blocks):
            self._by_blocks(batch, found, steps)
        else:
            self._by_rows(batch, found, steps)
        for own, result in zip(steps, self.following(batch) or (), strict=False):
            own.add(result)
        for own in steps:
            own.settle()
        return found

    def _by_rows(self, batch: Batch, found: Sequence[Findings], steps: Sequence[Steps]) -> None:
        for _, inputs, results in self.runs(batch):
            for rows in chunks(inputs):
                wide = [
                    x.widen(own[rows]) for x, own in zip(self.call.formats, inputs, strict=True)
                ]
                first, end = batch.starts.searchsorted([rows.start + 1, rows.stop])
                starts = batch.starts[first - 1 : end + 1].clip(rows.start, rows.stop) - rows.start
                ranks = self._ranks(batch, np.arange(rows.start, rows.stop)) if steps else None
                truth = find_truth(self.call, wide)
                piece = Piece(starts, batch.bins[first - 1 : end], wide, truth, ranks)
                for n, result in enumerate(results):
                    self._score(n, piece, result[rows], found[n])
            for own, result in zip(steps, results, strict=False):
                own.add(result)

    def _by_blocks(self, batch: Blocks, found: Sequence[Findings], steps: Sequence[Steps]) -> None:
        assert isinstance(self.call.out_format, FloatFormat)
        models, kernels = blocks.fit(self.call, batch.ends), range(len(found))
        ceilings = plain_blocks.ceilings(models, batch.ends, self.call.out_format, self.max_ulp)
        margins = [each(*FLOAT32.widen(batch.ends)) for each in self.marginers]
        skimmers = [
            plain_blocks.Skimmer(models, batch, ceilings, margins[n] if margins else None)
            for n in kernels
        ]
        for strip, (x,), results in self.runs(batch):
            for n in kernels:
                values = results[n].astype(np.float32, copy=False)
                if len(others := skimmers[n].skim(strip, values)):
                    for piece, rows in self._in_full(batch, models, strip, others, x):
                        self._score(n, piece, values.reshape(-1, BLOCK)[rows].ravel(), found[n])
                if skimmers[n].waiting >= CHUNK or strip.stop == len(batch.bins):
                    self._score_picked(batch, skimmers[n].take_picked(), found[n].tally)
                if steps:
                    steps[n].add(values, models.at(strip))
        for skimmer, (tally, _) in zip(skimmers, found, strict=True):
            skimmer.count_into(tally)

    def _in_full(
        self, batch: Blocks, models: blocks.Models, strip: slice, numbers: Array, x: Array
    ) -> Iterator[tuple[Piece, Array]]:
        for start in range(0, len(numbers), CHUNK // BLOCK):
            chosen = numbers[start : start + CHUNK // BLOCK]
            wide, own = FLOAT32.widen(x.reshape(-1, BLOCK)[chosen].ravel()), strip.start + chosen
            truth = blocks.block_truth(self.call, models.at(own), wide)
            rows = (own[:, None] * BLOCK + np.arange(BLOCK)).ravel() if self.finds_edges else None
            starts, ranks = (
                np.arange(len(own) + 1) * BLOCK,
                rows if rows is None else self._ranks(batch, rows),
            )
            yield Piece(starts, batch.bins[own], [wide], truth, ranks), chosen

    def _score_picked(self, batch: Blocks, picked: Array, tally: Tally) -> None:
        """Their blocks have a verdict already, and no edges."""
        for some in chunks([picked]):
            rows, results, claims = picked[some].T.copy()
            x = [batch.span.wide_values(self._ranks(batch, rows))]
            bins = batch.bins[rows.astype(np.int64) // BLOCK]
            starts = np.append(bins.searchsorted(tally.bins), len(bins))
            piece = Piece(starts, tally.bins, x, find_truth(self.call, x), None)
            errors, _ = self._tally(piece, results, tally)
            blocks.refuse_strays(self.call, x[0][blocks.differ(claims, abs(errors.ulp_error))])

    def _tally(self, piece: Piece, result: Array, tally: Tally) -> tuple[Errors, list[Array]]:
        errors = Errors.empty(len(result))
        columns = [*piece.inputs, self.call.out_format.widen(result)]
        score_rows(errors, self.call, piece.inputs, piece.truth, columns[-1])
        tally.add(piece.starts, piece.bins, errors, columns)
        return errors, columns

    def _score(self, kernel: int, piece: Piece, result: Array, found: Findings) -> None:
        errors, columns = self._tally(piece, result, found.tally)
        if self.contract:
            verdicts = judge(self.bounders[kernel](piece.inputs), columns[-1])
            found.tally.add_verdicts(piece.starts, piece.bins, verdicts, columns)
        if piece.ranks is not None:
            add_scored(found.edges, piece.ranks, errors, self.max_ulp)

    @staticmethod
    def _ranks(batch: Batch | Blocks, rows: Array) -> Array:
        assert batch.span is not None
        return rows.astype(np.uint64) + batch.span.first
