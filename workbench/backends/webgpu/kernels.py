"""`wgsl`: a user's WGSL as a kernel."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.backends.webgpu.declarations import Declarations
from workbench.backends.webgpu.device import Slot
from workbench.backends.webgpu.function_kernel import FunctionKernel
from workbench.backends.webgpu.shader_kernel import ShaderKernel
from workbench.backends.webgpu.source import Wgsl
from workbench.exceptions import BadInput, unknown_name
from workbench.ops import INPUT_NAMES

Place = str | int | Slot  # a variable's name, a binding of group 0, or a group and a binding
Workgroups = int | Sequence[int]


def wgsl(
    source: str | os.PathLike[str],
    name: str | None = None,
    *,
    bindings: Mapping[str, Place] | None = None,
    workgroups: Workgroups | Callable[..., Workgroups] | None = None,
    uniforms: Mapping[Place, Any] | None = None,
    entry_point: str | None = None,
    constants: Mapping[str, float] | None = None,
) -> Wgsl:
    """Make a kernel of WGSL text, or of a .wgsl file. `name` labels it in tables and figures.

    The text defines a function named after the op or `kernel`, with any helpers. Or it is a whole
    compute shader, and then:

    - `bindings` says where "x", "y", "z" and "result" are bound;
    - `workgroups` is the dispatch size, and `uniforms` fills the other buffers; each may be a
      function of the number of results;
    - `entry_point` picks one of several, and `constants` sets `override` declarations.
    """
    text, name, origin = _read(source, name)
    if all(each is None for each in (bindings, workgroups, uniforms, entry_point, constants)):
        return FunctionKernel(text, name, origin)
    if not isinstance(bindings, Mapping) or "result" not in bindings or workgroups is None:
        raise BadInput(
            'A whole shader needs bindings=, such as {"x": 0, "result": 1}, '
            "and workgroups=, such as lambda count: (count + 63) // 64."
        )
    roles = (*INPUT_NAMES, "result")
    if unknown := [role for role in bindings if role not in roles]:
        raise unknown_name("key of bindings", unknown[0], roles)

    declared = Declarations(text)
    inputs = {role: _slot(place, declared) for role, place in bindings.items()}
    result = inputs.pop("result")
    others = {_slot(place, declared): data for place, data in (uniforms or {}).items()}
    if len({*inputs.values(), *others}) < len(inputs) + len(others) or result in others:
        raise BadInput("Two buffers have one binding. Only the result may share one with an input.")
    overrides = tuple((key, float(value)) for key, value in (constants or {}).items())
    entry_point = _entry_point(entry_point, declared)
    return ShaderKernel(
        text, name, origin, entry_point, inputs, result, others, workgroups, overrides
    )


def _read(source: str | os.PathLike[str], name: str | None) -> tuple[str, str, str]:
    """The text, its label, and what messages call it."""
    if isinstance(source, str) and not (source.endswith(".wgsl") and "{" not in source):
        return source, name or "wgsl", name or "<wgsl>"
    if not isinstance(source, str | os.PathLike):
        raise BadInput(f"wb.wgsl takes WGSL text or a file's path, not {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        return path.read_text(encoding="utf-8-sig"), name or path.stem, str(source)
    except (OSError, UnicodeDecodeError) as error:
        raise BadInput(f"Cannot read {source}: {error}.") from None


def _slot(place: Place, declared: Declarations) -> Slot:
    match place:
        case str() if place in declared.bindings:
            return declared.bindings[place][0]
        case int() if place >= 0:
            return 0, place
        case (int(group), int(binding)) if min(group, binding) >= 0:
            return group, binding
    raise unknown_name("bound variable", place, list(declared.bindings))


def _entry_point(asked: str | None, declared: Declarations) -> str:
    found = declared.entry_points
    if asked is None and len(found) != 1:
        raise BadInput(f"Pass entry_point=. The shader has {', '.join(found) or 'no @compute fn'}.")
    if asked not in (None, *found):
        raise unknown_name("entry point", asked, found)
    return asked or found[0]
