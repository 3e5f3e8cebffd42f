"""The `webgpu` backend: formulas as WGSL compute shaders, through wgpu."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.backends.interpreter import Interpreter
from workbench.backends.numpy_backend import convert
from workbench.backends.webgpu.device import find_adapter
from workbench.backends.webgpu.shader import carrier, map_shader, serial_shader, templates
from workbench.formats import FLOAT16, FLOAT32, FLOAT64, Array, Format, IntegerFormat, find_format
from workbench.formulas import Expression

# Some drivers silently end a loop after 65,535 turns.
_MOST_TURNS = 2**15


class WebGpu(Interpreter):
    def __init__(self, part_of_name: str = "") -> None:
        self.adapter = find_adapter(part_of_name)
        self.description = f"the WebGPU adapter {self.adapter.name}"

    @property
    def device_labels(self) -> Mapping[str, Any]:
        return {"device": self.adapter.name, "software": self.adapter.is_software}

    def has_format(self, wanted: Format) -> bool:
        is_in_wgsl = isinstance(wanted, IntegerFormat) or wanted in (FLOAT16, FLOAT32, FLOAT64)
        return is_in_wgsl and wanted.name not in self.adapter.missing_formats

    def primitives(self, compute: Format) -> Container[str]:
        return templates(compute)

    def map(
        self, root: Expression, arrays: Sequence[Array], compute: Format, out_format: Format
    ) -> Array:
        # A format that the device lacks travels as float32, and is rounded here on its return.
        *inputs, out = (
            each if self.has_format(each) else FLOAT32
            for each in (*(find_format(array.dtype) for array in arrays), out_format)
        )
        source = map_shader(root, inputs, compute, out)
        flat = [each.ravel() for each in arrays]
        result = np.empty(arrays[0].size, out_format.dtype)
        for start in range(0, len(result), self.adapter.most_elements):
            rows = slice(start, start + self.adapter.most_elements)
            sent = [convert(x[rows], carrier(each)) for x, each in zip(flat, inputs, strict=True)]
            values = self.adapter.dispatch(source, sent, carrier(out).dtype, len(sent[0]))
            result[rows] = convert(values, out_format)
        return result.reshape(arrays[0].shape)

    def reduce_serially(self, combine: Expression, rows: Array, accumulate: Format) -> Array:
        source, dtype = serial_shader(combine, accumulate), carrier(accumulate).dtype
        totals = rows[:, 0].copy()
        most_rows = self.adapter.most_elements // 2
        for first in range(0, len(rows), most_rows):
            band = slice(first, first + most_rows)
            count = len(totals[band])
            even = count + count % 2  # float16 buffers are sized in pairs
            turns = min(_MOST_TURNS, self.adapter.most_elements // even - 1)
            for start in range(1, rows.shape[1], turns):
                terms = rows[band, start : start + turns].T
                block = np.zeros((1 + len(terms), even), dtype)
                block[0, :count], block[1:, :count] = totals[band], terms
                totals[band] = self.adapter.dispatch(source, [block], dtype, even)[:count]
        return totals
