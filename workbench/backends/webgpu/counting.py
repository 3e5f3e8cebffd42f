"""Consecutive floats, which a shader can make so that they need not be uploaded.

A pass of its own makes them. The kernel's shader is then the very one that `measure` runs, and a
compiler cannot learn anything about its inputs.
"""

import numba
import numpy as np

from workbench.formats import Array

PER_INVOCATION = 16
SHADER = """
@group(0) @binding(0) var<storage, read_write> made: array<array<vec4u, 4>>;
@group(0) @binding(1) var<uniform> first_and_step: vec2u;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let step = first_and_step.y;
    let bits = first_and_step.x + (16u * id.x + vec4u(0, 1, 2, 3)) * step;
    made[id.x] = array(bits, bits + 4u * step, bits + 8u * step, bits + 12u * step);
}
"""
_FEWEST = 2**16


def first_and_step(array: Array) -> Array | None:
    """Of the bit patterns, if they are evenly spaced and fill whole workgroups."""
    if array.itemsize != 4 or array.ndim != 1 or array.size < _FEWEST or array.size % 4096:
        return None
    bits = array.view(np.uint32)
    found = np.append(bits[:1], np.diff(bits[:2]))
    return found if _counts(bits[:8], *found) and _counts(bits, *found) else None


@numba.njit(cache=True, nogil=True)
def _counts(bits: Array, first: int, step: int) -> bool:
    differences = np.uint32(0)
    for i in range(len(bits)):
        differences = np.uint32(differences | bits[i] ^ np.uint32(first + step * i))
    return differences == 0
