import numpy as np
import pytest

import bnnppl as bp
from bnnppl.methods.trained.swag import SwagDraws, summarise
from tests.problems import linear, linear_data, linear_posterior, network, program_of, wave_data


@pytest.mark.parametrize("rank", [0, 5])
def test_draws_have_the_covariance_of_the_paper(rank):
    rng = np.random.default_rng(0)
    iterates = (rng.normal(size=(12, 3)) @ rng.normal(size=(3, 3)) + 5).astype(np.float32)
    columns = np.array([iterates[i] - iterates[: i + 1].mean(0) for i in range(12)])[-5:]
    wanted = np.diag(iterates.var(0))
    wanted = wanted / 2 + columns.T @ columns / (2 * 4) if rank else wanted

    predictor = SwagDraws(SwagDraws.seeds(rng, 40_000), *(part[None] for part in summarise(iterates, rank)))
    draws = predictor.map(program_of(linear, *linear_data())[0].model, SwagDraws.values, ())["w"]
    np.testing.assert_allclose(draws.mean(0), iterates.mean(0), atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), wanted, atol=0.03 * wanted.max())


def test_the_default_step_gives_about_the_posteriors_spread():
    x, y = linear_data(1000)
    posterior, exact = bp.fit(linear, x, y, "swag"), linear_posterior(x, y)
    draws = posterior.samples["w"][0]
    np.testing.assert_array_less(np.abs(draws.mean(0) - exact.mean), 0.5 * exact.sd)
    assert (np.abs(np.log(draws.std(0) / exact.sd)) < np.log(2)).all()
    assert posterior.diagnose().status == "approximate"


def test_a_given_start_is_not_trained_and_one_far_from_the_mode_is_reported():
    x, y = linear_data(1000)
    near = bp.fit(linear, x, y, "swag", init={"w": linear_posterior(x, y).mean}).diagnose()
    assert (near.checks["steps"], near.ok) == (0, True)
    far = bp.fit(linear, x, y, bp.SWAG(sgd_step_size=1e-3), init={"w": [9, 9, 9]}).diagnose()
    assert "the start was no mode" in far.problems[0]


def test_a_step_that_is_too_large_is_not_passed_off_as_a_fit():
    x, y = linear_data(1000)
    with pytest.raises(bp.InferenceError, match="sgd_step_size"):
        bp.fit(linear, x, y, bp.SWAG(sgd_step_size=30.0))


def test_members_take_turns_in_a_mixture():
    posterior = bp.fit(network, *wave_data(), bp.SWAG(members=2))
    draws, means = posterior.samples["w2"][0], posterior.predictor.mean[:, 24:32]
    assert np.abs(means[0] - means[1]).max() > 0.2
    np.testing.assert_allclose([draws[0::2].mean(0), draws[1::2].mean(0)], means, atol=0.06)
