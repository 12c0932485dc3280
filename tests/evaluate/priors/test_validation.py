from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bnnppl as bp
from bnnppl.evaluate.priors.validation import make_folds
from tests.methods.test_contract import compilations
from tests.problems import NOISE, linear, linear_data, linear_posterior, observe, weight

X, Y = linear_data(81)  # with five folds, 64 or 65 rows are left to fit, which would be padded to different sizes


def blind(x, y=None):
    observe(0 * x @ weight("w", 3), y)


def held_out(x, y, folds, **temperatures):
    """Each row's log density in closed form."""
    found = np.empty(len(y))
    for train, test in folds:
        mean, covariance = linear_posterior(x[train], y[train], **temperatures)
        std = np.sqrt(np.sum(x[test] @ covariance * x[test], 1) + NOISE**2)
        found[test] = stats.norm.logpdf(y[test], x[test] @ mean, std)
    return found


@pytest.mark.parametrize(("rows", "cv"), [(81, 5), (100, 5), (23, 2), (23, 23)])
def test_folds_are_equal_stratified_and_test_every_row_once(rows, cv):
    y = np.random.default_rng(0).permutation([2] * 2 + [0] * 7 + [1] * (rows - 9)).astype(float)
    folds = make_folds(y, cv, True, seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(rows))
    assert {len(fold.train) for fold in folds} == {rows - -(-rows // cv)}
    assert not any(np.intersect1d(*fold).size for fold in folds)
    assert np.ptp([np.bincount(y[fold.test].astype(int), minlength=3) for fold in folds], axis=0).max() <= 1
    assert all(len(np.unique(y[fold.train])) == 3 for fold in folds)


def test_scores_and_paired_errors_equal_the_closed_form(exact):
    result = bp.compare_models({"blind": blind, "$line$": linear, "twin": linear}, X, Y, method=exact)
    ours = held_out(X, Y, make_folds(Y, 5, False, seed=0))
    gains = stats.norm.logpdf(Y, 0, NOISE) - ours
    np.testing.assert_allclose(result.log_probs["twin"], ours, atol=0.04)
    row = result.table.loc["blind"]
    np.testing.assert_allclose([row.difference, row.difference_se], [gains.mean(), stats.sem(gains)], rtol=0.01)
    assert result.table.at["twin", "se"] == pytest.approx(stats.sem(ours), rel=0.02)
    assert (result.tied, result.table.index[-1]) == (["$line$", "twin"], "blind")
    assert "cannot be told from twin" in repr(result)
    assert bp.plot.compare_models(result).get_yticklabels()[0].get_text() == "$line$"


def test_folds_after_the_first_compile_nothing(exact):
    counts = []

    class Counting(type(exact)):
        def run(self, program, runner):
            counts.append(len(seen))
            return super().run(program, runner)

    with compilations() as seen:
        bp.compare_models({"a": linear, "b": linear}, X, Y, method=Counting())
    assert counts[1:] == [len(seen)] * 9


@pytest.mark.slow
def test_a_classifier_with_a_rare_class_compiles_its_sampler_once():
    y = np.where(np.arange(81) == 5, 2, Y > 0)
    models = {"net": bp.nn.mlp(hidden=(4,), likelihood="categorical")}
    models["narrow"] = replace(models["net"], prior=bp.priors.Normal(0.01))
    with compilations() as seen:
        result = bp.compare_models(models, X, y, method=bp.MCLMC(chains=2, draws=200), progress=False)
    assert result.tied == ["net"]
    assert sum("advance" in details["fun_name"] for details in seen) <= 2 * 2  # the descent and the sampler of each


def test_a_cold_effect_shows_where_the_model_overstates_the_noise_and_only_there(exact):
    clean = X @ [1.0, -0.5, 0.25]
    cold = bp.evaluate.temperature_sweep(linear, X, clean, [0.1, 3], method=exact)
    assert (cold.has_cold_effect, cold.best, list(cold.table.index)) == (True, 0.1, [0.1, 1, 3])
    folds = make_folds(Y, 5, False, seed=0)
    gains = held_out(X, clean, folds, temperature=0.1) - held_out(X, clean, folds)
    found = cold.table.loc[0.1, ["difference", "difference_se"]].astype(float)
    np.testing.assert_allclose(found, [gains.mean(), stats.sem(gains)], rtol=0.05)
    assert bp.plot.temperature_sweep(cold).get_xscale() == "log"
    honest = bp.evaluate.temperature_sweep(linear, X, Y, [0.1], method=exact, setting="likelihood_temperature")
    assert not honest.has_cold_effect
    assert honest.verdict.startswith("No cold-posterior effect")


def test_a_test_set_takes_the_place_of_the_folds_and_a_failure_gets_a_row(exact):
    class Fragile(type(exact)):
        def run(self, program, runner):
            if self.temperature > 1:
                raise bp.InferenceError("Too hot.")
            return super().run(program, runner)

    result = bp.evaluate.temperature_sweep(linear, X[:64], Y[:64], [0.5, 9], method=Fragile(), test=(X[64:], Y[64:]))
    expected = held_out(X, Y, [(np.arange(64), np.arange(64, 81))])[64:]
    np.testing.assert_allclose(result.log_probs[1.0], expected, atol=0.04)
    assert result.table.at[9, "status"] == "failed"
    assert "T = 9 failed: Too hot." in repr(result)


def test_mistakes_are_refused_before_any_fit():
    pair = {"a": linear, "b": linear}
    for call, message in [
        (lambda: bp.compare_models([linear, blind], X, Y), "dict of two or more"),
        (lambda: bp.compare_models(pair, X, Y, cv=1), "cv must be"),
        (lambda: bp.compare_models({"a": linear, "b": "linear"}, X, Y), "In 'b': The model must be a callable"),
        (lambda: bp.evaluate.temperature_sweep(linear, X, Y, method="nngp"), "has no temperature"),
        (lambda: bp.evaluate.temperature_sweep(linear, X, Y, [0]), "temperature must be a positive"),
        (lambda: bp.evaluate.temperature_sweep(linear, X, Y, [1]), "other than 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
