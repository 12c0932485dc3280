"""What the three benchmarks of uncertainty on images share: the methods, their sizes, resuming, and the output."""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bnnppl as bp
from benchmarks import tables
from benchmarks.resuming import Results

METHODS = ["map", "map, scaled", "ensemble", "mc-dropout", "mean-field", "vogn", "sghmc", "laplace"]
NETWORKS = {"lenet": bp.nn.lenet, "resnet-8": lambda: bp.nn.resnet(8), "resnet-20": bp.nn.resnet}


@dataclass(frozen=True)
class Sizes:
    """Each of these is also an option of the commands."""

    rows: int  # at most so many images are fitted
    test_rows: int  # and scored, of each set
    steps: int  # of each network
    draws: int = 20
    members: int = 5
    batch_size: int = 128
    network: str = "lenet"
    seed: int = 0


class Images(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Benchmark:
    """The options of a command, and the fits that they ask for."""

    def __init__(self, name: str, description: str | None, sizes: Sizes, arguments: list[str] | None):
        parser = tables.command_line(description)
        parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
        parser.add_argument("--out", type=Path, default=Path("build") / name, help="for results and plots")
        for size in fields(Sizes):
            flag, choices = f"--{size.name.replace('_', '-')}", NETWORKS if size.name == "network" else None
            parser.add_argument(flag, type=size.type, choices=choices, default=getattr(sizes, size.name))
        self.options: argparse.Namespace = parser.parse_args(arguments)
        self.sizes = replace(sizes, **{size.name: getattr(self.options, size.name) for size in fields(Sizes)})

    def images(self, name: str, part: str, most: int | None = None) -> Images:
        """The images of `part` ("train", "val" or "test") in a random order."""
        with np.load(tables.find(self.options.data, f"images/{name}.npz")) as file:
            x, y = file[f"x_{part}"], file[f"y_{part}"].ravel()
        chosen = np.random.default_rng(self.sizes.seed).permutation(len(y))[:most]
        return Images(x[chosen], y[chosen])

    def split(self, name: str) -> tuple[Images, Images]:
        """The images to fit, and a tenth of the training images, up to 1,000, for the temperature."""
        x, y = self.images(name, "train")
        held = min(len(y) // 10, 1000)
        return Images(x[held:][: self.sizes.rows], y[held:][: self.sizes.rows]), Images(x[:held], y[:held])

    def run(
        self, training: Images, validation: Images, judge: Callable[..., dict[str, pd.DataFrame]], *judged: Any
    ) -> dict[str, pd.DataFrame]:
        """The tables of `judge({name: posterior}, *judged)`, for all the methods. Each is also saved as CSV."""
        results = Results(self.options.out, [self.sizes, training, validation, judged])
        fits: dict[str, Any] = {}

        def fitted(name: str) -> Any:
            if name == "map, scaled":
                return bp.evaluate.temperature_scaling(fitted("map"), *validation)
            if name not in fits:
                start = fitted("map") if name in ("sghmc", "laplace") else None
                model, seed, checkpoint = NETWORKS[self.sizes.network](), self.sizes.seed, results.folder / name
                fits[name] = bp.fit(model, *training, self._method(name), seed=seed, init=start, checkpoint=checkpoint)
            return fits[name]

        def compute(name: str) -> dict[str, Any]:
            began, posterior = time.process_time(), fitted(name)
            found = {key: table.to_dict("tight") for key, table in judge({name: posterior}, *judged).items()}
            print(f"{name}: {time.process_time() - began:.0f} s of CPU", file=sys.stderr)
            return found

        pieces = [results.get(name, lambda name=name: compute(name)) for name in self.options.methods]
        found = {key: pd.concat(pd.DataFrame.from_dict(one[key], "tight") for one in pieces) for key in pieces[0]}
        for key, table in found.items():
            table.to_csv(self.options.out / f"{key}.csv")
        print(f"{self.sizes}\nFitted to {len(training.y)} images, and the temperature to {len(validation.y)} others.")
        return found

    def save(self, plot: Any, name: str) -> None:
        import matplotlib.pyplot as plt

        plot.figure.savefig(self.options.out / f"{name}.png", dpi=110)
        plt.close(plot.figure)

    def _method(self, name: str) -> Any:
        sizes = self.sizes
        length = {"steps": sizes.steps, "batch_size": sizes.batch_size}
        thin = max(sizes.steps // sizes.draws, 1)
        return {
            "map": bp.MAP(**length),
            "ensemble": bp.DeepEnsemble(members=sizes.members, **length),
            "mc-dropout": bp.MCDropout(draws=sizes.draws, **length),
            "mean-field": bp.MeanField(draws=sizes.draws, **length),
            "vogn": bp.VOGN(draws=sizes.draws, **length),
            "sghmc": bp.SGHMC(
                chains=1, warmup=max(sizes.steps // 2, 400), draws=sizes.draws, thin=thin, batch_size=sizes.batch_size
            ),
            "laplace": bp.Laplace(train=False, draws=sizes.draws),
        }[name]


def print_table(title: str, columns: dict[str, tuple[pd.DataFrame, str]]) -> None:
    """As Markdown, with standard errors. Each heading has a table with a row for each method, and a score in it."""

    def cell(row: pd.Series, score: str) -> str:
        scale, digits = (100, 1) if score == "accuracy" else (1, 3)
        return f"{scale * row[score]:.{digits}f} ± {scale * row[f'{score}_se']:.{digits}f}"

    print(f"\n{title}\n\n| Method | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values()))[0].index:
        print(f"| {name} | {' | '.join(cell(table.loc[name], score) for table, score in columns.values())} |")


def main_scores(table: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, str]]:
    """Columns for `print_table`."""
    headings = {"accuracy": "Accuracy, %", "log_likelihood": "Log-likelihood", "calibration_error": "Calibration error"}
    return {heading: (table, score) for score, heading in headings.items()}


def detection(fitted: dict[str, Any], x: np.ndarray, x_outside: np.ndarray) -> dict[str, pd.DataFrame]:
    pair = [{name: posterior.predict(images) for name, posterior in fitted.items()} for images in (x, x_outside)]
    return {"detection": bp.evaluate.out_of_distribution(*pair), "entropy": bp.evaluate.uncertainty_cdf(*pair)}
