"""What `kernel="precise"` stands for in a call."""

from functools import cache

from workbench.backends.webgpu import WebGpu, Wgsl, wgsl
from workbench.formats import FLOAT32, FloatFormat, Format, common_format
from workbench.kernels.precise.library import (
    PRECISE_FORMATS,
    PRECISE_OPS,
    forwarding,
    function_name,
    precise_source,
)
from workbench.ops import Call, Method


def precise_kernel(backend: WebGpu, call: Call, method: Method) -> Wgsl | None:
    """None where there is no precise kernel, so that the op keeps its usual one."""
    formats = (*call.formats, call.out_format)
    if call.op.name not in PRECISE_OPS or not all(map(_fits_float32, formats)):
        return None
    natural = common_format(call.formats)
    compute = method.compute or (natural if backend.has_format(natural) else FLOAT32)
    return _kernel(call.op.name, compute) if compute in PRECISE_FORMATS else None


def _fits_float32(each: Format) -> bool:
    return isinstance(each, FloatFormat) and FLOAT32.holds(each)


@cache
def _kernel(op: str, compute: Format) -> Wgsl:
    """The very text that `workbench wgsl` prints, so that what is pasted is what was measured."""
    entry = forwarding("kernel", op, compute, function_name(op, compute) + "({})")
    return wgsl(f"{precise_source([op], compute)}\n{entry}\n", "precise")
