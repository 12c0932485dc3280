"""A program's density is the user's own, as NumPyro computes it on all the rows."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import potential_energy

from tests.problems import linear, linear_data, network, observe, program_of, weight

X, Y = linear_data(41)


def hierarchical(x, y=None):
    scale = numpyro.sample("scale", dist.HalfCauchy(len(x) ** -0.5))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
    w = numpyro.sample("w", dist.StudentT(4, 0, scale * shares))  # no to_event
    b = numpyro.sample("b", dist.Laplace(0, x.std()), sample_shape=(1,))
    numpyro.factor("pull", -jnp.sum(w**4))
    free = numpyro.sample("free", dist.ImproperUniform(dist.constraints.positive, (), ()))
    numpyro.sample("y", dist.StudentT(3, x @ w + b, free), obs=y)  # no plate


def one_event(x, y=None):
    numpyro.sample("y", dist.Normal(x @ weight("w", 3), 0.5).to_event(1), obs=y)


def scaled(x, y=None):
    w = weight("w", 3)
    with handlers.scale(scale=0.5), handlers.scale(scale=jnp.exp(x[:, 0])), handlers.mask(mask=x[:, 1] > -0.5):
        observe(x @ w, y)


def centred(x, y=None):
    observe((x - x.mean(0)) @ weight("w", 3), y)


def through_numpy(x, y=None):
    observe(np.tanh(np.asarray(x)) @ weight("w", 3), y)


def row_latents(x, y=None):
    w = weight("w", 3)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ w + numpyro.sample("effect", dist.Normal(0, 1)), 0.5), obs=y)


def numpyro_density(model, program, weights, x=X, y=Y):
    free = {name: weights[site.span].reshape(site.free_shape) for name, site in program.sites.items()}
    return -potential_energy(handlers.seed(model, 0), (x, y), {}, free)


def value_and_grad(function, weights):
    return jax.jit(jax.value_and_grad(function))(weights)


@pytest.mark.parametrize(
    "model",
    [
        network,
        hierarchical,
        one_event,
        scaled,
        centred,
        through_numpy,
        row_latents,
        handlers.reparam(linear, {"w": LocScaleReparam(0)}),
    ],
    ids=lambda model: model.__name__,
)
def test_density_and_gradient_are_numpyros(model):
    program, weights = program_of(model, X, Y)
    ours = value_and_grad(program.log_density, weights)
    theirs = value_and_grad(lambda w: numpyro_density(model, program, w), weights)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-3)


def subsampled_by_index(x, y=None):
    w = weight("w", 3)
    with numpyro.plate("rows", len(x), subsample_size=8) as index:
        numpyro.sample("y", dist.Normal(x[index] @ w, 0.5), obs=None if y is None else y[index])


def subsampled_by_primitive(x, y=None):
    w = weight("w", 3)
    with numpyro.plate("rows", len(x), subsample_size=8):
        f = numpyro.subsample(x, event_dim=1) @ w
        numpyro.sample("y", dist.Normal(f, 0.5), obs=None if y is None else numpyro.subsample(y, event_dim=0))


def written_for_batches(x, y=None):
    w = weight("w", 3)
    with numpyro.plate("rows", 41, subsample_size=len(x)):
        numpyro.sample("y", dist.Normal(x @ w, 0.5), obs=y)


def scaled_for_batches(x, y=None):
    w = weight("w", 3)
    with handlers.scale(scale=41 / len(x)):
        observe(x @ w, y)


def fixed_plate(x, y=None):
    w = weight("w", 3)
    with numpyro.plate("rows", 41):
        numpyro.sample("y", dist.Normal(x @ w, 0.5), obs=y)


def column_output(x, y=None):
    observe(x @ weight("w", 3, 1), y)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (subsampled_by_index, Y),
        (subsampled_by_primitive, Y),
        (written_for_batches, Y),
        (scaled_for_batches, Y),
        (fixed_plate, Y),
        (linear, Y[:, None]),
        (column_output, Y),
        (column_output, Y[:, None]),
    ],
)
def test_every_spelling_gives_the_full_data_likelihood_and_unbiased_batches(model, y):
    program, weights = program_of(model, X, y)
    terms = -0.5 * ((Y - X @ weights) / 0.5) ** 2 - np.log(0.5 * np.sqrt(2 * np.pi))
    index = np.array([3, 40, 17, 5, 9])
    full, batch = jax.jit(lambda w: (program.log_likelihood(w), program.log_likelihood(w, program.batch(index))))(
        weights
    )
    assert full == pytest.approx(terms.sum(), rel=1e-5)
    assert batch == pytest.approx(41 * terms[index].mean(), rel=1e-5)


def test_masked_targets_may_be_nan():
    def model(x, y=None):
        f = x["features"] @ weight("w", 3, 2)
        numpyro.sample("y", dist.Normal(f, 0.5).mask(x["known"]).to_event(1), obs=y)

    known = np.random.default_rng(0).random((41, 2)) < 0.7
    y = np.where(known, Y[:, None], np.nan)
    program, weights = program_of(model, {"features": X, "known": known}, y)
    value, gradient = value_and_grad(program.log_likelihood, weights)
    residuals = np.nan_to_num(y - X @ weights.reshape(3, 2))
    assert value == pytest.approx(-2 * np.sum(residuals**2) - known.sum() * np.log(0.5 * np.sqrt(2 * np.pi)), rel=1e-5)
    np.testing.assert_allclose(gradient, (4 * X.T @ residuals).ravel(), rtol=1e-4)


def test_data_frames_are_the_same_as_arrays():
    (from_frame, weights), (from_array, _) = program_of(linear, pd.DataFrame(X), pd.Series(Y)), program_of(linear, X, Y)
    assert jax.jit(from_frame.log_density)(weights) == jax.jit(from_array.log_density)(weights)


def test_equal_models_are_equal_whatever_their_data_and_different_ones_differ():
    def with_noise(noise):
        return lambda x, y=None: observe(x @ weight("w", 3), y, noise)

    first = program_of(with_noise(0.5), X, Y)[0].model
    assert first == program_of(with_noise(0.5), *linear_data(45, seed=1))[0].model
    assert first != program_of(with_noise(0.6), X, Y)[0].model


def test_deep_wide_networks_start_at_fan_in_scale():
    def model(x, y=None):
        for index in range(6):
            x = jnp.maximum(x @ weight(f"w{index}", x.shape[1], 128, scale=3.0), 0)
        observe(x @ weight("out", 128), y)

    program, weights = program_of(model, X, Y)
    assert weights[program.sites["w3"].span].std() == pytest.approx(128**-0.5, rel=0.05)
    assert jax.jit(program.log_likelihood)(weights) > -1e4
