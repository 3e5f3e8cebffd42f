"""The record that declares an op, and a call of it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from workbench.formats import Array, FloatFormat, Format
from workbench.formulas import Expression
from workbench.ops.attributes import Attribute
from workbench.ops.enclosures import Enclosure
from workbench.ops.estimates import Estimate
from workbench.ops.exact import ExactValue
from workbench.ops.kinds import ELEMENTWISE, Kind, Layout
from workbench.ops.smoothness import Smoothness
from workbench.ops.special import Special

Probes = Callable[[FloatFormat], Mapping[str, Sequence[float]]]
Formats = tuple[Format, ...]


@dataclass(frozen=True)
class Mixed:
    """For an op that mixes formats, so that its meaning and its kernel depend on them."""

    # From the formats asked for, and the attributes: those of the inputs and the output, checked.
    formats: Callable[[Formats, Format | None, Mapping[str, Any]], tuple[Formats, Format]]
    # `rounded(call, *inputs)`, for an integer output: the reference, and exact minus reference.
    rounded: Callable[..., tuple[Array, Array | float]]
    compute: Callable[["Call"], Format]
    formula: Callable[..., Expression]  # formula(xp, call, compute, *inputs)


@dataclass(frozen=True, eq=False)
class Op:
    """A mathematical function. Its functions take the inputs, then the attributes in order."""

    name: str

    # The definition: `special` lists the inputs whose value a standard fixes, on float64 arrays,
    # and `exact(mp, ...)` gives all others, one at a time.
    special: Special
    exact: Callable[..., ExactValue]

    # Short cuts to the same values, on float64 arrays. `screen` is within MARGIN of the exact
    # value, or NaN; outside `special`, its zeros are underflows. `refine` takes over what the
    # screen leaves in doubt, or everything where there is no screen.
    screen: Callable[..., Array] | None = None
    refine: Callable[..., Estimate] | None = None

    smoothness: Smoothness | None = None  # lets an exhaustive sweep interpolate

    # The exact value modulo 2^64, on int64 or uint64 arrays. None: no meaning for integers.
    integer: Callable[..., Array] | None = None

    # The default kernel, `formula(xp, ...)`, for backends without a built-in. None: a primitive.
    formula: Callable[..., Expression] | None = None

    # An op that accumulates has these in place of special, screen and refine. `enclose` bounds
    # every output, and gives the special values. Each of `sharpen` takes, before the terms, the
    # outputs that are still in doubt, and may decline with None. `exact` takes one row of terms.
    enclose: Callable[..., Enclosure] | None = None
    sharpen: tuple[Callable[..., Enclosure | None], ...] = ()

    mixed: Mixed | None = None

    arity: int = 1
    is_variadic: bool = False
    kind: Kind = ELEMENTWISE
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    converts: bool = False  # between formats. Unless it is Mixed, it needs an out_dtype
    probes: Probes = lambda _: {}  # inputs worth a closer look, by what happens there

    @property
    def all_attributes(self) -> Mapping[str, Attribute]:
        """Its own, then those that shape the output."""
        return {**self.attributes, **self.kind.attributes}

    def __repr__(self) -> str:
        return f"Op({self.name!r})"


@dataclass(frozen=True)
class Call:
    op: Op
    attrs: Mapping[str, Any]  # all of them, checked, under their own names
    formats: tuple[Format, ...]  # one per input
    out_format: Format

    @property
    def parameters(self) -> tuple[Any, ...]:
        """The attributes that the op's functions take after the inputs."""
        return tuple(self.attrs[name] for name in self.op.attributes)

    @property
    def settings(self) -> dict[str, Any]:
        """The same by name, which is how ops that accumulate take them."""
        return {name: self.attrs[name] for name in self.op.attributes}

    @property
    def labels(self) -> dict[str, str]:
        names = [each.name for each in self.formats]
        return {
            "op": self.op.name,
            "attrs": json.dumps(self.attrs),
            "dtype": names[0] if len(set(names)) == 1 else ",".join(names),
            "out_dtype": self.out_format.name,
        }

    def arrange(self, inputs: Sequence[Array]) -> Layout:
        return self.op.kind.arrange(inputs, self.attrs)


def ruled_out(*_: object) -> NoReturn:
    """The float or the integer definition of a Mixed op that never has such an output."""
    raise AssertionError("Mixed.formats should have refused this output format.")


def both_signs(*values: float) -> list[float]:
    return [sign * value for value in values for sign in (1, -1)]
