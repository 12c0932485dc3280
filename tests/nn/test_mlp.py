import dataclasses
import json

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import special, stats

from bnnppl import DataError, ModelError, nn, priors

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 2))
REAL, BINARY, LABELS = RNG.normal(size=6), np.array([0, 1, 1, 0, 1, 0]), np.array([0, 2, 1, 2, 0, 1])


def run(model, x, y=None):
    """The value of every site in one prior draw, and the log-likelihood of each row."""

    def traced(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace(x, y)
        values = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
        return values, trace["y"]["fn"].log_prob(values["y"])

    return jax.device_get(jax.jit(traced)(jax.random.key(0, impl="rbg")))


def forward(sites, activation=np.tanh):
    hidden = activation(X @ sites["layer1_weight"] + sites["layer1_bias"])
    return hidden @ sites["layer2_weight"] + sites["layer2_bias"]


def varying_noise(f, sites):
    return 1e-3 + sites["noise"] * (f + np.sqrt(f**2 + 4)) / 2


@pytest.mark.parametrize(
    ("likelihood", "y", "expected"),
    [
        ("normal", REAL, lambda f, s, y: stats.norm(f[:, 0], s["noise"]).logpdf(y)),
        ("normal", REAL[:, None], lambda f, s, y: stats.norm(f[:, 0], s["noise"]).logpdf(y[:, 0])),
        ("normal", X, lambda f, s, y: stats.norm(f, s["noise"]).logpdf(y).sum(1)),
        ("heteroscedastic", X, lambda f, s, y: stats.norm(f[:, :2], varying_noise(f[:, 2:], s)).logpdf(y).sum(1)),
        ("student-t", REAL, lambda f, s, y: stats.t(2 + s["df_minus_2"], f[:, 0], s["noise"]).logpdf(y)),
        ("bernoulli", BINARY, lambda f, s, y: stats.bernoulli(special.expit(f[:, 0])).logpmf(y)),
        ("categorical", LABELS, lambda f, s, y: special.log_softmax(f, axis=1)[np.arange(6), y]),
        ("poisson", 10 * LABELS, lambda f, s, y: stats.poisson(10 * np.exp(f[:, 0])).logpmf(y)),
    ],
)
def test_likelihoods_match_scipy(likelihood, y, expected):
    sites, log_likelihood = run(nn.mlp((5,), likelihood=likelihood).for_data(X, y), X, y)
    np.testing.assert_allclose(log_likelihood, expected(forward(sites), sites, y), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("relu", lambda h: np.maximum(h, 0)),
        ("leaky_relu", lambda h: np.maximum(h, 0.01 * h)),
        ("sigmoid", special.expit),
        ("silu", lambda h: h * special.expit(h)),
        ("gelu", lambda h: h * stats.norm.cdf(h)),
        ("erf", special.erf),
        (jax.numpy.sin, np.sin),
    ],
)
def test_activations(activation, expected):
    rng = np.random.default_rng(1)
    shapes = {"layer1_weight": (2, 5), "layer1_bias": 5, "layer2_weight": (5, 1), "layer2_bias": 1}
    sites = {name: rng.normal(size=shape) for name, shape in shapes.items()} | {"noise": 1.0}
    model = handlers.substitute(nn.mlp((5,), activation), sites)
    mean = jax.jit(lambda: handlers.trace(model).get_trace(X, REAL)["y"]["fn"].loc)()
    np.testing.assert_allclose(mean, forward(sites, expected)[:, 0], atol=2e-3)


@pytest.mark.parametrize(("shape", "inputs"), [((6,), 1), ((6, 2, 3), 6)])
def test_inputs_are_flattened_and_prediction_needs_no_targets(shape, inputs):
    x = np.ones(shape)
    sites, _ = run(nn.mlp(hidden=()).for_data(x, X), x)
    assert sites["layer1_weight"].shape == (inputs, 2)
    assert sites["y"].shape == (6, 2)


def test_each_layer_takes_its_own_prior():
    sites, _ = run(nn.mlp(5, prior=[priors.ARD(), priors.LearnedScale()]), X, REAL)
    assert sites["layer1_weight_scale"].shape == (2,)
    assert sites["layer2_weight_scale"].shape == ()


def test_default_prior_keeps_its_variance_at_any_width():
    def output(key):
        return handlers.seed(nn.dense, key)("layer", np.ones((1, 400)), 2000)

    assert np.var(jax.jit(output)(jax.random.key(0))) == pytest.approx(2, rel=0.1)  # 1 from weights, 1 from biases


def test_settings_are_plain_and_fixed_settings_stay():
    model = nn.mlp(np.array([4, 4]), likelihood="poisson").for_data(X, LABELS)
    assert json.loads(json.dumps(dataclasses.asdict(model)))["hidden"] == [4, 4]
    assert {model} == {model.for_data(X, 5 * LABELS)}
    assert nn.mlp(likelihood="categorical", classes=4).for_data(X, LABELS + 1).classes == 4


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({"likelihood": "categorical"}, LABELS + 1, "holds 1, 2, 3"),
        ({"likelihood": "categorical"}, 100 * LABELS, "holds 0, 100, 200"),
        ({"likelihood": "categorical"}, LABELS / 2, "holds 0, 0.5, 1"),
        ({"likelihood": "categorical"}, np.array(list("ababab")), "holds 'a', 'b'"),
        ({"likelihood": "categorical"}, np.eye(3)[LABELS], "one-hot"),
        ({"likelihood": "categorical", "classes": 2}, LABELS, "holds 0, 1, 2"),
        ({"likelihood": "bernoulli"}, 2 * BINARY - 1, "holds -1, 1"),
        ({"likelihood": "poisson"}, LABELS - 1, "holds -1"),
        ({"outputs": 3}, X, r"\(6, 2\).*outputs=3"),
    ],
)
def test_unsuitable_targets_are_named(settings, y, cause):
    with pytest.raises(DataError, match=cause):
        nn.mlp(**settings).for_data(X, y)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"activation": "tan"}, "Choose from relu"),
        ({"likelihood": "gaussian"}, "Choose from normal"),
        ({"hidden": (0,)}, "whole number from 1"),
        ({"prior": priors.Normal}, "must be a prior"),
        ({"prior": [priors.Normal()]}, "1 priors for 2 layers"),
        ({"classes": 3}, "classes= does not apply"),
        ({"noise_scale": 0}, "positive"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ModelError, match=cause):
        nn.mlp(**settings)


def test_unknown_number_of_classes_is_refused():
    with pytest.raises(ModelError, match="classes="):
        run(nn.mlp(likelihood="categorical"), X)


SPREAD = np.random.default_rng(0).normal(size=2000)


@pytest.mark.parametrize(
    ("y", "step"),
    [
        (np.rint(SPREAD), 1),
        (np.rint(SPREAD) * 5 + 2, 5),
        (np.rint(2 * SPREAD) / 2, 0.5),
        (np.round(SPREAD / 50, 3).astype(np.float32), 0.001),
        (np.where(np.arange(2000) % 40, np.rint(SPREAD), SPREAD.mean()), 1),
        (np.array([3, 3, 3, 3, 4, 5, 7, 8]), 1),
    ],
    ids=["whole", "fives", "halves", "thousandths", "filled in", "few"],
)
def test_varying_noise_is_no_finer_than_the_targets(y, step):
    model = nn.mlp(likelihood="heteroscedastic")
    assert 0.49 <= model.for_data(y[:, None], y).least_noise * y.std() / step <= 0.6
    raw = nn.mlp(likelihood="heteroscedastic", standardize=False).for_data(y[:, None], y)
    assert 0.49 <= raw.least_noise / max(step, 0.002) <= 0.6


@pytest.mark.parametrize("y", [SPREAD, np.repeat(SPREAD[:8], 2), np.maximum(SPREAD, 0), np.zeros(5)])
def test_targets_on_no_grid_leave_the_noise_free(y):
    assert nn.mlp(likelihood="heteroscedastic").for_data(y[:, None], y).least_noise == 1e-3
