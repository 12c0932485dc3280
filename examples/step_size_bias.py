"""What the Metropolis test buys. On a standard normal posterior, the variance of SGLD and SGHMC grows with the step,
even with exact gradients, while HMC's stays at 1 and it pays in rejections.

The lines are the exact variances of the discretisation: 1 / (1 - h² / (4 - 2a)) at the step h and the friction a.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnnppl as bp

STEPS = (0.2, 0.5, 0.8, 1.1)
FRICTIONS = {"SGLD": 1.0, "SGHMC": 0.3}


def model(x, y=None):
    """With x = 0 the data say nothing, so the posterior is the prior."""
    w = numpyro.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, 1), obs=y)


def method(name, step):
    if name == "HMC":
        return bp.HMC(step_size=step, warmup=0, draws=2000, thin=2)
    settings = {"mass": "identity", "warmup": 0, "draws": 2000, "thin": 50}
    if name == "SGLD":  # its ε is h²
        return bp.SGLD(step_size=step**2, **settings)
    return bp.SGHMC(step_size=step, momentum=1 - FRICTIONS[name], **settings)


def main(path="step_size_bias.png", steps=STEPS):
    figure, axis = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
    grid, variances = np.linspace(0, 1.15, 100), {}
    for name in ("SGLD", "SGHMC", "HMC"):
        fits = [bp.fit(model, np.zeros((1, 10)), np.zeros(1), method(name, step)) for step in steps]
        variances[name] = [float(posterior.samples["w"].var()) for posterior in fits]
        (points,) = axis.plot(steps, variances[name], "o", label=name)
        exact = 1 / (1 - grid**2 / (4 - 2 * FRICTIONS[name])) if name in FRICTIONS else np.ones_like(grid)
        axis.plot(grid, exact, color=points.get_color(), linewidth=1)
    axis.set(xlabel="Step h (SGLD's ε is h²), in posterior sds", ylabel="Sampled variance over the exact one")
    axis.legend(frameon=False)
    figure.savefig(path, dpi=90)
    return variances


if __name__ == "__main__":
    print(main())
