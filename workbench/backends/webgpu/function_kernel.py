"""A WGSL function of one element, with the shader around it written for the user."""

import re
from collections.abc import Sequence

import numpy as np

from workbench.backends.base import Runner
from workbench.backends.webgpu.backend import WebGpu
from workbench.backends.webgpu.declarations import SCALARS, Declarations, Signature
from workbench.backends.webgpu.device import Job
from workbench.backends.webgpu.source import Wgsl
from workbench.exceptions import BadInput, Unsupported
from workbench.formats import FLOAT32, Array, Format, common_format
from workbench.kernels.conversions import constant, convert
from workbench.kernels.wgsl import WORKGROUP_SIZE, carrier
from workbench.ops import Call, Layout, Method

_TYPE_NAMES = {each: name for name, each in SCALARS.items()}
_ENTRY_POINT = "workbench_main"


class FunctionKernel(Wgsl):
    def prepare(self, backend: WebGpu, call: Call, method: Method) -> Runner:
        if not call.op.is_elementwise:
            raise Unsupported(
                f"{call.op.name} is not elementwise, so its kernel must be a whole shader; "
                "pass bindings= and workgroups= to wb.wgsl."
            )
        source = self._with_generic_type(backend, call, method)
        declared = Declarations(source)
        function, signature = self._find_function(call, declared)
        types = [*signature.parameters.values(), signature.returns]
        *taken, returned = (self._scalar(declared, each) for each in types)
        method, labels = self._checked(backend, call, method, taken[: call.op.arity], returned)
        source += _entry(declared, function, types)
        if "f16" in source and not re.search(r"\benable\b[^;]*\bf16\b", declared.code):
            source = "enable f16; " * backend.has_format(SCALARS["f16"]) + source

        named = list(zip(signature.parameters, taken, strict=True))[call.op.arity :]
        attributes = [constant(call.attrs[name], each) for name, each in named]

        def run(data: Layout) -> Array:
            result = np.empty(len(data.operands[0]), call.out_format.dtype)
            for start in range(0, len(result), backend.adapter.most_elements):
                rows = slice(start, start + backend.adapter.most_elements)
                count = len(result[rows])
                arguments = [x[rows] for x in data.operands]
                arguments += [np.full(count, each) for each in attributes]
                buffers = {(0, n + 1): convert(x, taken[n]) for n, x in enumerate(arguments)}
                workgroups = (-(-count // WORKGROUP_SIZE),)
                job = Job(source, _ENTRY_POINT, buffers, (0, 0), returned.dtype, count, workgroups)
                result[rows] = convert(self._run(backend, job), call.out_format)
            return result

        return Runner(run, method, labels)

    def _with_generic_type(self, backend: WebGpu, call: Call, method: Method) -> str:
        """Unless the source has a `T` of its own, that is the compute format."""
        code = Declarations(self.source).code
        if re.search(r"\b(?:alias|struct|const|override|fn|var(?:\s*<[^>]*>)?)\s*T\b", code):
            return self.source
        wanted = carrier(method.compute or common_format(call.formats))
        generic = wanted if backend.has_format(wanted) else FLOAT32
        return f"{self.source}\nalias T = {_TYPE_NAMES[generic]};"

    def _find_function(self, call: Call, declared: Declarations) -> tuple[str, Signature]:
        op = call.op
        names = [name for name in ("kernel", op.name, *op.aliases) if name in declared.functions]
        if not names:
            raise BadInput(
                f"{self.origin} must define a function named {op.name} or kernel, and has "
                f"{', '.join(declared.functions) or 'none'}. "
                "For a whole shader, pass bindings= and workgroups= to wb.wgsl."
            )
        signature = declared.signature(names[0])
        if signature is None:
            raise BadInput(
                f"{self.origin}: cannot read the head of {names[0]}, "
                f"which must look like fn {names[0]}(x: f32) -> f32 {{."
            )
        inputs, rest = (
            list(signature.parameters)[: op.arity],
            list(signature.parameters)[op.arity :],
        )
        if len(inputs) < op.arity or not set(rest) <= set(op.attributes):
            attributes = f", then any of {', '.join(op.attributes)}" * bool(op.attributes)
            raise BadInput(
                f"{self.origin}: {names[0]} takes ({', '.join(signature.parameters)}), "
                f"but {op.name} gives it {op.arity} input(s){attributes}."
            )
        return names[0], signature

    def _scalar(self, declared: Declarations, type_text: str) -> Format:
        scalar, _ = declared.innermost(type_text)
        if scalar is None:
            raise BadInput(f"{self.origin}: {type_text} is not a number or a vector of numbers.")
        return scalar


def _entry(declared: Declarations, function: str, types: Sequence[str]) -> str:
    """Buffers for the result and each argument, and an entry point that calls `function`."""
    *parameters, returns = types
    lines = []
    for binding, each in enumerate([returns, *parameters]):
        scalar, _ = declared.innermost(each)
        assert scalar is not None
        lines.append(
            f"@group(0) @binding({binding}) var<storage, {'read' if binding else 'read_write'}> "
            f"workbench_{binding}: array<{_TYPE_NAMES[scalar]}>;"
        )
    # A vector gets the element in every lane.
    loads = (f"{each}(workbench_{n + 1}[workbench_id.x])" for n, each in enumerate(parameters))
    lane = ".x" if declared.innermost(returns)[1] else ""
    lines += [
        f"@compute @workgroup_size({WORKGROUP_SIZE})",
        f"fn {_ENTRY_POINT}(@builtin(global_invocation_id) workbench_id: vec3u) {{",
        "    if (workbench_id.x < arrayLength(&workbench_0)) {",
        f"        workbench_0[workbench_id.x] = {function}({', '.join(loads)}){lane};",
        "    }",
        "}",
    ]
    return "".join(f"\n{line}" for line in lines)
