"""Judging results against an output's tolerance, a chunk of elements at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.checking.envelopes import Envelope
from workbench.checking.rounding import Rounding, abs_errors
from workbench.fixtures import Tolerance
from workbench.fixtures.rules import spacing
from workbench.formats import Array
from workbench.measurement import score_rows
from workbench.metrics import STATUSES, Errors, Status, Truth
from workbench.ops import ELEMENTWISE, Call


class Judged(NamedTuple):
    """A result's elements against the fixture, in the unit of its rule."""

    distances: Array
    allowed: Array
    are_faults: Array
    are_inaccurate: Array  # the faults that are the kernel's, and not the expected value's


@dataclass(frozen=True)
class Chunk:
    """Some elements of an output, with all that does not depend on the result. All are widened."""

    call: Call
    tolerance: Tolerance
    is_exact: bool
    rounding: Rounding
    start: int
    inputs: Sequence[Array]
    truth: Truth
    expected: Array
    is_thorough: bool = False  # whether errors that pass are told from faults too

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + len(self.expected))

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

    @cached_property
    def expected_errors(self) -> Array:
        """How far the expected values are from the exact ones."""
        return abs_errors(self.expected, self.truth, self.call)

    def limits(self, errors: Array, on_gpu: Array | bool) -> Array:
        return self.rounding.limits(self.rows, self.inputs, self.truth, errors, on_gpu)

    def judge(self, result: Array, errors: Errors, on_gpu: Array | bool | None) -> Judged:
        """Telling rounding from a fault can mean running kernels, so it is done only as needed.

        With `on_gpu` None it is not done at all, and only special values count as faults.
        """
        distances, allowed = self.distances(result), self.allowed
        if self.is_exact:
            return Judged(distances, allowed, distances > 0, errors.status > Status.zero_sign)
        is_special = (errors.status > Status.zero_sign) & (errors.status < Status.inexact)
        are_inaccurate = is_special & (distances > 0)
        are_faults = are_inaccurate | np.isinf(distances)
        are_open = distances > (0 if self.is_thorough else allowed)
        if on_gpu is None or (self.tolerance.is_stated and not are_open.any()):
            return Judged(distances, allowed, are_faults, are_inaccurate)
        own = np.where(are_open, errors.abs_error, 0)
        either = own
        if self.expected is not self.truth.reference:
            either = np.maximum(own, np.where(are_open, self.expected_errors, 0))
        limits = self.limits(np.where(are_faults, 0, either), on_gpu)
        are_faults |= either > limits
        if not self.tolerance.is_stated:  # limits are from the exact value, and distances are not
            for_faults = np.where(limits < distances, limits, 0)
            allowed = np.where(are_faults, for_faults, np.maximum(limits, distances))
        return Judged(distances, allowed, are_faults, are_inaccurate | (own > limits))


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
    is_fault: bool
    is_inaccurate: bool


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

    def fits(self, tolerance: Tolerance) -> bool:
        return self.errors.fits(tolerance) and self.faults.fits(tolerance)

    def add(self, chunk: Chunk, result: Array, on_gpu: Array | bool | None = False) -> None:
        errors = chunk.errors(result)
        judged = chunk.judge(result, errors, on_gpu)
        distances, are_faults = judged.distances, judged.are_faults
        self.failures += (distances > judged.allowed).sum().item()
        self.wrong += (errors.status > Status.zero_sign).sum().item()
        self.max_ulp = max(self.max_ulp, np.abs(errors.ulp_error).max())
        self.max_abs = max(self.max_abs, errors.abs_error.max())
        self.max_rel = max(self.max_rel, errors.rel_error.max())
        self.worst = _worse(self.worst, chunk, result, errors, judged)
        with np.errstate(over="ignore"):
            self.max_distance_ulp = max(self.max_distance_ulp, (distances / chunk.units).max())
        if are_faults.any():
            faults = judged._replace(distances=np.where(are_faults, distances, 0))
            self.faults = self.faults.including(chunk.sizes, faults.distances)
            self.worst_fault = _worse(self.worst_fault, chunk, result, errors, faults)
            distances = np.where(are_faults, 0, distances)
        self.errors = self.errors.including(chunk.sizes, distances)


def _worse(
    so_far: Element | None, chunk: Chunk, result: Array, errors: Errors, judged: Judged
) -> Element:
    distances, allowed = judged.distances, judged.allowed
    with np.errstate(all="ignore"):
        used = np.where(distances > 0, np.nan_to_num(distances / allowed, posinf=np.inf), 0)
        keys = used, distances / chunk.units, -allowed / chunk.units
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
        judged.are_faults[row].item(),
        judged.are_inaccurate[row].item(),
    )
    return so_far if so_far and so_far[:3] >= element[:3] else element
