"""25 Gaussians: a decaying step leaves SGLD in a mode near its start, while a cyclical one travels between them.

The target and the step sizes follow Zhang et al. (2020). The peak step is past the limit at which a mode is stable,
which is what throws the chain out of it.
"""

import itertools

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnnppl as bp

MEANS = np.array(list(itertools.product([-4.0, -2.0, 0.0, 2.0, 4.0], repeat=2)))
VARIANCE = 0.03
PLAIN = {"mass": "identity", "warmup": 0, "chains": 4}
METHODS = {  # 50,000 steps a chain
    "SGLD": bp.SGLD(step_size=0.043, schedule="decaying", draws=10_000, thin=5, **PLAIN),
    "Cyclical SGLD": bp.CyclicalSGLD(
        step_size=0.07, exploration=0.25, draws_per_cycle=250, draws=7500, thin=5, **PLAIN
    ),
}


def model(x, y=None):
    """The target is all prior: the one observation does not depend on the point."""
    point = numpyro.sample("point", dist.ImproperUniform(dist.constraints.real, (), (2,)))
    numpyro.factor("mixture", jax.nn.logsumexp(-((point - MEANS) ** 2).sum(1) / (2 * VARIANCE)))
    numpyro.sample("y", dist.Normal(x, 1), obs=y)


def modes_found(points):
    """Those with over 20 draws, or 100 steps, within 0.25 of their centre."""
    return int(np.sum((np.linalg.norm(points[:, None] - MEANS, axis=2) < 0.25).sum(0) > 20))


def main(path="many_modes.png"):
    figure, axes = plt.subplots(1, 2, figsize=(8, 4.7), sharey=True, layout="constrained")
    found = {}
    for axis, (name, method) in zip(axes, METHODS.items(), strict=True):
        chains = bp.fit(model, np.zeros(1), np.zeros(1), method).samples["point"]
        found[name] = modes_found(chains.reshape(-1, 2))
        each = ", ".join(str(modes_found(chain)) for chain in chains)
        for chain in chains:
            axis.plot(*chain[::5].T, ".", markersize=2, alpha=0.5)
        axis.plot(*MEANS.T, "k+", markersize=5)
        axis.set(
            title=f"{name}: {found[name]} of 25 modes\nby chain: {each}", xlim=(-5.5, 5.5), ylim=(-5.5, 5.5), aspect=1
        )
    figure.savefig(path, dpi=80, bbox_inches="tight")
    return found


if __name__ == "__main__":
    print(main())
