"""The fused path is taken where it applies, and gives what the general path gives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.program.fused import FusedPath
from tests.problems import network, observe, program_of, wave_data, weight

pytestmark = pytest.mark.usefixtures("on_the_cpu")

ACTIVATIONS = {
    "relu": lambda z: jnp.maximum(z, 0),
    "leaky_relu": lambda z: jax.nn.leaky_relu(z, 0.2),
    "tanh": lambda z: 1.7 * jnp.tanh(z),
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "gelu_exact": lambda z: jax.nn.gelu(z, approximate=False),
    "erf": jax.scipy.special.erf,
}


def dense(name, h, units):
    return h @ weight(f"w_{name}", h.shape[1], units) / np.sqrt(h.shape[1]) + weight(f"b_{name}", units)


def noise(*shape):
    return numpyro.sample("noise", dist.HalfNormal(1).expand(shape))


# From the last hidden layer to a distribution; and targets for it.
HEADS = {
    "normal": (lambda h: dist.Normal(dense("out", h, 1)[:, 0], noise()), lambda rng, n: rng.normal(size=n)),
    "three normals": (lambda h: dist.Normal(dense("out", h, 3), noise(3)), lambda rng, n: rng.normal(size=(n, 3))),
    "masked": (
        lambda h: dist.Normal(dense("out", h, 2), 0.7).mask(np.array([True, False])),
        lambda rng, n: rng.normal(size=(n, 2)) * [1, np.nan],
    ),
    "bernoulli": (lambda h: dist.Bernoulli(logits=dense("out", h, 1)), lambda rng, n: rng.random(n) < 0.5),
    "categorical": (lambda h: dist.Categorical(logits=dense("out", h, 4)), lambda rng, n: rng.integers(4, size=n)),
    "poisson": (lambda h: dist.Poisson(jnp.exp(dense("out", h, 1)[:, 0])), lambda rng, n: rng.poisson(2, n)),
    "two heads": (
        lambda h: dist.StudentT(4, dense("mean", h, 2), jax.nn.softplus(dense("spread", h, 1))),
        lambda rng, n: rng.normal(size=(n, 2)),
    ),
}


def check_agreement(activations, widths, head, rows):
    likelihood, targets = HEADS[head]

    def model(x, y=None):
        h = jnp.sin(x)
        for index, (name, units) in enumerate(zip(activations, widths, strict=False)):
            h = ACTIVATIONS[name](dense(index, h, units))
        numpyro.sample("y", likelihood(h), obs=y)

    rng = np.random.default_rng(rows)
    program, weights = program_of(model, rng.normal(size=(rows, 5)), targets(rng, rows))
    assert (program.path(), program.path(9)) == ("fused", "fused")
    assert [a.name for a in program.fused.chain.activations] == list(activations[: len(widths)])

    @jax.jit
    def full_and_batch(program):
        batches = (None, program.batch(jnp.arange(9) % rows))
        return [jax.value_and_grad(program.log_density)(weights, batch) for batch in batches]

    fused, general = (jax.tree.leaves(full_and_batch(p)) for p in (program, replace(program, fused=None)))
    for a, b in zip(fused, general, strict=True):
        assert np.linalg.norm(a - b) <= 2e-5 * np.linalg.norm(b)


@pytest.mark.parametrize(("head", "activation"), list(zip([*HEADS, "normal"], ACTIVATIONS, strict=True)))
def test_every_head_and_activation_agrees_with_the_general_path(head, activation):
    check_agreement([activation], [6], head, 37)


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(list(ACTIVATIONS)), min_size=3, max_size=3),
    st.lists(st.integers(1, 20), min_size=1, max_size=3),
    st.sampled_from(list(HEADS)),
    st.integers(2, 700),
)
def test_random_chains_agree_with_the_general_path(activations, widths, head, rows):
    check_agreement(activations, widths, head, rows)


@pytest.mark.parametrize(
    "between",
    [
        lambda z, x: jnp.sin(z),
        lambda z, x: jax.nn.relu6(z),
        lambda z, x: jax.nn.softmax(z),
        lambda z, x: jnp.tanh(z)[:, ::-1],
        lambda z, x: jnp.tanh(z) + x,
        lambda z, x: jnp.where(z > 0, z, weight("slope") * z),
    ],
    ids=["unknown", "clipped", "softmax", "permuted", "skip", "learned"],
)
def test_other_networks_take_the_general_path(between):
    program, _ = program_of(lambda x, y=None: observe(dense("out", between(dense(0, x, 2), x), 1), y), *wave_data())
    assert program.fused is None
    assert program.path() == "general"


def test_double_precision_takes_the_general_path():
    assert program_of(network, *wave_data(), dtype="float64")[0].fused is None


@pytest.mark.parametrize("batch_size", [None, 16])
def test_a_kernel_that_disagrees_is_not_used(monkeypatch, batch_size):
    honest = FusedPath.of
    monkeypatch.setattr(FusedPath, "of", lambda model: replace(honest(model), gains=(2.0,)))
    x, y = wave_data()
    with pytest.warns(UserWarning, match="disagrees"):
        assert build_program(trace_model(network, x, y, Numerics()), x, y, batch_size=batch_size)[0].path() == "general"
