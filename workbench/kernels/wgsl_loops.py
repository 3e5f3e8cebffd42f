"""WGSL that computes terms and folds them, one run of one row per invocation."""

from collections.abc import Sequence

from workbench.formats import FORMATS, FloatFormat, Format
from workbench.kernels.orders import Loop, Terms
from workbench.kernels.wgsl import (
    converted,
    entry_point,
    header,
    kernel_function,
    type_name,
)

# What a run leaves: its total, Kahan's excess, the terms lately lost, and whether it stalled.
STATE = 4

# The plan is: a zero, the numbers of rows and of runs in a row, the lengths of a run and of a row,
# whether to resume, and then for each input where each of its rows starts.
_START = """
    let zero = {plan}[0];
    let rows = {plan}[1];
    let row = id.x / {plan}[2];
    let first = id.x % {plan}[2] * {plan}[3];
    let end = min(first + {plan}[3], {plan}[4]);
    if (row >= rows) {{
        return;
    }}
"""
_PAIRWISE = """
    var subtrees: array<{type}, 16>;
    var depth = 0u;
    for (var k = first; k < end; k++) {{
        var total = {term};
        // Each trailing 1 of the count closes a subtree, and the last term closes them all.
        for (var n = k - first; depth > 0u && ((n & 1u) == 1u || k + 1u == end); n >>= 1u) {{
            depth--;
            total = combine(subtrees[depth], total);
        }}
        subtrees[depth] = total;
        depth++;
    }}
    result[4u * id.x] = subtrees[0];
    result[4u * id.x + 3u] = {type}(0);
"""
_IN_TURN = """
    var total = {type}(0);
    var excess = {type}(0);
    var lost = {wide}(0);
    var stalled = false;
    let resumes = {plan}[5] != 0u;
    if (resumes) {{
        total = {resumed}[4u * row];
        excess = {resumed}[4u * row + 1u];
        lost = {wide}({resumed}[4u * row + 2u]);
        stalled = {resumed}[4u * row + 3u] != {type}(0);
    }}
    for (var k = first; k < end; k++) {{
        let term = {term};
        if (k == first && !resumes) {{
            total = term;
        }} else {{{step}
        }}
        if ({keeps_all} || k + 1u == end) {{
            let at = 4u * select(id.x, row * {plan}[4] + k, {keeps_all});
            result[at] = total;
            result[at + 1u] = excess;
            result[at + 2u] = {type}(lost);
            result[at + 3u] = select({type}(0), {type}(1), stalled);
        }}
    }}
"""
_COMBINE = """
            total = combine(total, term);"""
_ADD = """
            let next = opaque(combine(total, term), zero);
            let next_excess = excess;"""
_KAHAN = """
            let added = opaque(combine(term, -excess), zero);
            let next = opaque(combine(total, added), zero);
            let next_excess = opaque(combine(opaque(combine(next, -total), zero), -added), zero);"""
_WATCH = """
            lost = select({wide}(0), lost + {wide}(term), next == total && next_excess == excess);
            stalled = stalled || abs(lost) > {wide}({epsilon!r}) * abs({wide}(total));
            total = next;
            excess = next_excess;"""
# A compiler may fuse a term into its sum, or cancel Kahan's correction as algebra would. It cannot
# see through bits that are combined with a zero read at run time.
_OPAQUE = """
fn opaque(x: {type}, zero: u32) -> {type} {{
    return {body};
}}
"""


def loop_shader(terms: Terms, inputs: Sequence[Format], loop: Loop) -> str:
    """After the terms' arrays come the states to resume from, and the plan."""
    total, count = loop.accumulate, len(inputs)
    name, plan = type_name(total), f"input{count + 1}"
    starts = "".join(f"    let start{n} = {plan}[6u + {n}u * rows + row];\n" for n in range(count))
    loads = (
        converted(f"input{n}[start{n}{' + k' * (x.shape[-1] > 1)}]", each, terms.compute)
        for n, (x, each) in enumerate(zip(terms.arrays, inputs, strict=True))
    )
    term = converted(f"kernel({', '.join(loads)})", terms.compute, total)
    wide, step, helpers = "f32" if name == "f16" else name, _COMBINE, ""
    if loop.adds_floats:
        assert isinstance(total, FloatFormat)
        step = _KAHAN if loop.style == "compensated" else _ADD
        step += _WATCH.format(wide=wide, epsilon=2.0 ** (1 - total.precision))
        through_bits = f"{name}(bitcast<f32>(bitcast<u32>(f32(x)) ^ zero))"
        body = "select(x, f64(zero), zero != 0u)" if name == "f64" else through_bits
        term, helpers = f"opaque({term}, zero)", _OPAQUE.format(type=name, body=body)

    fold = (_PAIRWISE if loop.style == "pairwise" else _IN_TURN).format(
        type=name,
        wide=wide,
        term=term,
        step=step,
        plan=plan,
        resumed=f"input{count}",
        keeps_all=str(loop.keeps_all).lower(),
    )
    return (
        header([*inputs, total, FORMATS["uint32"]], terms.compute, total)
        + kernel_function(terms.root, count, terms.compute)
        + kernel_function(loop.combine, 2, total, "combine")
        + helpers
        + entry_point(count + 2, _START.format(plan=plan) + starts + fold)
    )
