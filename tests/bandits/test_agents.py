"""Thompson sampling and the baselines."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bnnppl as bp
from bnnppl import bandits
from bnnppl.bandits.baselines import Regressions
from tests.compilations import compilations
from tests.problems import NOISE, linear_posterior, weight

X = np.random.default_rng(0).normal(size=(300, 2))
SIDES = bandits.classification(X, X[:, 0] > 0)


def lines(x, y=None):
    """An output for each of two arms, and no mask of its own."""
    means = x @ weight("w", 2, 2)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(means, NOISE).to_event(1), obs=y)


def clicks(x, y=None):
    """One output, written for a context of two followed by two arms."""
    hidden = jnp.tanh(x @ weight("w1", 4, 8, scale=2.0))
    numpyro.sample("y", dist.Bernoulli(logits=hidden @ weight("w2", 8, scale=2.0)), obs=y)


def late_regret(run):
    return (run.regret[-1] - run.regret[-101]) / (run.uniform_regret[-1] - run.uniform_regret[-101])


def test_sghmc_learns_the_wheel_in_a_users_loop_and_compiles_only_at_first():
    problem, agent = bandits.wheel(0.7), bandits.Agent(5, refit_every=40)
    bandits.play(problem, agent, 51)
    with compilations() as compiled:
        run = bandits.play(problem, agent, 500, seed=1)
    assert compiled == []
    assert len(agent.posterior.x) == 530
    assert late_regret(run) < 0.3
    assert agent.posterior.predict([[0.65, 0.65]]).mean[0] == pytest.approx([1, 50, 1, 1, 1], abs=15)


def test_each_arm_learns_from_its_own_plays_and_is_played_as_often_as_it_is_best():
    rng = np.random.default_rng(0)
    x, arms, rewards = X[:24], np.arange(24) % 2, rng.normal(0, NOISE, 24)
    agent = bandits.Agent(2, lines, bp.SGHMC(draws=1000), capacity=64)
    for played in zip(x, arms, rewards, strict=True):
        agent.update(*played)
    exact = [linear_posterior(x[arms == arm], rewards[arms == arm]) for arm in (0, 1)]
    context = np.array([1.0, -0.5])
    lead, variance = (exact[1].mean - exact[0].mean) @ context, context @ sum(a.covariance for a in exact) @ context
    share = np.mean([agent.act(context) for _ in range(2000)])
    assert 0.1 < share < 0.9
    assert share == pytest.approx(stats.norm.cdf(lead / variance**0.5), abs=0.05)
    draws = agent.posterior.samples["w"].reshape(-1, 2, 2)
    np.testing.assert_allclose(draws.mean(0).T, [a.mean for a in exact], atol=0.03)
    np.testing.assert_allclose(draws.std(0).T, [a.sd for a in exact], rtol=0.15)


def test_a_model_with_one_output_is_given_the_arm():
    run = bandits.thompson(SIDES, "map", 200, model=clicks)
    assert late_regret(run) < 0.3
    np.testing.assert_array_equal(run.agent.posterior.x[:, 2:].argmax(1), run.actions[:180])
    with pytest.raises(bp.DataError, match=r"cannot give the reward 0\.5"):
        run.agent.update(X[0], 0, 0.5)
    assert len(run.agent.rewards) == 200


def test_the_trained_baselines_learn_and_epsilon_is_the_share_of_random_play():
    settings = {"model": bp.nn.mlp((8,), "relu"), "refit_every": 50}
    assert late_regret(bandits.neural_linear(SIDES, 250, **settings)) < 0.2
    run = bandits.epsilon_greedy(SIDES, 250, epsilon=0.5, **settings)
    assert np.mean([run.agent.act([2.0, 0.0]) for _ in range(1000)]) == pytest.approx(0.75, abs=0.05)


def test_the_linear_agent_learns_and_a_seed_fixes_a_game():
    first, again, other = (bandits.linear(SIDES, 300, seed=seed) for seed in (0, 0, 1))
    assert late_regret(first) < 0.25
    np.testing.assert_array_equal(first.actions, again.actions)
    assert (first.actions != other.actions).any()
    assert np.bincount(first.actions[:20]).tolist() == [10, 10]


def test_linear_draws_follow_the_student_t_of_the_conjugate_posterior():
    rng = np.random.default_rng(0)
    x, y, regressions = X[:8], rng.normal(3, 2, 8), Regressions(1, 2)
    regressions.add(0, x[:5], y[:5])
    regressions.add(0, x[5:], y[5:])
    rows = np.column_stack([np.vstack([x, [2.0, -1.0]]), np.ones(9)])
    gram = 4 * rows @ rows.T  # in function space, the prior of the values over the noise's variance
    inverse = np.linalg.inv(gram[:8, :8] + np.eye(8))
    noise = (y.var() + y @ inverse @ y / 2) / (1 + 8 / 2)
    spread = (noise * (gram[8, 8] - gram[8, :8] @ inverse @ gram[8, :8])) ** 0.5
    draws = [regressions.sample(rows[8, :2], rng)[0] for _ in range(5000)]
    assert stats.kstest(draws, stats.t(2 + 8, gram[8, :8] @ inverse @ y, spread).cdf).pvalue > 0.01


def test_a_series_is_matched_by_name():
    agent = bandits.LinearAgent(2)
    agent.update(pd.Series({"age": 1.0, "height": 2.0}), 0, 1.0)
    agent.update(pd.Series({"height": 4.0, "age": 3.0}), 0, 1.0)
    np.testing.assert_array_equal(agent.contexts, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("played", "message"),
    [
        (([1.0, np.nan], 0, 1.0), "is nan"),
        (([1.0], 0, 1.0), r"earlier ones have shape \(2,\)"),
        (([1.0, 2.0], 2, 1.0), "from 0 to 1"),
        (([1.0, 2.0], -1, 1.0), "from 0 to 1"),
        (([1.0, 2.0], 0, np.inf), "one finite number"),
        (([1.0, 2.0], 0, [1.0, 2.0]), "one finite number"),
        (([1.0, 2.0], 0, None), "one finite number"),
    ],
)
def test_a_bad_round_is_refused_and_not_kept(played, message):
    agent = bandits.LinearAgent(2)
    agent.update([0.0, 0.0], 0, 0.0)
    with pytest.raises(bp.DataError, match=message):
        agent.update(*played)
    assert len(agent.contexts) == len(agent.actions) == len(agent.rewards) == 1


def test_unsuitable_models_and_agents_are_refused():
    def tied(x, y=None):
        numpyro.sample("y", dist.MultivariateNormal(x @ weight("w", 2, 2), jnp.eye(2)), obs=y)

    with pytest.raises(bp.ModelError, match=r"each of 5 arms, but predicts shape \(2,\)"):
        bandits.thompson(bandits.wheel(), model=lines)
    with pytest.raises(bp.ModelError, match="ties the arms"):
        bandits.thompson(SIDES, model=tied)
    with pytest.raises(bp.ModelError, match="predicts classes"):
        bandits.thompson(SIDES, model=bp.nn.mlp(likelihood="categorical", classes=2))
    with pytest.raises(bp.ModelError, match="has 2 arms, but the problem has 5"):
        bandits.play(bandits.wheel(), bandits.LinearAgent(2))


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["bernoulli", "heteroscedastic", "poisson"])
def test_a_network_with_another_likelihood(likelihood):
    assert late_regret(bandits.thompson(SIDES, steps=300, model=bp.nn.mlp((8,), likelihood=likelihood))) < 0.5


@pytest.mark.slow
def test_a_pyro_program():
    pyro = pytest.importorskip("pyro")

    def in_pyro(x, y=None):
        w = pyro.sample("w", pyro.distributions.Normal(0.0, 1.0).expand([2, 2]).to_event(2))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", pyro.distributions.Normal(0.5 + x @ w, NOISE).to_event(1), obs=y)

    assert late_regret(bandits.thompson(SIDES, steps=200, model=in_pyro)) < 0.2


@pytest.mark.slow
def test_sghmc_has_under_a_fifth_of_uniform_regret_on_the_wheel():
    regret = bandits.thompson(bandits.wheel(radius=0.7), method="sghmc", steps=2000, seed=0).regret
    assert regret.shape == (2000,)
    assert regret[-1] < 0.2 * 2000 * (0.16 * 0.49 + 39.16 * 0.51)
