"""The ladder's middle rung: double-double balls, in compiled loops."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from workbench.formats import Array
from workbench.formulas import Step
from workbench.formulas.restriction import rows_of
from workbench.numerics import products
from workbench.numerics.balls import Ball, Ends
from workbench.numerics.exact_sums import sum_rows
from workbench.ops import Call, Op
from workbench.references.arithmetic import Arithmetic, is_exact


class InBalls(Arithmetic):
    def lifted(self, values: Array) -> Array:
        return values if values.dtype.kind == "V" else Ball.of(values).packed.reshape(values.shape)

    def ratio(self, value: Fraction) -> Array:
        return Ball.of_ratio(value).packed

    def enclosure_ends(self, values: Array) -> Ends:
        return Ball.of(values).ends()

    def hull(self, a: Array, b: Array) -> Array:
        return Ball.of(a).hull(Ball.of(b), is_closed=True).packed

    def apply(self, call: Call, operands: Sequence[Array], *, may_split: bool = True) -> Array:
        op = call.op
        if op.unrounded and all(map(is_exact, operands)):
            return self.loaded(op.unrounded(*operands, *call.parameters))
        if op.name == "mul" and all(each.dtype == np.float32 for each in operands):
            return np.multiply(*operands, dtype=np.float64)

        if op.definition:
            value = self.lifted(self.evaluate(call.written_out, operands))
            values, rows = (
                np.broadcast_to(value, operands[0].shape).copy(),
                np.arange(len(operands[0])),
            )
        else:
            ball = self._enclosed(op, list(map(Ball.of, operands)))
            values, rows = ball.packed, ball.suspects()
        if len(rows) and op.special:
            applies, fixed = self.by_rule(call, [each[rows] for each in operands])
            values[rows[applies]], rows = self.lifted(fixed[applies]), rows[~applies]
        is_monotonic = op.exact and op.arity == 1 and not op.strays
        if len(rows) and is_monotonic and may_split and not is_exact(operands[0]):
            rows = rows[Ball.of(values[rows]).is_unknown]
            if len(rows):
                values[rows] = self._between_ends(call, Ball.of(operands[0][rows])).packed
        return values

    def _enclosed(self, op: Op, operands: Sequence[Ball]) -> Ball:
        if op.enclose:
            found = op.enclose(*operands)
            return Ball(found.parts.copy()) if any(found is each for each in operands) else found
        if op.stepped_below is None or op.unrounded is None:
            return operands[0].unknown_where(np.ones(len(operands[0]), bool))
        low, high, is_float = operands[0].ends()
        first, last = op.unrounded(low), op.unrounded(high)
        is_same = (first == last) & (np.signbit(first) == np.signbit(last))
        is_valid = np.maximum(abs(low), abs(high)) < op.stepped_below
        return Ball.of(first).unknown_where(~(is_float | (is_same & is_valid)))

    def _between_ends(self, call: Call, x: Ball) -> Ball:
        """For a wide ball, and an op that is monotonic on each side of zero."""
        low, high, _ = x.ends()
        first, last, at_zero = (
            Ball.of(self.apply(call, [end.packed], may_split=False))
            for end in (*x.bounds(), Ball.of(np.zeros(len(x))))
        )
        between = first.hull(last, is_closed=False)
        across = between.hull(at_zero, is_closed=True)
        return Ball.of(np.where((low > 0) | (high < 0), between.packed, across.packed))

    def reduce(self, combine: str, rows: Array) -> Array:
        if not (is_exact(rows) and rows.size) or combine == "mul":
            return super().reduce(combine, rows)
        if combine != "add":
            return _extremes(rows, 1 if combine == "max" else -1)
        sums = sum_rows(rows)[0]
        totals = sums.packed[:, None]
        if len(lost := np.flatnonzero(sums.is_unknown)):  # near the ends of float64's range
            totals[lost] = self.lifted(super().reduce(combine, rows[lost]))
        return totals

    def contract(self, step: Step, a: Array, b: Array) -> Array:
        outputs = step.attrs["outputs"] if "outputs" in step.attrs else np.arange(step.size)
        return self.products_at(a, b, outputs)

    def products_at(self, a: Array, b: Array, outputs: Array) -> Array:
        a_rows, b_rows = rows_of(outputs, a.shape, b.shape)
        if is_exact(a) and is_exact(b):
            sums = products.exactly(a, b, outputs, a_rows, b_rows)
            is_left = sums.is_unknown
        else:
            sums = Ball.of(np.full(len(outputs), np.nan))
            is_left = ~(self._has_nan(a)[a_rows] | self._has_nan(b)[b_rows])
        if len(left := np.flatnonzero(is_left)):
            sums.packed[left] = self.term_by_term(a, b, a_rows[left], b_rows[left])
        return sums.packed

    def _has_nan(self, rows: Array) -> Array:
        low, _, is_float = self.ends(rows.ravel())
        return np.asarray((is_float & np.isnan(low)).reshape(rows.shape).any(-1)).ravel()


def _extremes(rows: Array, sign: int) -> Array:
    found = (np.max if sign > 0 else np.min)(rows, axis=1, keepdims=True)
    zeros = np.flatnonzero(found == 0)  # -0 is less than +0
    wins = ((rows[zeros] == 0) & (np.signbit(rows[zeros]) == (sign < 0))).any(axis=1)
    found[zeros, 0] = np.where(wins, sign * 0.0, -sign * 0.0)
    return found
