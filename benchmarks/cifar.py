"""Two comparisons on CIFAR: cyclical SG-MCMC against SGD (Zhang et al., 2020), and VOGN against Adam and dropout
(Osawa et al., 2019).

Every method gets the same network, epochs, batches, crops and flips. Finished methods are kept in the folder `--out`
and unfinished ones resume from their checkpoints there, so the same command can be stopped and given again. Choose
settings with `--validation`, which holds out a tenth of the training images and never reads the test images.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import bnnppl as bp
from benchmarks import tables
from benchmarks.resuming import Results
from bnnppl.methods import Method, Result
from bnnppl.posterior import WeightDraws

# In stages, which are the epochs of the full protocol. A shorter run has shorter stages.
CYCLES, CYCLE, NOISY, KEPT = 4, 50, 5, 3  # noise in a cycle's last five, and a draw after each of its last three
STAGES, DRAWS = CYCLES * CYCLE, CYCLES * KEPT
NETWORKS = {
    "lenet": bp.nn.lenet,
    "resnet-8": lambda **priors: bp.nn.resnet(8, norm="batch", norm_prior=priors["prior"], **priors),
    "resnet-18": lambda **priors: bp.nn.resnet(
        18, (64, 128, 256, 512), norm="batch", norm_prior=priors["prior"], **priors
    ),
}


@dataclass(frozen=True)
class Protocol:
    """Rates are learning rates on the mean loss. Each of these is also an option of the command."""

    network: str = "resnet-18"
    epochs: int = 200
    batch_size: int = 64
    weight_decay: float = 5e-4  # the prior's precision over the number of rows
    rate: float = 0.1  # at the start, where it decays
    peak_rate: float = 0.5  # of a cycle
    momentum: float = 0.1  # as in the authors' code
    momentum_rate: float = 1.0  # the factor on both rates, under momentum
    temperature: float = 0.0  # 0 means 1 / rows, as in the authors' code
    adam_rate: float = 1e-3
    dropout: float = 0.05
    vogn_rate: float = 1e-4  # 0 leaves this and the next to VOGN
    vogn_curvature_rate: float = 0.999
    vogn_precision: float = 50.0  # of its prior
    augmentation_factor: float = 10.0
    seed: int = 0


PROTOCOLS = {
    "full": Protocol(),
    "small": Protocol("lenet", 5, 128, peak_rate=0.1, momentum=0.9, momentum_rate=0.2, vogn_rate=0.0),
}


@dataclass(frozen=True, kw_only=True)
class Descent(Method):
    """An Optax optimiser on the mean loss, whose draws are `snapshots` evenly spaced iterates. It is its own kernel."""

    name = "descent"

    direction: Callable[[], optax.GradientTransformation]
    step_size: Callable[[jax.Array], jax.Array]
    steps: int
    batch_size: int
    snapshots: int = 1

    def run(self, program, runner):
        weights = runner.starting_points(1)[0]
        states = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (weights, self.direction().init(weights)))
        thin = self.steps // self.snapshots
        _, draws = runner.run(program, self, states, self.steps, phase="", thin=thin, batch_size=self.batch_size)
        return Result(WeightDraws(draws, np.asarray(program.params)), program.path(self.batch_size))

    def step(self, program, state, tick):
        weights, memory = state
        gradient = jax.grad(lambda weights: -program.log_density(weights, tick.batch) / program.rows)(weights)
        direction, memory = self.direction().update(gradient, memory)
        return weights - self.step_size(tick.index) * direction, memory

    def record(self, program, state):
        return state[0]


def methods_of(protocol, rows):
    """Each method, and which of its draws count."""
    p = protocol
    stage = math.ceil(p.epochs * rows / p.batch_size / STAGES)
    steps, everything = STAGES * stage, slice(None)

    def decaying(rate, power=1.0):
        """Level for half the run, and a tenth of that in its last quarter."""
        return lambda step: (rate * jax.numpy.clip(2.8 - 3.6 * step / steps, 0.1, 1)) ** power

    def cyclical(rate):
        return lambda step: rate * jax.numpy.cos(step % (CYCLE * stage) * (math.pi / 2 / CYCLE / stage)) ** 2

    def descent(direction, step_size, snapshots=1):
        return Descent(direction=direction, step_size=step_size, snapshots=snapshots, **length), everything

    def heavy_ball():
        return optax.trace(p.momentum)

    length = {"steps": steps, "batch_size": p.batch_size}
    sampler = {"chains": 1, "warmup": 0, "mass": "identity", "batch_size": p.batch_size}
    sampler["temperature"] = p.temperature or 1 / rows
    steady, last = {**sampler, "thin": 4 * stage, "draws": STAGES // 4}, slice(-DRAWS, None)
    cycles = {**sampler, "thin": stage, "draws": CYCLES * NOISY, "draws_per_cycle": NOISY}
    cycles |= {"exploration": 1 - NOISY / CYCLE, "exploration_noise": False}
    late = np.arange(CYCLES * NOISY) % NOISY >= NOISY - KEPT
    rate, peak = p.rate * p.momentum_rate, p.peak_rate * p.momentum_rate
    vogn = {"step_size": p.vogn_rate, "curvature_rate": p.vogn_curvature_rate} if p.vogn_rate else {}
    return {
        "sgd": descent(optax.identity, decaying(p.rate)),
        "sgd-momentum": descent(heavy_ball, decaying(rate)),
        "snapshot-sgd": descent(optax.identity, cyclical(p.peak_rate), CYCLES),
        "snapshot-sgd-momentum": descent(heavy_ball, cyclical(peak), CYCLES),
        "sgld": (bp.SGLD(step_size=decaying(p.rate / rows), **steady), last),
        "cyclical-sgld": (bp.CyclicalSGLD(step_size=p.peak_rate / rows, **cycles), late),
        "sghmc": (bp.SGHMC(step_size=decaying(rate / rows, 0.5), momentum=p.momentum, **steady), last),
        "cyclical-sghmc": (bp.CyclicalSGHMC(step_size=(peak / rows) ** 0.5, momentum=p.momentum, **cycles), late),
        "adam": descent(optax.scale_by_adam, decaying(p.adam_rate)),
        "mc-dropout": (bp.MCDropout(rate=p.dropout, draws=DRAWS, **length), everything),
        "vogn": (bp.VOGN(augmentation_factor=p.augmentation_factor, draws=DRAWS, **vogn, **length), everything),
    }


def load(path, validation):
    """The images and labels to fit, and those to score on."""
    with np.load(path) as file:
        x, y = file["x_train"], file["y_train"]
        if not validation:
            return x, y, file["x_test"], file["y_test"]
    held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 10])
    return x[kept], y[kept], x[held], y[held]


def score(name, protocol, data, checkpoint):
    x, y, x_scored, y_scored = data
    method, counted = methods_of(protocol, len(y))[name]
    precision = protocol.vogn_precision if name == "vogn" else protocol.weight_decay * len(y)
    prior = bp.priors.Normal(precision**-0.5, fan_in=False)
    model = NETWORKS[protocol.network](prior=prior, bias_prior=prior)
    fitted = bp.fit(model, x, y, method, seed=protocol.seed, augment=bp.nn.random_crop_and_flip, checkpoint=checkpoint)
    predictor = replace(fitted.predictor, draws=fitted.predictor.draws[:, counted])
    prediction = replace(fitted, predictor=predictor).predict(x_scored)
    return {
        "draws": predictor.shape[1],
        "accuracy": bp.metrics.accuracy(prediction.probs, y_scored),
        "log-likelihood": float(prediction.log_prob(y_scored).mean()),
        "calibration error": bp.metrics.calibration_error(prediction.probs, y_scored),
    }


def main(arguments=None):
    names = list(methods_of(Protocol(), 2))
    parser = tables.command_line(__doc__)
    parser.add_argument("--images", default="cifar10_subset", help="images/NAME.npz, such as cifar10 or cifar100")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="small")
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("build/cifar"))
    for setting in fields(Protocol):
        choices = NETWORKS if setting.name == "network" else None
        parser.add_argument(f"--{setting.name.replace('_', '-')}", type=setting.type, choices=choices)
    options = parser.parse_args(arguments)
    given = {setting.name: getattr(options, setting.name) for setting in fields(Protocol)}
    protocol = replace(PROTOCOLS[options.protocol], **{name: v for name, v in given.items() if v is not None})

    data = load(tables.find(options.data, f"images/{options.images}.npz"), options.validation)
    results, rows = Results(options.out, [protocol, data]), {}
    for name in options.methods:
        checkpoint = results.folder / f"{name}.checkpoint"
        try:
            rows[name] = results.get(name, partial(score, name, protocol, data, checkpoint))
        except bp.InferenceError as error:
            rows[name] = {"failure": str(error)}
        checkpoint.unlink(missing_ok=True)
    scored = "held-out training" if options.validation else "test"
    print(f"{protocol}\nFitted to {len(data[1])} images and scored on {len(data[3])} {scored} images.")
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
