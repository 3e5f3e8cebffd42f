"""A whole compute shader, run unchanged."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.backends.base import Runner
from workbench.backends.webgpu.backend import WebGpu
from workbench.backends.webgpu.declarations import Declarations
from workbench.backends.webgpu.device import MOST_WORKGROUPS, Job, Slot
from workbench.backends.webgpu.source import Wgsl
from workbench.exceptions import BadInput
from workbench.formats import Array, FloatFormat, Format, IntegerFormat
from workbench.kernels.conversions import convert
from workbench.kernels.wgsl import carrier
from workbench.ops import INPUT_NAMES, Call, Layout, Method

_VECTOR_BYTES = 16
_MARKER = 0x5A


@dataclass(frozen=True, eq=False)
class ShaderKernel(Wgsl):
    entry_point: str
    inputs: Mapping[str, Slot]  # by the names x, y and z
    result: Slot
    uniforms: Mapping[Slot, Any]  # data, or a function that gives it
    workgroups: Any  # likewise
    constants: tuple[tuple[str, float], ...]

    def prepare(self, backend: WebGpu, call: Call, method: Method) -> Runner:
        names = INPUT_NAMES[: call.op.arity]
        if set(self.inputs) != set(names):
            raise BadInput(
                f"{call.op.name} needs bindings for {', '.join(names)}, "
                f"but {self.origin} has them for {', '.join(self.inputs) or 'no input'}."
            )
        slots = [self.inputs[name] for name in names]
        taken = [self._element(*pair) for pair in zip(slots, call.formats, strict=True)]
        returned = self._element(self.result, call.out_format)
        method, labels = self._checked(backend, call, method, taken, returned)
        is_elementwise = call.op.is_elementwise

        def dispatch(inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
            count = math.prod(shape)
            facts = {**call.attrs, "shape": shape, "shapes": [each.shape for each in inputs]}
            workgroups = self._dispatch_size(count, facts)
            is_too_large = (
                count > backend.adapter.most_elements or max(workgroups) > MOST_WORKGROUPS
            )
            if is_elementwise and is_too_large and count > _VECTOR_BYTES:
                cut = 1 << (count - 1).bit_length() - 1  # a power of two, so vectors stay whole
                parts = [each[:cut] for each in inputs], [each[cut:] for each in inputs]
                return np.concatenate([dispatch(part, part[0].shape) for part in parts])

            # Padding lets an elementwise shader read its last vector. Others may count elements.
            unit = _VECTOR_BYTES if is_elementwise else 4
            buffers = {
                slot: _padded(_as_bytes(_evaluate(data, count, facts)), _VECTOR_BYTES)
                for slot, data in self.uniforms.items()
            }
            for slot, values, each in zip(slots, inputs, taken, strict=True):
                buffers[slot] = _padded(convert(values, each).tobytes(), unit)
            buffers.setdefault(self.result, _padded(bytes(count * returned.dtype.itemsize), unit))
            job = Job(
                *(self.source, self.entry_point, buffers, self.result),
                *(returned.dtype, count, workgroups, self.constants),
            )
            values = self._run(backend, job)
            if self.result not in slots:
                self._refuse_unwritten(backend, job, values)
            return convert(values, call.out_format)

        def run(data: Layout) -> Array:
            if math.prod(data.shape) == 0:
                return np.empty(0, call.out_format.dtype)
            if is_elementwise:
                return dispatch(data.operands, data.operands[0].shape)
            return dispatch(data.inputs, data.shape)

        return Runner(run, method, labels)

    def _element(self, slot: Slot, given: Format) -> Format:
        """The format in which a buffer travels: the one declared, where that can be read."""
        declared = Declarations(self.source)
        scalar, _ = declared.innermost(dict(declared.bindings.values()).get(slot, ""))
        holds_bits = isinstance(scalar, IntegerFormat) and isinstance(given, FloatFormat)
        return carrier(given) if scalar is None or holds_bits else scalar

    def _dispatch_size(self, count: int, facts: Mapping[str, Any]) -> tuple[int, ...]:
        given = _evaluate(self.workgroups, count, facts)
        sizes = np.atleast_1d(given)
        if sizes.dtype.kind not in "iu" or sizes.shape not in [(1,), (2,), (3,)] or min(sizes) < 0:
            raise BadInput(f"workgroups= must give one to three whole numbers, not {given!r}.")
        return tuple(sizes.tolist())

    def _refuse_unwritten(self, backend: WebGpu, job: Job, values: Array) -> None:
        """The result starts as zeros. A zero that was not written keeps a marker in its place."""
        if (is_zero := values.view(f"u{values.itemsize}") == 0).any():
            marked = np.full_like(job.buffers[self.result], _MARKER)
            again = self._run(backend, replace(job, buffers={**job.buffers, self.result: marked}))
            unwritten = np.flatnonzero(is_zero & (again == marked.view(job.dtype)[0]))
            if len(unwritten):
                raise BadInput(
                    f"{self.origin} left {len(unwritten)} of {job.count} results unwritten, from "
                    f"element {unwritten[0]}, with {job.workgroups} workgroups. "
                    "Check workgroups= and uniforms=."
                )


def _evaluate(setting: Any, count: int, facts: Mapping[str, Any]) -> Any:
    """A function gets the number of results, then those facts that it names."""
    if not callable(setting):
        return setting
    names = list(inspect.signature(setting).parameters)[1:]
    return setting(count, **{name: facts[name] for name in names if name in facts})


def _as_bytes(data: Any) -> bytes:
    """Lay out a list as WGSL does a struct. Python's numbers take 32 bits."""
    if isinstance(data, bytes):
        return data
    packed = b""
    for member in data if isinstance(data, list | tuple) else [data]:
        if isinstance(member, np.ndarray | np.generic):
            value = np.asarray(member)
        elif isinstance(member, float):
            value = np.array(member, np.float32)
        elif isinstance(member, int) and -(2**31) <= member < 2**32:
            value = np.array(member % 2**32, np.uint32)
        else:
            raise BadInput(f"A uniform holds 32-bit numbers or NumPy values, not {member!r}.")
        lanes = {(2,): 2, (3,): 4, (4,): 4}.get(value.shape, 1)
        packed += bytes(-len(packed) % (value.itemsize * lanes)) + value.tobytes()
    return packed


def _padded(data: bytes, unit: int) -> Array:
    return np.frombuffer(data + bytes(-len(data) % unit), np.uint8)
