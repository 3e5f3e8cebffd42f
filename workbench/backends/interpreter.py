"""What the backends that offer primitives share: choosing formats and kernel."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from typing import Any

from workbench.backends.base import Method, Outcome, Runner
from workbench.backends.cpu import processor_name
from workbench.backends.orders import Loop, Order, Terms, Totals
from workbench.backends.precisions import cut_down
from workbench.backends.tensor_kernel import TensorKernel
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FLOAT32, Array, FloatFormat, Format, IntegerFormat, common_format
from workbench.formulas import (
    CONDITIONS,
    Expression,
    fold,
    rebuilt,
)
from workbench.ops import Accumulating, Call, Layout, lower
from workbench.ops.lowering import choose_kernel
from workbench.ops.movement import Movement


class Interpreter(ABC):
    """A backend that can run any formula."""

    description: str  # for messages
    emulates_precisions = False

    @property
    @abstractmethod
    def most_terms(self) -> int:
        """How many terms to work on at a time, unless one row has more."""

    @property
    @abstractmethod
    def device_labels(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def has_format(self, wanted: Format) -> bool: ...

    @abstractmethod
    def primitives(self, compute: Format) -> Container[str]:
        """The ops that are built in."""

    @abstractmethod
    def map(
        self, root: Expression, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        """Evaluate an expression without reductions on contiguous arrays of one shape."""

    @abstractmethod
    def fold_runs(self, terms: Terms, loop: Loop) -> Totals:
        """Cut each row of terms into runs, and fold each run as `loop` says."""

    def prepare(self, call: Call, method: Method) -> Runner:
        compute = self._compute_format(call, method.compute)
        for each in (*call.formats, call.out_format):
            if each.bits == 64:  # nothing wider could stand in
                self._working_format("dtype", None, each)
        if method.input_precision and not self.emulates_precisions:
            raise Unsupported(f"input_precision= is emulated on numpy, not on {self.description}.")
        if isinstance(call.op.kind, Movement):
            return _moving(call, method)
        place = f"in {compute} on {self.description}"
        kernel, root = choose_kernel(call, method.kernel, compute, self.primitives(compute), place)
        lowered = self.lower(root, compute, method.flushes)
        labels = {**self.device_labels, "kernel": kernel, "compute": compute.name}

        if not isinstance(kind := call.op.kind, Accumulating):
            return Runner(
                lambda data: self.map(
                    lowered, cut_down(data.operands, method), compute, call.out_format
                ),
                labels,
            )

        accumulate = self._working_format("accumulate", method.accumulate, compute)
        order = Order.read(method.order)
        tensor = TensorKernel(self, call, root, compute, accumulate, order, method.flushes)

        def observe(data: Layout) -> Outcome:
            found = tensor.run(cut_down(kind.terms(data.operands, call.attrs), method))
            return Outcome(*(kind.flatten(each, data.operands, call.attrs) for each in found))

        labels |= {"accumulate": accumulate.name, "order": str(order)}
        return Runner(lambda data: observe(data).values, labels, observe)

    def _compute_format(self, call: Call, asked: Format | None) -> Format:
        if not call.op.mixed:
            return self._working_format("compute", asked, _natural_format(call))
        natural = call.op.mixed.compute(call)
        if not (asked or natural in call.formats or self.has_format(natural)):
            raise Unsupported(
                f"This {call.op.name} needs {natural}, which {self.description} lacks; "
                'pass compute="float32".'
            )
        return self._working_format(
            "compute", asked, asked if isinstance(asked, FloatFormat) else natural
        )

    def _working_format(self, option: str, asked: Format | None, natural: Format) -> Format:
        if asked is not None and type(asked) is not type(natural):
            kind = "an integer" if isinstance(natural, IntegerFormat) else "a float"
            raise BadInput(f"{option}= must be {kind} format for {natural} inputs, not {asked}.")
        wanted = asked or natural
        if self.has_format(wanted):
            return wanted
        if asked is None and isinstance(wanted, FloatFormat) and FLOAT32.holds(wanted):
            return FLOAT32
        narrower = "float32" if isinstance(wanted, FloatFormat) else "int32"
        fix = f'leave {option}= out, or pass "{narrower}"' if asked else f'pass dtype="{narrower}"'
        raise Unsupported(f"There is no {wanted} on {self.description}; {fix}.")

    def lower(self, root: Expression, compute: Format, flushes: bool) -> Expression:
        root = lower(root, self.primitives(compute), f"in {compute} on {self.description}")
        return fold(root, _then_flush) if flushes and isinstance(compute, FloatFormat) else root


def _moving(call: Call, method: Method) -> Runner:
    """Laying the operand out has moved it already, and the labels say where."""
    if method.kernel is not None or call.out_format != call.formats[0]:
        raise Unsupported(f"{call.op.name} only moves data, so it takes no kernel= or out_dtype=.")
    labels = {
        "device": f"host: {processor_name()}",
        "software": False,
        "kernel": "moved on the host",
    }
    return Runner(
        lambda data: cut_down(data.operands, method)[0].copy(),
        labels | {"compute": call.out_format.name},
    )


def _natural_format(call: Call) -> Format:
    inputs = common_format(call.formats)
    if isinstance(inputs, IntegerFormat) and not call.op.converts:
        return common_format([inputs, call.out_format])  # so that a widening op does not wrap early
    return inputs


def _then_flush(step: Expression, operands: Sequence[Expression]) -> Expression:
    step = rebuilt(step, operands)
    return step if step.name in CONDITIONS else Expression("flush", (step,))
