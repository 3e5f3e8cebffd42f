"""The `libm` backend: the platform's C library, called from a compiled loop."""

import ctypes
import ctypes.util
import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numba
import numpy as np

from workbench.backends.base import Runner
from workbench.backends.cpu import processor_name
from workbench.exceptions import Unsupported
from workbench.formats import FLOAT32, FLOAT64, Array, FloatFormat, common_format
from workbench.kernels.conversions import convert
from workbench.kernels.input_precision import cut_down
from workbench.ops import Call, Layout, Method

_SAME_NAME = (
    "floor ceil trunc fma fmod sqrt rsqrt cbrt hypot pow exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc"
)
# C's round ties away from zero and its fmin drops NaN, so those are other ops.
_FUNCTIONS = {name: name for name in _SAME_NAME.split()}
_FUNCTIONS |= {"abs": "fabs", "round": "rint", "min": "fminimum", "max": "fmaximum"}
# Windows defines these in its headers, as calls of the library's functions here.
_INLINED = {"fabsf": ("fabs", ctypes.c_double), "hypotf": ("_hypotf", ctypes.c_float)}


class Libm:
    @property
    def device_labels(self) -> Mapping[str, Any]:
        return {"device": f"{processor_name()} ({_library_name()})", "software": False}

    def prepare(self, call: Call, method: Method) -> Runner:
        if method.kernel not in (None, "builtin"):
            raise Unsupported("libm has whole ops only, so it takes no kernel=.")
        natural = common_format(call.formats)
        compute = method.compute or (FLOAT64 if natural.bits == 64 else FLOAT32)
        if not isinstance(natural, FloatFormat) or compute not in (FLOAT32, FLOAT64):
            lacking = compute if isinstance(natural, FloatFormat) else natural
            raise Unsupported(f"There is no {lacking} in libm, only float32 and float64.")
        function = _function(call.op.name, call.op.arity, compute.dtype)

        def run(data: Layout) -> Array:
            inputs = tuple(_read_only(convert(x, compute)) for x in cut_down(data.operands, method))
            result = np.empty(len(inputs[0]), compute.dtype)
            _apply(function, result, inputs)
            return convert(result, call.out_format)

        method = replace(method, compute=compute)
        return Runner(
            run, method, {**self.device_labels, "kernel": "builtin", **method.labels(call)}
        )


def _read_only(values: Array) -> Array:
    """To Numba a writable array is of another type, and a tuple that mixes types has no index."""
    return np.broadcast_to(values, values.shape)


@cache
def _library_name() -> str:
    return " ".join(platform.libc_ver()).strip() or platform.platform(terse=True)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))


@cache
def _function(op: str, arity: int, dtype: np.dtype[Any]) -> Any:
    symbol = _FUNCTIONS.get(op, "") + "f" * (dtype == np.float32)
    number = np.ctypeslib.as_ctypes_type(dtype)
    if symbol in _INLINED and not hasattr(_library(), symbol):
        symbol, number = _INLINED[symbol]
    if op not in _FUNCTIONS or not hasattr(_library(), symbol):
        raise Unsupported(f"There is no {op} in libm ({_library_name()}).")
    return ctypes.CFUNCTYPE(number, *[number] * arity)(_address(symbol))


def _address(symbol: str) -> Any:
    return ctypes.cast(getattr(_library(), symbol), ctypes.c_void_p).value


@numba.njit(cache=True, nogil=True)
def _apply(function: Any, result: Array, inputs: tuple[Array, ...]) -> None:
    for i in range(len(result)):
        if len(inputs) == 1:
            result[i] = function(inputs[0][i])
        elif len(inputs) == 2:
            result[i] = function(inputs[0][i], inputs[1][i])
        else:
            result[i] = function(inputs[0][i], inputs[1][i], inputs[2][i])
