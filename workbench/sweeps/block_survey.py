"""One kernel's results for a batch of blocks: skimmed as they come, and scored where need be."""

import numpy as np

from workbench.contracts.margins import Margins
from workbench.formats import FLOAT32, Array
from workbench.ops import chunks
from workbench.ops.call import CHUNK
from workbench.references import find_truth
from workbench.sweeps.blocks import Models, block_truth, differ, refuse_strays
from workbench.sweeps.findings import Piece, Scorer
from workbench.sweeps.picked_rows import ROW
from workbench.sweeps.plain_blocks import Skimmer
from workbench.sweeps.sampling import BLOCK, Blocks


class BlockSurvey:
    """Rows wait until they fill a chunk, since scoring even one takes many steps in Python."""

    def __init__(
        self, scorer: Scorer, batch: Blocks, models: Models, margins: Margins | None
    ) -> None:
        self._scorer, self._batch, self._models, self._margins = scorer, batch, models, margins
        self._skimmer = Skimmer(models, batch, scorer.call.out_format, scorer.max_ulp, margins)
        self._picked, self._whole = list[Array](), list[tuple[Array, Array]]()
        self._waiting = 0

    def add(self, strip: slice, results: Array) -> None:
        values = results.astype(np.float32, copy=False)
        others, picked = self._skimmer.skim(strip, blocks := values.reshape(-1, BLOCK))
        if len(picked):
            self._picked.append(picked)
        if len(others):
            self._whole.append((others + strip.start, blocks[others]))
        self._waiting += len(picked) + len(others) * BLOCK
        if self._waiting >= CHUNK:
            self._score()
        if self._scorer.steps:
            self._scorer.steps.add(values, self._models.at(strip))

    def finish(self) -> None:
        self._score()
        self._skimmer.count_into(self._scorer.found.tally)

    def _score(self) -> None:
        if self._picked:
            picked = np.concatenate(self._picked)
            picked = picked[np.argsort(picked[:, ROW])]
            for some in chunks([picked]):
                self._score_picked(*picked[some].T.copy())
        if self._whole:
            numbers, results = map(np.concatenate, zip(*self._whole, strict=True))
            for start in range(0, len(numbers), CHUNK // BLOCK):
                some = slice(start, start + CHUNK // BLOCK)
                self._score_whole(numbers[some], results[some].ravel())
        self._picked, self._whole, self._waiting = [], [], 0

    def _score_picked(self, rows: Array, results: Array, modelled_errors: Array) -> None:
        """Their blocks have a verdict already, and no edges."""
        batch, call, bins = self._batch, self._scorer.call, self._scorer.found.tally.bins
        x = FLOAT32.widen(batch.inputs_at(rows := rows.astype(np.uint32)))
        starts = np.append(batch.bins[rows // BLOCK].searchsorted(bins), len(rows))
        errors = self._scorer.tally(Piece(starts, bins, [x], find_truth(call, [x])), results)
        refuse_strays(call, x[differ(modelled_errors, abs(errors.ulp_error))])

    def _score_whole(self, numbers: Array, results: Array) -> None:
        batch, scorer = self._batch, self._scorer
        firsts = BLOCK * numbers.astype(np.uint32)
        rows = np.add.outer(firsts, np.arange(BLOCK, dtype=np.uint32)).ravel()
        x = FLOAT32.widen(batch.inputs_at(rows))
        truth = block_truth(scorer.call, self._models.at(numbers), x)
        ranks = rows + np.uint64(batch.span.first) if scorer.steps else None
        starts = np.arange(len(numbers) + 1) * BLOCK
        is_unbounded = bool(self._margins and self._margins.is_unbounded[numbers].all())
        scorer.score(Piece(starts, batch.bins[numbers], [x], truth, ranks), results, is_unbounded)
