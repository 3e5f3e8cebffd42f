"""Which of the usual faults reproduces a result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from workbench.budgets.assumptions import as_float, ulps
from workbench.budgets.basis import Basis
from workbench.budgets.budget import Budget, Comparison, Target
from workbench.budgets.places import find_place
from workbench.budgets.samples import faulty_sample
from workbench.budgets.suspects import ALL_KINDS, EXACT_KINDS, Scene, Suspect, suspects_of
from workbench.budgets.suspects.mathematics import look_alikes, plain_scales
from workbench.budgets.suspects.precision import narrow_inputs, narrow_totals, narrower_formats
from workbench.formats import Array
from workbench.formulas import Step

_LEAST_BITS = 6  # of evidence beyond what was fitted, since there are some sixty suspects
_LEAST_SHARE = 0.25  # of the most evidence in a part, for a suspect to be tried on the whole
_MOST_BITS = 40  # that one output can give
_MOST_TRIED = 12  # of the closest suspects, each of which takes a budget of its own
_CERTAIN_BITS = 26  # one false alarm in a million, over some sixty suspects
_FEWEST_TO_REVEAL = 128  # outputs; fewer seldom give so many bits, and should pass quickly
_FEWEST_OUTPUTS = 8  # whose errors have a size that can be judged
# What a cause brings with it, so that these are no rivals to it.
_IMPLIED = {
    "overflow": ("narrow_inputs", "narrow_total", "narrow_steps", "lost_term", "wrong_epsilon"),
    "flush": ("narrow_inputs", "narrow_total", "narrow_steps", "lost_term"),
    "narrow_inputs": ("narrow_steps",),
}


class Finding(NamedTuple):
    cause: str | None
    sentence: str


def find_cause(basis: Basis, found: Comparison, others: Iterable[Suspect] = ()) -> Finding:
    """`others` are suspects that only the caller can plant."""
    with np.errstate(all="ignore"):
        scene = Scene(basis, found, basis.assumed)
        if fitting := _fitting(scene, chain(others, _likely_suspects(scene))):
            return _chosen(fitting)
        if place := find_place(found, basis.data.shape):
            return Finding(*place)
        return _by_size(scene)


def _likely_suspects(scene: Scene) -> Iterator[Suspect]:
    """In a large call, one that explains nothing of a faulty part is not run on the whole."""
    if not (sample := faulty_sample(scene.basis, scene.found)):
        yield from suspects_of(scene, ALL_KINDS)
        return
    part = Scene(sample.basis, sample.of(scene.found), scene.assumed)
    evidence = _Evidence(part.found)
    weighed = {
        kind: [(x.story, evidence.weigh(x) + x.freedom) for x in suspects_of(part, [kind])]
        for kind in ALL_KINDS
        if kind is not look_alikes  # another axis or mask may draw on more than the part
    }
    best = max((bits for own in weighed.values() for _, bits in own), default=0)
    least = max(_LEAST_SHARE * best, _LEAST_BITS)
    for kind in ALL_KINDS:
        kept = {story for story, bits in weighed.get(kind, ()) if bits >= least}
        if kept or kind not in weighed:
            yield from suspects_of(scene, [kind], {x for x, _ in weighed.get(kind, ())} - kept)


def find_hidden_cause(basis: Basis, fused: Comparison, usual: Budget) -> Finding | None:
    """A fault no larger than the rounding of narrow steps, but that matches too well to be that.

    It must reproduce the result with no narrow step at all, in so many outputs that no chance
    could. Outputs that share a rounding, as a row does its total's, count for far less.
    """
    if len(fused.result) < _FEWEST_TO_REVEAL or _surprise(fused, usual.groups) < _CERTAIN_BITS:
        return None
    with np.errstate(all="ignore"):
        scene = Scene(basis, fused, basis.assumed.fused)
        suspects = chain(
            suspects_of(scene, EXACT_KINDS),
            plain_scales(scene),
            _narrower_than_steps(scene, usual.groups),
        )
        fitting = _fitting(scene, suspects)
    return _chosen(fitting) if fitting else None


def _surprise(found: Comparison, groups: float) -> float:
    """In bits, how unlikely one rounding for each group is to tip just the outputs that are off.

    A group may be a run of outputs or every so many, so the lesser count is taken.
    """
    rows = np.flatnonzero(found.is_over)
    rows = rows[np.unique(found.target.exact[rows], return_index=True)[1]]
    count = int(min(groups, total := len(found.result)))
    tipped = (np.bincount(each) for each in (rows * count // total, rows % count))
    return min(float(np.log2(1 + each).sum()) for each in tipped)


def _narrower_than_steps(scene: Scene, groups: float) -> Iterator[Suspect]:
    """Inputs and totals that are narrower than storing steps in the inputs' one format allows."""
    own, *others = set(filter(None, map(as_float, scene.call.formats))) or [None]
    if (
        others
        or not own
        or scene.assumed.totals != scene.assumed.wide
        or scene.assumed.input_precision
    ):
        return
    yield from (replace(each, assumed=None) for each in narrow_inputs(scene) if each.declaration)

    def stored(_: Step, total: Array, *__: Array) -> Array:
        return total.astype(own.dtype).astype(np.float64)

    # A narrow total often equals a wide one that is then stored.
    for steps in scene.sums, *zip(scene.sums):
        rival = Target.of_floats(scene.changed(stored, *steps).values, scene.call.out_format)
        if (
            _surprise(Comparison(scene.found.result, rival, scene.found.budget), groups)
            < _CERTAIN_BITS
        ):
            return
    yield from narrow_totals(scene, [own], ["serial"])


def _fitting(scene: Scene, suspects: Iterable[Suspect]) -> dict[str, Suspect]:
    """By cause, the suspect that fits best and any that fit about as well."""
    evidence, closest = _Evidence(scene.found), list[tuple[float, Suspect]]()
    for suspect in suspects:
        if (bits := evidence.weigh(suspect)) >= _LEAST_BITS:
            closest = sorted([*closest, (bits, suspect)], key=lambda x: -x[0])
            closest[_MOST_TRIED:] = [x for x in closest[_MOST_TRIED:] if x[1].cause == "overflow"]
    fitting, best = dict[str, Suspect](), 0.0
    for bits, suspect in closest:
        # A narrow kernel may overflow too, and match the sound outputs' roundings besides.
        is_rival = bits >= 0.95 * best - 0.5 or suspect.cause == "overflow"
        if is_rival and suspect.cause not in fitting and _fits(suspect, scene):
            fitting[suspect.cause], best = suspect, max(best, bits)
    return fitting


class _Evidence:
    """How many more bits of the result a suspect predicts than the exact values do."""

    def __init__(self, found: Comparison) -> None:
        self._found, out = found, as_float(found.budget.out_format)
        exact = np.where(np.isfinite(found.target.exact), found.target.exact, 0)
        self._floor = ulps(exact, out) / 4 + found.budget.spread / 8 if out else np.array(0.125)
        self._own = self._misses(found.target.reference)
        # Equal outputs are one piece of evidence.
        self._distinct = max(len(np.unique(each)) for each in (exact, found.result)) / len(exact)

    def _misses(self, values: Array) -> Array:
        """The bits by which values miss each result, once they are rounded as it is."""
        result, out = self._found.result, self._found.budget.out_format
        rounded = Target.of_floats(values.astype(np.float64), out).reference
        bits = np.log2(1 + abs(result.astype(np.float64) - rounded) / self._floor)
        is_same = (result == rounded) | ((result != result) & (rounded != rounded))
        return np.where(is_same, 0, np.fmin(bits, _MOST_BITS))

    def weigh(self, suspect: Suspect) -> float:
        gains = self._own - self._misses(suspect.values)
        gain, own = float(gains.sum()), float(self._own[gains != 0].sum())
        # Roundings that are merely of the same kind come closer by chance.
        if gain < (0.6 if suspect.is_tippy else 0.25 if suspect.is_fitted else 0.1) * own:
            return 0.0
        bits = max(gain * self._distinct, min(gain, gains.max()))
        if suspect.is_searched:  # among many, one will match each row's shared rounding
            bits = min(bits, gain / len(gains) * self._found.budget.groups)
        if suspect.is_fitted:  # a number can match any one output, and some of the rounding too
            bits = 0.85 * (bits - gains.max())
        return float(bits - suspect.freedom)


def _fits(suspect: Suspect, scene: Scene) -> bool:
    """Whether rounding explains all that the suspect leaves."""
    basis, found = scene.basis, scene.found
    assumed, out = suspect.assumed or scene.assumed, basis.call.out_format
    is_plain = suspect.form is basis.form
    budget = basis.budget(assumed) if is_plain else Budget.of(suspect.form, assumed)
    if suspect.is_fitted and (floats := as_float(out)):
        budget = replace(budget, drift=budget.drift + ulps(suspect.values, floats))
    left = Comparison(found.result, Target.of_floats(suspect.values, out), budget)
    if suspect.is_tippy and left.is_over.any():
        # A few outputs may have tipped the other way, but they must not be the bulk of the error.
        unexplained = left.errors[left.is_over & np.isfinite(left.errors)]
        is_closer = abs(unexplained).sum() <= abs(found.errors[found.is_over]).sum() / 2
        return bool(is_closer and left.is_over.sum() <= 0.1 * found.is_over.sum())
    return not left.is_fault


def _chosen(fitting: dict[str, Suspect]) -> Finding:
    implied = {each for cause in fitting for each in _IMPLIED.get(cause, ())}
    suspect, *rivals = (each for cause, each in fitting.items() if cause not in implied)
    if rivals:
        stories = "; or if ".join(each.story for each in (suspect, *rivals))
        doubt = "These inputs cannot tell the causes apart."
        return Finding(None, f"{doubt} The result is reproduced if {stories}.")
    advice = f" If that is meant, pass {suspect.declaration}." * bool(suspect.declaration)
    return Finding(suspect.cause, f"The result is reproduced if {suspect.story}.{advice}")


def _by_size(scene: Scene) -> Finding:
    """Narrow totals in an unknown order cannot be reproduced, but err by a known amount."""
    found, out, hint = scene.found, as_float(scene.call.out_format), ""
    formats = narrower_formats(scene) if scene.sums and out else []
    for totals in sorted(formats, key=lambda each: each != out):
        assumed = replace(scene.assumed, totals=totals)
        under = Comparison(found.result, found.target, scene.basis.budget(assumed))
        is_held = np.array_equal(found.result.astype(totals.dtype).astype(float), found.result)
        is_plausible = totals == out or (is_held and out and out.holds(totals))
        is_telling = (under.budget.inner < abs(found.target.exact)).any()  # or anything would fit
        if under.is_fault or not is_plausible:
            continue
        hint = f'If the kernel keeps its totals in {totals} by design, pass accumulate="{totals}".'
        # Such totals move most outputs, and put more than a stray few over their budgets.
        if (
            len(np.unique(found.target.exact)) >= _FEWEST_OUTPUTS
            and is_telling
            and found.is_reference.mean() < 0.7
            and (found.is_noisy or found.is_over.mean() > 0.1)
        ):
            return Finding(
                "narrow_total",
                f"The errors are of a size that totals in {totals} give, though no order that was "
                f"tried reproduces them. {hint}",
            )
        hint = f"Totals in {totals} could err as much, but so could a small bug. {hint}"
        break
    return Finding(None, f"None of the usual causes reproduces the result. {hint}".strip())
