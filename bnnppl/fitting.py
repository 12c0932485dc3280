"""`fit`: a model, data and a method in, a `Posterior` out."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bnnppl.errors import InferenceError, ModelError
from bnnppl.methods import MeanField, Method, Result, resolve
from bnnppl.methods.sequential import check_sites, prior_from
from bnnppl.nn.settings import whole
from bnnppl.posterior import Posterior, Prediction
from bnnppl.posterior.normalised import with_statistics
from bnnppl.posterior.prior import prepare_scale_note, prior_draws, prior_scale_note
from bnnppl.program import Numerics, Program, Scaling, Start, Traced, build_program, trace_model
from bnnppl.program.augmentation import Augment, Augmentation
from bnnppl.program.layout import Layout
from bnnppl.program.rows import Inputs, as_inputs, as_targets, column_names, count
from bnnppl.program.shards import Shards
from bnnppl.runner import Checkpoint, Runner
from bnnppl.runner.identity import identity_of


def fit(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    method: str | Method = "nuts",
    *,
    seed: int = 0,
    progress: bool = True,
    init: Posterior | Mapping[str, Any] | None = None,
    prior: Posterior | None = None,
    params: Mapping[str, Any] | None = None,
    augment: Augment | None = None,
    dtype: Any = "float32",
    checkpoint: str | PathLike[str] | None = None,
    mesh: Mesh | None = None,
) -> Posterior:
    """Fit a probabilistic program `model(x, y=None)` to data.

    Args:
        x: An array or a dict of arrays, rows first.
        y: The targets, one row for each row of `x`.
        method: A method such as `NUTS(draws=1000)`, or the name of one with its defaults.
        seed: The same seed on the same machine gives the same draws.
        progress: Show a progress bar on standard error.
        init: A posterior, or `{site: value}`, to start from. A posterior's standardisation is kept.
        prior: A posterior of the same model on other rows, to take the place of the model's prior as a Gaussian over
            the unconstrained weights. Its standardisation and its values of the `param` sites are kept.
        params: Values at which to hold all the `param` sites. By default they are optimised.
        augment: For a minibatch method, a JAX function `(key, x_batch) -> x_batch` to apply at every step, such as
            `bnnppl.nn.random_crop`. It sees `x` in the units given here.
        dtype: "float32" or "float64".
        checkpoint: A file to which the run is written as it goes. The same call then resumes, to the same draws.
        mesh: Devices to spread the fit over, along axes named "chains", "rows" and "samples". Every process of the
            mesh makes this call and gets the whole posterior. Processes that are apart along "rows" pass their own.
    """
    began = time.perf_counter()
    layout = Layout.of(mesh)
    with layout.processes.failing_together():
        method = resolve(method)
        method.require_mesh(layout)
        _check_options(seed, init, prior, params)
        earlier = prior or (init if isinstance(init, Posterior) else None)
        table = None
        if earlier is not None and earlier.table is not None and column_names(x) is not None:
            x, y, table = earlier.table.for_refit(x, y)
        elif earlier is not None:
            x = earlier.arranged(x)
        columns = column_names(x)
        x = jax.tree.map(np.array, as_inputs(x))  # the posterior keeps its own copy
        y = as_targets(y, count(x))
        shards, numerics = Shards.of(layout, x, y, columns), Numerics(np.dtype(dtype).name, method.exact_products)
        data = shards.fingerprint(x, y)
        traced = trace_to_fit(model, x, y, numerics, earlier, seed, shards)
        notes: list[str] = []
        if prior is not None:
            check_sites(prior, traced.model)
            params = params or prior.params  # fitted anew, they would forget the earlier rows
            traced = replace(traced, start=_start(traced, x, y, None, params))
            gaussian, note = prior_from(prior, traced, x, y, method, partial(_refit, progress=progress))
            traced = replace(traced, prior=gaussian, start=gaussian.start(traced.model, traced.start))
            notes.append(note)
        judges_prior = prior is None and method.uses_weight_priors
        if judges_prior:
            prepare_scale_note(traced, x)
        program, counted = build_program(
            traced, x, y, shards=shards, batch_size=method.usual_batch_size, may_fuse=method.may_fuse
        )
        augmentation = None if augment is None else Augmentation.of(augment, traced.model, traced.scaling, x)
        program = replace(program, augmentation=augmentation)
        method.require_suited(program)
        observed = np.array(y) if counted.all() else np.where(counted, y, np.nan)
        notes += model_notes(traced, learns_params=not params)
        if judges_prior and (off_scale := prior_scale_note(traced, x, observed)):
            warnings.warn(off_scale, stacklevel=2)
            notes.append(off_scale)
        start = _start(traced, x, y, init, params)

    journal = None
    if checkpoint is not None or layout.processes.count > 1:
        identity = identity_of(traced, program, data, method, seed, start)
        if differing := layout.processes.differing({**identity, "use of a checkpoint": str(checkpoint is None)}):
            raise ModelError(f"Every process must make the same call, but they differ in the {differing[0]}.")
        journal = None if checkpoint is None else Checkpoint(checkpoint, identity, layout.processes)
    runner = Runner(start, seed, method.name, progress and layout.processes.index == 0, journal, traced.scaling)
    result, program = run_method(method, program, runner, learns_params=not params)
    posterior = Posterior(
        model,
        result.predictor,
        traced,
        shards.sample(x) if shards.has_parts else x,
        None if shards.has_parts else observed,
        data,
        columns,
        method,
        table=table,
        notes=(*notes, *result.notes),
        other_target=", ".join(filter(None, [method.other_target, "data augmentation" if augmentation else None]))
        or None,
    )
    return with_result(posterior, result, program, runner, time.perf_counter() - began)


def prior_predictive(model: Callable[..., Any], x: Any, draws: int = 500, *, seed: int = 0) -> Prediction:
    """What the model predicts at `x` before it has seen any targets. `param` sites keep their initial values."""
    x, seed = as_inputs(x), whole("seed", seed, least=0)
    traced = trace_model(model, x, None, Numerics(), seed=seed)
    return Prediction(traced, with_statistics(traced, prior_draws(traced, x, draws, seed), x), x)


def run_method(method: Method, program: Program, runner: Runner, learns_params: bool) -> tuple[Result, Program]:
    """The result, and the program as the method saw it: with its temperatures, and its `param` sites seen to."""
    params = runner.start.params
    with program.model.numerics.applied():
        program = replace(program, params=jax.device_put(params), learns_params=params.size > 0 and learns_params)
        if program.learns_params and not method.optimises_params:
            program = _with_fitted_params(program, runner)
        program = replace(
            program,
            temperature=float(getattr(method, "temperature", 1)),
            likelihood_temperature=float(getattr(method, "likelihood_temperature", 1)),
        )
        return method.run(program, runner), program


def trace_to_fit(
    model: Callable[..., Any],
    x: Inputs,
    y: np.ndarray,
    numerics: Numerics,
    earlier: Posterior | None,
    seed: int,
    shards: Shards | None = None,
) -> Traced:
    """What an earlier fit took from its data, such as its standardisation or its number of classes, stays."""
    scaling = None if earlier is None else Scaling()
    if earlier is not None and earlier.traced is not None:
        model, scaling = earlier.traced.function if model == earlier.model else model, earlier.traced.scaling
        if scaling.inputs is not None:
            earlier.traced.model.check_inputs(x)
    traced = trace_model(model, x, y, numerics, scaling, seed, shards)
    if not traced.model.sites:
        raise ModelError("The model has no latent `sample` site, so there is no posterior to fit.")
    return traced


def _check_options(seed: Any, init: Any, prior: Any, params: Any) -> None:
    whole("seed", seed, least=0)
    for name, value, kinds, wanted in (
        ("init", init, (Posterior, Mapping), "a Posterior, as `fit` and `load` give, or {site: value}"),
        ("prior", prior, Posterior, "the Posterior of an earlier fit (other priors belong in the model)"),
        ("params", params, Mapping, "{site: value}"),
    ):
        if value is not None and not isinstance(value, kinds):
            raise ModelError(f"{name} must be {wanted}, not a {type(value).__name__}.")


def _refit(earlier: Posterior, progress: bool) -> Posterior:
    """Mean-field on the rows and the prior of `earlier`, in the mode of its last draw."""
    traced, x, y = earlier.traced, earlier.x, earlier.y
    assert traced is not None
    assert x is not None
    assert y is not None
    start = _start(traced, x, y, earlier.values(-1), None)
    with traced.model.numerics.applied():
        program = build_program(traced, x, y)[0].with_params(jax.device_put(start.params))
        result = MeanField(warmup=0).run(program, Runner(start, 0, "prior", progress))
    return replace(earlier, predictor=result.predictor)


def _start(
    traced: Traced,
    x: Inputs,
    y: np.ndarray,
    init: Posterior | Mapping[str, Any] | None,
    params: Mapping[str, Any] | None,
) -> Start:
    points: list[Mapping[str, Any]] = [{} if init is None else init]  # type: ignore[list-item]
    if isinstance(init, Posterior):  # where its chains ended, or a few draws of a lone one
        chains, draws = init.shape
        ends = range(draws - 1, chains * draws, draws) if chains > 1 else range(draws - 1, -1, -math.ceil(draws / 8))
        points = [init.values(draw) for draw in ends]
    if params and (differing := set(params) ^ set(traced.model.param_shapes)):
        raise ModelError(f"params must name exactly the model's `param` sites, but differs in {sorted(differing)}.")
    points = [{**point, **(params or {})} for point in points]
    return traced.start.at(traced.model, points, traced.inputs(x), traced.targets(y)) if points[0] else traced.start


def _with_fitted_params(program: Program, runner: Runner) -> Program:
    """Optimise `param` sites by the ELBO, which, unlike the joint density, does not reward a collapsing scale."""
    method = MeanField().for_refits() if program.grows else MeanField()
    if runner.earlier is not None:  # its state is another method's, so only its weights are of use
        runner = replace(runner, start=replace(runner.start, given=runner.earlier.weights), earlier=None)
    fitted = method.run(program, runner).predictor
    return replace(program, params=jax.device_put(fitted.params), learns_params=False)  # type: ignore[attr-defined]


def model_notes(traced: Traced, learns_params: bool) -> list[str]:
    model, notes = traced.model, []
    if model.param_shapes:
        leaves = jax.tree.leaves_with_path(model.param_shapes)
        names = ", ".join(jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        notes += [f"Without a prior, so {'optimised' if learns_params else 'held fixed'}: {names}."] * bool(leaves)
    if model.likelihood_scale not in (None, 1):
        notes.append(f"The model scales its likelihood by {model.likelihood_scale:g}, on top of all the rows.")
    if model.coupling:
        notes.append(f"The rows are always passed to the model together, because {model.coupling}.")
    if traced.scaling.inputs is not None:
        notes.append("The model sees standardised data, so `samples` are on that scale.")
    return notes


def with_result(posterior: Posterior, result: Result, program: Program, runner: Runner, seconds: float) -> Posterior:
    """`posterior` with what the method found, and the means to extend it."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.predictor)):
        raise InferenceError(
            f"{runner.label} blew up: its result is not finite. Try a smaller step size, or scale the data."
        )
    if result.interrupted:
        warnings.warn(
            f"Interrupted: keeping {result.predictor.shape[1]} draws a chain. `extend` goes on.", stacklevel=3
        )
    return replace(
        posterior,
        interrupted=result.interrupted,
        predictor=result.predictor,
        is_mcmc=result.is_mcmc,
        stats=result.stats,
        objective=result.objective,
        findings=result.findings,
        path=result.path,
        seconds=seconds,
        resume=partial(_extend, result, program, runner),
    )


def _extend(result: Result, program: Program, runner: Runner, posterior: Posterior, draws: int) -> Posterior:
    began, runner = time.perf_counter(), copy(runner)
    assert posterior.method is not None
    with program.model.numerics.applied():
        result = posterior.method.extend(program, runner, result, draws)
    return with_result(posterior, result, program, runner, posterior.seconds + time.perf_counter() - began)
