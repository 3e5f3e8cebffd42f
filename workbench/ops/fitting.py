"""A user's formula as the kernel of a call.

A formula may leave the shapes to its op. It then reduces over the op's own axes, which are those
of the definition, and a built-in op hands it the inputs as the definition lines them up: the
scale along the right axis, or the rows of one matrix against the columns of another.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

from workbench.exceptions import BadInput
from workbench.formulas import ACCUMULATING, Formula, Step, in_order, input_at, substituted, xp
from workbench.formulas.shapes import BadShape, Shape, common_shape
from workbench.formulas.views import VIEWS
from workbench.ops.call import Call, OpNamespace, applied

_Terms = tuple[Shape, Sequence[int]] | None


def fitted(call: Call, kernel: Formula) -> Step:
    if call.op.is_elementwise:
        root = kernel.express(_namespace(call, kernel, ((), ())), call.inputs, call.attrs)
        if not all(x.is_elementwise and x.name != "count" for x in in_order(root)):
            raise BadInput(f"{call.op.name} is elementwise, so its formula cannot reduce or move.")
        return root

    steps = in_order(call.graph)
    total = next((each for each in steps if each.name in ACCUMULATING), None)
    own = _own_terms(total) if total is not None and total.name != "contract" else None
    if call.op.scope is None:
        with suppress(BadShape):
            if (root := _lined_up(call, kernel, steps, total)) is not None:
                return root
    root = kernel.express(_namespace(call, kernel, own), call.inputs, call.attrs)
    return _shaped(root, call.shape, call)


def _namespace(call: Call, kernel: Formula, own: _Terms) -> OpNamespace:
    is_default = kernel is call.op.formula
    return OpNamespace(call.op.scope or {}, own) if is_default else OpNamespace(own=own)


def _own_terms(total: Step) -> _Terms:
    if total.name == "contract":
        return (*total.shape, total.operands[0].shape[-1]), [total.ndim]
    return total.operands[0].shape, total.attrs["axes"]


def _lined_up(call: Call, kernel: Formula, steps: list[Step], total: Step | None) -> Step | None:
    """None if the formula sees to the shapes itself."""
    inputs = [_after_views(each, steps) for each in call.inputs]
    if total is not None and total.name == "contract":
        rows, columns = total.operands
        addends = (xp.broadcast_to(x, call.shape).reshape(*total.shape, 1) for x in inputs[2:])
        inputs = [rows[..., :, None, :], columns[..., None, :, :], *addends]
    own = None if total is None else _own_terms(total)
    stand_ins = [input_at(n, x.shape, call.formats[n]) for n, x in enumerate(inputs)]
    root = kernel.express(_namespace(call, kernel, own), stand_ins, call.attrs)

    def is_shape_free(step: Step) -> bool:
        if step.name in ("reduce", "scan"):
            return own is not None and step.attrs["axes"] == tuple(own[1])
        return step.is_elementwise or step.name == "broadcast"

    if not all(map(is_shape_free, in_order(root))):
        return None
    core = call.graph
    while core.name in VIEWS:
        core = core.operands[0]
    value = _shaped(applied(root, inputs, root.shape), core.shape, call)
    return substituted(call.graph, {core: value})


def _after_views(step: Step, steps: Sequence[Step]) -> Step:
    users = [each for each in steps if any(operand is step for operand in each.operands)]
    return _after_views(users[0], steps) if len(users) == 1 and users[0].name in VIEWS else step


def _shaped(root: Step, shape: Shape, call: Call) -> Step:
    """Axes of length 1 may be kept or dropped, and a value may stand for many."""
    if [n for n in root.shape if n != 1] == [n for n in shape if n != 1]:
        return root.reshape(shape)
    with suppress(BadShape):
        if common_shape(root.shape, shape) == shape:
            return xp.broadcast_to(root, shape)
    advice = "must reduce its input: it " * (root.size > math.prod(shape))
    raise BadInput(f"The formula for {call.op.name} {advice}gives shape {root.shape}, not {shape}.")
