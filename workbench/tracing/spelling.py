"""What a trace calls each step."""

from collections.abc import Sequence
from typing import Any

from workbench.formulas import Step
from workbench.ops import INPUT_NAMES

_OPERATORS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    "logical_not": "~{}",
}
_REDUCTIONS = {"add": "sum", "mul": "prod"}


def leaf_symbol(step: Step) -> str:
    match step.name:
        case "input":
            position = step.attrs["position"]
            return INPUT_NAMES[position] if position < len(INPUT_NAMES) else f"x{position + 1}"
        case "count":
            return f"count({step.attrs['value']})"
        case "data":
            return f"array{list(step.shape)}"
    return f"{float(step.attrs['value']):.9g}"


def view_symbol(step: Step, symbol: str) -> str:
    """A view that keeps every element in its order goes by its operand's name."""
    match step.name:
        case "transpose":
            swapped = (*range(step.ndim - 2), step.ndim - 1, step.ndim - 2)
            return _transposed(symbol) if step.attrs["axes"] == swapped else f"transpose({symbol})"
        case "slice":
            key = step.attrs["key"]
            is_flipped = any(isinstance(x, slice) and (x.step or 1) < 0 for x in key)
            if is_flipped or step.size != step.operands[0].size:
                return f"{symbol}[{', '.join(map(_subscript, key))}]"
        case "gather" | "window":
            return f"{step.name}({symbol})"
    return symbol


def expression(step: Step, symbols: Sequence[str]) -> str:
    name = step.name
    if name in _OPERATORS:
        return _OPERATORS[name].format(*symbols)
    if name == "contract":
        return f"{symbols[0]} @ {_transposed(symbols[1])}"
    if name in ("reduce", "scan"):
        combine = step.attrs["combine"]
        name = "cumulative_" * (name == "scan") + _REDUCTIONS.get(combine, combine)
    return f"{step.format if name in ('cast', 'convert') else name}({', '.join(symbols)})"


def _transposed(symbol: str) -> str:
    return symbol.removesuffix(".mT") if symbol.endswith(".mT") else f"{symbol}.mT"


def _subscript(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is ... else str(part)
    ends = ("" if each is None else str(each) for each in (part.start, part.stop))
    return ":".join(ends) + ("" if part.step is None else f":{part.step}")
