"""The `exact` backend: the reference itself, which is what a correctly rounded kernel returns."""

import numpy as np

from workbench.backends.base import Outcome, Runner
from workbench.ops import Call, Layout, Method
from workbench.references import find_reference


class Exact:
    def prepare(self, call: Call, method: Method) -> Runner:
        labels = {"device": "mpmath", "software": False, "kernel": "reference"}
        labels |= dict.fromkeys(method.labels(call), "exact")

        def observe(data: Layout) -> Outcome:
            values = find_reference(call, data.operands)
            return Outcome(values, np.zeros(len(values), np.int8))

        used = Method(kernel=method.kernel)
        return Runner(lambda data: find_reference(call, data.operands), used, labels, observe)
