"""One batch of a sweep: run each kernel on it, and keep what is worth keeping."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from workbench.backends import Runner, prepare_runners
from workbench.backends.cpu import processor_name
from workbench.contracts import prepare_bounds
from workbench.contracts.margins import Marginer, prepare_margins
from workbench.contracts.records import Bounder
from workbench.formats import FLOAT32, Array, from_ranks
from workbench.interruption import stop_if_asked
from workbench.ops import Call, Layout, Method, chunks
from workbench.references import find_truth
from workbench.sweeps.block_survey import BlockSurvey
from workbench.sweeps.blocks import fit
from workbench.sweeps.edges import Steps
from workbench.sweeps.findings import Findings, Piece, Scorer
from workbench.sweeps.sampling import BLOCK, Batch, Blocks, Span

# So many inputs and their results stay in the last cache. A device wants fewer, larger calls.
_STRIP, _STRIP_FOR_A_DEVICE = 2**20, 2**22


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

    def strips(self, batch: Blocks) -> Iterator[slice]:
        """The blocks of each call of the kernels."""
        count = (_STRIP_FOR_A_DEVICE if self.waits_for_a_device else _STRIP) // BLOCK
        for start in range(0, len(batch.bins), count):
            stop_if_asked()
            yield slice(start, min(start + count, len(batch.bins)))

    def following(self, batch: Batch | Blocks) -> list[Array] | None:
        """The results for the next batch's first input, if edges need the step to it."""
        if not (self.finds_edges and (span := batch.span) and span.last < self.spans[0].last):
            return None
        return self.run([from_ranks(np.array([span.last + 1], np.uint64), span.format)])

    def survey(self, batch: Batch | Blocks) -> list[Findings]:
        scorers = [self._scorer(batch, x) for _, x in zip_longest(self.runners, self.bounders)]
        if isinstance(batch, Blocks):
            self._by_blocks(batch, scorers)
        elif len(batch.bins):
            self._by_rows(batch, scorers)
        following = self.following(batch)
        for n, scorer in enumerate(scorers):
            if scorer.steps:
                scorer.steps.finish(following[n] if following else None)
        return [each.found for each in scorers]

    def _scorer(self, batch: Batch | Blocks, bounder: Bounder | None) -> Scorer:
        bins = batch.bins
        bins = np.arange(bins[0], bins[-1] + 1) if isinstance(batch, Blocks) else np.unique(bins)
        found = Findings.empty(bins, self.call.op.arity)
        span = batch.span if self.finds_edges else None
        steps = Steps(self.call, span, found.edges) if span else None
        return Scorer(self.call, found, bounder, steps, self.max_ulp)

    def _by_rows(self, batch: Batch, scorers: Sequence[Scorer]) -> None:
        results = self.run(batch.inputs)
        for rows in chunks(batch.inputs):
            pairs = zip(self.call.formats, batch.inputs, strict=True)
            inputs, ranks = [each.widen(x[rows]) for each, x in pairs], None
            first, end = batch.starts.searchsorted([rows.start + 1, rows.stop])
            starts = batch.starts[first - 1 : end + 1].clip(rows.start, rows.stop) - rows.start
            if self.finds_edges and batch.span:
                ranks = np.arange(rows.start, rows.stop, dtype=np.uint64) + batch.span.first
            truth = find_truth(self.call, inputs)
            piece = Piece(starts, batch.bins[first - 1 : end], inputs, truth, ranks)
            for scorer, own in zip(scorers, results, strict=True):
                scorer.score(piece, own[rows])
                if scorer.steps:
                    scorer.steps.add(own[rows])

    def _by_blocks(self, batch: Blocks, scorers: Sequence[Scorer]) -> None:
        models = fit(self.call, batch.ends)
        margins = [each(*FLOAT32.widen(batch.ends)) for each in self.marginers]
        surveys = [BlockSurvey(x, batch, models, own) for x, own in zip_longest(scorers, margins)]
        for strip in self.strips(batch):
            # Each array is freed at once, so that the next takes its place in the cache.
            results = self.run([batch.inputs_in(strip)])
            for survey in surveys:
                survey.add(strip, results.pop(0))
        for survey in surveys:
            survey.finish()
