"""The usual faults, each planted in the call so that its values can be set beside a result."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress

from workbench.budgets.suspects import limits, mathematics, precision, terms
from workbench.budgets.suspects.scene import Scene, Suspect
from workbench.exceptions import BadInput

__all__ = ["ALL_KINDS", "EXACT_KINDS", "Kind", "Scene", "Suspect", "suspects_of"]

Kind = Callable[[Scene], Iterator[Suspect]]
# Those that owe nothing to narrow steps, nor to a fitted number.
EXACT_KINDS: tuple[Kind, ...] = (
    precision.roundings,
    mathematics.look_alikes,
    mathematics.counts,
    mathematics.usual_numbers,
    terms.lost_and_doubled,
)
# Of two suspects that fit alike, the first is the likelier.
ALL_KINDS: tuple[Kind, ...] = (
    limits.overflows,
    limits.flushes,
    precision.narrow_inputs,
    precision.narrow_totals,
    precision.narrow_steps,
    precision.truncated_totals,
    *EXACT_KINDS,
    mathematics.fitted_numbers,
)


def suspects_of(
    scene: Scene, kinds: Iterable[Kind], cleared: Container[str] = ()
) -> Iterator[Suspect]:
    """Those that this call could have, unless their stories are `cleared`.

    Some have no values: a narrowed label may be out of range, and a shift takes no floats.
    """
    for kind in kinds:
        with suppress(BadInput):
            for suspect in kind(scene):
                with suppress(BadInput):
                    if suspect.story not in cleared and suspect.values.size:
                        yield suspect
