"""The ladder's first rung for tensors: float64 balls, and matrix products by one BLAS call."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from workbench.formats import Array
from workbench.formulas import Step
from workbench.numerics import products, rough_balls
from workbench.numerics.balls import Ball, Ends, is_long
from workbench.numerics.exact_sums import sum_rows
from workbench.numerics.rough_balls import ROUGH, as_balls, of_balls, parts
from workbench.ops import Call
from workbench.references.arithmetic import Arithmetic, is_exact
from workbench.references.in_balls import InBalls

# The steps that touch every element of a layer. Any other goes by way of the next rung.
_LOOPS: dict[str, Callable[..., Array]] = {
    "add": lambda a, b: rough_balls.add(a, b, 1.0),
    "sub": lambda a, b: rough_balls.add(a, b, -1.0),
    "mul": rough_balls.mul,
    "div": rough_balls.div,
    "max": lambda a, b: rough_balls.extreme(a, b, 1.0),
    "min": lambda a, b: rough_balls.extreme(a, b, -1.0),
    "exp": rough_balls.exp,
}


def _plainest(balls: Array) -> Array:
    """Floats, if that is all they are, as after scaling by powers of two."""
    return balls if balls.imag[:16].any() or balls.imag.any() else balls.real.copy()


class InRoughBalls(Arithmetic):
    def __init__(self, *, splits_products: bool = False) -> None:
        self._splits_products = splits_products
        self.magnitudes: dict[Step, Array] = {}  # of the products, which come with them
        self._finer = InBalls()

    def lifted(self, values: Array) -> Array:
        if is_long(values):
            return of_balls(Ball.of(values)).reshape(values.shape)
        return values.astype(ROUGH, copy=False)

    def ratio(self, value: Fraction) -> Array:
        return of_balls(Ball.of_ratio(value))

    def enclosure_ends(self, values: Array) -> Ends:
        middles, is_float = values.real, values.imag == 0
        reach = np.where(is_float, 0.0, values.imag + (abs(middles) + values.imag) * 2.0**-51)
        return Ends(middles - reach, np.where(is_float, middles, middles + reach), is_float)

    def hull(self, a: Array, b: Array) -> Array:
        return of_balls(as_balls(a).hull(as_balls(b), is_closed=True))

    def apply(self, call: Call, operands: Sequence[Array]) -> Array:
        op, are_exact = call.op, all(map(is_exact, operands))
        is_plain = op.unrounded or (op.name == "mul" and all(x.itemsize == 4 for x in operands))
        if op.name in _LOOPS and op.scope is None and not (are_exact and is_plain):
            return _plainest(_LOOPS[op.name](*map(parts, operands)).view(ROUGH))
        found = self._finer.apply(
            call, [each if is_exact(each) else as_balls(each).packed for each in operands]
        )
        return found if is_exact(found) else _plainest(of_balls(Ball.of(found)))

    def reduce(self, combine: str, rows: Array) -> Array:
        if combine == "mul" or not rows.size:
            return super().reduce(combine, rows)
        if is_exact(rows):
            found = self._finer.reduce(combine, rows)
            return found if is_exact(found) else of_balls(Ball.of(found))[:, None]
        # Neither a sum nor an extreme moves further than its terms do.
        if combine == "add":
            totals = of_balls(sum_rows(rows.real)[0])[:, None]
            radii = rows.imag.sum(1, keepdims=True) * (1 + rows.shape[1] * 2.0**-52)
        else:
            totals = self.lifted(extremes := self._finer.reduce(combine, rows.real.copy()))
            balls = parts(rows).reshape(len(rows), -1)
            radii = rough_balls.reach_of_extremes(balls, extremes.ravel())[:, None]
        is_known = np.isfinite(totals.real) | (radii == 0)
        totals.imag = np.where(is_known, (totals.imag + radii) * (1 + 2.0**-50), np.nan)
        return totals

    def contract(self, step: Step, a: Array, b: Array) -> Array:
        outputs = step.attrs.get("outputs")
        is_sparse = outputs is not None and (
            products.BLAS_ADVANTAGE * len(outputs) < products.output_count(a, b)
        )
        if is_sparse:
            return super().contract(step, a, b)
        values, magnitudes = products.roughly(a, b, splits=self._splits_products)
        if is_exact(a) and is_exact(b) and not (np.isfinite(a).all() and np.isfinite(b).all()):
            # One infinite key of attention would otherwise leave every output in doubt.
            lost = np.flatnonzero(np.isnan(values.imag))
            values.flat[lost] = of_balls(Ball.of(self._finer.products_at(a, b, lost)))
        if outputs is not None:
            return values.ravel()[outputs]
        if magnitudes is not None:
            self.magnitudes[step] = magnitudes
        return values
