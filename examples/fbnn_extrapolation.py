"""A periodic prior over functions carries a pattern on beyond the data, where a prior over weights cannot.

Writes fbnn-wave.png, and with `--data FOLDER` also fbnn-mauna-loa.png. The folder holds series/mauna_loa_co2.csv, with
the columns `decimal_year` and `co2_ppm`: monthly means from NOAA's Global Monitoring Laboratory and from C. D. and
R. Keeling of Scripps, published at https://github.com/datasets/co2-ppm.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bnnppl as bp


def draw(path, model, method, train, truth, grid, labels):
    """Fit FBNN and mean-field to `train`, plot both on `grid`, and return their errors on `truth`."""
    figure, errors = Figure(figsize=(9, 3), layout="constrained"), {}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (name, each) in zip(panels, {"FBNN": method, "MeanField": bp.MeanField()}.items(), strict=True):
        posterior = bp.fit(model, *train, each)
        errors[name] = float(np.sqrt(np.mean((posterior.predict(truth[0]).mean - truth[1]) ** 2)))
        prediction = posterior.predict(grid)
        axes.fill_between(grid, *prediction.interval(0.9), alpha=0.25, linewidth=0, label="90% interval")
        axes.plot(grid, prediction.mean, linewidth=1, label="mean")
        axes.plot(*train, "k.", markersize=3, label="fitted")
        axes.plot(*truth, ".", color="tab:red", markersize=3, label="not fitted")
        axes.set(title=f"{name}: RMSE {errors[name]:.2f} beyond the data", xlabel=labels[0])
    panels[0].set_ylabel(labels[1])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=80)
    print(f"{path}: {errors}")
    return errors


def wave():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 60)
    y = np.sin(2 * np.pi * x) + rng.normal(0, 0.1, 60)
    beyond = np.concatenate([np.linspace(-3, -2, 25), np.linspace(2, 3, 25)])
    method = bp.FBNN(prior=bp.gp.Periodic(period=1.0) + 0.1 * bp.gp.RBF(lengthscale=5.0), domain=(-3, 3))
    truth = beyond, np.sin(2 * np.pi * beyond)
    return draw("fbnn-wave.png", bp.nn.mlp(), method, (x, y), truth, np.linspace(-3, 3, 400), ("x", "y"))


def mauna_loa(folder):
    table = pd.read_csv(folder / "series" / "mauna_loa_co2.csv")
    years, co2 = table["decimal_year"].to_numpy(), table["co2_ppm"].to_numpy()
    fitted, later = (years >= 2005) & (years < 2015), (years >= 2015) & (years < 2019)
    method = bp.FBNN(prior=bp.gp.Periodic(period=1.0) + bp.gp.Linear(center=2010) + bp.gp.RBF(), domain=(2005, 2019))
    train, truth, grid = (years[fitted], co2[fitted]), (years[later], co2[later]), np.linspace(2005, 2019, 600)
    return draw("fbnn-mauna-loa.png", bp.nn.mlp(hidden=(150,)), method, train, truth, grid, ("year", "CO₂ (ppm)"))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds series/mauna_loa_co2.csv")
    folder = parser.parse_args(arguments).data
    return {"wave": wave()} | ({} if folder is None else {"Mauna Loa": mauna_loa(folder)})


if __name__ == "__main__":
    main()
