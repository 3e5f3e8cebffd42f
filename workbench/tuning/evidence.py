"""What devices were seen to need, here or in a check that was saved on another machine."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from workbench.backends import as_list
from workbench.checking.contenders import is_gpu
from workbench.checking.envelopes import Envelope
from workbench.checking.graphs import plan
from workbench.checking.trials import output_chunks
from workbench.exceptions import BadInput
from workbench.fixtures import Case, Output, Tolerance
from workbench.storage import load

_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class Witness(NamedTuple):
    """One row of a check. It can be judged by any tolerance, not only the one it was run with."""

    case: str
    output: str
    digest: str
    backend: str
    device: str
    software: bool
    widened: bool
    max_distance_ulp: float
    errors: Envelope
    faults: Envelope
    fault: str

    @classmethod
    def of(cls, row: Mapping[Any, Any]) -> "Witness":
        fields: dict[str, Any] = {name: row[name] for name in cls._fields}
        for name in "errors", "faults":
            fields[name] = Envelope.from_json(row[name])
        return cls(**fields)

    @property
    def is_hardware_gpu(self) -> bool:
        return is_gpu(self.backend) and not self.software

    def passes_a_fault(self, tolerance: Tolerance) -> bool:
        return len(self.faults) > 0 and self.faults.fits(tolerance)


def judged_again(saved: Witness, case: Case, output: Output) -> Witness:
    """A saved row was split into errors and faults by the tolerance and the rule of its day.

    It is split anew. Each distance is matched to its elements by their expected size.
    """
    # No distance shows a flush, so those faults stand. The text has the worst one's status.
    standing = Envelope() if ", inexact (" in saved.fault else saved.faults
    parts = [part for part in (saved.errors, saved.faults) if part is not standing]
    sizes, distances = np.hstack([(part.sizes, part.distances) for part in parts])
    if not len(sizes) or (planned := plan(case)).is_exact:
        return saved
    order = np.argsort(sizes)
    sizes, distances, is_fault = sizes[order], distances[order], np.ones(len(sizes), bool)
    for chunk in output_chunks(case, output, planned):
        # An error and a fault can have the same size, so both the first and the last are tried.
        firsts, ends = (np.searchsorted(sizes, chunk.sizes, x) for x in _SIDES)
        for points in firsts % len(sizes), ends - 1:
            is_match = (sizes[points] == chunk.sizes) & is_fault[points]
            gaps = distances[points] * (chunk.ulps / chunk.units)
            least = np.where(is_match, np.abs(gaps - chunk.expected_errors), 0)
            is_rounding = is_match & (least <= chunk.limits(least, is_gpu(saved.backend)))
            is_fault[points[is_rounding]] = False
    errors = Envelope().including(sizes[~is_fault], distances[~is_fault])
    faults = standing.including(sizes[is_fault], distances[is_fault])
    fault = saved.fault
    if is_fault.any() and standing.fits(output.tolerance):
        worst = np.flatnonzero(is_fault)[distances[is_fault].argmax()]
        unit = " ULP" * output.tolerance.rule.counts_steps
        fault = (
            f"a result of size {sizes[worst]:.9g} is {distances[worst]:.4g}{unit} off "
            "(an inaccurate kernel)"
        )
    return saved._replace(errors=errors, faults=faults, fault=fault)


class Records:
    """Saved checks. A row counts only for a case with the same op, inputs and expected values."""

    def __init__(self, sources: Any) -> None:
        self._by_case: dict[tuple[str, str], list[tuple[str, Witness]]] = defaultdict(list)
        self.unused: set[str] = set()
        for position, source in enumerate(as_list(sources)):
            is_file = isinstance(source, str | os.PathLike)
            name = str(source) if is_file else f"table {position + 1}"
            self.unused.add(name)
            for each in _witnesses(load(source) if is_file else source, name):
                self._by_case[each.case, each.output].append((name, each))

    def about(self, case: str, output: str, digest: str) -> tuple[list[Witness], bool]:
        """The rows that count, and whether the case has been recorded only with other values."""
        named = self._by_case.get((case, output), [])
        matching = [(name, each) for name, each in named if each.digest == digest]
        self.unused -= {name for name, _ in matching}
        return [each for _, each in matching], bool(named) and not matching


def _witnesses(table: Any, name: str) -> Iterable[Witness]:
    if not isinstance(table, pd.DataFrame) or not set(Witness._fields) <= set(table.columns):
        raise BadInput(f"The evidence {name} is not what `workbench check --out` saves.")
    try:
        return [Witness.of(row) for row in table.to_dict("records") if row["errors"]]
    except (ValueError, TypeError) as error:
        raise BadInput(f"The evidence {name} is damaged: {error}.") from None
