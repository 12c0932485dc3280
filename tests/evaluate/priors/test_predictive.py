import html

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import bnnppl as bp
from tests.problems import linear, linear_data, observe, weight

X, Y = linear_data(40)
LABELS = (Y > 0).astype(int)


def logistic(x, y=None, bias=30.0):
    numpyro.sample("y", dist.Bernoulli(logits=x @ weight("w", 3) + weight("b", scale=bias)), obs=y)


def compared(model, y, shapes):
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(size=(2, 200, *shape)).astype("float32") for name, shape in shapes.items()}
    return bp.compare(model, X, y, test=(X, y), reference=bp.Posterior.from_samples(model, draws), methods=[])


def page_of(comparison, folder, **options):
    comparison.to_html(folder / "page.html", **options)
    return (folder / "page.html").read_text(encoding="utf-8")


def test_function_draws_have_the_priors_spread_and_are_not_flagged():
    result = bp.evaluate.prior_check(linear, X, Y, draws=4000)
    np.testing.assert_allclose(result.draws.std(0), np.linalg.norm(X[result.index], axis=1), rtol=0.05)
    assert result.table.at["standard deviation", "data"] == pytest.approx(Y.std())
    assert result.flags == []
    assert len(bp.plot.prior_check(result).axes) == 2


@pytest.mark.slow
def test_other_priors_are_sampled_as_they_are_and_in_the_targets_units():
    model = bp.nn.mlp(hidden=(), prior=bp.priors.Normal(1e-4), bias_prior=bp.priors.Laplace())
    offsets = (bp.evaluate.prior_check(model, X, 500 + 20 * Y, draws=4000).draws[:, 0] - 500 - 20 * Y.mean()) / 20
    assert np.abs(offsets / Y.std()).mean() == pytest.approx(1, abs=0.05)  # a Normal of that variance would give 1.13


def test_a_prior_off_the_scale_of_the_data_reaches_the_terminal_and_the_page(tmp_path):
    comparison = compared(linear, 500 + 20 * Y, {"w": (3,)})
    (flag,) = comparison.prior_flags
    assert f"but the targets are {500 + 20 * Y.mean():.3g}" in flag
    assert flag in comparison.verdict
    assert flag in " ".join(repr(comparison).split())
    assert "pass `--standardize`" in " ".join(repr(comparison.for_command_line()).split())
    assert '<p class="flag">The prior predicts about' in page_of(comparison, tmp_path)
    assert compared(linear, Y, {"w": (3,)}).prior_flags == []


def test_a_prior_that_picks_one_class_reaches_the_terminal_and_the_page(tmp_path):
    comparison = compared(logistic, LABELS, {"w": (3,), "b": ()})
    assert "nearly all inputs in one class" in " ".join(repr(comparison).split())
    correlations = bp.evaluate.prior_correlations(logistic, X, LABELS, [1], class_names=["$a$", "<b>"])
    shift = bp.evaluate.shift(comparison.posteriors, X, LABELS, shifts="noise", intensities=[1], resamples=20)
    mine = pd.DataFrame({"<i>": ["<script>", None]}, index=["same", "same"])
    page = page_of(comparison, tmp_path, extra={"<u>": mine, "Alike": correlations, "Shifted": shift})
    assert '<p class="flag">The prior puts nearly all' in page
    for title in ("Proper scores", "Referral", "The prior", "&lt;u&gt;", "Alike", "Shifted"):
        assert f"<h2>{title}</h2>" in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<u>", "<b>"))
    assert page.count(">same</th>") == 2
    probs = comparison.posteriors["reference"].predict(X).probs
    assert f"<td>{bp.metrics.brier(probs, LABELS):.3f} (" in html.unescape(page)
    with pytest.raises(TypeError, match="not a Comparison"):
        comparison.to_html(tmp_path / "page.html", extra=[comparison])


def test_class_shares_are_mean_probabilities_and_the_flag_heeds_the_data():
    result = bp.evaluate.prior_check(logistic, X, LABELS, draws=100, class_names=["no", "yes"])
    np.testing.assert_allclose(result.class_shares["yes"], result.draws[..., 1].mean(1))
    rng = np.random.default_rng(1)
    shares = special.expit(rng.normal(size=(4000, 3)) @ X.T + 30 * rng.normal(size=(4000, 1))).mean(1)
    expected = np.mean(np.abs(shares - 0.5) > 0.4)
    assert np.mean(result.class_shares.max(axis=1) > 0.9) == pytest.approx(expected, abs=0.08)
    assert len(bp.plot.prior_check(result).axes) == 3
    assert result.flags
    assert not bp.evaluate.prior_check(logistic, X, (np.arange(40) == 0).astype(int), draws=100).flags
    assert not bp.evaluate.prior_check(bp.nn.mlp(likelihood="bernoulli"), X, LABELS).flags


@pytest.mark.slow
def test_an_improper_prior_is_not_checked():
    def flat(x, y=None):
        observe(x @ numpyro.sample("w", dist.ImproperUniform(dist.constraints.real, (), (3,))), y)

    assert compared(flat, Y, {"w": (3,)}).prior is None
    with pytest.raises(bp.ModelError, match="cannot be sampled"):
        bp.evaluate.prior_check(flat, X, Y)


def test_correlations_over_scales_equal_those_of_the_nngp():
    model = bp.nn.mlp(hidden=(30,), activation="relu", likelihood="bernoulli", standardize=False)
    result = bp.evaluate.prior_correlations(model, X, LABELS, [0.5, 5], draws=4000, inputs=10)
    assert list(LABELS[result.index]) == [0] * 5 + [1] * 5
    for scale in (0.5, 5):
        kernel = bp.gp.NNGP("relu", 1, scale**2, scale**2)(X[result.index])
        expected = kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
        np.testing.assert_allclose(result.inputs["model", scale], expected, atol=0.05)
        within = (expected[:5, :5].sum() - 5) / 20
        np.testing.assert_allclose(result.classes["model", scale].loc[0], [within, expected[:5, 5:].mean()], atol=0.03)
        row = result.table.loc["model", scale]
        assert row["std"] == pytest.approx(np.sqrt(kernel.diagonal()).mean(), rel=0.04)
        assert row["between_classes"] == pytest.approx(expected[:5, 5:].mean(), abs=0.03)
    assert bp.plot.prior_correlations(result).axes[1].get_title() == "scale 5"


@pytest.mark.slow
def test_a_resnet_is_set_beside_itself_without_norms():
    images = np.random.default_rng(0).normal(size=(12, 6, 6, 1))
    model = bp.nn.resnet(layers=4, channels=(4,), norm="batch")
    table = bp.evaluate.prior_correlations(model, images, np.arange(12) % 3, [1, 10], draws=50).table
    growth = table["std"].xs(10.0, level="scale") / table["std"].xs(1.0, level="scale")
    assert growth["batch norm"] == pytest.approx(10, rel=0.01)  # only the last layer's scale gets through
    assert growth["no norm"] > 1000
