import dataclasses

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

from bnnppl import ModelError, priors

SHAPE = (4, 3)  # a fan-in of 4 halves the scale


def draw(prior, count=4000):
    one = lambda key: handlers.seed(prior, key)("w", SHAPE)  # noqa: E731
    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))


def log_prior(prior, **sites):
    return float(jax.jit(lambda sites: log_density(prior, ("w", SHAPE), {}, sites)[0])(sites))


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (priors.Normal(3.0), stats.norm(0, 1.5).pdf),
        (priors.Normal(3.0, fan_in=False), stats.norm(0, 3).pdf),
        (priors.Laplace(3.0), stats.laplace(0, 1.5).pdf),
        (priors.StudentT(3.0, df=5), stats.t(5, 0, 1.5).pdf),
        (
            priors.ScaleMixture(3.0, ratio=0.2, wide_share=0.25),
            lambda w: 0.25 * stats.norm(0, 1.5).pdf(w) + 0.75 * stats.norm(0, 0.3).pdf(w),
        ),
    ],
)
def test_fixed_priors_match_scipy(prior, density):
    w = np.random.default_rng(0).normal(size=SHAPE)
    assert log_prior(prior, w=w) == pytest.approx(np.log(density(w)).sum(), rel=1e-5)


def test_fan_in_is_all_axes_but_the_last():
    assert priors.Normal().gain((7,)) == 1
    assert priors.Normal().gain((2, 2, 4, 7)) == 0.25


@pytest.mark.parametrize("centered", [False, True])
def test_ard_density_matches_scipy(centered):
    rng = np.random.default_rng(0)
    scales, w = rng.uniform(0.5, 2, 4), rng.normal(size=SHAPE)
    expected = stats.halfnorm(0, 2).logpdf(scales).sum()
    expected += stats.norm(0, scales[:, None] / 2 if centered else 1).logpdf(w).sum()
    sites = {"w_scale": scales, "w" if centered else "w_raw": w}
    assert log_prior(priors.ARD(2.0, centered=centered), **sites) == pytest.approx(expected, rel=1e-5)


def horseshoe_scales(rng, count, slab):
    scales = np.abs(0.5 * rng.standard_cauchy(count) * rng.standard_cauchy(count)) / 2
    return (scales**-2 + slab**-2) ** -0.5


@pytest.mark.parametrize(
    ("prior", "scales"),
    [
        (priors.LearnedScale(3.0), lambda rng, n: np.abs(rng.normal(0, 1.5, n))),
        (priors.Horseshoe(0.5, slab=0.3), lambda rng, n: horseshoe_scales(rng, n, 0.3)),
        (priors.Horseshoe(0.5, slab=None, centered=True), lambda rng, n: horseshoe_scales(rng, n, np.inf)),
    ],
)
def test_hierarchical_draws_match_a_direct_simulation(prior, scales):
    rng = np.random.default_rng(0)
    expected = scales(rng, 20_000) * rng.normal(size=20_000)
    assert stats.ks_2samp(np.abs(draw(prior)[:, 1, 2]), np.abs(expected)).pvalue > 0.01


@pytest.mark.parametrize(("per", "local", "off"), [("input", 4, np.s_[0, :]), ("unit", 3, np.s_[:, 0])])
def test_a_grouped_horseshoe_switches_off_the_whole_group(per, local, off):
    sites = {"w_global": 1.0, "w_local": np.minimum(np.arange(local), 1.0), "w_raw": np.ones(SHAPE)}
    expected = np.full(SHAPE, 0.5)
    expected[off] = 0
    np.testing.assert_allclose(handlers.substitute(priors.Horseshoe(per=per, slab=None), sites)("w", SHAPE), expected)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: priors.Normal(0), "scale must be a positive"),
        (lambda: priors.ARD(float("nan")), "scale must be a positive"),
        (lambda: priors.StudentT(df=-1), "df must be a positive"),
        (lambda: priors.ScaleMixture(wide_share=1), "wide_share must be below 1"),
        (lambda: priors.Horseshoe(per="layer"), "'weight', 'input' or 'unit'"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(ModelError, match=cause):
        make()


def test_a_prior_is_rebuilt_from_its_settings():
    prior = priors.Horseshoe(0.1, per="input")
    assert priors.Horseshoe(**dataclasses.asdict(prior)) == prior
