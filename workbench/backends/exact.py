"""The `exact` backend: the reference itself, which is what a correctly rounded kernel returns."""

from workbench.backends.base import Method, Runner
from workbench.ops import REDUCTION, Call
from workbench.references import find_reference


class Exact:
    def prepare(self, call: Call, method: Method) -> Runner:
        labels = {"device": "mpmath", "software": False, "kernel": "reference", "compute": "exact"}
        if call.op.kind is REDUCTION:
            labels |= {"accumulate": "exact", "order": "exact"}
        return Runner(lambda data: find_reference(call, data.operands), labels)
