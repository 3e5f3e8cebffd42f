"""The `exact` backend: the reference itself, which is what a correctly rounded kernel returns."""

import numpy as np

from workbench.backends.base import Method, Outcome, Runner
from workbench.ops import Accumulating, Call, Layout
from workbench.references import find_reference


class Exact:
    def prepare(self, call: Call, method: Method) -> Runner:
        labels = {"device": "mpmath", "software": False, "kernel": "reference", "compute": "exact"}
        if isinstance(call.op.kind, Accumulating):
            labels |= {"accumulate": "exact", "order": "exact"}
        if method.input_precision:
            labels["input_precision"] = "exact"

        def observe(data: Layout) -> Outcome:
            values = find_reference(call, data.operands)
            return Outcome(values, np.zeros(len(values), np.int8))

        return Runner(lambda data: find_reference(call, data.operands), labels, observe)
