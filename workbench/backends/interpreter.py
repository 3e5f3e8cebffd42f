"""What the backends that offer primitives share: any formula runs on them."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from workbench.backends.base import Outcome, Runner
from workbench.exceptions import Unsupported
from workbench.formats import Array, Format
from workbench.formulas import Step, fold
from workbench.kernels.input_precision import cut_down
from workbench.kernels.orders import Loop, Terms, Totals
from workbench.kernels.running import Mapper, Pending, Run
from workbench.ops import Call, Layout, Method
from workbench.ops.lowering import lower


class Interpreter(ABC):
    description: str  # for messages
    emulates_precisions = False

    @abstractmethod
    def terms_at_once(self, terms: Terms, loop: Loop) -> int:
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
        self, root: Step, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        """Evaluate elementwise steps on arrays of one shape."""

    @abstractmethod
    def fold_runs(self, terms: Terms, loop: Loop) -> Totals:
        """Cut each row of terms into runs, and fold each run as `loop` says."""

    def prepare(self, call: Call, method: Method) -> Runner:
        method = method.resolved(call, self.has_format, self.description)
        if method.input_precision and not self.emulates_precisions:
            raise Unsupported(f"input_precision= is emulated on numpy, not on {self.description}.")
        kernel, root = lower(call, method, self)

        def finish(data: Layout) -> tuple[Array, Pending]:
            run = Run(self, method, cut_down(data.operands, method))
            shape = data.operands[0].shape if call.op.is_elementwise else data.shape
            value = fold(root, run.visit)
            return run.computed(value, call.out_format, shape).ravel(), value

        def observe(data: Layout) -> Outcome:
            values, last = finish(data)
            return Outcome(values, np.broadcast_to(last.events, data.shape).ravel())

        @cache
        def one_map(dtypes: tuple[np.dtype[Any], ...]) -> Mapper | None:
            stand_ins = [np.empty(0, each) for each in dtypes]
            return Run(self, method, stand_ins).as_one_map(root, call.out_format)

        def run(data: Layout) -> Array:
            # Sweeps call this thousands of times, and walking the graph holds the GIL.
            dtypes = tuple(each.dtype for each in data.operands)
            mapper = one_map(dtypes) if call.op.is_elementwise else None
            return mapper(cut_down(data.operands, method)) if mapper else finish(data)[0]

        labels = {**self.device_labels, "kernel": kernel, **method.labels(call)}
        return Runner(run, method, labels, observe if method.order else None)
