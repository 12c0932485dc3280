"""Find the maximum of a costly function in 30 evaluations, by expected improvement under a BNN that is refitted warm.

Writes bayesian_optimisation.png. Only the first of the fits compiles anything.
"""

import numpy as np
from matplotlib.figure import Figure

import bnnppl as bp
from bnnppl.refitting import Refitter

FIRST, EVALUATIONS, NOISE = 5, 30, 0.05


def objective(x):
    """A broad hill on the left, and a higher, narrower one on the right."""
    return np.exp(-((x + 1.5) ** 2)) + 1.4 * np.exp(-3 * (x - 1.8) ** 2)


def main(seed=0):
    rng, grid = np.random.default_rng(seed), np.linspace(-3, 3, 241)
    x = np.linspace(-3, 3, FIRST)
    y = rng.normal(objective(x), NOISE)
    # The prior allows narrow hills and expects little noise. A smoother one takes the second hill for noise.
    steep = bp.priors.Normal(6.0)
    network = bp.nn.mlp(
        (30,), prior=[steep, bp.priors.Normal(2.0)], bias_prior=[steep, bp.priors.Normal()], noise_scale=0.1
    )
    refitter = Refitter(network, bp.SGHMC(draws=100), capacity=EVALUATIONS, seed=seed)

    figure, seconds = Figure(figsize=(10, 2.8), layout="constrained"), []
    panels = dict(zip((FIRST, 12, EVALUATIONS), figure.subplots(1, 3, sharey=True), strict=True))
    while True:
        posterior = refitter.fit(x, y)
        prediction = posterior.predict(grid)
        seconds.append(posterior.seconds)
        if len(x) in panels:
            draw(panels[len(x)], grid, prediction, x, y)
        if len(x) == EVALUATIONS:
            break
        best = np.interp(x, grid, prediction.mean).max()
        improvement = np.maximum(prediction.draws - best, 0).mean((0, 1))
        x = np.append(x, grid[improvement.argmax()])
        y = np.append(y, rng.normal(objective(x[-1]), NOISE))

    figure.legend(*panels[FIRST].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig("bayesian_optimisation.png", dpi=80)
    found = grid[prediction.mean.argmax()]
    print(f"Maximum at {found:.2f}; the true one is at {grid[objective(grid).argmax()]:.2f}.")
    print(f"The first fit took {seconds[0]:.1f} s, and a typical refit {np.median(seconds[1:]):.2f} s.")
    return found


def draw(axes, grid, prediction, x, y):
    axes.fill_between(grid, *prediction.interval(0.9, noise=False), alpha=0.25, linewidth=0, label="90% band")
    axes.plot(grid, prediction.mean, label="mean")
    axes.plot(grid, objective(grid), "k--", linewidth=0.7, label="truth")
    axes.plot(x, y, "k.", markersize=4, label="evaluations")
    axes.set(title=f"After {len(x)} evaluations", xlabel="x")


if __name__ == "__main__":
    main()
