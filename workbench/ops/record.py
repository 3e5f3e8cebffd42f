"""The record that declares an op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.formats import Array, FloatFormat
from workbench.formulas import Expression
from workbench.ops.attributes import Attribute
from workbench.ops.estimates import Estimate
from workbench.ops.exact import ExactValue
from workbench.ops.kinds import ELEMENTWISE, Kind
from workbench.ops.smoothness import Smoothness
from workbench.ops.special import Special

Probes = Callable[[FloatFormat], Mapping[str, Sequence[float]]]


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

    arity: int = 1
    kind: Kind = ELEMENTWISE
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()
    converts: bool = False  # needs an out_dtype, and is given integer inputs unconverted
    probes: Probes = lambda _: {}  # inputs worth a closer look, by what happens there

    @property
    def all_attributes(self) -> Mapping[str, Attribute]:
        """Its own, then those that shape the output."""
        return {**self.attributes, **self.kind.attributes}

    def __repr__(self) -> str:
        return f"Op({self.name!r})"


def both_signs(*values: float) -> list[float]:
    return [sign * value for value in values for sign in (1, -1)]
