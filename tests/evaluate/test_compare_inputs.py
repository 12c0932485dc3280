"""What `compare` accepts and refuses: kinds of likelihood, kinds of data, and mistakes."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bnnppl as bp
from bnnppl.evaluate.holdout import split

X = np.random.default_rng(0).normal(size=(200, 2))
BRIEF = bp.HMC(chains=1, warmup=20, draws=20)
WEIGHTS = np.array([[1.0, -0.5, 0.0], [0.3, 0.8, -1.0]])


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def glm(likelihood):
    def model(x, y=None):
        numpyro.sample("y", likelihood(x, numpyro.sample("w", dist.Normal().expand([2, 3]).to_event(2))), obs=y)

    return model


def compare_draws(model, x, y):
    """Compare two made-up posteriors on the rows given, and return their weights too."""
    noise = 0.2 * np.random.default_rng(1).normal(size=(2, 2, 400, 2, 3))
    reference, bold = (WEIGHTS + noise[0]).astype("float32"), (3 * WEIGHTS + noise[1]).astype("float32")
    given = [bp.Posterior.from_samples(model, {"w": draws}) for draws in (reference, bold)]
    comparison = bp.compare(model, x, y, test=(x, y), reference=given[0], methods={"bold": given[1]})
    return comparison, reference.reshape(-1, 2, 3), bold.reshape(-1, 2, 3)


@pytest.mark.parametrize("classes", [2, 3])
def test_classification_matches_numpy(classes, rng):
    def probs(w):
        logits = X @ w if classes == 3 else (X @ w)[..., :1] * [0, 1]
        return special.softmax(logits, -1).mean(0)

    y = np.array([rng.choice(classes, p=p) for p in probs(WEIGHTS[None])])
    model = glm(lambda x, w: dist.Categorical(logits=x @ w) if classes == 3 else dist.Bernoulli(logits=x @ w[:, 0]))
    comparison, reference, bold = compare_draws(model, X, y)
    ours, theirs, row = probs(bold), probs(reference), comparison.table.loc["bold"]
    assert row.total_variation == pytest.approx(np.abs(ours - theirs).sum(1).mean() / 2, rel=1e-4)
    assert row.agreement == np.mean(ours.argmax(1) == theirs.argmax(1))
    assert row.accuracy == np.mean(ours.argmax(1) == y)
    assert row.log_likelihood == pytest.approx(np.log(ours[np.arange(200), y]).mean(), rel=1e-4)
    assert row.calibration_error == pytest.approx(bp.metrics.calibration_error(ours, y), abs=1e-4)
    assert "Overconfident on the test rows" in comparison.verdict
    assert f"{ours.max(1).mean():.1%} (the reference {theirs.max(1).mean():.1%})" in comparison.verdict


@pytest.mark.slow
def test_counts_from_the_model_itself_are_calibrated(rng):
    x = 0.5 * np.tile(X, (5, 1))
    y = rng.poisson(np.exp(x @ WEIGHTS[:, 0]))
    comparison, reference, _ = compare_draws(glm(lambda x, w: dist.Poisson(jnp.exp(x @ w[:, 0]))), x, y)
    expected = np.log(stats.poisson.pmf(y, np.exp(reference[..., 0] @ x.T)).mean(0)).mean()
    assert comparison.table.at["reference", "log_likelihood"] == pytest.approx(expected, rel=1e-4)
    assert comparison.table.at["reference", "calibration_error"] < 0.02


def test_several_outputs_a_dict_of_inputs_and_masked_targets(rng):
    x = {"features": X, "seen": rng.random((200, 3)) < 0.7}
    y = np.where(x["seen"], X @ WEIGHTS + rng.normal(size=(200, 3)), -999)
    model = glm(lambda x, w: dist.Normal(x["features"] @ w).mask(x["seen"]).to_event(1))
    comparison, reference, bold = compare_draws(model, x, y)
    row = comparison.table.loc["bold"]
    assert row.rmse == pytest.approx(np.sqrt(np.mean((X @ bold.mean(0) - y)[x["seen"]] ** 2)), rel=1e-4)
    differences = np.sort(X @ bold, 0) - np.sort(X @ reference, 0)
    assert row.w2 == pytest.approx(np.sqrt(np.mean(differences**2, 0)).mean(), rel=1e-4)
    assert [view.y_label for view in comparison.setting.views] == ["y[0]", "y[1]"]


def test_rows_that_affect_each_other_are_predicted_together():
    x, y = X + 5, X @ WEIGHTS[:, 0]
    comparison, reference, _ = compare_draws(glm(lambda x, w: dist.Normal((x - x.mean(0)) @ w[:, 0])), x, y)
    errors = (x - x.mean(0)) @ reference.mean(0)[:, 0] - y
    assert comparison.table.at["reference", "rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


def test_a_fifth_is_held_out_but_never_the_only_row_of_a_class():
    model, x = bp.nn.mlp(hidden=(), likelihood="categorical"), np.arange(40.0)
    y = np.minimum(np.arange(40), 12)
    train, test, _ = split(model, x, y, None, "float32", seed=0)
    assert len(test.x) == 8
    assert sorted([*train.x, *test.x]) == list(x)
    assert set(train.y) == set(y)


def test_data_frames_name_the_plots_and_test_columns_are_matched_by_name(conjugate):
    x, test_x = (pd.DataFrame(rows, columns=list("abcd")) for rows in (conjugate.x, conjugate.test[0]))
    y, test = pd.Series(conjugate.y, name="yield"), (test_x[list("dcba")], conjugate.test[1])
    comparison = bp.compare(conjugate.model, x, y, test=test, reference=conjugate.posterior(0), methods=[BRIEF])
    fitted = comparison.posteriors["hmc"]
    np.testing.assert_array_equal(fitted.predict(test[0]).mean, fitted.predict(test_x).mean)
    expected = np.sqrt(np.mean((test_x @ conjugate.mean - test[1]) ** 2))
    assert comparison.table.at["reference", "rmse"] == pytest.approx(expected, rel=0.01)
    view, band = comparison.setting.views[0], comparison.reference.measured.bands[0]
    strongest = np.abs(conjugate.mean).argmax()
    assert (view.x_label, view.y_label) == ("abcd"[strongest], "yield")
    assert np.polyfit(view.grid, band.mean, 1)[0] == pytest.approx(conjugate.mean[strongest], rel=0.02)


def test_every_method_is_fitted_at_the_references_param_values(conjugate):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal().expand([4]).to_event(1))
        numpyro.sample("y", dist.Normal(x @ w + numpyro.param("offset", 0.0), 0.5), obs=y)

    def given(offset):
        return bp.Posterior.from_samples(model, conjugate.posterior(0).samples, params={"offset": np.float32(offset)})

    methods = {"hmc": BRIEF, "elsewhere": given(0.5)}
    comparison = bp.compare(
        model, conjugate.x, conjugate.y, test=conjugate.test, reference=given(0.25), methods=methods, progress=False
    )
    assert comparison.posteriors["hmc"].params["offset"] == 0.25
    assert list(comparison.ranks()) == ["hmc"]
    assert comparison.table.at["elsewhere", "other_target"] == "other values of the param sites"


def test_posteriors_of_other_rows_are_refused(conjugate):
    x, y = conjugate.x, conjugate.y
    with pytest.raises(bp.DataError, match="'half' was fitted to other data"):
        conjugate.compare({"half": conjugate.posterior(1, x=x[:20], y=y[:20])})
    with pytest.raises(bp.DataError, match="test="):  # they have seen the rows that would be held out
        conjugate.compare([], reference=conjugate.posterior(1, x=x, y=y), test=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["nutz"]}, "Unknown method 'nutz'"),
        ({"methods": {"floor": "hmc"}}, "'floor'"),
        ({"repeats": 0}, "repeats"),
        ({"budget": float("nan")}, "budget"),
        ({"test": X}, "pair"),
        ({"test": (X[:, :1], X[:, 0])}, r"row of test has shape \(1,\)"),
        ({"test": (X, X[:9, 0])}, "In test: x has 200 rows but y has 9"),
        ({"test": (X, np.where(np.arange(200) == 7, np.nan, 1))}, "In test: y is nan at row 7"),
        ({"y": np.where(np.arange(200) == 150, np.nan, 1)}, "y is nan at row 150"),
        ({"far": np.full((3, 2), np.inf)}, "In far: x is inf"),
        ({"feature_names": ["one"]}, "1 names, but x has 2 columns"),
    ],
)
def test_mistakes_are_named_before_anything_is_fitted(options, message, monkeypatch):
    monkeypatch.setattr("bnnppl.evaluate.comparing.fit_whole", lambda *_, **__: pytest.fail("a fit was started"))
    with pytest.raises(ValueError, match=message):
        bp.compare(glm(lambda x, w: dist.Normal(x @ w[:, 0])), X, **({"y": X[:, 0], "methods": []} | options))
