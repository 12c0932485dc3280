"""Why SGHMC needs friction (Chen et al. 2014), on the posterior of a mean, which is known exactly.

Each batch's gradient is a little wrong, and pumps energy into the chain. Without friction that energy stays, and the
chain swings ever wider. With it, the chain settles at the posterior.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.stats import norm

import bnnppl as bp

ROWS, THIN = 1000, 10
MOMENTA = {"Without friction": 1 - 1e-9, "With friction (momentum 0.5)": 0.5}


def model(x, y=None):
    numpyro.sample("y", dist.Normal(x * numpyro.sample("mean", dist.Normal(0, 1)), 1), obs=y)


def main(path="friction.png"):
    x, y = np.ones(ROWS), np.random.default_rng(0).normal(1, 1, ROWS)
    centre, sd = y.sum() / (ROWS + 1), (ROWS + 1) ** -0.5
    figure, (trace, density) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    spreads = {}
    for name, momentum in MOMENTA.items():
        method = bp.SGHMC(
            step_size=0.05 * sd, momentum=momentum, batch_size=20, mass="identity", warmup=0, draws=4000, thin=THIN
        )
        errors = (bp.fit(model, x, y, method, init={"mean": centre}).samples["mean"] - centre) / sd
        spreads[name] = float(errors.std())
        trace.plot(THIN * np.arange(errors.shape[1]), errors[0], linewidth=0.4)
        label = f"{name}: sd {spreads[name]:.2f}"
        density.hist(
            errors.ravel(),
            np.linspace(-8, 8, 65),
            weights=np.full(errors.size, 4 / errors.size),
            alpha=0.6,
            label=label,
        )
    grid = np.linspace(-8, 8, 200)
    density.plot(grid, norm.pdf(grid), "k", linewidth=1, label="Exact: sd 1")
    trace.set(xlabel="Step", ylabel="Error, in posterior sds")
    density.set(xlabel="Error, in posterior sds", ylabel="Density", ylim=(0, 0.6))
    density.legend(fontsize=8, frameon=False, loc="upper left")
    figure.savefig(path, dpi=90)
    return spreads


if __name__ == "__main__":
    print(main())
