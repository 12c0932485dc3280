"""How much doubt each method keeps in a gap between two clusters of data, beside NUTS.

Writes gap_uncertainty.png, and the full report as gap_uncertainty.html.
"""

import numpy as np
from matplotlib.figure import Figure
from numpyro.infer.autoguide import AutoLowRankMultivariateNormal

import bnnppl as bp

METHODS = [
    *("mean-field", "vogn", "ivon", "noisy-kfac", bp.Guide(AutoLowRankMultivariateNormal), "fbnn", "pbp"),
    *("laplace", "ensemble", "mc-dropout", "swag", "map"),
]


def clusters(rng, rows):
    x = rng.uniform(1, 2.5, rows) * rng.choice([-1, 1], rows)
    return x, np.sin(2 * x) + 0.3 * x + rng.normal(0, 0.2, rows)


def main(methods=METHODS):
    rng, grid = np.random.default_rng(0), np.linspace(-3.5, 3.5, 141)
    (x, y), test = clusters(rng, 100), clusters(rng, 200)
    comparison = bp.compare(bp.nn.mlp(hidden=(20,), activation="relu"), x, y, test=test, methods=methods, budget=30)
    print(comparison)
    comparison.to_html("gap_uncertainty.html")

    predictions = {name: posterior.predict(grid) for name, posterior in comparison.posteriors.items()}
    reference, in_gap = predictions.pop("nuts"), np.abs(grid) < 0.5
    figure, ratios = Figure(figsize=(11, 2.3 * -(-len(predictions) // 4)), layout="constrained"), {}
    for place, (name, prediction) in enumerate(predictions.items(), 1):
        ratios[name] = float(np.mean(prediction.epistemic_std[in_gap] / reference.epistemic_std[in_gap]))
        axes = figure.add_subplot(-(-len(predictions) // 4), 4, place)
        axes.fill_between(grid, *reference.interval(0.9, noise=False), color="grey", alpha=0.3, linewidth=0)
        axes.plot(grid, reference.mean, "k--", linewidth=0.8)
        axes.fill_between(grid, *prediction.interval(0.9, noise=False), alpha=0.35, linewidth=0)
        axes.plot(grid, prediction.mean, linewidth=1.2)
        axes.plot(x, y, "k.", markersize=2)
        axes.set(title=f"{name}: {ratios[name]:.2f}", ylim=(-3, 3), xlim=grid[[0, -1]])
    figure.suptitle("90% bands of the function, NUTS in grey. Titles: the standard deviation in the gap, over NUTS's")
    figure.savefig("gap_uncertainty.png", dpi=80)
    return ratios


if __name__ == "__main__":
    main()
