"""The `webgpu` backend: formulas as WGSL compute shaders, through wgpu."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.backends.interpreter import Interpreter
from workbench.backends.webgpu.device import find_adapter
from workbench.formats import FLOAT16, FLOAT32, FLOAT64, Array, Format, IntegerFormat, find_format
from workbench.formulas import Step
from workbench.kernels.conversions import convert
from workbench.kernels.orders import Loop, Terms, Totals
from workbench.kernels.wgsl import carrier, map_shader, templates
from workbench.kernels.wgsl_loops import STATE, loop_shader
from workbench.ops.method import MOST_TURNS


class WebGpu(Interpreter):
    def __init__(self, part_of_name: str = "") -> None:
        self.adapter = find_adapter(part_of_name)
        self.adapter.open()
        self.description = f"the WebGPU adapter {self.adapter.name}"

    @property
    def device_labels(self) -> Mapping[str, Any]:
        return {"device": self.adapter.name, "software": self.adapter.is_software}

    def terms_at_once(self, terms: Terms, loop: Loop) -> int:
        return self.adapter.most_elements // STATE

    def has_format(self, wanted: Format) -> bool:
        is_in_wgsl = isinstance(wanted, IntegerFormat) or wanted in (FLOAT16, FLOAT32, FLOAT64)
        return is_in_wgsl and wanted.name not in self.adapter.missing_formats

    def primitives(self, compute: Format) -> Container[str]:
        return templates(compute)

    def map(
        self, root: Step, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        inputs, out = [self._sent_as(each.dtype) for each in arrays], self._sent_as(out_format)
        source = map_shader(root, inputs, compute, out)
        flat = [each.ravel() for each in arrays]
        parts = []
        for start in range(0, arrays[0].size, self.adapter.most_elements):
            rows = slice(start, start + self.adapter.most_elements)
            sent = [convert(x[rows], carrier(each)) for x, each in zip(flat, inputs, strict=True)]
            values = self.adapter.dispatch(source, sent, carrier(out).dtype, len(sent[0]))
            parts.append(convert(values, out_format))
        result = (
            parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, out_format.dtype), *parts])
        )
        return result.reshape(arrays[0].shape)

    def _sent_as(self, dtype: Any) -> Format:
        """A format that the device lacks travels as float32, and is rounded here on its return."""
        return own if self.has_format(own := find_format(dtype)) else FLOAT32

    def fold_runs(self, terms: Terms, loop: Loop) -> Totals:
        formats = [self._sent_as(each.dtype) for each in terms.arrays]
        source, dtype = loop_shader(terms, formats, loop), carrier(loop.accumulate).dtype
        rows, length = math.prod(terms.shape[:-1]), terms.shape[-1]
        # A dispatch takes many whole runs, or else resumes a row's only run where the last ended.
        is_one_run = loop.run >= length
        most = max(self.terms_at_once(terms, loop) // rows, 1)
        span = min(most, MOST_TURNS) if is_one_run else max(most // loop.run, 1) * loop.run
        span = length if is_one_run and loop.style == "pairwise" else span

        parts: list[Array] = []
        for start in range(0, length, span):
            count, resumes = min(span, length - start), is_one_run and start > 0
            runs = -(-count // loop.run)
            cut = [x[..., start : start + span] if x.shape[-1] > 1 else x for x in terms.arrays]
            sent = [convert(x, carrier(each)) for x, each in zip(cut, formats, strict=True)]
            sizes = np.array([0, rows, runs, loop.run, count, resumes], np.uint32)
            plan = np.concatenate([sizes, *(_row_starts(x, terms.shape) for x in cut)])
            resumed = parts[-1][:, -1] if resumes else np.zeros(STATE, dtype)
            size = rows * (count if loop.keeps_all else runs) * STATE
            states = self.adapter.dispatch(source, [*sent, resumed, plan], dtype, size)
            parts = [] if resumes and not loop.keeps_all else parts
            parts.append(states.reshape(rows, -1, STATE))
        states = np.concatenate(parts, axis=1)
        return Totals(convert(states[..., 0], loop.accumulate), states[..., -1] != 0)


def _row_starts(x: Array, shape: tuple[int, ...]) -> Array:
    """Where in `x` each row of terms starts, once `x` is broadcast to that shape."""
    starts = np.arange(0, x.size, x.shape[-1], dtype=np.uint32).reshape(x.shape[:-1])
    return np.broadcast_to(starts, shape[:-1]).ravel()
