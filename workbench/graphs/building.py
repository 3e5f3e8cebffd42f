"""Running a case's steps through the catalogue of ops."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from workbench.exceptions import BadInput, Unsupported
from workbench.fixtures import Case, Step
from workbench.fixtures.formats.records import format_named
from workbench.formats import Array, FloatFormat, IntegerFormat, find_format, store
from workbench.ops import OPS, Call, Layout, Op, find_op, make_call
from workbench.ops.movement import Movement
from workbench.references import find_reference

# Ops that only pick or rearrange values, so that a kernel has nothing to round.
_SELECTIONS = "abs neg sign floor ceil round trunc min max clamp relu fmod reduce_min reduce_max"
_UNROUNDED = frozenset([*_SELECTIONS.split(), "identity", "where"])


class Bound(NamedTuple):
    """A step, ready to give one of its outputs."""

    call: Call
    data: Layout


class Plan(NamedTuple):
    inputs: Mapping[str, Array]
    last_steps: Mapping[str, Bound]  # for each output, on the references of the steps before
    calls: tuple[Call, ...]

    @property
    def is_exact(self) -> bool:
        return all(map(is_exact, self.calls))


def is_exact(call: Call) -> bool:
    target = call.out_format
    if isinstance(target, IntegerFormat):
        return call.op.name != "quantize_linear"
    is_cast = call.op.signature and not call.op.mixed
    if call.op.name in _UNROUNDED or is_cast or isinstance(call.op.kind, Movement):
        return all(
            target.holds(each) if isinstance(each, FloatFormat) else each.bits <= target.precision
            for each in call.formats
        )
    return False


def plan(case: Case) -> Plan:
    """Raises Unsupported for what the catalogue lacks, and BadInput for a fault of the case."""
    if case.problem:
        raise case.problem
    for step in case.steps:  # before any values are made
        _find(step.op)
    inputs = {name: tensor.values() for name, tensor in case.inputs.items()}
    used = {name for step in case.steps for name in (*step.inputs.values(), step.like)}
    values, steps = dict(inputs), {}
    for name, bound in _walk(case, values):
        steps[name] = bound
        if name in used:
            values[name] = find_reference(bound.call, bound.data.operands).reshape(bound.data.shape)
    for output in case.outputs:
        if output.name not in steps:
            raise BadInput(f"No operator gives the output {output.name!r}.")
        if (shape := steps[output.name].data.shape) != output.shape:
            raise BadInput(
                f"The output {output.name!r} is declared as {list(output.shape)}, "
                f"but {steps[output.name].call.op.name} gives {list(shape)}."
            )
    last_steps = {output.name: steps[output.name] for output in case.outputs}
    return Plan(inputs, last_steps, tuple(each.call for each in steps.values()))


def run_graph(
    case: Case, inputs: Mapping[str, Array], execute: Callable[[Call, Layout], Array]
) -> dict[str, Array]:
    """The flat outputs, where each step is given what `execute` made of those before it."""
    values = dict(inputs)
    for name, bound in _walk(case, values):
        values[name] = execute(*bound).reshape(bound.data.shape)
    return {output.name: values[output.name].ravel() for output in case.outputs}


def _walk(case: Case, values: Mapping[str, Array]) -> Iterator[tuple[str, Bound]]:
    declared = {output.name: output.dtype for output in case.outputs}
    for step in case.steps:
        for name in (*step.inputs.values(), step.like):
            if name is not None and name not in values:
                raise BadInput(f"{step.op} reads {name!r}, which nothing before it defines.")
        like = values[step.like].dtype.name if step.like else None
        for position, name in enumerate(step.outputs):
            if name:
                out_dtype = declared.get(name) or step.out_dtype or like
                yield name, _bind(step, position, values, out_dtype)


def _find(name: str) -> Op:
    try:
        return find_op(name)
    except BadInput:
        raise Unsupported(f"There is no op {name}.") from None


def _bind(step: Step, position: int, values: Mapping[str, Array], out_dtype: str | None) -> Bound:
    op = _find(step.op)
    attrs = {key: x for key, x in step.hints.items() if key in op.attributes} | dict(step.attrs)
    inputs = {role: None if name is None else values[name] for role, name in step.inputs.items()}
    if len(step.outputs) > 1:  # a call has one output, and this attribute says which
        attrs["output"] = position
    given = sum(each is not None for each in inputs.values())
    if not any(each.name == op.name and each.arity == given == len(inputs) for each in OPS):
        # What one standard passes as an optional input, an op may take as an attribute.
        for name, attribute in op.attributes.items():
            for role in inputs.keys() & {name, *attribute.aliases}:
                if (value := inputs.pop(role)) is not None:
                    attrs[name] = _as_attribute(role, value)
    while inputs and list(inputs.values())[-1] is None:
        inputs.popitem()
    if missing := [role for role, each in inputs.items() if each is None]:
        raise Unsupported(f"{op.name} cannot do without its input {missing[0]!r}.")
    arrays = [each for each in inputs.values() if each is not None]
    try:
        formats = [find_format(each.dtype) for each in arrays]
        out_format = format_named(out_dtype) if out_dtype else None
        call = make_call(find_op(op.name, len(arrays)), formats, out_format, attrs)
    except BadInput as error:
        raise Unsupported(str(error)) from None
    return Bound(call, call.arrange([store(*x) for x in zip(arrays, call.formats, strict=True)]))


def _as_attribute(role: str, value: Array) -> object:
    with np.errstate(over="ignore"):
        if value.dtype == np.float64 and (value.astype(np.float32) != value).any():
            raise Unsupported(f"{role!r} is taken as a float32 attribute, which would round it.")
    return value.tolist()
