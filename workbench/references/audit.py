"""Checking the short cuts against mpmath alone."""

from collections.abc import Sequence

import numpy as np

from workbench.exceptions import ReferenceFault
from workbench.formats import Array
from workbench.ops import Call
from workbench.references.ladder import find_truth

_ULP_ERROR_ACCURACY, _TENSOR_ACCURACY = 1e-6, 1e-3


def audit(call: Call, operands: Sequence[Array]) -> None:
    """Stop with an error unless mpmath confirms the truth of every row."""
    fast, slow = find_truth(call, operands), find_truth(call, operands, short_cuts=False)
    is_nan = np.isnan(fast.reference) & np.isnan(slow.reference)
    same_reference = fast.reference.view(np.uint64) == slow.reference.view(np.uint64)
    accuracy = _ULP_ERROR_ACCURACY if call.op.is_elementwise else _TENSOR_ACCURACY
    same_error = (fast.ulp == slow.ulp) & (abs(fast.residual - slow.residual) < accuracy)
    agree = is_nan | same_reference & (same_error | np.isinf(slow.reference))
    if not agree.all():
        row = int(np.argmin(agree))
        inputs = f"output {row}"
        if call.op.is_elementwise:
            inputs = ", ".join(str(each[row].tolist()) for each in operands)
        found, due = (
            f"{truth.reference[row]} {truth.residual[row]:+.7f} ULP of {truth.ulp[row]}"
            for truth in (fast, slow)
        )
        raise ReferenceFault(
            f"The audit failed at {call.op.name}({inputs}) in {call.out_format}: the short "
            f"cuts give {found}, and mpmath {due}. This is a fault in the workbench or in "
            "this platform's float64 functions."
        )
