"""Bad models and bad data are refused by name."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bnnppl as bp
from tests.problems import linear, linear_data, observe, program_of, weight

X, Y = linear_data(30)


def with_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (with_value(X, (4, 2), np.nan), Y, "x is nan at row 4, column 2"),
        (pd.DataFrame(with_value(X, (7, 1), np.inf), columns=list("abc")), Y, "x is inf at row 7, column 'b'"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1.0, 2.0]}), Y[:2], "row 1, column 'a'"),
        (np.ma.masked_greater(X, 2), Y, "x is nan"),
        ({"a": X, "b": X[:5]}, Y, "same number of rows"),
        (pd.DataFrame({"a": ["red", "blue"]}), Y[:2], "'red'. BNNRegressor"),
        (X * 1e40, Y, "too large for float32"),
        (X[:0], Y[:0], "at least one row"),
        (X, Y[:29], "30 rows but y has 29"),
        (X, None, "y is None"),
        (X, np.array(["a"] * 30), "real numbers"),
        (X, with_value(Y, 12, np.nan), "y is nan at row 12"),
        (X, with_value(Y, 3, -np.inf), "y is -inf at row 3"),
    ],
)
def test_bad_data(x, y, message):
    with pytest.raises(bp.DataError, match=message):
        bp.fit(linear, x, y)


@pytest.mark.parametrize(
    ("likelihood", "labels", "message"),
    [
        (lambda f: dist.Categorical(logits=f), [1, 2, 3], r"y holds 3 .* labels 0 to 2"),
        (lambda f: dist.Categorical(logits=f), [0, 1.5, 2], r"y holds 1.5 "),
        (lambda f: dist.Bernoulli(logits=f[:, 0]), [-1, 1, 1], r"y holds -1 .* labels 0 and 1"),
        (lambda f: dist.Poisson(jnp.exp(f[:, 0])), [0, -2, 1], r"y holds -2 .* Poisson"),
    ],
)
def test_targets_outside_the_support(likelihood, labels, message):
    with pytest.raises(bp.DataError, match=message):
        program_of(lambda x, y=None: numpyro.sample("y", likelihood(x @ weight("w", 3, 3)), obs=y), X, labels * 10)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda f: dist.Bernoulli(f[:, 0]), r"a probability of .*Bernoulli\(logits="),
        (lambda f: dist.Categorical(1 / (1 + jnp.exp(f))), r"add up to .*Categorical\(logits="),
    ],
)
def test_outputs_that_are_no_probabilities(likelihood, message):
    with pytest.raises(bp.ModelError, match=message):
        bp.fit(lambda x, y=None: numpyro.sample("y", likelihood(x @ weight("w", 3, 3)), obs=y), X, Y > 0)


@pytest.mark.parametrize("option", [{"seed": None}, {"seed": -1}, {"init": "fit.nc"}, {"params": 3}], ids=str)
def test_bad_options(option):
    with pytest.raises(bp.ModelError, match=f"{next(iter(option))} must be"):
        bp.fit(linear, X, Y, **option)


def no_obs(x, y=None):
    numpyro.sample("y", dist.Normal(x @ weight("w", 3)))


def two_obs(x, y=None):
    f = x @ weight("w", 3)
    numpyro.sample("first", dist.Normal(f), obs=y)
    numpyro.sample("second", dist.Normal(f), obs=y)


def discrete_latent(x, y=None):
    observe(x @ weight("w", 3) * numpyro.sample("switch", dist.Bernoulli(0.5)), y)


def square_likelihood(x, y=None):
    numpyro.sample("y", dist.Normal(x @ weight("w", 3, 1), jnp.exp(x @ weight("v", 3))), obs=y)


def joint_likelihood(x, y=None):
    numpyro.sample("y", dist.MultivariateNormal(x @ weight("w", 3), jnp.eye(len(x))), obs=y)


def dropout(x, y=None):
    kept = dist.Bernoulli(0.5).sample(numpyro.prng_key(), x.shape)
    observe((x * kept) @ weight("w", 3), y)


def needs_y(x, y=None):
    observe(x @ weight("w", 3, scale=y.std()), y)


def peeks_at_y(x, y=None):
    observe(x @ weight("w", 3) + (0 if y is None else y), y)


def transforms_y(x, y=None):
    observe(x @ weight("w", 3), None if y is None else 2 * y)


def wrong_width(x, y=None):
    observe(x @ weight("w", 5), y)


def only_params(x, y=None):
    observe(x @ numpyro.param("w", jnp.zeros(3)), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (no_obs, "no observed site"),
        (two_obs, r"\['first', 'second'\]"),
        (discrete_latent, "'switch' is discrete"),
        (square_likelihood, r"shape \(30, 30\), but the targets have shape \(30,\)"),
        (joint_likelihood, "one MultivariateNormal over all the rows"),
        (dropout, "dropout"),
        (needs_y, "y=None"),
        (peeks_at_y, "depends on y"),
        (transforms_y, "something other than y"),
        (wrong_width, r"fails on this data at .*test_checks.py, line \d+.*\(3,\) and \(5,\)"),
        (only_params, "no latent"),
        ("mlp", "callable"),
        (bp.nn.mlp, "Call it first"),
    ],
)
def test_bad_models(model, message):
    with pytest.raises(bp.ModelError, match=message):
        bp.fit(model, X, Y)


@pytest.mark.parametrize(
    "features",
    [
        lambda x: x - x.mean(0),
        lambda x: x / jnp.abs(x).max(),
        lambda x: x / len(x),
        lambda x: jnp.cumsum(x, 0),
        lambda x: x + jnp.arange(len(x))[:, None],
        lambda x: np.eye(30)[::-1] @ x,
    ],
    ids=["centred", "by the largest", "by the count", "running sum", "by position", "graph"],
)
def test_rows_that_affect_each_other_are_never_cut(features):
    program, _ = program_of(lambda x, y=None: linear(features(x), y), X, Y)
    assert len(program.data.y) == 30
    with pytest.raises(bp.ModelError, match="rows cannot be separated"):
        program.batch(np.arange(5))


def test_a_start_with_no_finite_density_is_an_error():
    with pytest.raises(bp.InferenceError, match="not finite at the start"):
        bp.fit(lambda x, y=None: observe(jnp.log(x) @ weight("w", 3), y), X, Y)
