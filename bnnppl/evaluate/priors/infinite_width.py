"""Exact GP regression with a network's infinite-width kernel, as a method."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from bnnppl import methods
from bnnppl.errors import DataError
from bnnppl.evaluate.priors.process_draws import ProcessDraws, Solution, first_inputs
from bnnppl.gp.limit import limit_of, refuse
from bnnppl.gp.regression import MAX_ROWS
from bnnppl.methods import Method, Result
from bnnppl.methods.functional.functions import constant_noise, observed
from bnnppl.posterior import Findings, SeededDraws
from bnnppl.program import Program, Site
from bnnppl.program.numerics import compiled
from bnnppl.runner import Runner

# Unconstrained values of the noise's site, about its prior's centre. With 10,000 rows, its posterior spans a few.
_GRID = np.linspace(-14, 14, 4001)


@dataclass(frozen=True, kw_only=True)
class InfiniteWidth(Method):
    """The posterior that the model's network would have if its hidden layers were infinitely wide: an NNGP's.

    The model must be a chain of dense layers with fixed Normal priors and a Normal likelihood. Its noise is inferred
    under the model's own prior, on a grid. The cost is the cube of the number of rows.
    """

    name = "nngp"

    draws: int = 1000

    @property
    def other_target(self) -> str:
        return "the infinite-width limit"

    def run(self, program: Program, runner: Runner) -> Result:
        model, rng = program.model, runner.rng()
        if not program.has_own_prior:
            refuse("an earlier posterior has taken the place of its prior")
        kernel, offset, site = limit_of(model, runner.start)
        x, y = _counted_rows(program, runner.start.centre)
        eigenvalues, basis = linalg.eigh(kernel(x), driver="evd")
        eigenvalues, targets = eigenvalues.clip(0), basis.T @ (y - offset)

        free, noises = [], np.empty((self.draws, y.shape[1]))
        for entry in range(1 if site is None else site.size):  # one for all the outputs, or one for each
            outputs = slice(None) if site is None or site.size == 1 else slice(entry, entry + 1)
            values, log_prior, noise = jax.device_get(_noise_grid(program, site, runner.start.centre, entry))
            with np.errstate(all="ignore"):
                log_posterior = log_prior + _log_evidences(eigenvalues, targets[:, outputs], noise[:, outputs])
            chances = special.softmax(np.where(np.isfinite(log_posterior), log_posterior, -np.inf))
            chosen = rng.choice(len(chances), self.draws, p=chances)
            noises[:, outputs] = noise[chosen, outputs]
            free.append(values[chosen])

        solution = Solution(kernel, offset, x, basis, eigenvalues, targets, np.median(noises))
        site_draws = np.column_stack(free)[None, :, : 0 if site is None else site.size]
        draws = {"seed": SeededDraws.seeds(rng, self.draws), "noise": noises[None], "site": site_draws}
        start = 0 if site is None else site.start
        predictor = ProcessDraws(draws, runner.start.centre, np.asarray(program.params), start, solution)
        return Result(predictor, "general", Findings({"hidden layers": kernel.depth, "noise": np.median(noises)}))


def resolve(method: str | Method) -> Method:
    """As `bnnppl.methods.resolve`, with the name "nngp" too."""
    is_limit = isinstance(method, str) and method.strip().lower() == InfiniteWidth.name
    return InfiniteWidth() if is_limit else methods.resolve(method)


def _counted_rows(program: Program, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first layer's inputs and the targets, (rows, outputs), without padding or masked rows."""
    rows, data = int(program.rows), program.data
    if rows > MAX_ROWS:
        raise DataError(f"Exact GP regression takes up to {MAX_ROWS:,} rows, but x has {rows:,}.")
    x = first_inputs(program.model.predictive_graph(data.x), data.x)
    x, y, weight = (np.asarray(part, float)[:rows] for part in (x, *observed(program, weights)))
    counted = weight.any(1)
    if (weight[counted] != 1).any():
        refuse("its likelihood is scaled, or masked in only some of a row's outputs")
    return x[counted], y[counted]


@compiled(static=1, quick=True)
def _noise_grid(program: Program, site: Site | None, centre: jax.Array, entry: int) -> Any:
    """Along one entry of the noise's site: its values, their log prior, and the noise of each output."""

    def at(step: jax.Array) -> tuple[Any, Any, jax.Array]:
        weights = centre if site is None else centre.at[site.start + entry].add(step)
        noise = constant_noise(program, weights)
        if site is None:
            return step, 0.0, noise
        return weights[site.start + entry], program.prior_terms(weights)[site.name], noise

    return jax.lax.map(at, jnp.zeros(1) if site is None else jnp.asarray(_GRID))


def _log_evidences(eigenvalues: np.ndarray, targets: np.ndarray, noises: np.ndarray) -> np.ndarray:
    """log N(y; 0, K + σ² I) but for a constant, at each row of `noises`, with y in the eigenbasis of K."""
    variances = (eigenvalues[:, None] + noise.astype(float) ** 2 for noise in noises)
    return np.array([-np.sum(targets**2 / variance + np.log(variance)) / 2 for variance in variances])
