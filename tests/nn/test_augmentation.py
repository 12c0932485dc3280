"""`augment=`: crops and flips against NumPy, and methods against the closed form of a linear model on noisy inputs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.program import Numerics, trace_model
from bnnppl.program.augmentation import Augmentation
from bnnppl.program.numerics import run_once
from tests.problems import NOISE, linear, linear_data, linear_posterior, observe, weight

KEY = jax.random.key(0)
JITTER = 0.5
fit = partial(bp.fit, progress=False)


def jitter(size):
    return lambda key, x: x + size * jax.random.normal(key, x.shape)


def jittered_posterior(x, y):
    """E (y - (x + e)·w)² = (y - x·w)² + JITTER² |w|², as if there were three more rows."""
    return linear_posterior(np.vstack([x, JITTER * len(x) ** 0.5 * np.eye(3)]), np.append(y, np.zeros(3)))


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3), (3, 5, 6)])
def test_crops_and_flips_give_every_window_and_no_other(shape):
    image = np.random.default_rng(0).integers(1, 256, shape, dtype=np.uint8)
    axes = (1, 2) if shape[0] == 3 else (0, 1)
    padded = np.pad(image, [(1, 1) if axis in axes else (0, 0) for axis in range(image.ndim)])
    crops = [padded.take(range(i, i + 5), axes[0]).take(range(j, j + 6), axes[1]) for i in range(3) for j in range(3)]
    found = run_once(partial(bp.nn.random_crop_and_flip, padding=1), KEY, np.stack([image] * 900))
    assert found.dtype == np.uint8
    counts = [sum(np.array_equal(a, b) for a in found) for crop in crops for b in (crop, np.flip(crop, axes[1]))]
    assert sum(counts) == 900
    assert 25 < min(counts) <= max(counts) < 80


# A cold sampler, the Gaussians' means and the modes all lie at the mean. Without the jitter they would be far from it.
@pytest.mark.parametrize(
    ("method", "rows"),
    [
        (bp.MAP(steps=1500), 100),  # all the rows in every step
        (bp.SGHMC(chains=1, draws=300, thin=20, warmup=2000), 400),
        (bp.SWAG(steps=1500, draws=200), 400),
        (bp.Laplace(steps=1500, curvature="full"), 400),
        *(
            pytest.param(method, rows, marks=pytest.mark.slow)
            for rows in (30, 400)
            for method in (
                "sgld",
                "sghmc",
                "cyclical-sgld",
                "cyclical-sghmc",
                "mean-field",
                "vogn",
                "ivon",
                "noisy-kfac",
            )
        ),
    ],
)
def test_methods_aim_at_the_expected_log_likelihood(method, rows):
    x, y = linear_data(rows)
    exact = jittered_posterior(x, y)
    assert np.abs((linear_posterior(x, y).mean - exact.mean) / exact.sd).max() > 2.5
    posterior = fit(linear, x, y, method, augment=jitter(JITTER))
    assert posterior.other_target == "data augmentation"
    prediction = posterior.predict(np.eye(3))
    assert np.abs((prediction.mean - exact.mean) / exact.sd).max() < 0.5
    if posterior.is_mcmc or isinstance(method, bp.Laplace):
        np.testing.assert_allclose(prediction.epistemic_std, exact.sd, rtol=0.2)


def two_inputs(x, y=None):
    observe(x["real"] @ weight("w", 2) + weight("b", 3)[x["group"]], y, NOISE)


def augmentation_of(function, model, x):
    traced = trace_model(model, x, np.arange(6.0) % 2, Numerics())
    return Augmentation.of(function, traced.model, traced.scaling, x), traced


TABLE = np.random.default_rng(0).normal([100, -3], [20, 0.1], (6, 2))
BYTES = np.random.default_rng(0).integers(256, size=(6, 3, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("model", "x", "change"),
    [
        (bp.nn.mlp(2), TABLE, lambda x: x[:, ::-1] * 2),
        (bp.nn.mlp(2), BYTES, lambda x: x ^ 170),  # so few bytes are standardised on the host
        (bp.nn.lenet(1, (), size=1), BYTES, lambda x: x ^ 170),
        (
            bp.standardized(two_inputs),
            {"real": TABLE, "group": np.arange(6) % 3},
            partial(jax.tree.map, lambda a: a // 2),
        ),
    ],
)
def test_the_hook_works_in_the_users_units(model, x, change):
    augmentation, traced = augmentation_of(lambda key, x: change(x), model, x)
    found = run_once(augmentation, KEY, traced.inputs(x))
    for ours, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(traced.inputs(change(x))), strict=True):
        assert ours.dtype == wanted.dtype
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4)


def test_equal_hooks_share_compiled_code_and_checkpoints(tmp_path, caplog):
    run = partial(fit, linear, *linear_data(), bp.MAP(steps=20, batch_size=10))
    first = run(augment=jitter(0.1), checkpoint=tmp_path / "run")
    with jax.log_compiles():
        again = run(augment=jitter(0.1))
    assert "Finished XLA compilation of jit(_advance)" not in caplog.text
    with jax.log_compiles():
        other = run(augment=jitter(0.2))
    assert "Finished XLA compilation of jit(_advance)" in caplog.text
    resumed = run(augment=jitter(0.1), checkpoint=tmp_path / "run")
    assert first.samples["w"].tolist() == again.samples["w"].tolist() == resumed.samples["w"].tolist()
    assert first.samples["w"].tolist() != other.samples["w"].tolist()
    for augment in (jitter(0.2), None):
        with pytest.raises(ValueError, match="augmentation"):
            run(augment=augment, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    ("model", "method", "augment", "message"),
    [
        *((linear, name, jitter(1), "`augment` changes it") for name in ("nuts", "hmc", "mclmc", "pbp")),
        (lambda x, y=None: linear(x - x.mean(0), y), "map", jitter(1), "cannot be separated"),
        (linear, "map", jnp.fliplr, r"\(key, x_batch\)"),
        (linear, "map", lambda key, x: np.fliplr(x), "jax.numpy"),
        (linear, "map", lambda key, x: x[:, :2], r"turns \(19, 3\) into \(19, 2\)"),
        (linear, "map", lambda key, x, rng=np.random.default_rng(0): x + rng.normal(size=x.shape), "jax.random"),  # noqa: B008
        (linear, "map", bp.nn.random_flip, "take images"),
    ],
)
def test_refusals(model, method, augment, message):
    with pytest.raises((bp.ModelError, bp.DataError), match=message):
        fit(model, *linear_data(), method, augment=augment)
