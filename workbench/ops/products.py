"""Inner and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import Array
from workbench.formulas import Expression, Namespace
from workbench.ops.attributes import Attribute, read_coefficient, read_flag
from workbench.ops.exact import Context, total
from workbench.ops.kinds import Accumulating, Attrs, Layout, common_shape, stretch, within_limit
from workbench.ops.product_passes import by_slices, in_float64, one_by_one
from workbench.ops.record import Op
from workbench.ops.reductions import Row, reduction

_Matrices = tuple[Array, Array, tuple[int, ...]]


class Contraction(Accumulating):
    """The operands are shaped (..., M, 1, K), (..., 1, N, K) and, if there is an addend,
    (M, N, 1). Their products are never all held at once."""

    def matrices(self, a: Array, b: Array, attrs: Attrs) -> _Matrices:
        """Stacks of M by K and of K by N matrices, and the output's shape. This is matmul's."""
        shape = (*common_shape(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
        return np.atleast_2d(a), b[:, None] if b.ndim == 1 else b, shape

    def arrange(self, inputs: Sequence[Array], attrs: Attrs) -> Layout:
        if not (inputs[0].ndim and inputs[1].ndim):
            raise BadInput(f"{self.name} multiplies vectors or matrices, not scalars.")
        a, b, shape = self.matrices(inputs[0], inputs[1], attrs)
        if a.shape[-1] != b.shape[-2]:
            raise BadInput(
                f"The inner sizes of {self.name} do not match: {a.shape[-1]} in shape "
                f"{inputs[0].shape} and {b.shape[-2]} in shape {inputs[1].shape}."
            )
        rank = max(a.ndim, b.ndim) + 1
        operands = [a[..., :, None, :], b.swapaxes(-1, -2)[..., None, :, :]]
        operands += [stretch(addend, shape)[..., None] for addend in inputs[2:]]
        lifted = (np.array(each, copy=None, order="C", ndmin=rank) for each in operands)
        return Layout(tuple(inputs), tuple(lifted), within_limit(shape))


class _Gemm(Contraction):
    def matrices(self, a: Array, b: Array, attrs: Attrs) -> _Matrices:
        # As in ONNX, the first may also be a stack of matrices, or one row.
        if b.ndim != 2 or (attrs["trans_a"] and a.ndim < 2):
            raise BadInput(f"gemm multiplies two matrices, not shapes {a.shape} and {b.shape}.")
        a, b = a.mT if attrs["trans_a"] else a, b.T if attrs["trans_b"] else b
        return super().matrices(a, b, attrs)


class _Dot(Contraction):
    """As in nntrainer, an input of higher rank is a matrix whose rows lie along its last axis."""

    def matrices(self, a: Array, b: Array, attrs: Attrs) -> _Matrices:
        left, right = (
            x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if x.ndim > 2 else x for x in (a, b)
        )
        left, right = left.T if attrs["trans_a"] else left, right.T if attrs["trans_b"] else right
        left, right, shape = super().matrices(left, right, attrs)
        if a.ndim > 2:
            rows = (*[1] * (a.ndim - 2), shape[0]) if attrs["trans_a"] else a.shape[:-1]
            shape = (*rows, *shape[1:])
        return left, right, shape


class _Vecdot(Contraction):
    def matrices(self, a: Array, b: Array, attrs: Attrs) -> _Matrices:
        return a[..., None, :], b[..., None], common_shape(a.shape[:-1], b.shape[:-1])


def _exact(
    mp: Context, a: Row, b: Row, addend: Row = (0.0,), *, alpha: float = 1.0, beta: float = 1.0
) -> Fraction:
    products = total(gmpy2.mpq(x) * gmpy2.mpq(y) for x, y in zip(a, b, strict=True))
    return Fraction(alpha) * products + Fraction(beta) * Fraction(addend[0])


def _formula(
    xp: Namespace, a: Expression, b: Expression, *addend: Expression, **factors: float
) -> Expression:
    def times(name: str, value: Expression) -> Expression:
        return value if factors.get(name, 1) == 1 else factors[name] * value

    products = times("alpha", xp.sum(a * b))
    return products + times("beta", *addend) if addend else products


def _integer(a: Array, b: Array) -> Array:
    return a[..., 0, :] @ b[..., 0, :, :].swapaxes(-1, -2)


def _product(kind: Contraction, **fields: Any) -> Op:
    shared: dict[str, Any] = {
        "exact": _exact,
        "formula": _formula,
        "integer": _integer,
        "arity": 2,
        "kind": kind,
    }
    return reduction(kind.name, in_float64, sharpen=(by_slices, one_by_one), **shared | fields)


_TRANSPOSES = {
    "trans_a": Attribute(False, read_flag, aliases=("transA", "aTranspose", "transpose_a")),
    "trans_b": Attribute(False, read_flag, aliases=("transB", "bTranspose", "transpose_b")),
}
_GEMM = _product(
    _Gemm("gemm", **_TRANSPOSES),
    integer=None,
    attributes=dict.fromkeys(("alpha", "beta"), Attribute(1.0, read_coefficient)),
)

OPS = (
    _product(_Dot("dot", **_TRANSPOSES)),
    _product(_Vecdot("vecdot")),
    _product(Contraction("matmul")),
    _GEMM,
    replace(_GEMM, arity=3),
)
