"""From the numbers of a comparison to plain sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bnnppl.evaluate.monte_carlo import FEWEST_DRAWS
from bnnppl.evaluate.reference import longer_could_help
from bnnppl.evaluate.results import Region, Result

if TYPE_CHECKING:
    from bnnppl.evaluate.comparison import Comparison

PLACES = {"near": "on the test rows", "far": "far from the data"}

SPREAD_TOLERANCE = 1.25  # doubt that differs from the reference's by more than this factor is reported
CONFIDENCE_TOLERANCE = 0.01  # as long as the top class's mean probability differs by this much
NO_SPREAD = 0.005  # of the reference's doubt; less would be shown as 0.00
POOR = 0.3  # a distance is large from this share of the reference's own epistemic standard deviation


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    methods: dict[str, list[str]]  # sentences about each method, nearest first
    prior_flags: list[str]

    def __str__(self) -> str:
        about_methods = (f"{name}: {' '.join(sentences)}" for name, sentences in self.methods.items())
        return "\n".join([self.headline, *self.details, *self.prior_flags, *about_methods])


def judge(comparison: Comparison) -> Verdict:
    ranks = comparison.ranks()
    order = [*ranks, *(name for name in comparison.names if name not in ranks)]
    methods = {name: sentences for name in order if (sentences := list(_about(name, comparison)))}
    if not comparison.converged:
        return Verdict(*_unconverged(comparison.reference, comparison.setting.budget), methods, comparison.prior_flags)
    leaders, far_leaders = (_leaders(comparison.ranks(region)) for region in PLACES)
    details = []
    if len(ranks) > 1 and far_leaders and set(far_leaders) != set(leaders):
        verb = "is nearest" if len(far_leaders) == 1 else "tie"
        details.append(f"That is on the test rows. Far from the data, {_listed(far_leaders)} {verb}.")
    return Verdict(_headline(leaders, comparison), details, methods, comparison.prior_flags)


def _unconverged(reference: Result, budget: float | None) -> tuple[str, list[str]]:
    diagnosis = reference.diagnosis
    headline = f"The {_called(reference)} has not converged, so nothing is ranked."
    details = list(diagnosis.problems)
    if not reference.posterior.is_mcmc:
        details.append("It is not a Markov chain, so nothing can show that it has found the posterior. Use NUTS.")
    elif budget is not None and longer_could_help(diagnosis):
        details.append(f"Its budget was {budget:g} seconds; a larger one may help.")
    return headline, [*details, "The test scores stand, but the distances are from a posterior that may be wrong."]


def _headline(leaders: list[str], comparison: Comparison) -> str:
    reference = _called(comparison.reference)
    if not leaders:
        return f"The {reference} has converged, but there is no method to rank."
    if len(comparison.ranks()) == 1:
        differs = any(region.gap.low > 0 for region in comparison.results[leaders[0]].measured.regions.values())
        return f"{leaders[0]} {'differs' if differs else 'cannot be told'} from the {reference}."
    if len(leaders) == 1:
        return f"{leaders[0]} is nearest the {reference}."
    return f"{_listed(leaders)} tie for nearest the {reference}, within Monte Carlo error."


def _about(name: str, comparison: Comparison) -> Iterator[str]:
    if name in comparison.errors:
        yield f"Failed with {comparison.errors[name]}"
        return
    result, reference = comparison.results[name], comparison.reference
    if result.other_target:
        yield f"Aims at another posterior ({result.other_target}), so it is not ranked."
    if 1 < (draws := math.prod(result.posterior.shape)) < FEWEST_DRAWS:
        yield f"It has only {draws} draws, which are taken as its whole answer, so its bands are rough."
    if comparison.converged:
        yield _nearness(result, reference, comparison.setting.is_classification)
        yield from _confidence(result, reference)
        if not result.other_target:
            yield from _flattering_score(result, reference)
    if result.diagnosis.status == "unconverged":
        yield "Its own diagnostics say that it has not converged."


def _nearness(result: Result, reference: Result, is_classification: bool) -> str:
    near = result.measured.regions["near"]
    if is_classification:
        agreement, moved = near.distances["agreement"], near.distances["total_variation"]
        size = f"It picks the reference's class for {agreement:.1%} of the test rows (total variation {moved:.4f})"
    else:
        error = near.distances["mean_error"]
        size = f"On the test rows its means are off by {error:.2f} times the reference's epistemic standard deviation"
    if near.gap.low > 0:
        return f"Close to the reference. {size}." if near.gap.high < POOR * _scale(reference) else f"{size}."
    if near.gap.noise > POOR * _scale(reference):
        return f"{size}, but its draws are too few or too correlated to tell whether that is Monte Carlo error."
    everywhere = result.measured.regions["far"].gap.low == 0
    subject = "Its mean class probabilities match" if is_classification else "Matches"
    return f"{subject} the reference within Monte Carlo error" + (
        ", near the data and far from it." if everywhere else " on the test rows, but not far from the data."
    )


def _confidence(result: Result, reference: Result) -> Iterator[str]:
    """Say where it is over- or underconfident: one sentence for each kind of fault, over both regions."""
    faults: dict[tuple[str, str], dict[str, str]] = {}
    for name, place in PLACES.items():
        for kind, measure, figure in _faults(result.measured.regions[name], reference.measured.regions[name]):
            faults.setdefault((kind, measure), {})[place] = figure
    for (kind, measure), figures in faults.items():
        yield f"{kind} {_listed(list(figures))}: {measure.format(_listed(list(figures.values())))}."


def _faults(region: Region, reference: Region) -> Iterator[tuple[str, str, str]]:
    """(the kind of fault, a sentence with a place for figures, this region's figure)"""
    ratio, is_classification = region.spread_ratio, not np.isnan(region.confidence)
    if (
        is_classification
        and region.gap.low > 0
        and abs(region.confidence - reference.confidence) > CONFIDENCE_TOLERANCE
    ):
        doubt, reference_doubt = 1 - region.confidence, 1 - reference.confidence
        if max(doubt, reference_doubt) > SPREAD_TOLERANCE * min(doubt, reference_doubt):
            kind = "Overconfident" if doubt < reference_doubt else "Underconfident"
            figure = f"{region.confidence:.1%} (the reference {reference.confidence:.1%})"
            yield kind, "on average it gives its top class {}", figure
    # Total variation compares mean probabilities, so it cannot vouch for their spread.
    if (is_classification or region.gap.low > 0) and (ratio < 1 / SPREAD_TOLERANCE or ratio > SPREAD_TOLERANCE):
        if is_classification:
            kind = "Too sure of its probabilities" if ratio < 1 else "Too unsure of its probabilities"
        else:
            kind = "Overconfident" if ratio < 1 else "Underconfident"
        measure = "its epistemic standard deviation is {} times the reference's"
        yield (
            kind,
            "like a point estimate, it has no epistemic spread" if ratio < NO_SPREAD else measure,
            f"{ratio:.2f}",
        )


def _flattering_score(result: Result, reference: Result) -> Iterator[str]:
    """Point out a poor approximation whose test score would pass for a good one's."""
    if not result.measured.regions["near"].gap.low > POOR * _scale(reference):
        return
    gains = np.subtract(*(side.measured.held_out.terms["log_likelihood"] for side in (result, reference)))
    margin = 2 * gains.std() / np.sqrt(len(gains))
    ours, theirs = (side.measured.scores["log_likelihood"] for side in (result, reference))
    scores = f"test log-likelihood {ours:.3f} against {theirs:.3f}"
    if gains.mean() > margin:
        yield (
            f"It scores better than the reference ({scores}) only by being a poor approximation. "
            "The model's own posterior does worse, so look at its prior and likelihood."
        )
    elif gains.mean() > -margin:
        yield f"It scores as well as the reference ({scores}, within chance) although it is a poor approximation."


def _scale(reference: Result) -> float:
    """The reference's mean epistemic standard deviation on the test rows: the natural unit of both distances."""
    return float(reference.measured.regions["near"].spreads.mean())


def _called(reference: Result) -> str:
    return "reference" if reference.name == "reference" else f"reference ({reference.name})"


def _leaders(ranks: dict[str, int]) -> list[str]:
    return [name for name, rank in ranks.items() if rank == 1]


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
