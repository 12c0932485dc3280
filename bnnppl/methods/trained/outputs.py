"""A network's outputs, for any likelihood: the parameters that vary by row, each mapped onto the real line.

These are what the Laplace approximation linearises: means, logits, and the logarithms of scales and rates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints

from bnnppl.program import Model
from bnnppl.program.graph import ROWS, Atom, Graph, X
from bnnppl.program.observation import is_classifier, log_prob

_FISHER_SAMPLES = 256  # targets for each row, where the Fisher information has no closed form
_CANONICAL = (dist.Poisson, dist.BinomialLogits, dist.BinomialProbs, dist.MultinomialLogits, dist.MultinomialProbs)


class _Link(NamedTuple):
    to_real: Callable[[jax.Array], jax.Array]
    from_real: Callable[[jax.Array], jax.Array]


def row_parameters(model: Model, graph: Graph, rows: int) -> list[Atom]:
    """The variables of a graph's distribution that depend on both sites and rows."""
    found: dict[Atom, None] = {}
    for atom in jax.tree.leaves(graph.outputs["distribution"]):
        sources = graph.sources(atom)
        if sources - ROWS and atom.aval.shape[:1] == (rows,) and (X in sources or model.coupling):
            found[atom] = None
    return list(found)


class Outputs:
    """Between the distribution of a likelihood or predictive graph, and an array (rows, outputs)."""

    def __init__(self, model: Model, graph: Graph, rows: int) -> None:
        self.graph, self.rows, self.atoms = graph, rows, row_parameters(model, graph, rows)
        supports = _constraints(graph.outputs["distribution"])
        self.links = [_link(supports.get(id(atom), constraints.real)) for atom in self.atoms]
        self.widths = [atom.aval.size // rows for atom in self.atoms]

    def evaluate(self, known: dict[Any, Any]) -> jax.Array:
        values = self.graph.evaluate(self.atoms, known)
        return jnp.hstack([link.to_real(a).reshape(self.rows, -1) for link, a in zip(self.links, values, strict=True)])

    def distribution(self, known: dict[Any, Any], outputs: jax.Array) -> Any:
        parts = zip(self.atoms, self.links, jnp.split(outputs, np.cumsum(self.widths)[:-1], 1), strict=True)
        given = {atom: link.from_real(part.reshape(atom.aval.shape)) for atom, link, part in parts}
        return self.graph.evaluate(self.graph.outputs["distribution"], known | given)

    def fisher_root(self, known: dict[Any, Any], outputs: jax.Array, key: jax.Array) -> jax.Array:
        """R, (outputs, rows, outputs), such that Σₖ R[k, n] R[k, n]ᵀ is row n's Fisher information in its outputs.

        Under a canonical link that is the Hessian, whatever the target. Otherwise it is the mean square of the score at
        simulated targets.
        """
        target, weight = (self.graph.evaluate(self.graph.outputs[name], dict(known)) for name in ("value", "weight"))

        def score(outputs: jax.Array, target: jax.Array, weight: jax.Array) -> jax.Array:
            return jax.grad(lambda u: jnp.sum(weight * log_prob(self.distribution(known, u), target)))(outputs)

        if self._is_canonical:
            _, change = jax.linearize(lambda u: -score(u, target, weight), outputs)
            units = jnp.eye(outputs.shape[1], dtype=outputs.dtype)
            fisher = jax.vmap(lambda unit: change(jnp.broadcast_to(unit, outputs.shape)), out_axes=1)(units)
        else:
            targets = self.distribution(known, outputs).expand(weight.shape).sample(key, (_FISHER_SAMPLES,))
            scores = jax.vmap(score, (None, 0, None))(outputs, targets, jnp.sqrt(weight))
            scores = jnp.where(jnp.isfinite(scores), scores, 0)  # a sample may round onto the edge of the support
            fisher = jnp.einsum("sni,snj->nij", scores, scores) / _FISHER_SAMPLES
        if outputs.shape[1] == 1:
            return jnp.sqrt(jnp.maximum(fisher, 0)).swapaxes(0, 1)
        values, vectors = jnp.linalg.eigh(fisher)
        return (vectors * jnp.sqrt(jnp.maximum(values, 0))[:, None]).transpose(2, 0, 1)

    @property
    def _is_canonical(self) -> bool:
        kind = self.graph.outputs["distribution"]
        if isinstance(kind, dist.Normal | dist.MultivariateNormal):
            return all(atom is kind.loc for atom in self.atoms)
        return is_classifier(kind) or isinstance(kind, _CANONICAL)


def _constraints(distribution: Any) -> dict[int, Any]:
    """The constraint on each parameter, by the identity of its variable, down through mixtures and transforms."""
    found: dict[int, Any] = {}
    for name, field in vars(distribution).items():
        for part in jax.tree.leaves(field, lambda node: isinstance(node, dist.Distribution)):
            if isinstance(part, dist.Distribution):
                found |= _constraints(part)
            elif name in distribution.arg_constraints:
                found[id(part)] = distribution.arg_constraints[name]
    return found


def _link(constraint: Any) -> _Link:
    def log(values: jax.Array) -> jax.Array:
        return jnp.log(jnp.maximum(values, 1e-30))

    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    if isinstance(constraint, type(constraints.simplex)):
        return _Link(log, jax.nn.softmax)
    if isinstance(constraint, constraints.greater_than) and constraint.lower_bound == 0:
        return _Link(log, jnp.exp)
    if isinstance(constraint, constraints.interval):
        transform = biject_to(constraint)
        return _Link(lambda values: transform.inv(jnp.clip(values, *transform(jnp.array([-30.0, 15.0])))), transform)
    return _Link(lambda values: values, lambda values: values)
