"""Exact values from one ladder. Each rung takes only the outputs that are still in doubt.

A float64 screen or float64 balls come first, then double-double balls, and then
rationals and mpmath at rising precision. What is still too wide at the top is refused.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.exceptions import ReferenceFault
from workbench.formats import VANISHING, Array, FloatFormat, Format, IntegerFormat
from workbench.formulas import CONDITIONS, Step, in_order, xp
from workbench.formulas.boxes import Box, around, tiled
from workbench.formulas.restriction import restricted
from workbench.formulas.shapes import Shape
from workbench.numerics.balls import is_long
from workbench.ops import Call, chunks
from workbench.ops.integer_rounding import TO_INTEGER, round_to_integers
from workbench.ops.record import MARGIN
from workbench.ops.special import ruled
from workbench.references.arithmetic import TILE, Arithmetic
from workbench.references.identities import pivoted, uncancelled
from workbench.references.in_balls import InBalls
from workbench.references.in_integers import in_integers
from workbench.references.in_rough_balls import InRoughBalls
from workbench.references.recurrences import worth_trying
from workbench.references.truth import (
    ELEMENTWISE_ACCURACY,
    TENSOR_ACCURACY,
    Truth,
    round_enclosures,
    round_floats,
)

PRECISIONS = (128, 256, 512, 1280, 2560, 5120, 20480)

Rows = Array | slice
# From a rung, its flat values and their outputs: the truth, and which of it is in doubt.
Rounding = Callable[[Arithmetic, Array, Rows], tuple[Truth, Array]]
# From the first rung, a tile of outputs, its graph and the inputs: that graph's values.
FirstPass = Callable[[Arithmetic, Box, Step, Sequence[Array]], Array]
_LARGEST_STEP = 2**18  # elements in a tile, so that its steps stay in the cache
_FEWEST_DOUBTS = 32  # fewer wait for those of the next tile, since a climb has a fixed cost


def find_reference(call: Call, operands: Sequence[Array]) -> Array:
    """The reference for each output, in the output's dtype."""
    if not call.op.is_elementwise:
        return find_truth(call, operands).reference.astype(call.out_format.dtype)
    reference = np.empty(len(operands[0]), call.out_format.dtype)
    for rows in chunks(operands):
        reference[rows] = find_truth(call, [each[rows] for each in operands]).reference
    return reference


def find_truth(
    call: Call,
    operands: Sequence[Array],
    *,
    outputs: Array | None = None,
    short_cuts: bool = True,
    screened: Array | None = None,
    first_pass: FirstPass | None = None,
) -> Truth:
    """The truth of each output, or of those at these ascending places.

    Without `short_cuts`, the last rung finds it all. `screened` is the op's screen, if the caller
    has it already. `first_pass` can note what the first rung finds on its way to a tensor.
    """
    op, root, target = call.op, call.graph, call.out_format
    if op.is_elementwise and outputs is not None:
        operands, outputs = [each[outputs] for each in operands], None
    if op.scope is not None and short_cuts and not first_pass:  # the built-in ops do not cancel
        root = uncancelled(root)
    count = len(operands[0]) if op.is_elementwise else root.size
    with np.errstate(all="ignore"):
        if _wraps(call):
            values = np.broadcast_to(in_integers(root, operands), root.shape or (count,)).ravel()
            assert isinstance(target, IntegerFormat)
            return Truth.of_integers(values if outputs is None else values[outputs], 0.0, target)

        ladder = _Ladder.of(op.name, root, operands, target, count, op.is_elementwise, short_cuts)
        has_screen = op.screen and isinstance(target, FloatFormat) and target.bits < 64
        if short_cuts and has_screen and not (ladder.starts_roughly or any(map(is_long, operands))):
            return ladder.finish(*_screen(call, operands, screened)).confined(target)
        return ladder.climb(outputs, first_pass).confined(target)


def truth_of_steps(steps: Sequence[Step], inputs: Sequence[Array], target: FloatFormat) -> Truth:
    """Of steps that share their inputs, flat and end to end. A condition is 1 or 0.

    They climb together. What no rung settles is NaN, even in its `ulp`.
    """
    numbers = [xp.select(x, 1, 0) if x.name in CONDITIONS else x for x in steps]
    starts = np.cumsum([0, *(each.size for each in steps)])
    root = uncancelled(xp.concat([each.reshape(each.size) for each in numbers]))
    rounding = _to_floats(target, all(each.is_elementwise for each in steps))
    rungs = _rungs(root)
    with np.errstate(all="ignore"):
        truth, doubtful = rounding(rung := next(rungs), rung.evaluate(root, inputs), slice(None))
        rows = np.flatnonzero(doubtful)
        for rung in rungs if len(rows) else ():
            by_step = np.split(rows, rows.searchsorted(starts[1:]))
            parts = zip(numbers, starts, by_step, strict=False)
            doubts = [xp.take(x, at - start) for x, start, at in parts if len(at)]
            root = uncancelled(xp.concat(doubts))
            values = rung.evaluate(restricted(root, np.arange(len(rows))), inputs)
            part, doubtful = rounding(rung, values, rows)
            truth.put(rows, part)
            if not len(rows := rows[doubtful]):
                break
    truth = truth.confined(target)
    truth.put(rows, Truth(*np.full((4, len(rows)), np.nan)))
    return truth


def _rungs(root: Step) -> Iterator[Arithmetic]:
    yield InBalls()
    yield from _last_rungs(root)


def _last_rungs(root: Step) -> Iterator[Arithmetic]:
    from workbench.references.in_intervals import InIntervals  # mpmath is slow to import

    return map(InIntervals, worth_trying(root, PRECISIONS))


def _wraps(call: Call) -> bool:
    """Whether it is integer arithmetic, and some 64-bit format holds all its inputs."""
    formats = [each for each in call.formats if isinstance(each, IntegerFormat)]
    if len(formats) < len(call.formats) or not isinstance(call.out_format, IntegerFormat):
        return False
    is_mixed = any(x.signed for x in formats) and any(x.largest >= 2**63 for x in formats)
    is_mixed &= not (call.only_moves and call.op.signature)  # whose indices are kept apart
    return call.op.takes_integers and call.graph.op is not TO_INTEGER and not is_mixed


def _screen(call: Call, operands: Sequence[Array], screened: Array | None) -> tuple[Truth, Array]:
    op, target = call.op, call.out_format
    assert op.screen is not None
    assert isinstance(target, FloatFormat)
    operands = [each.astype(np.float64, copy=False) for each in operands]
    values = op.screen(*operands, *call.parameters) if screened is None else screened
    truth, doubtful = round_floats(values, MARGIN, target)
    if not (op.special and doubtful.any()) or not len(
        edges := np.flatnonzero((values == 0) | (values != values))
    ):
        return truth, np.flatnonzero(doubtful)
    # A zero or NaN is a special value, or else an underflow or a failure of the screen.
    rules = op.special(*(each[edges] for each in operands), *call.parameters)
    applies, fixed = ruled(rules, len(edges))
    part, _ = round_floats(fixed := np.where(applies, fixed, values[edges]), 0.0, target)
    np.copysign(VANISHING, fixed, out=part.residual, where=~applies)
    truth.put(edges, part)
    doubtful[edges] = ~applies & np.isnan(fixed)
    return truth, np.flatnonzero(doubtful)


def _to_floats(target: FloatFormat, is_elementwise: bool) -> Rounding:
    accuracy = ELEMENTWISE_ACCURACY if is_elementwise else TENSOR_ACCURACY
    return lambda rung, values, rows: round_enclosures(values, target, accuracy)


def _truncating(
    target: IntegerFormat, rung: Arithmetic, values: Array, _: Rows
) -> tuple[Truth, Array]:
    low, high, is_float = rung.ends(values)
    first, last = target.truncate(low), target.truncate(high)
    # From 2^52 on, a stand-in is another integer.
    is_valid = (abs(low) < 2.0**52) | (abs(low) > 2.0**target.bits)
    return Truth.of_integers(first, 0.0, target), ~(is_float | ((first == last) & is_valid))


def _by_policy(
    step: Step, zeros: Array, rung: Arithmetic, values: Array, rows: Rows
) -> tuple[Truth, Array]:
    assert isinstance(step.format, IntegerFormat)
    low, high, is_float = rung.ends(values)
    first, residuals = round_to_integers(low, zeros[rows], step.format, **step.attrs)
    is_settled = is_float
    if not is_float.all():
        last, others = round_to_integers(high, zeros[rows], step.format, **step.attrs)
        is_same = (first == last) & (abs(residuals - others) < 2.0**-18)
        is_settled = is_float | (is_same & ~np.isnan(low))
    return Truth.of_integers(first, residuals, step.format), ~is_settled


@dataclass(frozen=True)
class _Ladder:
    name: str
    root: Step
    inputs: Sequence[Array]
    rounding: Rounding
    count: int
    is_elementwise: bool  # the inputs are flat, and the graph has no shapes
    short_cuts: bool
    starts_roughly: bool
    splits_products: bool

    @classmethod
    def of(
        cls,
        name: str,
        root: Step,
        inputs: Sequence[Array],
        target: Format,
        count: int,
        is_elementwise: bool,
        short_cuts: bool,
    ) -> "_Ladder":
        """A last step that rounds to the output's format is the output's own rounding."""
        if root.op is TO_INTEGER and root.format == target:
            value, zero = root.operands
            zeros = InBalls().evaluate(zero, inputs)
            zeros = np.broadcast_to(zeros, root.shape or (count,)).ravel()
            rounding: Rounding = partial(_by_policy, root, InBalls().ends(zeros).low)
            if root.attrs["wraps"]:
                value = value - xp.trunc(value * 2.0**-32) * 2.0**32
            root = xp.broadcast_to(value, root.shape)
        else:
            root = root.operands[0] if root.name == "cast" and root.format == target else root
            if isinstance(target, FloatFormat):
                rounding = _to_floats(target, is_elementwise)
            else:
                rounding = partial(_truncating, target)
        # Sums of floats are often ties, which a float64 ball can show and a screen cannot.
        is_sum = root.op is not None and root.op.name in ("add", "sub")
        roughly = short_cuts and (is_sum or not is_elementwise) and target.bits < 64
        # After two plain products most rows have a float32 output in doubt, and are done again.
        splits = target.bits == 32 and sum(x.name == "contract" for x in in_order(root)) > 1
        return cls(name, root, inputs, rounding, count, is_elementwise, short_cuts, roughly, splits)

    def _rungs(self) -> Iterator[Arithmetic]:
        if self.starts_roughly:
            yield InRoughBalls(splits_products=self.splits_products)
        yield from _rungs(self.root) if self.short_cuts else _last_rungs(self.root)

    def climb(self, outputs: Array | None, first_pass: FirstPass | None) -> Truth:
        if not self.is_elementwise:
            if outputs is None:
                return self._by_tiles(first_pass)
            # On the first rung, all the outputs cost less than many scattered ones.
            if self.starts_roughly and len(outputs) >= _FEWEST_DOUBTS:
                is_wanted = np.bincount(outputs, minlength=self.count) > 0
                return self._by_tiles(None, is_wanted).at(outputs)
        rungs = self._rungs()
        outputs = np.arange(self.count) if outputs is None else outputs
        truth, doubtful = self._on(next(rungs), self.root, outputs)
        return self._settle(truth, rows := np.flatnonzero(doubtful), outputs[rows], rungs)

    def _by_tiles(self, first_pass: FirstPass | None, is_wanted: Array | None = None) -> Truth:
        truth, inputs, start, rows = None, self.inputs, 0, np.empty(0, np.intp)
        for box in tiled(self.root, _LARGEST_STEP):
            rung, root = next(rungs := self._rungs()), box.of(self.root)
            inputs = list(map(rung.loaded, inputs))  # which changes them only the first time
            values = (
                first_pass(rung, box, root, inputs) if first_pass else rung.evaluate(root, inputs)
            )
            tile = slice(start, start := start + math.prod(box.shape))
            part, doubtful = self.rounding(rung, _flat(values, box.shape), tile)
            if len(doubtful) == self.count:
                truth = part
            else:
                truth = truth or Truth(*(np.empty(self.count, each.dtype) for each in part))
                truth.put(tile, part)
            doubtful = doubtful if is_wanted is None else doubtful & is_wanted[tile]
            rows = np.append(rows, np.flatnonzero(doubtful) + tile.start)
            if len(rows) >= _FEWEST_DOUBTS or start == self.count:
                truth, rows = self._settle(truth, rows, rows, rungs), rows[:0]
        assert truth is not None
        return truth

    def finish(self, truth: Truth, rows: Array) -> Truth:
        return self._settle(truth, rows, rows, self._rungs())

    def _settle(
        self, truth: Truth, rows: Array, outputs: Array, rungs: Iterator[Arithmetic]
    ) -> Truth:
        while len(rows):
            if (rung := next(rungs, None)) is None:
                raise self._refusal(int(outputs[0]))
            part, doubtful = self._on(rung, self._form_for(truth.exact[rows]), outputs)
            truth.put(rows if len(rows) < len(truth.exact) else slice(None), part)
            rows, outputs = rows[doubtful], outputs[doubtful]
        return truth

    def _form_for(self, guesses: Array) -> Step:
        """A pivot costs more, and helps only outputs that may lie beside a power of two."""
        if self.is_elementwise or not self.short_cuts:
            return self.root
        is_clear = abs(abs(np.frexp(guesses)[0]) - 0.75) < 0.25 - 2.0**-20
        return self.root if is_clear.all() else pivoted(self.root)

    def _on(self, rung: Arithmetic, root: Step, outputs: Array) -> tuple[Truth, Array]:
        is_whole = len(outputs) == self.count
        if self.is_elementwise:
            inputs = self.inputs if is_whole else [each[outputs] for each in self.inputs]
            if isinstance(rung, InBalls | InRoughBalls):
                return self._on_rows(rung, inputs, outputs)
            distinct, copies = _distinct(inputs)
            truth, doubtful = self._on_rows(rung, [x[distinct] for x in inputs], outputs[distinct])
            return truth.at(copies), doubtful[copies]
        root, places = around(root, outputs)
        root = root if len(places) == root.size else restricted(root, places)
        return self.rounding(rung, _flat(rung.evaluate(root, self.inputs), root.shape), outputs)

    def _on_rows(
        self, rung: Arithmetic, inputs: Sequence[Array], outputs: Array
    ) -> tuple[Truth, Array]:
        parts = []
        for start in range(0, max(len(outputs), 1), TILE):
            rows = slice(start, start + TILE)
            values = rung.evaluate(self.root, [each[rows] for each in inputs])
            parts.append(self.rounding(rung, _flat(values, outputs[rows].shape), outputs[rows]))
        truths, doubts = zip(*parts, strict=True)
        return Truth.joined(truths), np.concatenate(doubts)

    def _refusal(self, output: int) -> ReferenceFault:
        if self.is_elementwise:
            what = f"{self.name}({', '.join(repr(x[output].item()) for x in self.inputs)})"
        else:
            what = f"Element {output} of {self.name}"
        return ReferenceFault(
            f"{what} is unresolved at {PRECISIONS[-1]} bits: it may be a tie, a pole or a jump, or "
            "cancel more deeply than that. Write it so that it cancels less (expm1, log1p, erfc)."
        )


def _flat(values: Array, shape: Shape) -> Array:
    return (values if values.shape == shape else np.broadcast_to(values, shape)).ravel()


def _distinct(operands: Sequence[Array]) -> tuple[Array, Array]:
    """One row of each set of equal rows, and for every row the position of its stand-in."""
    keys = np.zeros(len(operands[0]), np.int64)
    for each in operands:  # numbered afresh each time, so that the keys cannot overflow
        codes = np.unique(each.view(f"u{each.itemsize}"), return_inverse=True)[1]
        keys = np.unique(keys * len(codes) + codes, return_inverse=True)[1]
    _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
    return distinct, copies
