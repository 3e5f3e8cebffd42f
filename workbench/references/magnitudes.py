"""The size that each output would have if nothing cancelled.

Sums, products and views pass magnitudes on. Any other step starts afresh from its own value.
"""

from collections.abc import Sequence

import numpy as np

from workbench.formats import Array
from workbench.formulas import Step, fold, in_order, make_step, rebuilt
from workbench.formulas.shapes import as_rows, from_rows
from workbench.formulas.views import VIEWS
from workbench.numerics import products
from workbench.numerics.balls import BALL, Ball
from workbench.ops import Call
from workbench.references.arithmetic import Arithmetic
from workbench.references.in_rough_balls import InRoughBalls
from workbench.references.ladder import find_truth
from workbench.references.truth import Truth

_COMBINERS = {"add": np.add, "sub": np.add, "mul": np.multiply, "div": np.divide}


def find_truth_and_magnitude(call: Call, operands: Sequence[Array]) -> tuple[Truth, Array]:
    root = call.graph
    if call.op.magnitude:
        root = call.express(call.op.magnitude, [root, *call.inputs])
    sizes = _sizes(root)
    if sizes.name == "size":  # nothing can cancel
        truth = find_truth(call, operands)
        return truth, np.abs(truth.exact)

    wanted = {each.attrs["of"] for each in in_order(sizes) if each.name == "size"}
    values, rung_products = dict[Step, Array](), dict[Step, Array]()

    def watch(rung: Arithmetic, step: Step, value: Array) -> None:
        if isinstance(rung, InRoughBalls):
            rung_products.update(rung.magnitudes)
        if step in wanted:
            is_ball = value.dtype == BALL
            values[step] = (
                Ball.of(value).roughly()[0].reshape(value.shape) if is_ball else value.real
            )

    def with_known_products(step: Step, given: Sequence[Step]) -> Step:
        is_known = step.attrs.get("of") in rung_products and step.name == "contract"
        return make_step("known", attrs=step.attrs) if is_known else rebuilt(step, given)

    def visit(step: Step, given: Sequence[Array]) -> Array:
        match step.name:
            case "size":
                return np.abs(values[step.attrs["of"]])
            case "known":
                return rung_products[step.attrs["of"]]
            case "contract":
                return products.magnitudes(*given)[0]
            case "reduce":
                return np.asarray(given[0].sum(step.attrs["axes"], np.float64, keepdims=True))
            case "scan":
                rows = as_rows(given[0], step.attrs["axes"])
                return from_rows(rows.cumsum(1, np.float64), step.attrs["axes"], step.shape)
            case name if name in VIEWS:
                return VIEWS[name](*given, **step.attrs)
        return _COMBINERS[step.name](*given, dtype=np.float64)

    truth = find_truth(call, operands, watcher=watch)
    with np.errstate(all="ignore"):
        magnitude = fold(fold(sizes, with_known_products), visit)
    return truth, np.broadcast_to(magnitude, call.shape).ravel().astype(np.float64, copy=False)


def _sizes(root: Step) -> Step:
    """A graph of the magnitudes. Its leaves are the sizes of steps in which nothing cancels."""

    def size_of(step: Step) -> Step:
        return make_step("size", attrs={"of": step}, shape=step.shape)

    def visit(step: Step, operands: Sequence[Step]) -> Step:
        if step.name in ("abs", "neg"):
            return size_of(step.operands[0]) if step.name == "abs" else operands[0]
        if step.name == "div":
            operands = [operands[0], size_of(step.operands[1])]
        are_sizes = all(each.name == "size" for each in operands)
        if step.name == "contract":
            return make_step("contract", operands, {"of": step} if are_sizes else {}, step.shape)
        adds = step.name in ("add", "sub") or step.attrs.get("combine") == "add"
        if adds or (step.name in (*_COMBINERS, *VIEWS) and not are_sizes):
            return make_step(step.name, operands, step.attrs, step.shape)
        return size_of(step)

    return fold(root, visit)
