"""Batch norm: the layer against torch's, and steps and predictions against the same network in NumPy."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import torch
from numpyro.infer import Predictive
from scipy import stats

import bnnppl as bp
from bnnppl.methods.curvature import backward, squared_gradients
from bnnppl.program.numerics import run_once
from bnnppl.program.placement import find_placement
from tests.nn.test_images import MAPS, bars, first, run
from tests.problems import NOISE, observe, program_of, wave_data, weight

fit = partial(bp.fit, progress=False)
X, Y = wave_data(50)  # fifty rows would be padded to 64
NEW = 3 + wave_data(9, seed=1)[0]


def normed(x, y=None, noise=NOISE):
    h = jax.numpy.tanh(bp.nn.batch_norm("a", x @ weight("w1", 2, 6)))
    h = jax.numpy.tanh(bp.nn.batch_norm("b", h @ weight("w2", 6, 4)))
    observe(h @ weight("w3", 4), y, noise)


def by_hand(values, x, fitted):
    for layer, norm in (("w1", "a"), ("w2", "b")):
        h, seen = x @ values[layer], fitted @ values[layer]
        gain = (1 + values[f"{norm}_gain"]) / np.sqrt(seen.var(0) + 1e-5)
        x, fitted = (np.tanh((a - seen.mean(0)) * gain + values[f"{norm}_offset"]) for a in (h, seen))
    return x @ values["w3"]


def test_the_layer_is_torchs():
    output, sites = run(lambda x: bp.nn.batch_norm("n", x), MAPS)
    expected = torch.nn.functional.batch_norm(first(MAPS), None, None, 1 + sites["n_gain"], sites["n_offset"], True)
    torch.testing.assert_close(output, expected)


def test_a_step_uses_its_own_rows_and_no_padding():
    program, weights = program_of(normed, X, Y)
    index = np.arange(10, 20)
    values, whole, part = run_once(
        lambda p: (p.constrain(weights), p.log_likelihood(weights), p.log_likelihood(weights, p.batch(index))), program
    )
    for found, x, y in ((whole, X, Y), (part / 5, X[index], Y[index])):
        np.testing.assert_allclose(found, stats.norm.logpdf(y, by_hand(values, x, x), NOISE).sum(), rtol=1e-4)


def test_a_rows_own_gradient_keeps_the_batchs_statistics():
    program, weights = program_of(normed, X, Y)
    placement = find_placement(program.model, True)
    values, squares = run_once(
        lambda p: (
            p.constrain(weights),
            squared_gradients(p, placement, weights, p.data, backward(p, weights, p.data)),
        ),
        program,
    )

    def terms(shift):
        return stats.norm.logpdf(Y, by_hand({**values, "b_offset": values["b_offset"] + shift}, X, X), NOISE)

    expected = [(((terms(shift) - terms(-shift)) / 2e-4) ** 2).sum() for shift in 1e-4 * np.eye(4)]
    np.testing.assert_allclose(squares[program.sites["b_offset"].span], expected, rtol=1e-2)


@pytest.mark.parametrize(
    "method",
    [
        bp.SGHMC(chains=2, warmup=0, step_size=0.03, mass="identity", draws=3, thin=20),
        bp.MCDropout(rate=0.3, steps=20, draws=6),
    ],
)
def test_each_draw_has_its_own_statistics_from_the_fitted_rows(method):
    posterior = fit(normed, X, Y, method)
    expected = [by_hand(posterior.values(draw), NEW, X) for draw in range(6)]
    assert np.std(expected, 0).min() > 0.01
    close = partial(np.testing.assert_allclose, atol=1e-3)
    close(posterior.predict(NEW).draws.reshape(6, -1), expected)
    close(posterior.predict(NEW[4:5]).draws.reshape(6), np.array(expected)[:, 4])
    close(run_once(posterior.function(5), NEW), expected[5])


def test_the_evidence_counts_the_weights_before_a_norm():
    """Passed through alone, a row would be normalised to zero, and only the last eight weights would matter."""
    posterior = fit(
        lambda x, y=None: normed(x, y, numpyro.sample("noise", dist.HalfNormal(1))), *wave_data(200), bp.MAP(steps=500)
    )
    assert posterior.diagnose().checks["effective number of weights"] > 12
    assert posterior.samples["noise"].item() == pytest.approx(0.2, rel=0.2)


def test_numpyro_runs_it_and_its_draws_need_the_fitted_rows():
    sites = ["w1", "w2", "w3", "a_gain", "a_offset", "b_gain", "b_offset"]
    draws = run_once(lambda key: Predictive(normed, num_samples=2, return_sites=sites)(key, X), jax.random.key(0))
    samples = {name: values[None] for name, values in draws.items()}
    expected = by_hand({name: values[1] for name, values in draws.items()}, NEW, X)
    found = bp.Posterior.from_samples(normed, samples, X).predict(NEW).draws[0, 1]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.raises(bp.DataError, match="fitted rows"):
        bp.Posterior.from_samples(normed, samples).predict(NEW)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        *((normed, name, "under batch norm it depends") for name in ("nuts", "hmc", "mclmc", "pbp")),
        (normed, "laplace", "Laplace needs a mode"),
        (normed, "fbnn", "measurement points"),
        (normed, bp.MAP(batch_size=1), "2 or more"),
        (lambda x, y=None: normed(x / x.max(0), y), "map", "Batch norm needs minibatches"),
    ],
)
def test_refusals(model, method, message):
    with pytest.raises(bp.ModelError, match=message):
        fit(model, X, Y, method)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sghmc", "mean-field", "vogn", "ivon", "noisy-kfac", "ensemble", "mc-dropout", "swag"]
)
def test_a_resnet_with_batch_norm_and_flips_learns(name):
    method = bp.methods.resolve(name)
    brief = {
        "chains": 1,
        "warmup": 400 if name == "sghmc" else 100,
        "draws": 20,
        "steps": 300,
        "thin": 10,
        "members": 2,
    }
    method = replace(method, **{setting: value for setting, value in brief.items() if hasattr(method, setting)})
    posterior = fit(bp.nn.resnet(4, 4, norm="batch"), *bars(300, size=4), method, augment=bp.nn.random_flip)
    x, y = bars(100, size=4, seed=1)
    assert (posterior.predict(x[y == 1]).probs.argmax(1) == 1).mean() > 0.8
    assert (posterior.predict(x[y == 0]).probs.argmax(1) == 0).mean() > 0.8
