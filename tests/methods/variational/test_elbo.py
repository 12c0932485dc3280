import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnnppl as bp
from bnnppl.methods.variational.elbo import elbo_terms
from bnnppl.methods.variational.expectations import expected_log_prior, sampled_sites
from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.program.placement import find_placement


def program_of(model):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    x[0] = 0
    return build_program(trace_model(model, x, y, Numerics()), x, y)[0]


def test_closed_forms_match_quadrature():
    priors = [
        dist.Normal(0.3, 2.0),
        dist.LogNormal(0.3, 2.0),
        dist.Laplace(0.3, 2.0),
        dist.HalfNormal(2.0),
        dist.Gamma(3.0, 2.0),
        dist.Exponential(2.0),
    ]

    def model(x, y=None):
        total = sum(numpyro.sample(f"w{i}", prior.expand([2]).to_event(1)).sum() for i, prior in enumerate(priors))
        numpyro.sample("y", dist.Normal(total * x[:, 0], 1), obs=y)

    program = program_of(model)
    loc, scale = np.linspace(-0.5, 0.6, 12), np.linspace(0.3, 0.6, 12)
    z = np.linspace(-7, 7, 2001)
    densities = jax.jit(jax.vmap(program.log_prior))(loc + scale * z[:, None])
    assert sampled_sites(program.model) == set()
    np.testing.assert_allclose(
        jax.jit(expected_log_prior)(program, loc, scale, loc), np.average(densities, weights=np.exp(-(z**2) / 2)), 1e-4
    )


def test_parents_factors_and_other_priors_are_sampled():
    def model(x, y=None):
        child = numpyro.sample("child", dist.Normal(numpyro.sample("parent", dist.Normal()), 1))
        numpyro.factor("penalty", -(numpyro.sample("penalised", dist.Normal()) ** 4))
        others = numpyro.sample("t", dist.StudentT(3.0)) + numpyro.sample("flat", dist.Normal().mask(False))
        numpyro.sample("y", dist.Normal(child * x[:, 0] + others, 1), obs=y)

    assert sampled_sites(program_of(model).model) == {"parent", "penalised", "t", "flat"}


def test_local_noise_is_unbiased_and_lowers_the_gradients_variance():
    def model(x, y=None):
        hidden = jnp.tanh(bp.nn.dense("a", x, 4, bp.priors.ARD(), None))
        output = bp.nn.dense("b", hidden, 1, bp.priors.StudentT())
        numpyro.sample("y", dist.Normal(output[:, 0], 1), obs=y)

    program, count = program_of(model), 8000
    point = np.stack([np.random.default_rng(1).normal(0, 0.5, program.size), np.full(program.size, -0.7)])

    def estimates(placement):
        def elbo(point, key):
            def normal(shape, stream):
                return jax.random.normal(jax.random.fold_in(key, stream), shape)

            return jnp.subtract(*elbo_terms(program, placement, *point, normal, None))

        keys = jax.random.split(jax.random.key(0), count)
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(elbo), (None, 0)))(point, keys)
        return np.column_stack([values, np.reshape(gradients, (count, -1))])

    local, plain = estimates(find_placement(program.model)), estimates(None)
    assert np.all(np.abs(local.mean(0) - plain.mean(0)) < 4 * np.sqrt((local.var(0) + plain.var(0)) / count))
    assert local[:, 1:].var(0).sum() < 0.25 * plain[:, 1:].var(0).sum()
