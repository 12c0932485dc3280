"""Each check of a prior, on a small regression and on scikit-learn's handwritten digits."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import bnnppl as bp
from bnnppl.plot.style import STYLE


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 60)
    y = np.sin(2 * x) + rng.normal(0, 0.25, 60)
    model = bp.nn.mlp(hidden=(8,))
    options = {"method": bp.MCLMC(chains=2, draws=400), "progress": False}
    rivals = {"default": model, "narrow": bp.nn.mlp(hidden=(8,), prior=bp.priors.Normal(0.3))}
    rivals["wide"] = bp.nn.mlp(hidden=(8,), prior=bp.priors.Normal(3.0))

    digits = load_digits()
    standard = bp.nn.mlp(
        hidden=(50, 50), activation="relu", likelihood="categorical", prior=bp.priors.Normal(fan_in=False)
    )
    panels = {
        "Draws from the prior": (bp.plot.prior_draws, bp.evaluate.prior_check(model, x, y)),
        "Digits, weights N(0, 1)": (
            bp.plot.class_shares,
            bp.evaluate.prior_check(standard, digits.data, digits.target),
        ),
        "Widening": (bp.plot.width_sweep, bp.evaluate.width_sweep(model, x, y, (8, 64, 512), **options)),
        "Linearity at width 8": (bp.plot.linearity, bp.evaluate.linearity(model, x, y, **options)),
        "Three priors": (bp.plot.compare_models, bp.compare_models(rivals, x, y, **options)),
        "Tempering": (bp.plot.temperature_sweep, bp.evaluate.temperature_sweep(model, x, y, (0.1, 0.3, 2), **options)),
    }
    with plt.rc_context(STYLE):
        figure, grid = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
        for axes, (title, (draw, result)) in zip(grid.flat, panels.items(), strict=True):
            draw(result, axes=axes).set_title(title)
            print(f"{title}: {result}\n")
        figure.savefig("prior-checks.png", dpi=100)

    resnet = bp.nn.resnet(layers=8, channels=(8, 8, 16))
    print(correlations := bp.evaluate.prior_correlations(resnet, digits.images, digits.target, draws=100))
    bp.plot.prior_correlations(correlations).savefig("prior-correlations.png", dpi=100)


if __name__ == "__main__":
    main()
