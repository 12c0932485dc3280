"""The function that a prior over functions applies to: the likelihood's location, logits or log rate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy

from bnnppl.errors import DataError, ModelError
from bnnppl.gp.kernel import as_columns
from bnnppl.program import Batch, Model, Program
from bnnppl.program.graph import X, Y
from bnnppl.program.numerics import compiled
from bnnppl.program.observation import is_bernoulli, is_categorical, is_classifier
from bnnppl.program.rows import Inputs, count, take

_LOCATED = (dist.Normal, dist.StudentT, dist.Laplace, dist.Cauchy, dist.Logistic, dist.Gumbel, dist.MultivariateNormal)
_LABEL_MARGIN = 6.0  # by which a row's own class leads the others, in the logits that stand in for its label


def _parameter(distribution: Any) -> str:
    """The name of the parameter that holds the function."""
    if isinstance(distribution, _LOCATED):
        return "loc"
    if is_classifier(distribution):
        return "logits" if isinstance(distribution, dist.BernoulliLogits | dist.CategoricalLogits) else "probs"
    if isinstance(distribution, dist.Poisson):
        return "rate"
    raise ModelError(
        f"FBNN cannot tell which parameter of a {type(distribution).__name__} likelihood its prior is for. It knows "
        f"{', '.join(kind.__name__ for kind in _LOCATED)}, Bernoulli, Categorical and Poisson. Use MeanField."
    )


def function_sites(model: Model) -> list[str]:
    """The latent sites that the function depends on."""
    distribution = model.probe.outputs["distribution"]
    sources = model.probe.sources(getattr(distribution, _parameter(distribution)))
    if not (names := [name for name in model.sites if name in sources]):
        raise ModelError(f"FBNN needs a random function, but no latent site reaches the mean of {model.observed!r}.")
    return names


def unlabelled(program: Program, x: Inputs) -> Batch:
    """These inputs, with a stand-in for their targets."""
    return Batch(x, jnp.zeros((count(x), *program.data.y.shape[1:]), program.data.y.dtype))


def function_at(program: Program, weights: jax.Array, x: Inputs) -> jax.Array:
    """(rows, outputs). Only differences between a Categorical's logits matter, so it has one output fewer."""
    distribution, rows = program.likelihood(weights, unlabelled(program, x)), count(x)
    shape = (rows, *program.model.site_shape)
    if is_categorical(distribution):
        logits = jnp.broadcast_to(distribution.logits, (*shape, distribution.logits.shape[-1]))
        return contrasts(logits).reshape(rows, -1)
    if isinstance(distribution, dist.Poisson):
        return jnp.broadcast_to(jnp.log(distribution.rate), shape).reshape(rows, -1)
    values = distribution.logits if is_bernoulli(distribution) else distribution.loc
    return jnp.broadcast_to(values, shape).reshape(rows, -1)


def contrasts(logits: Any) -> Any:
    """Orthonormal differences along the last axis, which are independent GPs if the logits are."""
    return logits @ scipy.linalg.helmert(logits.shape[-1]).T


def class_count(model: Model) -> int | None:
    distribution = model.probe.outputs["distribution"]
    return getattr(distribution, _parameter(distribution)).aval.shape[-1] if is_categorical(distribution) else None


def noisy_values(model: Model, y: np.ndarray) -> np.ndarray:
    """(rows, outputs): the targets as noisy readings of the function, to which a GP regression can be fitted."""
    distribution = model.probe.outputs["distribution"]
    if classes := class_count(model):
        y = contrasts(_LABEL_MARGIN * (y[..., None] == np.arange(classes)))
    elif is_bernoulli(distribution):
        y = _LABEL_MARGIN * (y - 0.5)
    elif isinstance(distribution, dist.Poisson):
        y = np.log(y + 0.5)
    return y.reshape(len(y), -1).astype(float)


def filled_in(x: Inputs, y: np.ndarray, counted: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`y`, (rows, outputs), with each masked target of `rows` taken from the nearest row that has it."""
    y, columns = y.copy(), as_columns(take(x, rows))
    for output, is_known in enumerate(counted.T):
        if not len(known := np.flatnonzero(is_known)[-len(rows) :]):
            raise DataError(f"FBNN fits its prior to the targets, but output {output} is masked in every row.")
        nearest = known[scipy.spatial.distance.cdist(columns, as_columns(take(x, known))).argmin(1)]
        y[rows, output] = y[np.where(is_known[rows], rows, nearest), output]
    return y


@compiled(quick=True)
def observed(program: Program, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The targets of the padded rows, and the weight of each one's term: 0 where it is masked. Both (rows, -1)."""
    data = program.data
    graph = program.model.likelihood_graph(data.x, data.y)
    known = graph.bind({**program.constrain(weights), X: data.x, Y: data.y})
    value, weight = graph.evaluate((graph.outputs["value"], graph.outputs["weight"]), known)
    return value.reshape(len(value), -1), weight.reshape(len(value), -1)


def constant_noise(program: Program, weights: jax.Array) -> jax.Array:
    """(outputs,): the scale of a likelihood whose noise is the same on every row."""
    graph = program.model.probe
    scale = graph.evaluate(graph.outputs["distribution"].scale, graph.bind(program.constrain(weights)))
    return jnp.broadcast_to(scale, (graph.rows, *program.model.site_shape))[0].ravel()
