"""Every contract by name, the intervals that they allow, and verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.contracts.records import Bounder, Bounds, Contract, Subject, Verdict
from workbench.contracts.webnn_table import WEBNN
from workbench.contracts.wgsl_bounds import WGSL
from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import Array, find_format
from workbench.formulas import Formula
from workbench.ops import ELEMENTWISE, REDUCTION, Call, bind, chunks, merge_attrs

CONTRACTS = {contract.name: contract for contract in (WGSL, WEBNN)}


def find_contract(name: str) -> Contract:
    if (spelling := str(name).strip().lower()) not in CONTRACTS:
        raise unknown_name("contract", name, list(CONTRACTS))
    return CONTRACTS[spelling]


def allowed(
    op: str,
    *inputs: Any,
    dtype: Any = None,
    out_dtype: Any = None,
    contract: str = "wgsl",
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Bounds:
    """`lo, hi`: the results that a contract allows. (-inf, inf) is no promise.

    Under `wgsl`, a formula's bound holds for its steps in the order written.

    >>> allowed("sin", [0, 4], dtype="float32")
    Bounds(lo=array([-0.00048828,        -inf]), hi=array([0.00048828,        inf]))
    """
    call, stored = bind(op, inputs, dtype, out_dtype, merge_attrs(attrs, keywords))
    data = call.arrange(stored)
    bounds = prepare_bounds(contract, call, kernel, compute, accumulate, order)(data.operands)
    return Bounds(*(end.reshape(data.shape) for end in bounds))


def prepare_bounds(
    contract: str,
    call: Call,
    kernel: Any = None,
    compute: Any = None,
    accumulate: Any = None,
    order: str | None = None,
    *,
    as_replacement: bool = False,
) -> Bounder:
    """A function from operands, stored or widened, to their bounds.

    No interval can be derived from WGSL text. `as_replacement` holds such a kernel to the bound of
    the op that it replaces, which makes a fair verdict but no guarantee.
    """
    found = find_contract(contract)
    if call.op.kind.name not in (ELEMENTWISE.name, REDUCTION.name):
        raise Unsupported(f"Contracts bound elementwise ops and reductions, not {call.op.name}.")
    if isinstance(kernel, list | tuple):
        raise BadInput("A bound is for one kernel, not for a list.")
    if not isinstance(kernel, Formula) and kernel not in (None, "builtin", "formula"):
        if isinstance(kernel, str) and not as_replacement:
            raise unknown_name("kernel", kernel, ["builtin", "formula"])
        if found.depends_on_kernel and not as_replacement:
            raise Unsupported(
                f"The contract {found.name} bounds built-ins and formulas; "
                "write the kernel's steps with wb.formula(...)."
            )
        kernel = None
    compute, accumulate = (None if x is None else find_format(x) for x in (compute, accumulate))
    bound = found.prepare(Subject(call, kernel, compute, accumulate, order))

    def bound_in_chunks(operands: Sequence[Array]) -> Bounds:
        parts = []
        with np.errstate(all="ignore"):
            for rows in list(chunks(operands)) or [slice(0)]:
                pairs = zip(call.formats, operands, strict=True)
                parts.append(bound([each.widen(x[rows]) for each, x in pairs]))
        return Bounds(*map(np.concatenate, zip(*parts, strict=True)))

    return bound_in_chunks


def judge(bounds: tuple[Array, Array], result: Array) -> Array:
    """The int8 code of each result's Verdict."""
    lo, hi = bounds
    result = find_format(result.dtype).widen(result)
    is_within = ((lo <= result) & (result <= hi)) | (np.isnan(lo) & np.isnan(result))
    codes = np.where(is_within, np.int8(Verdict.within), np.int8(Verdict.outside))
    return np.where((lo == -np.inf) & (hi == np.inf), np.int8(Verdict.unbounded), codes)
