"""Learn a curve from three batches of rows in turn, each fit taking the one before as its prior.

Writes sequential_learning.png. The last fit sees a third of the rows, and is set beside one that sees them all.
"""

import numpy as np
from matplotlib.figure import Figure

import bnnppl as bp


def curve(x):
    return np.sin(1.5 * x) + 0.3 * x


def main():
    rng, grid = np.random.default_rng(0), np.linspace(-3, 3, 200)
    inputs = rng.uniform(-3, 3, (3, 60))
    batches = [(x, curve(x) + rng.normal(0, 0.1, len(x))) for x in inputs]
    model, method = bp.nn.mlp(hidden=(30,)), bp.Laplace(curvature="full")

    fits, posterior = {}, None
    for number, batch in enumerate(batches, 1):
        posterior = fits[f"After batch {number}"] = bp.fit(model, *batch, method, prior=posterior)
    everything = np.concatenate(batches, axis=1)
    fits["All at once"] = bp.fit(model, *everything, method)

    figure, errors = Figure(figsize=(11, 2.8), layout="constrained"), {}
    for number, (axes, (title, fit)) in enumerate(zip(figure.subplots(1, 4, sharey=True), fits.items(), strict=True)):
        prediction = fit.predict(grid)
        errors[title] = float(np.sqrt(np.mean((prediction.mean - curve(grid)) ** 2)))
        axes.fill_between(grid, *prediction.interval(0.9, noise=False), alpha=0.25, linewidth=0, label="90% band")
        axes.plot(grid, prediction.mean, label="mean")
        for earlier in batches[: number % 3]:
            axes.plot(*earlier, ".", color="darkgrey", markersize=3)
        axes.plot(*[*batches, everything][number], "k.", markersize=3, label="fitted rows")
        axes.plot(grid, curve(grid), "k--", linewidth=0.7, label="truth")
        axes.set(title=f"{title}: RMSE {errors[title]:.3f}", xlabel="x")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig("sequential_learning.png", dpi=80)
    print(posterior.summary())
    return errors


if __name__ == "__main__":
    main()
