"""Regression against closed forms: the numbers, the verdict, and the reference."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import bnnppl as bp
from bnnppl.evaluate import probes
from bnnppl.methods import Method

SHIFT = np.array([0.15, 0, 0, 0])
SHORT = bp.HMC(chains=2, warmup=100, draws=20)


@dataclass(frozen=True, kw_only=True)
class Exploding(Method):
    name = "exploding"

    def run(self, program, runner):
        raise bp.InferenceError("the step size overflowed.")


@pytest.fixture(scope="module")
def known(conjugate):
    methods = {
        "narrow": conjugate.posterior(1, scale=0.5),
        "exact": conjugate.posterior(2),
        "broken": Exploding(),
        "shifted": conjugate.posterior(3, shift=SHIFT),
        "wide": conjugate.posterior(4, scale=2.5),
        "twin": conjugate.posterior(5),
        "cold": replace(conjugate.posterior(6), other_target="temperature 0.99"),
    }
    return conjugate.compare(methods, far=10 * conjugate.test[0][:30])


def test_distances_have_their_closed_forms(conjugate, known):
    table = known.table
    for suffix, x in (("", conjugate.test[0]), ("_far", 10 * conjugate.test[0][:30])):
        std = conjugate.std_at(x)
        assert table.at["narrow", f"w2{suffix}"] == pytest.approx(0.5 * std.mean(), rel=0.06)
        assert table.at["narrow", f"std_ratio{suffix}"] == pytest.approx(0.5, rel=0.05)
        assert table.at["shifted", f"w2{suffix}"] == pytest.approx(np.abs(x @ SHIFT).mean(), rel=0.08)
        expected = np.sqrt(np.mean((x @ SHIFT / std) ** 2))
        assert table.at["shifted", f"mean_error{suffix}"] == pytest.approx(expected, rel=0.05)


def test_scores_are_those_of_the_exact_predictive(conjugate, known):
    x, y = conjugate.test
    predictive = stats.norm(x @ conjugate.mean, np.hypot(conjugate.std_at(x), conjugate.noise))
    levels = np.arange(1, 20) / 20
    covered = [np.mean(np.abs(predictive.cdf(y) - 0.5) <= level / 2) for level in levels]
    row = known.table.loc["reference"]
    assert row.log_likelihood == pytest.approx(predictive.logpdf(y).mean(), abs=0.005)
    assert row.rmse == pytest.approx(np.sqrt(np.mean((y - predictive.mean()) ** 2)), rel=0.005)
    assert row.calibration_error == pytest.approx(np.abs(covered - levels).mean(), abs=0.005)


def test_the_floor_is_between_halves_of_the_reference_chains(conjugate, known):
    halves = np.sort((known.posteriors["reference"].samples["w"] @ conjugate.test[0].T).reshape(2, 1000, -1), axis=1)
    assert known.table.at["floor", "w2"] == pytest.approx(
        np.sqrt(np.mean(np.diff(halves, axis=0) ** 2, 1)).mean(), 1e-3
    )
    assert known.table.at["reference", "w2"] == 0


def test_exact_methods_tie_for_first_and_the_others_follow_by_distance(known):
    assert known.ranks() == {"exact": 1, "twin": 1, "narrow": 3, "shifted": 4, "wide": 5}
    assert "tie for nearest" in known.findings.headline
    assert known.verdict.startswith(known.findings.headline)


def test_the_verdict_names_each_fault_and_invents_none(known):
    said = {name: " ".join(sentences) for name, sentences in known.findings.methods.items()}
    assert said["exact"] == "Matches the reference within Monte Carlo error, near the data and far from it."
    assert "Overconfident on the test rows and far from the data" in said["narrow"]
    assert "Underconfident on the test rows and far from the data" in said["wide"]
    assert "confident" not in said["shifted"]


def test_another_target_is_labelled_and_not_ranked(known):
    assert known.table.at["cold", "other_target"] == "temperature 0.99"
    assert np.isnan(known.table.at["cold", "rank"])
    assert "cold: Aims at another posterior (temperature 0.99)" in known.verdict


def test_a_failure_gets_a_row_and_spares_the_methods_after_it(known):
    assert known.table.at["broken", "error"] == "InferenceError: the step size overflowed."
    assert list(known.table.index) == ["reference", *known.names, "floor"]
    assert set(known.posteriors) == {"reference", *known.names} - {"broken"}


def test_a_poor_approximation_that_scores_better_is_called_out(conjugate):
    x, y = conjugate.test
    noisier = y + np.random.default_rng(0).normal(size=len(y))  # the model understates this noise
    comparison = conjugate.compare({"wide": conjugate.posterior(1, scale=4)}, test=(x, noisier))
    assert comparison.table.at["wide", "log_likelihood"] > comparison.table.at["reference", "log_likelihood"]
    assert "only by being a poor approximation" in comparison.verdict
    assert comparison.findings.headline == "wide differs from the reference."


def test_a_method_that_errs_only_away_from_the_test_rows_is_caught_there(conjugate):
    x, y = conjugate.test
    draws = conjugate.posterior(1).samples["w"].copy()
    draws[..., 3] = conjugate.mean[3]
    blind = bp.Posterior.from_samples(conjugate.model, {"w": draws})
    verdict = conjugate.compare({"blind": blind}, test=(x * [1, 1, 1, 0], y), far=x * [1, 1, 1, 30]).verdict
    assert "on the test rows, but not far from the data. Overconfident far from the data" in verdict


def test_chains_too_sticky_to_judge_are_not_said_to_match(conjugate):
    draws = conjugate.posterior(1).samples["w"][:, :2].repeat(250, axis=1)
    verdict = conjugate.compare({"sticky": bp.Posterior.from_samples(conjugate.model, {"w": draws})}).verdict
    assert "too few or too correlated" in verdict


def test_a_short_reference_is_extended_until_it_converges_and_repeats_are_averaged(conjugate):
    comparison = conjugate.compare([SHORT], reference=SHORT, repeats=2, seed=7)
    assert comparison.converged
    assert comparison.posteriors["hmc"].shape[1] > 20
    x, y = conjugate.test
    runs = [bp.fit(conjugate.model, conjugate.x, conjugate.y, SHORT, seed=seed, progress=False) for seed in (8, 9)]
    expected = np.mean([run.predict(x).log_prob(y).mean() for run in runs])
    assert comparison.table.at["hmc-2", "log_likelihood"] == pytest.approx(expected, abs=1e-5)


def test_without_time_to_converge_nothing_is_ranked_or_judged(conjugate):
    comparison = conjugate.compare({"narrow": conjugate.posterior(1, scale=0.5)}, reference=SHORT, budget=0)
    assert comparison.posteriors["hmc"].shape == (2, 20)
    assert str(comparison).startswith("The reference (hmc) has not converged, so nothing is ranked.")
    assert comparison.table["rank"].isna().all()
    assert comparison.findings.methods == {}


def test_a_reference_may_leave_the_length_of_its_warm_up_open(conjugate):
    comparison = conjugate.compare([], reference=bp.MeanField(steps=50))
    assert "It is not a Markov chain" in comparison.verdict


def test_scores_see_every_member_where_members_take_turns(conjugate):
    def crps(draws):
        mixture = bp.Posterior.from_samples(conjugate.model, {"w": draws})
        return conjugate.compare({"mixture": mixture}).results["mixture"].measured.held_out.terms["crps"].mean()

    members = (conjugate.mean + np.array([[0.0], [3.0]])).astype("float32")
    in_turns, in_runs = np.tile(members, (4, 250, 1)), np.tile(members.repeat(250, 0), (4, 1, 1))
    assert crps(in_turns) == pytest.approx(crps(in_runs), rel=0.2)


def test_many_test_rows_are_scored_in_blocks_up_to_a_stated_limit(conjugate, known, monkeypatch):
    monkeypatch.setattr(probes, "BLOCK_ROWS", 25)
    in_blocks = conjugate.compare([])
    for score in ("log_likelihood", "rmse", "calibration_error"):
        assert in_blocks.table.at["reference", score] == pytest.approx(known.table.at["reference", score], rel=1e-5)
    monkeypatch.setattr(probes, "MOST_BLOCKS", 2)
    assert "Scores on a random 50 of the 60 test rows" in str(conjugate.compare([]))
