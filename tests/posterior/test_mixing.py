"""R-hat and effective sample sizes against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bnnppl.posterior.mixing import bulk_ess, mixing


def traces(chains, draws):
    """Antithetic to very slow; then with ties, with a heavy tail, and with chains of other places and widths."""
    rng = np.random.default_rng(draws)
    correlations = np.tile([-0.9, -0.3, 0, 0.5, 0.9, 0.999], 2)
    plain = np.stack([signal.lfilter([1], [1, -c], rng.normal(size=(chains, draws))) for c in correlations])
    own = np.arange(1, chains + 1)[:, None]
    return np.concatenate([plain, np.round(3 * plain), plain**3, plain + own, plain * own])


@pytest.mark.parametrize(("chains", "draws"), [(4, 500), (2, 101), (3, 8), (2, 11), (1, 200), (1, 51)])
def test_the_figures_are_those_of_arviz(chains, draws):
    given = traces(chains, draws)
    found = mixing(given)
    pair = given if chains > 1 else np.concatenate([given[..., : draws // 2], given[..., -(draws // 2) :]], 1)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(pair), rtol=1e-9)
    np.testing.assert_allclose(found.bulk_ess, array_stats.ess(given, method="bulk"), rtol=1e-9)
    np.testing.assert_allclose(found.tail_ess, array_stats.ess(given, method="tail", prob=(0.05, 0.95)), rtol=1e-9)
    np.testing.assert_array_equal(bulk_ess(given), found.bulk_ess)
