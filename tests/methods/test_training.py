import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest

import bnnppl as bp
from bnnppl.methods.training import default_batch_size, train
from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.pytree import pytree, static
from bnnppl.runner import Runner

X = np.random.default_rng(0).normal(size=(500, 3))
Y = X @ [1.0, -2.0, 0.5] + np.random.default_rng(1).normal(size=500)
MODE = np.linalg.solve(X.T @ X + np.eye(3), X.T @ Y)
TRACES = []


def model(x, y=None):
    numpyro.sample("y", dist.Normal(x @ numpyro.sample("w", dist.Normal().expand([3]).to_event(1)), 1), obs=y)


@pytree
class Mode:
    fails_every: np.ndarray
    optimizer: optax.GradientTransformation = static()

    def gradient(self, program, parameters, tick):
        TRACES.append(1)
        loss, gradient = jax.value_and_grad(lambda w: -program.log_density(w, tick.batch))(parameters)
        return loss, jnp.where((tick.index + 1) % self.fails_every == 0, jnp.nan, gradient)

    def strides(self, parameters, decay):
        return decay


ADAM = optax.scale_by_adam()


@pytest.fixture(scope="module")
def setup():
    traced = trace_model(model, X, Y, Numerics())
    return build_program(traced, X, Y)[0], traced.start


def run(setup, starts=(0.0,), fails_every=10**9, optimizer=ADAM, **settings):
    starts = [np.full(3, start, "float32") for start in starts]
    objective = Mode(np.int32(fails_every), optimizer)
    return train(setup[0], Runner(setup[1], 0), objective, starts, **{"step_size": 0.03, "batch_size": 50, **settings})


def test_members_reach_the_mode_in_their_own_time_on_one_compilation(setup):
    TRACES.clear()
    near, far = run(setup, starts=(0.0, 100.0))
    assert len(TRACES) <= 1
    assert len(near.losses) < len(far.losses)
    for member in (near, far):
        np.testing.assert_allclose(member.parameters, MODE, atol=0.005)
        assert member.findings("loss").faults == ()


def test_steps_that_are_not_finite_are_undone_and_counted(setup):
    (rare,), (common,) = run(setup, fails_every=101, steps=5000), run(setup, fails_every=7, steps=5000)
    np.testing.assert_allclose(rare.parameters, MODE, atol=0.01)
    assert rare.findings("loss").checks == {"steps": 5000, "steps undone": 49}
    assert "49 of 5000" in rare.findings("loss").warnings[0]
    assert "714 of 5000" in common.findings("loss").faults[-1]
    with pytest.raises(bp.InferenceError, match="not finite at the start"):
        run(setup, fails_every=1)


def test_a_step_size_that_blows_up_is_cut_until_it_does_not(setup):
    (member,) = run(setup, optimizer=optax.identity(), step_size=0.1, batch_size=None)
    np.testing.assert_allclose(member.parameters, MODE, atol=0.005)


def test_a_schedule_is_followed_across_rounds(setup):
    def only_step_30(step):
        return jnp.where(step == 30, 1e-3, 0)

    (member,) = run(setup, optimizer=optax.identity(), step_size=only_step_30, steps=100, batch_size=None)
    np.testing.assert_allclose(member.parameters, 1e-3 * X.T @ Y, rtol=1e-4)
    with pytest.raises(ValueError, match="needs `steps`"):
        run(setup, step_size=only_step_30)


def test_few_rows_make_one_batch(setup):
    sizes = [default_batch_size(setup[0], *wanted) for wanted in [(None,), (None, 250), (32,), (500,)]]
    assert sizes == [128, None, 32, None]
