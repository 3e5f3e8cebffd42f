"""How an op is to be computed. It is read once, resolved once, and carried whole."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import (
    FLOAT32,
    FLOATS,
    FloatFormat,
    Format,
    FormatLike,
    IntegerFormat,
    common_format,
    find_format,
)
from workbench.ops.call import Call

ORDERS = ("pairwise", "serial", "blocked", "compensated")
# Some drivers silently end a loop after 65,535 turns.
MOST_TURNS = 2**15
_BLOCK = 64
# TF32 has float32's range and float16's precision. Hardware may round to it, or drop the bits.
TF32 = ("tf32", "tf32_truncated")


class Order(NamedTuple):
    name: str = ORDERS[0]
    block: int = _BLOCK

    @classmethod
    def read(cls, text: str) -> Self:
        text = str(text).strip().lower()
        if sized := re.fullmatch(r"blocked:(\d{1,9})", text):
            if not 2 <= int(sized[1]) <= MOST_TURNS:
                raise BadInput(f"A block has from 2 to {MOST_TURNS} terms, not {sized[1]}.")
            return cls("blocked", int(sized[1]))
        if text not in ORDERS:
            raise unknown_name("order", text, ORDERS)
        return cls(text)

    def __str__(self) -> str:
        return self.name if self.block == _BLOCK else f"{self.name}:{self.block}"


@dataclass(frozen=True)
class Method:
    """As asked, None leaves the choice to the backend. As run, None is unknown or has no use."""

    kernel: Any = None  # a Formula, WGSL, or a kernel's name
    compute: Format | None = None
    accumulate: Format | None = None
    order: Order | None = None
    input_precision: str | None = None
    flushes: bool = False

    @classmethod
    def read(
        cls,
        compute: FormatLike | None = None,
        accumulate: FormatLike | None = None,
        order: str | None = None,
        input_precision: FormatLike | None = None,
    ) -> Self:
        return cls(
            compute=None if compute is None else find_format(compute),
            accumulate=None if accumulate is None else find_format(accumulate),
            order=None if order is None else Order.read(order),
            input_precision=None if input_precision is None else _read_precision(input_precision),
        )

    def checked(self, call: Call) -> Self:
        """Refuse what this call cannot use."""
        if (self.accumulate or self.order) and not call.accumulates:
            raise BadInput(
                f"accumulate= and order= are for reductions, and {call.op.name} is not one."
            )
        if self.input_precision and not _are_floats(call):
            raise BadInput("input_precision= is for float inputs.")
        if self.input_precision in TF32 and not _are_floats(call, most_bits=32):
            raise BadInput(
                f'{self.input_precision} is a way to read float32; pass dtype="float32".'
            )
        return self

    def suited_to(self, call: Call) -> Self:
        """Drop what this call cannot use, as a file that mixes cases needs."""
        kind = type(common_format(call.formats))
        can_cut = _are_floats(call, most_bits=32 if self.input_precision in TF32 else 64)
        return replace(
            self,
            compute=self.compute if type(self.compute) is kind else None,
            accumulate=self.accumulate
            if call.accumulates and type(self.accumulate) is kind
            else None,
            order=self.order if call.accumulates else None,
            input_precision=self.input_precision if can_cut else None,
        )

    def resolved(self, call: Call, has_format: Callable[[Format], bool], place: str) -> Self:
        """With every choice made, for a backend that has these formats."""
        natural = natural_format(call)
        if call.op.compute and isinstance(self.compute, FloatFormat):
            natural = self.compute  # it mixes formats, so floats will do for integers
        elif call.op.compute and not (
            self.compute or natural in call.formats or has_format(natural)
        ):
            raise Unsupported(
                f'This {call.op.name} needs {natural}, which {place} lacks; pass compute="float32".'
            )
        compute = working_format("compute", self.compute, natural, has_format, place)
        for each in (*call.formats, call.out_format):
            if each.bits == 64:  # nothing wider could stand in
                working_format("dtype", None, each, has_format, place)
        if not call.accumulates:
            return replace(self, compute=compute)
        accumulate = working_format("accumulate", self.accumulate, compute, has_format, place)
        return replace(self, compute=compute, accumulate=accumulate, order=self.order or Order())

    def labels(self, call: Call, otherwise: str = "unknown") -> dict[str, str]:
        chosen = {"compute": self.compute}
        if call.accumulates:
            chosen |= {"accumulate": self.accumulate, "order": self.order}  # type: ignore[dict-item]
        labels = {name: str(value or otherwise) for name, value in chosen.items()}
        return labels | ({"input_precision": self.input_precision} if self.input_precision else {})


def natural_format(call: Call) -> Format:
    """What a kernel computes in, if nobody asks for another format and its backend has this one."""
    if call.op.compute:
        return call.op.compute(call)
    inputs = common_format(call.formats)
    # A widening op must not wrap early.
    return common_format([inputs, call.out_format]) if isinstance(inputs, IntegerFormat) else inputs


def working_format(
    option: str,
    asked: Format | None,
    natural: Format,
    has_format: Callable[[Format], bool],
    place: str,
) -> Format:
    """A backend never narrows unasked, and widens only to float32."""
    if asked is not None and type(asked) is not type(natural):
        kind = "an integer" if isinstance(natural, IntegerFormat) else "a float"
        raise BadInput(f"{option}= must be {kind} format for {natural} inputs, not {asked}.")
    if has_format(wanted := asked or natural):
        return wanted
    if asked is None and isinstance(wanted, FloatFormat) and FLOAT32.holds(wanted):
        return FLOAT32
    narrower = "float32" if isinstance(wanted, FloatFormat) else "int32"
    fix = f'leave {option}= out, or pass "{narrower}"' if asked else f'pass dtype="{narrower}"'
    raise Unsupported(f"There is no {wanted} on {place}; {fix}.")


def _are_floats(call: Call, most_bits: int = 64) -> bool:
    return all(isinstance(each, FloatFormat) and each.bits <= most_bits for each in call.formats)


def _read_precision(name: FormatLike) -> str:
    spellings = {each: each for each in TF32}
    spellings |= {x: each.name for each in FLOATS for x in (each.name, *each.aliases)}
    spelling = name.lower() if isinstance(name, str) else find_format(name).name
    if spelling not in spellings:
        raise unknown_name("input precision", name, spellings)
    return spellings[spelling]
