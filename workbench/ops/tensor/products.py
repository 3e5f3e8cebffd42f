"""Inner and matrix products."""

import math
from dataclasses import replace

from workbench.formulas import Namespace, Step
from workbench.formulas.shapes import BadShape
from workbench.ops.attributes import Attribute, read_coefficient, read_flag
from workbench.ops.record import tensor_op

_TRANSPOSES = {
    "trans_a": Attribute(False, read_flag, aliases=("transA", "aTranspose", "transpose_a")),
    "trans_b": Attribute(False, read_flag, aliases=("transB", "bTranspose", "transpose_b")),
}


def gemm(
    xp: Namespace,
    a: Step,
    b: Step,
    *c: Step,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Step:
    # As in ONNX, the first may also be a stack of matrices, or one row.
    if b.ndim != 2 or (trans_a and a.ndim < 2):
        raise BadShape(f"gemm multiplies two matrices, not shapes {a.shape} and {b.shape}.")
    product = _times(alpha, (a.mT if trans_a else a) @ (b.T if trans_b else b))
    return product + _times(beta, xp.broadcast_to(c[0], product.shape)) if c else product


def _times(factor: float, x: Step) -> Step:
    return x if factor == 1 else factor * x


def dot(xp: Namespace, a: Step, b: Step, trans_a: bool, trans_b: bool) -> Step:
    """As in nntrainer, an input of higher rank is a matrix whose rows lie along its last axis."""
    left, right = (
        x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if x.ndim > 2 else x for x in (a, b)
    )
    product = (left.T if trans_a else left) @ (right.T if trans_b else right)
    if a.ndim <= 2:
        return product
    rows = (*[1] * (a.ndim - 2), product.shape[0]) if trans_a else a.shape[:-1]
    return product.reshape(*rows, *product.shape[1:])


_FACTORS = dict.fromkeys(("alpha", "beta"), Attribute(1.0, read_coefficient))
_GEMM = tensor_op("gemm", gemm, arity=2, attributes=_FACTORS | _TRANSPOSES)

OPS = (
    tensor_op("dot", dot, arity=2, defines_integers=True, attributes=_TRANSPOSES),
    tensor_op("vecdot", lambda xp, a, b: xp.vecdot(a, b), arity=2, defines_integers=True),
    tensor_op("matmul", lambda xp, a, b: a @ b, arity=2, defines_integers=True),
    _GEMM,
    replace(_GEMM, arity=3),
)
