"""Judging results against an output's tolerance, a chunk of elements at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.checking.envelopes import Envelope
from workbench.fixtures import Tolerance
from workbench.fixtures.rules import difference, spacing
from workbench.formats import Array
from workbench.measurement import score_rows
from workbench.metrics import STATUSES, Errors, Status, Truth
from workbench.ops import ELEMENTWISE, Call

# An error above both of these is a fault, which no tolerance should be widened to pass.
FAULT_SHARE, FAULT_ULPS = 0.01, 16


@dataclass(frozen=True)
class Chunk:
    """Some elements of an output, with all that does not depend on the result. All are widened."""

    call: Call
    tolerance: Tolerance
    is_exact: bool
    start: int
    inputs: Sequence[Array]
    truth: Truth
    expected: Array

    @cached_property
    def sizes(self) -> Array:
        sizes = np.abs(self.expected.astype(np.float64))
        return np.where(np.isfinite(sizes), sizes, 0.0)

    @cached_property
    def ulps(self) -> Array:
        return spacing(self.sizes, self.call.out_format)

    @cached_property
    def units(self) -> Array:
        """One ULP, as the rule measures distance."""
        return np.ones_like(self.sizes) if self.tolerance.rule.counts_steps else self.ulps

    @cached_property
    def allowed(self) -> Array:
        return self.tolerance.allowed(self.sizes)

    def distances(self, result: Array) -> Array:
        return self.tolerance.rule.distance(result, self.expected, self.call.out_format)

    def errors(self, result: Array) -> Errors:
        errors = Errors.empty(len(result))
        score_rows(errors, self.call, self.inputs, self.truth, result)
        return errors

    def are_faults(self, result: Array, distances: Array, statuses: Array) -> Array:
        if self.is_exact:
            return distances > 0
        gaps = difference(result, self.expected, self.call.out_format)
        is_large = (gaps > FAULT_SHARE * self.sizes) & (distances > FAULT_ULPS * self.units)
        is_special = (statuses > Status.zero_sign) & (statuses < Status.inexact)
        return (is_large | is_special | np.isinf(distances)) & (distances > 0)


class Element(NamedTuple):
    """The greater of two uses more of its tolerance or, failing that, has less to use."""

    used: float  # distance / allowed
    needed_ulp: float
    tightness: float  # minus the ULPs allowed
    element: int
    inputs: tuple[Any, ...]
    expected: Any
    reference: Any
    result: Any
    ulp_error: float
    status: str


@dataclass
class Tally:
    failures: int = 0
    wrong: int = 0  # elements that are not the reference, whatever the tolerance says
    max_distance_ulp: float = 0.0  # from the expected value; the other maxima are from the exact
    max_ulp: float = 0.0
    max_abs: float = 0.0
    max_rel: float = 0.0
    worst: Element | None = None
    worst_fault: Element | None = None
    errors: Envelope = field(default_factory=Envelope)  # all but the faults
    faults: Envelope = field(default_factory=Envelope)

    def add(self, chunk: Chunk, result: Array) -> None:
        errors, distances = chunk.errors(result), chunk.distances(result)
        self.failures += (distances > chunk.allowed).sum().item()
        self.wrong += (errors.status > Status.zero_sign).sum().item()
        self.max_ulp = max(self.max_ulp, np.abs(errors.ulp_error).max())
        self.max_abs = max(self.max_abs, errors.abs_error.max())
        self.max_rel = max(self.max_rel, errors.rel_error.max())
        self.worst = _worse(self.worst, chunk, result, errors, distances)
        with np.errstate(over="ignore"):
            self.max_distance_ulp = max(self.max_distance_ulp, (distances / chunk.units).max())
            are_faults = chunk.are_faults(result, distances, errors.status)
        if are_faults.any():
            faults, distances = (
                np.where(are_faults, distances, 0),
                np.where(are_faults, 0, distances),
            )
            self.faults = self.faults.including(chunk.sizes, faults)
            self.worst_fault = _worse(self.worst_fault, chunk, result, errors, faults)
        self.errors = self.errors.including(chunk.sizes, distances)


def _worse(
    so_far: Element | None, chunk: Chunk, result: Array, errors: Errors, distances: Array
) -> Element:
    with np.errstate(all="ignore"):
        used = np.where(distances > 0, np.nan_to_num(distances / chunk.allowed, posinf=np.inf), 0)
        keys = used, distances / chunk.units, -chunk.allowed / chunk.units
    rows = np.arange(len(used))
    for key in keys:
        rows = rows[key[rows] == key[rows].max()]
    row = rows[0]
    shown = chunk.inputs if chunk.call.op.kind is ELEMENTWISE else ()
    element = Element(
        keys[0][row].item(),
        keys[1][row].item(),
        keys[2][row].item(),
        chunk.start + int(row),
        tuple(each[row].item() for each in shown),
        chunk.expected[row].item(),
        chunk.truth.reference[row].item(),
        result[row].item(),
        errors.ulp_error[row].item(),
        STATUSES[errors.status[row]],
    )
    return so_far if so_far and so_far[:3] >= element[:3] else element
