"""A NumPyro program, traced into pure JAX graphs of its prior and its likelihood."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.program.blame import users_line
from bnnppl.program.execution import Message, Trace, execute, innermost, is_real, placeholder
from bnnppl.program.graph import KEY, ROWS, Graph, X, Y
from bnnppl.program.layers import Layer, find_layers
from bnnppl.program.numerics import Numerics
from bnnppl.program.observation import aligned_shape, observe
from bnnppl.program.rows import Inputs, as_numpy, count
from bnnppl.program.sites import (
    Site,
    latent_sites,
    log_prior_terms,
    observed_site,
    transform_of,
    typical_value,
)

WEIGHTS, PARAMS = "<weights>", "<params>"
# Row counts at which a model is examined. It may have been written for either, but not for both.
PROBE_ROWS = (7, 19)
_MOST_PADDED = 2**14  # sites × weights
_COSTLY = 20_000  # weights
_NO_MESH = jax.sharding.AbstractMesh((), ())  # a graph is the same whether or not it is first needed on a mesh

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Model:
    """The structure of a program `(x, y=None)`, without data: what a fit and its predictions share.

    Models that compute the same functions are equal, whichever callable and rows they were traced from, so a
    second fit reuses the first one's compiled code.
    """

    sites: dict[str, Site]  # the latent sites, in the order sampled
    observed: str  # the name of the observed site
    site_shape: tuple[int, ...]  # one row of the observed site
    target_shape: tuple[int, ...]  # one row of a prediction
    is_real_valued: bool  # whether the likelihood ranges over the whole real line
    likelihood_scale: float | None  # the observed site's `scale` on all the rows, which batches keep; None if per row

    def __init__(self, function: Callable[..., Any], x: Inputs, y: np.ndarray | None, numerics: Numerics) -> None:
        self.function, self.numerics = function, numerics
        self.rows = count(x)  # on which the prior was traced
        self.input_shapes = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), x)
        self._target_type = None if y is None else jax.ShapeDtypeStruct(y.shape[1:], y.dtype)
        # Why the rows cannot be cut into batches, or None if they can; and the latents that belong to rows.
        self.coupling: str | None = None
        self.row_latents: list[str] = []
        self._reads_values = False
        self._row_plate: str | None = None
        self._graphs: dict[Any, Graph] = {}
        self._idle_params: set[str] = set()
        with blaming_the_model():
            try:
                self.typical = self._trace(self._survey, {}, x, y)
            except Exception as error:
                if not isinstance(error.__cause__ if isinstance(error, ModelError) else error, _NEEDS_VALUES):
                    raise
                self._reads_values = True
                self.coupling = "it reads the data with NumPy or Python, which cannot be traced (use jax.numpy)"
                self.typical = self._trace(self._survey, {}, x, y)
            if idle := self._find_idle_params(x, y):
                self._idle_params = idle
                self.typical = self._trace(self._survey, {}, x, y)
            self.size = sum(site.size for site in self.sites.values())
            vectors = {WEIGHTS: self.typical.outputs["centre"].aval, PARAMS: self.typical.outputs["params"].aval}
            self.prior = self._trace(self._prior, vectors, x, y)
            self.prior_reads_rows = any(graph.sources(graph.outputs) & ROWS for graph in (self.typical, self.prior))
            with numerics.applied():
                for graph in (self.typical, self.prior):
                    graph.freeze({X: x, Y: y})
            self.value_shapes = jax.tree.map(lambda atom: atom.aval, self.prior.outputs["values"])
            self._fitted = self._trace(self._observe, self.value_shapes, x, y)
        self.probe = self._fitted if self.coupling else self._probe()
        if KEY in self.probe.sources(self.probe.outputs["terms"]):
            raise ModelError(
                "The network draws random numbers of its own (`prng_key`, as dropout does), so a set of weights is "
                "not one function. Turn that off, or make the noise a `sample` site."
            )

    def constrain(self, weights: Any, params: jax.Array) -> dict[str, Any]:
        """The value of every latent and `param` site, from the flat unconstrained vectors."""
        return self.prior("values", {WEIGHTS: weights, PARAMS: params})

    def likelihood_graph(self, x: Inputs, y: Any) -> Graph:
        """The graph from site values, `x` and `y` to the parts that `observation.observe` lists."""
        return self._fitted if self.coupling else self._cached(self._observe, x, y)

    def predictive_graph(self, x: Inputs) -> Graph:
        """The graph from site values and `x` to the observed "distribution" and the `deterministic` "sites"."""
        return self._cached(self._predict, x, None)

    def sampling_graph(self, x: Inputs) -> Graph:
        """The graph from a key and `param` values to the "values" of one draw from the prior."""

        def sample(inputs: dict[str, Any], x: Inputs, y: None) -> dict[str, Any]:
            trace = self._execute(inputs[KEY], x, y, lambda site: inputs.get(site["name"]))
            return {"values": {name: trace[name]["value"] for name in self.value_shapes}}

        with blaming_the_model("The prior cannot be sampled"):
            graph = self._trace(sample, {name: self.value_shapes[name] for name in self.param_shapes}, x, None)
        with self.numerics.applied():
            graph.freeze({X: x})
        return graph

    def unconstraining_graph(self, values: Mapping[str, Any], x: Inputs, y: Any) -> Graph:
        """The graph from the values of some sites to flat "weights" and "params", with zeros for the other sites."""

        def unconstrain(inputs: dict[str, Any], x: Inputs, y: Any) -> dict[str, Any]:
            free = {name: jnp.zeros(site.free_shape) for name, site in self.sites.items()}
            free_params = jax.tree.map(jnp.zeros_like, self.param_shapes)

            def look_up(site: Message) -> Any:
                name, transform = site["name"], transform_of(site)
                if name not in values:
                    return None if site["type"] == "param" else transform(typical_value(site)[0])
                (free if name in free else free_params)[name] = jax.tree.map(transform.inv, inputs[name])
                return jax.tree.map(lambda leaf: leaf, inputs[name])

            self._execute(inputs[KEY], x, y, look_up)
            return {"weights": flatten(list(free.values())), "params": flatten(free_params)}

        with blaming_the_model():
            return self._trace(unconstrain, {name: self.value_shapes[name] for name in values}, x, y)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(use.layer for use in find_layers(self.probe))

    @property
    def has_convolutions(self) -> bool:
        return any(layer.kind == "conv" for layer in self.layers)

    @property
    def is_costly(self) -> bool:
        """Whether the network is large or convolutional, so that defaults must be sparing with its passes."""
        return self.size > _COSTLY or self.has_convolutions

    def check_inputs(self, x: Inputs) -> None:
        """Refuse inputs laid out otherwise than the fitted ones."""
        wanted = jax.tree.map(lambda row: str(("rows", *row.shape)), self.input_shapes)
        given = jax.tree.map(lambda part: str(("rows", *part.shape[1:])), x)
        if given != wanted:
            raise DataError(f"x has shape {given}, but the model was fitted to {wanted}.".replace("'", ""))

    def checked_values(self, values: Mapping[str, Any], leading: int = 0) -> dict[str, Any]:
        """Site values in the working precision, with `leading` axes of draws. Refuses unknown sites and shapes."""
        checked = {}
        for name, value in values.items():
            if name not in self.value_shapes:
                raise ModelError(f"The model has no site {name!r}. Its sites are {list(self.value_shapes)}.")
            wanted = jax.tree.map(lambda aval: aval.shape, self.value_shapes[name])
            value = as_numpy(value) if isinstance(wanted, tuple) else jax.tree.map(as_numpy, value)
            checked[name] = jax.tree.map(lambda leaf: leaf.astype(self.numerics.dtype, copy=False), value)
            if (given := jax.tree.map(lambda leaf: leaf.shape[leading:], value)) != wanted:
                raise ModelError(f"Site {name!r} has shape {wanted} in the model, but was given shape {given}.")
        return checked

    def __hash__(self) -> int:
        return hash((self.prior, self.probe))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.prior, self.probe, self.numerics, self.coupling, tuple(self.sites), tuple(self.param_shapes)

    def _trace(self, body: Callable[..., Any], inputs: Mapping[str, Any], x: Inputs, y: Any) -> Graph:
        with self.numerics.applied(), jax.sharding.use_abstract_mesh(_NO_MESH):
            inputs = {**inputs, KEY: jax.eval_shape(jax.random.key, 0)}
            if self._reads_values:
                return Graph(lambda given: body(given, x, y), inputs)
            return Graph(lambda given: body(given, given[X], given[Y]), {**inputs, X: x, Y: y})

    def _cached(self, body: Callable[..., Any], x: Inputs, y: Any) -> Graph:
        key = (body.__name__, *((part.shape, part.dtype) for part in jax.tree.leaves((x, y))))
        if key not in self._graphs or self._reads_values:
            with blaming_the_model():
                if not self.coupling and self._trace_at(PROBE_ROWS[0]) != self.probe:
                    raise ModelError(
                        "The model no longer computes what it did when it was fitted. It reads a variable that has "
                        "changed since; bind such settings with `functools.partial`."
                    )
                self._graphs[key] = self._trace(body, self.value_shapes, x, y)
        return self._graphs[key]

    def _trace_at(self, rows: int) -> Graph:
        x, y = jax.tree.map(
            lambda row: jax.ShapeDtypeStruct((rows, *row.shape), row.dtype), (self.input_shapes, self._target_type)
        )
        return self._trace(self._observe, self.value_shapes, x, y)

    def _probe(self) -> Graph:
        """The likelihood on a few rows; or on all of them, if the model does not run on other row counts."""
        try:
            probe, self.second_probe = (self._trace_at(rows) for rows in PROBE_ROWS)
        except Exception as error:
            self.coupling = f"it does not run on another number of rows ({first_line(error)})"
            if self.row_latents:
                self.coupling = f"site {self.row_latents[0]!r} has a latent value for each row"
            return self._fitted
        return probe

    def couple(self, reason: str) -> None:
        """Record that the rows affect each other, so that they are only ever passed to the model whole."""
        self.coupling, self.probe = reason, self._fitted

    def _execute(self, key: jax.Array, x: Inputs, y: Any, value_of: Callable[[Message], Any]) -> Trace:
        def supply(site: Message) -> Any:
            if site["name"] == self.observed:
                return placeholder(site)
            if site["name"] in self._idle_params:
                return None
            if site["name"] not in self.sites and site["name"] not in self.param_shapes:
                raise ModelError(f"Site {site['name']!r} was not in the model when it was fitted.")
            return value_of(site)

        return execute(self.function, x, y, key, supply, self._row_plate)

    def _survey(self, inputs: dict[str, Any], x: Inputs, y: Any) -> dict[str, Any]:
        """Learn the sites, by running the model at the centre of its prior."""
        typical: dict[str, tuple[jax.Array, jax.Array]] = {}

        def at_centre(site: Message) -> Any:
            if site["type"] == "param":
                return None
            if site["fn"].support.is_discrete:
                return placeholder(site)
            centre, _ = typical.setdefault(site["name"], typical_value(site))
            return transform_of(site)(centre)

        with_y = None if y is None else execute(self.function, x, y, inputs[KEY], at_centre)
        with blaming_the_model("The model must run with y=None, as it does to predict, but fails"):
            without_y = execute(self.function, x, None, inputs[KEY], at_centre)
        trace = with_y or without_y
        self.observed = observed_site(with_y, without_y)
        self.sites = latent_sites(trace, self.observed)

        site, rows = trace[self.observed], count(x)
        plates = sorted((frame.dim, frame.name) for frame in site["cond_indep_stack"] if frame.size == rows)
        self._row_plate = plates[0][1] if plates else None
        self.site_shape = aligned_shape(site, rows)[1:]
        given_shape = self.site_shape if y is None else y.shape[1:]
        self.target_shape = min(self.site_shape, given_shape, key=len)
        if np.prod(given_shape) != np.prod(self.site_shape):
            self.target_shape = self.site_shape
        self.is_real_valued = is_real(site["fn"].support)
        scale = 1.0 if site["scale"] is None else site["scale"]
        self.likelihood_scale = float(scale) if isinstance(scale, int | float | np.number) else None

        params = {name: s for name, s in trace.items() if s["type"] == "param" and name not in self._idle_params}
        free = {name: jax.tree.map(transform_of(site).inv, site["value"]) for name, site in params.items()}
        self.param_shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(float)), free
        )
        return {
            "centre": flatten([typical[name][0] for name in self.sites]),
            "spread": flatten([typical[name][1] for name in self.sites]),
            "params": flatten(free),
        }

    def _find_idle_params(self, x: Inputs, y: Any) -> set[str]:
        """Modules' `param` sites that nothing reads: `random_eqx_module` keeps one for the weights that it samples."""
        modules = {n for n, shapes in self.param_shapes.items() if n.endswith("$params") and jax.tree.leaves(shapes)}
        if not modules:
            return set()

        def distributions(inputs: dict[str, Any], x: Inputs, y: Any) -> list[Any]:
            return [site["fn"] for site in self._at_values(inputs, x, y).values() if site["type"] == "sample"]

        latents = {name: jax.ShapeDtypeStruct(site.shape, self.numerics.dtype) for name, site in self.sites.items()}
        graph = self._trace(distributions, {**latents, **self.param_shapes}, x, y)
        return modules - graph.sources(graph.outputs)

    def _prior(self, inputs: dict[str, Any], x: Inputs, y: Any) -> dict[str, Any]:
        """The prior is traced on all the rows, since it may depend on them or on their number."""
        log_jacobians = {}
        free_params = _unflatten(inputs[PARAMS], self.param_shapes)
        shapes = [jax.ShapeDtypeStruct(site.free_shape, self.numerics.dtype) for site in self.sites.values()]
        free_sites = dict(zip(self.sites, _unflatten(inputs[WEIGHTS], shapes), strict=True))

        def constrain(site: Message) -> Any:
            if site["type"] == "param":
                return jax.tree.map(transform_of(site), free_params[site["name"]])
            layout, transform = self.sites[site["name"]], transform_of(site)
            free = free_sites[layout.name]
            if layout.is_real:
                return free
            value = transform(free)
            log_jacobians[layout.name] = jnp.sum(transform.log_abs_det_jacobian(free, value))
            return value

        trace = self._execute(inputs[KEY], x, y, constrain)
        terms = {
            name: term + log_jacobians.get(name, 0) for name, term in log_prior_terms(trace, self.observed).items()
        }
        return {
            "values": {name: trace[name]["value"] for name in [*self.sites, *self.param_shapes]},
            "log_prior": sum(terms.values(), jnp.zeros(())),
            "terms": terms,
            "priors": {name: trace[name]["fn"] for name in self.sites if trace[name]["scale"] is None},
        }

    def _at_values(self, inputs: dict[str, Any], x: Inputs, y: Any) -> Trace:
        def look_up(site: Message) -> Any:
            name = site["name"]
            if name in self.sites and tuple(site["fn"].shape()) != self.sites[name].shape:
                self.row_latents.append(name)
                raise ModelError(f"Site {name!r} has a latent value for each row, so only the fitted rows have one.")
            return jax.tree.map(lambda leaf: leaf, inputs[name])  # NumPyro's module wrappers edit their tree

        return self._execute(inputs[KEY], x, y, look_up)

    def _observe(self, inputs: dict[str, Any], x: Inputs, y: Any) -> dict[str, Any]:
        site = self._at_values(inputs, x, y)[self.observed]
        scale = site["scale"] if self.likelihood_scale is None else self.likelihood_scale
        return observe(site, aligned_shape(site, count(x)), scale)

    def _predict(self, inputs: dict[str, Any], x: Inputs, y: None) -> dict[str, Any]:
        trace = self._at_values(inputs, x, y)
        return {
            "distribution": innermost(trace[self.observed]["fn"]),
            "sites": {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"},
        }


def flatten(tree: Any) -> jax.Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(leaf) for leaf in jax.tree.leaves(tree))])


def _unflatten(vector: jax.Array, shapes: Any) -> Any:
    """The gradient of slices pads each to the whole vector's length, which is faster only for short vectors."""
    leaves, tree = jax.tree.flatten(shapes)
    sizes = [leaf.size for leaf in leaves]
    if len(leaves) * len(vector) > _MOST_PADDED:
        parts = jax.lax.split(vector, sizes)
    else:
        parts = [vector[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
    return jax.tree.unflatten(tree, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextmanager
def blaming_the_model(what: str = "The model fails on this data") -> Iterator[None]:
    try:
        yield
    except ModelError, DataError:
        raise
    except Exception as error:
        raise ModelError(f"{what}{users_line(error)}. {first_line(error)}") from error
