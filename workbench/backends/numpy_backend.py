"""The `numpy` backend: NumPy's ufuncs, ml_dtypes' for its formats, and SciPy's erf."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.backends.cpu import processor_name
from workbench.backends.interpreter import Interpreter
from workbench.formats import Array, Format, IntegerFormat
from workbench.formulas import CONDITIONS, Step, fold, input_at, make_step
from workbench.kernels.conversions import constant, convert
from workbench.kernels.orders import Loop, Terms, Totals
from workbench.kernels.rounded_sums import add_in_turn, add_products
from workbench.ops import chunks
from workbench.ops.elementwise import bitwise
from workbench.ops.elementwise.error_function import erf, erfc

Primitives = Mapping[str, Callable[..., Array]]


def _truncating_divide(x: Array, y: Array) -> Array:
    floor = np.floor_divide(x, y)
    was_rounded_down = ((x < 0) != (y < 0)) & (floor * y != x)
    return np.where(y == 0, x, floor + was_rounded_down)


def _truncating_power(x: Array, y: Array) -> Array:
    # NumPy refuses negative exponents. 1 / x is 0, 1 or -1, so only their parity counts.
    base = np.where(y < 0, _truncating_divide(np.ones_like(x), x), x)
    return np.power(base, np.where(y < 0, 2 + (y & 1), y))


_UNCHANGED: Callable[..., Array] = np.positive
_STRUCTURAL: Primitives = {"select": np.where} | {name: getattr(np, name) for name in CONDITIONS}
_SHARED: Primitives = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fmod": np.fmod,
}
_FOR_INTEGERS: Primitives = {
    **_SHARED,
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), _UNCHANGED),
    **bitwise.FUNCTIONS,
    "div": _truncating_divide,
    "pow": _truncating_power,
}
_SAME_NAME = (
    "floor ceil trunc reciprocal sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)
_FOR_FLOATS: Primitives = {
    **_SHARED,
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    "round": np.rint,
    "div": np.divide,
    "pow": np.power,
    "quantize_to_f16": lambda x: x.astype(np.float16),
    "erf": erf,
    "erfc": erfc,
}


_PRODUCT = make_step("mul", [input_at(0), input_at(1)])


def _is_matrix_product(terms: Terms, loop: Loop) -> bool:
    """Whether they are the products of rows by enough columns to fill a compiled loop."""
    if terms.root is not _PRODUCT or not loop.adds_floats or loop.keeps_all or len(terms.shape) < 3:
        return False
    (a, b), (rows, columns, length) = terms.arrays, terms.shape[-3:]
    is_outer = a.shape[-3:] == (rows, 1, length) and b.shape[-3:] == (1, columns, length)
    return is_outer and columns >= 8 and rows * columns * length >= 2**12


class NumPy(Interpreter):
    description = "numpy"
    emulates_precisions = True

    @cached_property
    def device_labels(self) -> Mapping[str, Any]:
        # NumPy picks its kernels by the CPU's vector level, and their results differ.
        simd = np.show_config(mode="dicts")["SIMD Extensions"]
        levels = ["no SIMD", *simd.get("baseline", []), *simd.get("found", [])]
        device = f"{processor_name()} (NumPy {np.__version__}, {levels[-1]})"
        return {"device": device, "software": False}

    def has_format(self, wanted: Format) -> bool:
        return wanted.lowest <= 0  # a formula cannot do without a zero, which e8m0 lacks

    def primitives(self, compute: Format) -> Primitives:
        return _FOR_INTEGERS if isinstance(compute, IntegerFormat) else _FOR_FLOATS

    def map(
        self, root: Step, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        function = self.primitives(compute).get(root.name)
        if isinstance(function, np.ufunc) and all(x.name == "input" for x in root.operands):
            # There are no temporaries to keep in the cache, and one call has no need of the GIL.
            operands = (
                convert(arrays[x.attrs["position"]].ravel(), compute) for x in root.operands
            )
            with np.errstate(all="ignore"):
                value = convert(function(*operands), compute)
            return convert(value, out_format).reshape(arrays[0].shape)

        functions = {**_STRUCTURAL, **self.primitives(compute), "flush": compute.flush}
        flat = [each.ravel() for each in arrays]
        constants: dict[Step, Array] = {}

        def visit(step: Step, operands: Sequence[Array]) -> Array:
            if step.name == "input":
                return convert(flat[step.attrs["position"]][rows], compute)
            if step.name == "constant":
                if step not in constants:
                    constants[step] = constant(step.attrs["value"], compute)
                return constants[step]
            value = np.asarray(functions[step.name](*operands))
            return value if step.name in CONDITIONS else convert(value, compute)

        with np.errstate(all="ignore"):
            result = np.empty(arrays[0].size, out_format.dtype)
            for rows in chunks(flat):
                result[rows] = convert(fold(root, visit), out_format)
        return result.reshape(arrays[0].shape)

    def terms_at_once(self, terms: Terms, loop: Loop) -> int:
        return 2**30 if _is_matrix_product(terms, loop) else 2**18

    def fold_runs(self, terms: Terms, loop: Loop) -> Totals:
        if _is_matrix_product(terms, loop):
            *batch, _, _, _ = terms.shape
            a, b = (
                np.broadcast_to(convert(each, terms.compute), (*batch, *each.shape[-3:]))
                for each in terms.arrays
            )
            products = (
                add_products(a[at][:, 0], b[at][0], terms.compute, loop)
                for at in np.ndindex(*batch)
            )
            return Totals(*map(np.concatenate, zip(*products, strict=True)))
        spread = [np.broadcast_to(each, terms.shape) for each in terms.arrays]
        rows = self.map(terms.root, spread, terms.compute, loop.accumulate)
        rows = rows.reshape(-1, terms.shape[-1])
        whole = rows.shape[1] // loop.run * loop.run
        runs = [rows[:, :whole].reshape(-1, loop.run), rows[:, whole:]]
        folded = [self._fold(each, loop) for each in runs if each.size]
        parts = zip(*folded, strict=True)
        return Totals(*(np.hstack([x.reshape(len(rows), -1) for x in each]) for each in parts))

    def _fold(self, rows: Array, loop: Loop) -> Totals:
        if loop.style == "pairwise":
            return Totals.unstalled(self._fold_pairwise(rows, loop))
        if loop.adds_floats:
            return add_in_turn(rows, loop)
        function = self.primitives(loop.accumulate).get(loop.op)
        if isinstance(function, np.ufunc) and not loop.flushes and loop.accumulate.bits >= 8:
            with np.errstate(all="ignore"):
                partial = function.accumulate(rows, axis=1, dtype=loop.accumulate.dtype)
        else:
            partial = rows.copy()
            for k in range(1, rows.shape[1]):
                partial[:, k] = self._combine(loop, partial[:, k - 1], rows[:, k])
        return Totals.unstalled(partial if loop.keeps_all else partial[:, -1:])

    def _fold_pairwise(self, rows: Array, loop: Loop) -> Array:
        while rows.shape[1] > 1:  # neighbours are combined; an odd one out waits for the next level
            paired = rows.shape[1] // 2 * 2
            joined = self._combine(loop, rows[:, 0:paired:2], rows[:, 1:paired:2])
            rows = np.hstack([joined, rows[:, paired:]])
        return rows

    def _combine(self, loop: Loop, left: Array, right: Array) -> Array:
        return self.map(loop.combine, [left, right], loop.accumulate, loop.accumulate)
