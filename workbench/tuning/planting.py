"""Faulty kernels, planted to see whether a tolerance would catch them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.backends import Method, prepare_runners
from workbench.checking.contenders import Results
from workbench.checking.graphs import run_graph
from workbench.exceptions import BadInput, Unsupported
from workbench.fixtures import Case
from workbench.formats import FLOAT16, FLOAT64, Array, FloatFormat, IntegerFormat, common_format
from workbench.formulas import Expression, Namespace, formula
from workbench.ops import ELEMENTWISE, Accumulating, Call, Layout, chunks, find_op, make_call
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
_PEAKED = ("reduce_max", "softmax", "log_softmax", "reduce_log_sum_exp")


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


def _dropping_a_term(call: Call, data: Layout) -> Array:
    """The last term of each row is replaced by one that changes no total."""
    kind, source, (x, *others) = call.op.kind, call.formats[0], data.operands
    if not isinstance(kind, Accumulating):
        return _reference(call, data)
    is_last = np.zeros(kind.terms(data.operands, call.attrs)[0].shape, bool)
    is_last[..., -1:] = True
    if kind.is_per_term:
        is_last = kind.flatten(is_last, data.operands, call.attrs).reshape(x.shape)
    lowest = source.lowest if isinstance(source, IntegerFormat) else -source.largest
    neutrals = {"reduce_product": 1, "reduce_min": source.largest} | dict.fromkeys(_PEAKED, lowest)
    dropped = x.copy()
    dropped[is_last] = neutrals.get(call.op.name, 0)
    result = find_reference(call, [dropped, *others])
    if not kind.is_per_term or call.op.name == "cumulative_sum":
        return result
    return np.where(is_last.ravel(), _reference(call, data), result)  # only the totals miss it


def _mean_by_one_less(xp: Namespace, x: Expression) -> Expression:
    return xp.sum(x) / (xp.count - 1)


def _normalized_by_one_less(
    xp: Namespace, x: Expression, *affine: Expression, epsilon: float
) -> Expression:
    deviation = x - xp.mean(x)
    normal = deviation / xp.sqrt(_mean_by_one_less(xp, deviation * deviation) + epsilon)
    scaled = normal * affine[0] if affine else normal
    return scaled + affine[1] if affine[1:] else scaled


def _standardized_by_one_less(xp: Namespace, x: Expression) -> Expression:
    deviation = x - xp.mean(x)
    return deviation * (xp.count - 1) / xp.sqrt(xp.sum(deviation * deviation))


_BY_ONE_LESS = {
    "reduce_mean": formula(_mean_by_one_less),
    "layer_normalization": formula(_normalized_by_one_less),
    "instance_normalization": formula(_normalized_by_one_less),
    "standardize": formula(_standardized_by_one_less),
}


def _dividing_by_one_less(call: Call, data: Layout) -> Array:
    if call.op.name not in _BY_ONE_LESS:
        return _reference(call, data)
    # In float64, so that the fault is its only error.
    (runner,) = prepare_runners(call, "numpy", _BY_ONE_LESS[call.op.name], Method(compute=FLOAT64))
    return runner.run(data)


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


def planted_faults(op_names: Iterable[str]) -> list[Planted]:
    try:
        ops = {op.name: op for op in map(find_op, op_names)}
    except BadInput:  # the case is unsupported
        return []
    faults = [
        Planted("zeros", spoil=lambda x: np.zeros(x.shape, x.dtype)),  # untouched pages are free
        Planted("flipped sign", spoil=np.negative),
        Planted("float16 arithmetic", _in_float16),
        Planted("flushed subnormals", _flushing),
    ]
    if any(isinstance(op.kind, Accumulating) for op in ops.values()):
        faults.append(Planted("a dropped term", _dropping_a_term))
    if ops.keys() & _BY_ONE_LESS:
        faults.append(Planted("n-1 for n", _dividing_by_one_less))
    swaps = [f"{_LOOK_ALIKES[op]} for {op}" for op in ops if op in _LOOK_ALIKES]
    return [*faults, Planted(" and ".join(swaps), _look_alike)] if swaps else faults
