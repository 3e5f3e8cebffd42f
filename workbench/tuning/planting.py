"""Faulty kernels, planted to see whether a tolerance would catch them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.backends import Method, prepare_runners
from workbench.checking.contenders import Results
from workbench.checking.graphs import run_graph
from workbench.exceptions import BadInput, Unsupported
from workbench.fixtures import Case
from workbench.formats import FLOAT16, Array, FloatFormat, common_format
from workbench.ops import ELEMENTWISE, Call, Layout, chunks, find_op, make_call
from workbench.references import find_reference

# The op that is likeliest to be run by mistake, which is the same the other way round.
_PAIRS = (
    *(("gelu", "gelu_tanh"), ("sigmoid", "hard_sigmoid"), ("silu", "hard_swish")),
    *(("relu", "leaky_relu"), ("tanh", "erf"), ("floor", "trunc"), ("min", "max")),
    *(("exp", "exp2"), ("log", "log2"), ("sin", "tan"), ("sinh", "asinh"), ("asin", "atan")),
)
_LOOK_ALIKES = {
    **dict(_PAIRS),
    **{second: first for first, second in _PAIRS},
    **{"abs": "relu", "round": "floor", "ceil": "round", "softplus": "relu", "softsign": "tanh"},
    **{"elu": "relu", "cos": "cosh", "expm1": "sinh", "log1p": "asinh", "atanh": "tan"},
}


def _on(backend: str, call: Call, data: Layout, method: Method) -> Array:
    (runner,) = prepare_runners(call, backend, None, method)
    if call.op.kind is not ELEMENTWISE:
        return runner.run(data)
    result = np.empty(len(data.operands[0]), call.out_format.dtype)
    for rows in chunks(data.operands):  # flushing makes several float64 copies of what it is given
        result[rows] = runner.run(call.arrange([each[rows] for each in data.operands]))
    return result


def _reference(call: Call, data: Layout) -> Array:
    return find_reference(call, data.operands)


def _in_float16(call: Call, data: Layout) -> Array:
    own = common_format(call.formats)
    if not isinstance(own, FloatFormat) or own.bits <= FLOAT16.bits:
        raise Unsupported(f"float16 is no narrower than {own}.")
    return _on("numpy", call, data, Method(compute=FLOAT16))


def _flushing(call: Call, data: Layout) -> Array:
    if not any(isinstance(each, FloatFormat) for each in (*call.formats, call.out_format)):
        raise Unsupported("Integers have no subnormals.")
    return _on("exact+ftz", call, data, Method())


def _look_alike(call: Call, data: Layout) -> Array:
    if call.op.name in _LOOK_ALIKES:
        call = make_call(find_op(_LOOK_ALIKES[call.op.name]), call.formats, call.out_format)
    return _reference(call, data)


@dataclass(frozen=True)
class Planted:
    """Runs a case as a contender does."""

    name: str
    execute: Callable[[Call, Layout], Array] = _reference
    spoil: Callable[[Array], Array] = np.asarray

    @property
    def labels(self) -> Mapping[str, str]:
        return {"backend": self.name}

    def run(self, case: Case, inputs: Mapping[str, Array]) -> Results:
        outputs = run_graph(case, inputs, self.execute)
        return Results({name: self.spoil(x) for name, x in outputs.items()}, self.labels, False)


def planted_faults(case: Case) -> list[Planted]:
    faults = [
        Planted("zeros", spoil=lambda x: np.zeros(x.shape, x.dtype)),  # untouched pages are free
        Planted("flipped sign", spoil=np.negative),
        Planted("float16 arithmetic", _in_float16),
        Planted("flushed subnormals", _flushing),
    ]
    try:
        ops = dict.fromkeys(find_op(step.op).name for step in case.steps)
    except BadInput:  # the case is unsupported
        return []
    swaps = [f"{_LOOK_ALIKES[op]} for {op}" for op in ops if op in _LOOK_ALIKES]
    return [*faults, Planted(" and ".join(swaps), _look_alike)] if swaps else faults
