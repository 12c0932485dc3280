"""Sequential learning: the Gaussian over the unconstrained weights that stands for a fit in the prior of the next."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.methods.functional import PBP
from bnnppl.methods.functional.relu_network import find_network
from bnnppl.methods.method import Method
from bnnppl.methods.trained.blocks import DenseBlock, DiagonalBlock
from bnnppl.methods.trained.dropout import DropoutDraws
from bnnppl.methods.trained.linearised import LinearisedDraws
from bnnppl.methods.trained.mode import PointDraws
from bnnppl.methods.variational.matrix_normal import MatrixNormalDraws
from bnnppl.posterior import GaussianDraws, MomentDraws, Posterior, WeightDraws
from bnnppl.program import Model, Traced, build_program
from bnnppl.program.graph import KEY, Graph, X, Y
from bnnppl.program.numerics import compiled, run_once
from bnnppl.program.rows import Inputs, count, take
from bnnppl.program.sequential import Correlated, GaussianPrior

_FEWEST_DRAWS = 20
_DRAWS_PER_WEIGHT = 5  # effective ones, from which correlations are estimated
_MOST_CORRELATED = 2000  # weights
_PINNED = 0.01  # of a random start's spread: the scale of a weight that the earlier fit held at a point
# How far a Gaussian's predictions may be from those of the draws: the error of the mean in their standard deviations,
# and the ratio of the standard deviations.
_MEAN_ERROR, _SPREAD_RATIO = 0.5, 1.5
_CHECKED_ROWS, _CHECKED_DRAWS = 100, 200


def prior_from(
    earlier: Posterior,
    traced: Traced,
    x: Inputs,
    y: np.ndarray,
    method: Method,
    refit: Callable[[Posterior], Posterior],
) -> tuple[GaussianPrior, str]:
    """The prior for a fit of `traced` to `x` and `y` by `method`, and a sentence that says what it is.

    `refit` fits mean-field to a posterior's own rows and prior, from one of its draws.
    """
    if not method.uses_weight_priors:
        raise ModelError(
            f"{type(method).__name__} has a prior over functions, not weights, so it cannot take `prior=`."
        )
    if (prior := _as_fitted(earlier, traced, x, y)) is not None:
        how = "as it is"
        _check_supports(earlier, traced, prior.loc)
    elif (prior := _from_draws(earlier, traced, x, y)) is not None:
        how = f"as a Gaussian with the means and {'covariance' if prior.blocks else 'variances'} of its draws"
    elif earlier.y is not None and earlier.traced is not None:
        prior = _as_fitted(refit(earlier), traced, x, y)
        assert prior is not None
        _check_supports(earlier, traced, prior.loc)
        how = "as a mean-field fit from one of its draws, since one Gaussian over all of them predicts unlike them"
    else:
        remedy = "Give `from_samples` their x and y" if earlier.saved is None else "Use the fit before it is saved"
        raise ModelError(
            "These draws cannot be a prior: one Gaussian over them predicts unlike them, as it does for a network, "
            f"whose weights are not identified, and their rows are unknown. {remedy}, or fit those rows by MeanField."
        )
    if isinstance(method, PBP) and prior.correlated:
        raise ModelError(
            f"PBP needs independent priors, but site {prior.correlated[0]!r} is correlated in the earlier fit. "
            "Use MeanField for this fit or for that one."
        )
    aim = f" (with {earlier.other_target})" if earlier.other_target else ""
    note = f"The prior is the posterior of {_called(earlier)}{aim}, {how}."
    if prior.kept:
        note += f" It had no spread in {', '.join(prior.kept)}, where the model's own prior stays."
    if traced.scaling.inputs is not None:
        note += " Its standardisation is kept."
    return prior, note


def _called(posterior: Posterior) -> str:
    return "the given samples" if posterior.method is None else f"an earlier fit by {type(posterior.method).__name__}"


def check_sites(earlier: Posterior, model: Model) -> None:
    """Refuse a posterior whose sites are not the model's."""
    if model.row_latents:
        raise ModelError(f"Site {model.row_latents[0]!r} has a latent value for each row, which `prior=` cannot carry.")
    values = earlier.values(0)
    if missing := [name for name in model.value_shapes if name not in values]:
        raise ModelError(f"The model has the site {missing[0]!r}, but the posterior given as `prior` does not.")
    if earlier.traced is None:  # its draws may include deterministic sites
        values = {name: values[name] for name in model.value_shapes}
    elif extra := [name for name in values if name not in model.value_shapes]:
        raise ModelError(f"The posterior given as `prior` has the site {extra[0]!r}, but the model does not.")
    model.checked_values(values)


def _check_supports(earlier: Posterior, traced: Traced, weights: np.ndarray) -> None:
    """A Gaussian carries over as it is only if the flat weights mean the same in both models."""
    assert earlier.traced is not None
    before, now = earlier.traced.model, traced.model
    for name, site in now.sites.items():
        if before.sites.get(name) != site:
            raise ModelError(f"Site {name!r} has another support, or another place among the sites, than in `prior`.")
    if before == now or all(site.is_real for site in now.sites.values()):
        return

    def values(model: Model) -> dict[str, Any]:
        with model.numerics.applied():
            return run_once(model.constrain, *(a.astype(model.numerics.dtype) for a in (weights, traced.start.params)))

    old, new = values(before), values(now)
    if changed := [name for name in now.sites if not np.allclose(old[name], new[name], rtol=1e-3, atol=1e-6)]:
        raise ModelError(f"Site {changed[0]!r} has another support than in the posterior given as `prior`.")


def _as_fitted(earlier: Posterior, traced: Traced, x: Inputs, y: np.ndarray) -> GaussianPrior | None:
    """The Gaussian of a method that fits one."""
    fit, model = earlier.predictor, traced.model
    if isinstance(fit, GaussianDraws):
        return GaussianPrior.of(model, fit.loc, fit.scale, [])
    if isinstance(fit, MatrixNormalDraws):
        blocks = list(map(Correlated.of, fit.indices, fit.input_roots, fit.output_roots, strict=True))
        return GaussianPrior.of(model, fit.loc, fit.scale, blocks)
    if isinstance(fit, LinearisedDraws):
        scale, blocks = np.zeros(model.size), []
        for block in fit.blocks:
            scale[block.index] = block.scale if isinstance(block, DiagonalBlock) else 1
            if isinstance(block, DenseBlock):
                blocks.append(Correlated.of(block.index, block.root))
            elif not isinstance(block, DiagonalBlock):
                blocks.append(Correlated.of(block.index, block.left, block.right, block.scale, block.units))
        return _with_points(traced, fit.mode[: model.size], scale, blocks)
    if isinstance(fit, MomentDraws):
        program, point = build_program(traced, x, y)[0], fit.point.astype(model.numerics.dtype)
        with model.numerics.applied():
            network = find_network(program, point)
            _, gains = run_once(network.layers, program, point, np.ones_like(point))
        scales = [np.sqrt(v) / np.where(gain, np.abs(gain), 1) for v, gain in zip(fit.variances, gains, strict=True)]
        return _with_points(traced, point, network.flatten(scales), [])
    return None


def _with_points(traced: Traced, loc: np.ndarray, scale: np.ndarray, blocks: list[Any]) -> GaussianPrior:
    """Sites of no spread are pinned if they enter a layer, whose other weights rest on them. The rest start afresh."""
    model = traced.model
    in_layers = {name for layer in model.layers for name in layer.sites | layer.bias_sites}
    kept = tuple(name for name, site in model.sites.items() if name not in in_layers and not scale[site.span].any())
    return GaussianPrior.of(model, loc, np.where(scale > 0, scale, _PINNED * traced.start.spread), blocks, kept)


def _from_draws(earlier: Posterior, traced: Traced, x: Inputs, y: np.ndarray) -> GaussianPrior | None:
    """The Gaussian with the draws' moments, or None if it does not predict as they do."""
    model, total = traced.model, math.prod(earlier.shape)
    no_spread = ModelError(
        f"The posterior of {_called(earlier)} holds no distribution over all the weights, so it cannot be a prior. "
        "Pass it as `init=` to a fit of the same rows by Laplace or MeanField, and use that."
    )
    are_points = isinstance(earlier.predictor, DropoutDraws | PointDraws)
    if total < _FEWEST_DRAWS or are_points or not earlier.predictor.has_weights:
        raise no_spread
    values = {name: np.reshape(earlier.samples[name], (total, *site.shape)) for name, site in model.sites.items()}
    values, params = model.checked_values(values, leading=1), model.checked_values(earlier.params)
    rows = {X: traced.inputs(x), Y: traced.targets(y)}
    graph = model.unconstraining_graph({**values, **params}, rows[X], rows[Y])
    with model.numerics.applied():
        draws = np.asarray(_unconstrain(graph, values, {**params, **rows}), float)
    for name, site in model.sites.items():
        if not np.isfinite(draws[:, site.span]).all():
            raise ModelError(
                f"Some draws of site {name!r} in `prior` are not inside the support that the model gives it."
            )
    if not (varies := np.ptp(draws, axis=0) > 0).any():
        raise no_spread

    loc, scale, index = draws.mean(0), varies * draws.std(0, ddof=1), np.flatnonzero(varies)
    noise, blocks = np.random.default_rng(0).standard_normal((_CHECKED_DRAWS, model.size)), []
    if 1 < len(index) <= min(_MOST_CORRELATED, _effective_draws(earlier, draws[:, index]) / _DRAWS_PER_WEIGHT):
        root = np.linalg.cholesky(np.corrcoef(draws[:, index].T) + 1e-10 * np.eye(len(index)))
        noise[:, index], blocks = noise[:, index] @ root.T, [Correlated.of(index, root, units=scale[index, None])]
    imitation = WeightDraws((loc + scale * noise)[None].astype(model.numerics.dtype), traced.start.params)
    is_alike = _predict_alike(earlier, replace(earlier, predictor=imitation, traced=traced), earlier.x, x)
    return _with_points(traced, loc, scale, blocks) if is_alike else None


@compiled(static=0, quick=True)
def _unconstrain(graph: Graph, draws: dict[str, Any], shared: dict[str, Any]) -> jax.Array:
    return jax.vmap(lambda draw: graph("weights", {**draw, **shared, KEY: jax.random.key(0)}))(draws)


def _effective_draws(earlier: Posterior, draws: np.ndarray) -> float:
    if not earlier.is_mcmc:
        return len(draws)
    from arviz_stats.base import array_stats  # slow to import

    some = draws.T[:: -(-draws.shape[1] // 50)]
    return min(len(draws), float(np.median(array_stats.ess(some.reshape(-1, *earlier.shape), method="bulk"))))


def _predict_alike(earlier: Posterior, imitation: Posterior, fitted: Inputs | None, new: Inputs) -> bool:
    """Judged on the earlier rows where they are known, since that is where a wrong Gaussian would forget."""
    assert imitation.traced is not None
    if fitted is None or imitation.traced.model.coupling:
        x = new
    else:
        x = take(fitted, slice(None, None, -(-count(fitted) // _CHECKED_ROWS)))
    theirs, ours = (side.predict(x).draws.astype(float) for side in (earlier, imitation))
    variance = theirs.var((0, 1)).mean()
    error = np.mean((ours.mean((0, 1)) - theirs.mean((0, 1))) ** 2)
    return bool(error <= _MEAN_ERROR**2 * variance and ours.var((0, 1)).mean() <= _SPREAD_RATIO**2 * variance)
