"""`Posterior`: the result of any method."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.posterior import guides, statistics
from bnnppl.posterior.diagnosis import Diagnosis, Findings, diagnose_approximation, diagnose_chains
from bnnppl.posterior.export import read_samples, to_datatree
from bnnppl.posterior.far import far_inputs
from bnnppl.posterior.normalised import batch_statistics, with_held_statistics, with_statistics
from bnnppl.posterior.prediction import Prediction
from bnnppl.posterior.predictors import Predictor, SiteDraws
from bnnppl.posterior.residuals import missed_signal
from bnnppl.posterior.saved import Saved, digest_of
from bnnppl.program import Model, Numerics, Scaling, Traced, trace_model
from bnnppl.program.numerics import compiled
from bnnppl.program.observation import is_categorical
from bnnppl.program.rows import Inputs, as_inputs, as_targets, column_names, count, fingerprint, in_order, take

if TYPE_CHECKING:
    from xarray import DataTree

    from bnnppl.methods import Method
    from bnnppl.tables.schema import Schema

_JUDGED = 100  # how many near predictions, far predictions and weights are diagnosed
_LOG_LIKELIHOOD_SIZE = 25_000_000  # draws × rows up to which `to_arviz` includes the log-likelihood unasked
_LOG_LIKELIHOOD_WORK = 2e11  # and draws × rows × weights


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws of a function, from `bnnppl.fit`, `bnnppl.load` or `Posterior.from_samples`."""

    model: Callable[..., Any]  # as the user gave it
    predictor: Predictor
    traced: Traced | None  # None for draws made elsewhere, until some inputs are known
    x: Inputs | None = None  # the fitted rows
    y: np.ndarray | None = None  # NaN where the model masks it
    data_fingerprint: str | None = None
    columns: tuple[Any, ...] | None = None  # of a fitted DataFrame; later ones are matched by name
    method: Method | None = None
    is_mcmc: bool = True
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)  # the sampler's, (chain, draw), by ArviZ's names
    objective: np.ndarray | None = None  # the trace of what the method optimised
    findings: Findings = field(default_factory=Findings)
    seconds: float = math.nan
    path: str | None = None  # how gradients were computed: "fused" or "general"
    notes: tuple[str, ...] = ()
    other_target: str | None = None  # why the fit aims at something other than the model's posterior
    interrupted: bool = False  # by Ctrl-C, so that there are fewer draws than asked for
    resume: Callable[[Posterior, int], Posterior] | None = None
    table: Schema | None = None  # how a DataFrame becomes inputs; arrays are taken as already encoded
    saved: Saved | None = None  # only for a fit that was loaded

    @classmethod
    def from_samples(
        cls,
        model: Callable[..., Any],
        samples: Any,
        x: Any = None,
        y: Any = None,
        params: Mapping[str, Any] | None = None,
    ) -> Posterior:
        """Draws made elsewhere: `{site: (chain, draw, ...)}` or ArviZ data, and the values of any `param` sites.

        With the fitted `x`, `diagnose` judges predictions; with `y` too, `to_arviz` has the log-likelihood.
        """
        draws, stats = read_samples(samples)
        divergent = int(np.sum(stats.get("diverging", 0)))
        findings = Findings({"divergences": divergent}) if "diverging" in stats else Findings()
        posterior = cls(model, SiteDraws(draws, dict(params or {})), None, stats=stats, findings=findings)
        if x is None:
            return posterior
        posterior, x = replace(posterior, columns=column_names(x)), as_inputs(x)
        y = None if y is None else as_targets(y, count(x))
        return replace(posterior._on(x, y), x=x, y=y, data_fingerprint=None if y is None else fingerprint(x, y))

    @property
    def shape(self) -> tuple[int, int]:
        """(chains, draws in each)."""
        return self.predictor.shape

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """{site: (chain, draw, ...)}, on the model's own scale."""
        if not self.predictor.has_weights:
            raise ModelError(
                f"{type(self.method).__name__} does not predict by putting weights through the model, so it has no "
                "`samples`. Use `predict`, whose `draws` are functions."
            )
        if self.traced is None:
            return dict(self.predictor.draws)
        if type(self.predictor) is SiteDraws:
            return {name: self.predictor.draws[name] for name in self.traced.model.sites}
        flat = self.predictor.map(self.traced.model, _latents, ())
        return {name: flat[name].reshape(*self.shape, *site.shape) for name, site in self.traced.model.sites.items()}

    @cached_property
    def params(self) -> dict[str, Any]:
        """The fitted `param` sites."""
        if self.traced is None or not self.traced.model.param_shapes:
            return dict(self.predictor.params) if isinstance(self.predictor, SiteDraws) else {}
        values = self.values(0)
        return {name: values[name] for name in self.traced.model.param_shapes}

    def values(self, draw: int) -> dict[str, Any]:
        """Every latent and `param` site in one draw. Draws are counted through the chains in turn.

        Of a method without `samples`, this is the same point estimate for every draw.
        """
        one = self.predictor.select(range(math.prod(self.shape))[draw])
        if self.traced is None:
            return one.values(None)  # type: ignore[arg-type]  # site values need no model
        with self.traced.model.numerics.applied():
            return jax.device_get(_values(one, self.traced.model))

    def function(self, draw: int = 0) -> Callable[[Any], jax.Array]:
        """One draw as a JAX function from `x` to the likelihood's mean, both in the user's units."""
        index = range(math.prod(self.shape))[draw]
        one = self.traced and self._function_of(index)

        def apply(x: Any) -> jax.Array:
            x = self.arranged(x)
            x = x if isinstance(x, dict | jax.Array) else np.asarray(x)
            with jax.ensure_compile_time_eval():
                posterior = self if self.traced else self._on(jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), x))
            traced = posterior.traced
            assert traced is not None
            model = traced.model
            with model.numerics.applied():
                model.check_inputs(x)
                x = traced.scaling.scale_inputs(x)
                distribution = (one or posterior._function_of(index)).run(
                    model, model.predictive_graph(x), x, "distribution"
                )
                mean = statistics.mean(distribution, (count(x), *model.site_shape))
                mean = mean.reshape(count(x), *model.target_shape, *mean.shape[-1:] * is_categorical(distribution))
                return mean if traced.scaling.target is None else traced.scaling.target.restore(mean)

        return apply

    def predict(self, x: Any) -> Prediction:
        """The predictive distribution at new inputs."""
        x = as_inputs(self.arranged(x))
        posterior = self if self.traced else self._on(x)
        assert posterior.traced is not None
        if (latents := posterior.traced.model.row_latents) and self._are_other_rows(x):
            raise ModelError(f"Site {latents[0]!r} has a latent value for each row, so only the fitted rows have one.")
        return Prediction(posterior.traced, with_held_statistics(posterior.predictor, posterior.batch_statistics), x)

    def extend(self, draws: int) -> Posterior:
        """The same run with `draws` more draws in each chain, as a new posterior."""
        if self.resume is None:
            raise ModelError("These draws were not made by `fit` in this process, so there is no run to extend.")
        if not isinstance(draws, int | np.integer) or draws < 1:
            raise ValueError(f"draws must be a whole number from 1 up, not {draws!r}.")
        return self.resume(self, int(draws))

    def guide(self) -> Callable[..., Any]:
        """A fit by MeanField, VOGN or IVON as a guide `(x, y=None)` for the model, in the model's own language."""
        return guides.guide_alone(self)

    def model_and_guide(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The model as it was fitted and its `guide`. Both take raw data, even if the fit standardised it."""
        return guides.model_and_guide(self)

    def diagnose(self, x: Any = None) -> Diagnosis:
        """Whether the fit converged, judged near and far from the fitted inputs, or from `x`."""
        return self._diagnosis if x is None else self._diagnose(as_inputs(self.arranged(x)))

    def to_arviz(self, log_likelihood: bool | None = None) -> DataTree:
        """The fit in ArviZ's schema. The group "predictions" holds the function at some of the fitted rows.

        The pointwise log-likelihood is included by default unless it would take over 100 MB or several seconds.
        """
        samples = self.samples if self.predictor.has_weights else {}
        groups: dict[str, Mapping[str, np.ndarray]] = {"posterior": samples, "sample_stats": self.stats}
        if self.x is not None:
            groups["predictions"] = {"function": self.predict(self._near(self.x)).draws}
        elif self.saved and self.traced and not (samples or self.traced.model.coupling):
            groups["predictions"] = {"function": self.predict(self.saved.examples).draws}
        if self.y is not None and self.traced is not None:
            name, known = self.traced.model.observed, ~np.isnan(self.y).reshape(len(self.y), -1).all(1)
            groups["observed_data"] = {name: self.y[known]}
            size = math.prod(self.shape) * len(known)
            is_cheap = size <= _LOG_LIKELIHOOD_SIZE and size * self.traced.model.size <= _LOG_LIKELIHOOD_WORK
            if log_likelihood or (log_likelihood is None and is_cheap):
                groups["log_likelihood"] = {name: self.predict(self.x).log_prob_draws(self.y)[..., known]}
        elif log_likelihood:
            raise DataError(
                "The log-likelihood needs the fitted data. Pass x and y to `from_samples`, or use "
                "`predict(x).log_prob_draws(y)`."
            )
        return to_datatree(groups, {"inference_library": "bnnppl", "method": repr(self.method)})

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one netCDF file for `bnnppl.load` and ArviZ, atomically. It holds no code and none of the fitted rows.

        An earlier fit at `path` is replaced. Any other file there is refused, unless `overwrite` is true.
        """
        from bnnppl.storage import save  # it knows every method, and the methods know this class

        save(self, path, overwrite=overwrite)

    def summary(self) -> str:
        """What was fitted, how, and anything that the user should know about it."""
        chains, draws = self.shape
        lines = [f"{self.method or 'Given samples'}", f"{chains} × {draws} draws"]
        if self.traced is not None:
            model = self.traced.model
            lines[1] += f" of {model.size} weights in {len(model.sites)} sites"
            if model.layers:
                lines.append("Layers: " + ", ".join(f"{a.kind} {'×'.join(map(str, a.shape))}" for a in model.layers))
        if self.path is not None:
            lines.append(f"Fitted in {self.seconds:.1f} s on the {self.path} path")
        if self.other_target:
            lines.append(f"Aims at another posterior: {self.other_target}")
        return "\n".join([*lines, *self.notes])

    __repr__ = summary

    def arranged(self, x: Any) -> Any:
        """A DataFrame encoded or ordered as the fitted one was. Anything else is left as it is."""
        if (given := column_names(x)) is None:
            return x
        if self.table is not None:
            return self.table.encoding.apply(x)
        # A file holds such names as dates by their text.
        fitted = set(self.columns or ())
        by_text = {str(column): column for column in given if column not in fitted}
        return in_order(x, self.columns and tuple(by_text.get(c, c) for c in self.columns))

    @cached_property
    def batch_statistics(self) -> dict[str, np.ndarray]:
        """{label: (chain, draw, ...)}: each draw's means and variances in any batch norms, over the fitted rows."""
        assert self.traced is not None
        return (
            self._as_saved.batch_statistics if self._as_saved else batch_statistics(self.traced, self.predictor, self.x)
        )

    @property
    def _as_saved(self) -> Saved | None:
        return self.saved if self.saved and self.saved.predictor is self.predictor else None

    def _function_of(self, draw: int) -> Predictor:
        assert self.traced is not None
        if self._as_saved:
            return with_held_statistics(self.predictor, self.batch_statistics).select(draw)
        alone = jax.tree.map(lambda leaf: leaf[None, None], self.predictor.select(draw).draws)
        return with_statistics(self.traced, replace(self.predictor, draws=alone), self.x).select(0)

    def _are_other_rows(self, x: Inputs) -> bool:
        """Than the fitted ones, if those are known."""
        if self.saved is not None:
            return digest_of(x) != self.saved.inputs_digest
        return self.x is not None and not all(
            map(np.array_equal, jax.tree.leaves(x), jax.tree.leaves(self.x), strict=False)
        )

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return self._as_saved.diagnosis if self._as_saved else self._diagnose(self.x)

    def _diagnose(self, x: Inputs | None) -> Diagnosis:
        if not self.is_mcmc:
            return diagnose_approximation(replace(self.findings, warnings=self._missed() + self.findings.warnings))
        traces = {}
        if x is not None:
            near = self.predict(self._near(x))
            traces["near"] = _some_of(near.draws)
            if not near.is_classification:  # the noise is part of a prediction too; where constant, it counts once
                noise = np.unique(_some_of(near.noise_draws, _JUDGED // 5), axis=-1)
                traces["near"] = np.concatenate([traces["near"], noise[..., np.isfinite(noise).all((0, 1))]], -1)
            if not (self.traced and self.traced.model.coupling):
                traces["far"] = _some_of(self.predict(far_inputs(x, _JUDGED)).draws)
        traces["weights"] = _some_of(self.predictor.draws)
        return diagnose_chains(traces, self.findings)

    def _missed(self) -> tuple[str, ...]:
        """Signal that the fit takes for noise, if its method is prone to that."""
        if self.x is None or self.y is None or not getattr(self.method, "prunes_units", False):
            return ()
        x, y = self._near(self.x), self._near(self.y)
        mean = self.predict(x).mean
        return missed_signal(take(x, slice(_JUDGED)), y[:_JUDGED], mean[:_JUDGED])

    def _near(self, x: Inputs) -> Inputs:
        if self.traced and self.traced.model.coupling:
            return x
        return take(x, np.sort(np.random.default_rng(0).permutation(count(x))[:_JUDGED]))

    def _on(self, x: Inputs, y: np.ndarray | None = None) -> Posterior:
        """Draws made elsewhere, matched against the model as it runs on `x`."""
        assert isinstance(self.predictor, SiteDraws)
        draws, params = self.predictor.draws, self.predictor.params
        is_double = any(values.dtype == np.float64 for values in draws.values())
        traced = trace_model(self.model, x, y, Numerics("float64" if is_double else "float32"), Scaling())
        model = traced.model
        if missing := [name for name in model.value_shapes if name not in {**draws, **params}]:
            raise ModelError(f"The model has the site {missing[0]!r}, but no values were given for it.")
        recomputed = {model.observed, *model.predictive_graph(traced.inputs(x)).outputs["sites"]}
        draws = model.checked_values({name: v for name, v in draws.items() if name not in recomputed}, leading=2)
        return replace(self, traced=traced, predictor=SiteDraws(draws, model.checked_values(params)))


def _latents(draw: Predictor, model: Model) -> dict[str, jax.Array]:
    values = draw.values(model)
    return {name: values[name] for name in model.sites}


@compiled(static=1)
def _values(draw: Predictor, model: Model) -> dict[str, Any]:
    return draw.values(model)


def _some_of(draws: Any, most: int = _JUDGED) -> np.ndarray:
    """(chain, draw, quantity): evenly spaced entries of a pytree of (chain, draw, ...) arrays."""
    flat = [leaf.reshape(*leaf.shape[:2], -1) for leaf in jax.tree.leaves(draws)]
    stride = sum(leaf.shape[-1] for leaf in flat) / most
    picks = [
        np.linspace(0, leaf.shape[-1] - 1, math.ceil(leaf.shape[-1] / max(stride, 1))).astype(int) for leaf in flat
    ]
    return np.concatenate([leaf[..., pick] for leaf, pick in zip(flat, picks, strict=True)], -1)
