"""A better test score does not make a better approximation.

The model fixes the noise at a third of its true level, so its exact posterior is overconfident. Mean-field ignores the
correlations between the output weights of 100 overlapping units. At the data, that makes its functions vary far more
than the posterior's, and this error happens to stand in for the missing noise. Writes misspecified_model.png.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib.figure import Figure

import bnnppl as bp

CENTRES = np.linspace(-3, 3, 100)


def model(x, y=None):
    hidden = jnp.exp(-((x[:, None] - CENTRES) ** 2))
    w = numpyro.sample("w", dist.Normal(0, 0.3).expand([len(CENTRES)]).to_event(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(hidden @ w, 0.1), obs=y)


def rows(rng, count):
    x = rng.uniform(-2, 2, count)
    return x, np.sin(2 * x) + rng.normal(0, 0.3, count)


def main():
    rng, grid = np.random.default_rng(0), np.linspace(-2, 2, 200)
    train, test = rows(rng, 30), rows(rng, 300)
    comparison = bp.compare(model, *train, test=test, methods=["mean-field"])
    print(comparison)

    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, (name, posterior) in zip(figure.subplots(1, 2, sharey=True), comparison.posteriors.items(), strict=True):
        prediction = posterior.predict(grid)
        axes.fill_between(grid, *prediction.interval(0.9), alpha=0.2, linewidth=0, label="90%, with noise")
        axes.fill_between(grid, *prediction.interval(0.9, noise=False), color="C0", alpha=0.4, label="90%, function")
        axes.plot(*test, ".", color="tab:red", markersize=2, label="test rows")
        axes.plot(*train, "k.", markersize=5, label="fitted rows")
        axes.set(title=f"{name}: test log-likelihood {comparison.table.at[name, 'log_likelihood']:.2f}", xlabel="x")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig("misspecified_model.png", dpi=80)
    return comparison


if __name__ == "__main__":
    main()
