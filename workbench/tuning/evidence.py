"""What devices were seen to need, here or in a check that was saved on another machine."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from workbench.backends import as_list
from workbench.checking.contenders import is_gpu
from workbench.checking.envelopes import Envelope
from workbench.exceptions import BadInput
from workbench.storage import load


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
