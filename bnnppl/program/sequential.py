"""A Gaussian over the unconstrained weights in the place of a model's own prior, as sequential learning needs."""

import copy
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnnppl.program.graph import Graph
from bnnppl.program.model import PARAMS, WEIGHTS, Model
from bnnppl.program.program import Program
from bnnppl.program.start import Start
from bnnppl.pytree import pytree, static

_PRIOR = "<prior>"


@pytree
class Correlated:
    """Weights whose deviations from their means are `units * (left @ (scale * Z) @ right.T)`, with Z standard normal.

    That covers matrix normals and Kronecker eigenbases, and with a single column any covariance. The factors are kept
    inverted, as the density reads them.
    """

    index: Any  # (rows, columns): where the weights lie in the flat vector
    units: Any
    left_inverse: Any
    right_inverse: Any
    scale: Any
    log_determinant: Any  # of the map from Z

    @classmethod
    def of(
        cls, index: np.ndarray, left: np.ndarray, right: Any = ((1.0,),), scale: Any = 1.0, units: Any = 1.0
    ) -> tuple[Correlated, np.ndarray]:
        """The block, and the standard deviation of each of its weights."""
        index = index.reshape(len(left), -1)
        left, right, scale, units = (np.asarray(array, float) for array in (left, right, scale, units))
        scale, units = (np.broadcast_to(array, index.shape) for array in (scale, units))
        volume = len(right) * np.linalg.slogdet(left)[1] + len(left) * np.linalg.slogdet(right)[1]
        volume += np.log(np.abs(scale * units)).sum()
        block = cls(index, units, np.linalg.inv(left), np.linalg.inv(right), scale, np.asarray(volume))
        return block, np.abs(units) * np.sqrt(left**2 @ scale**2 @ right.T**2)

    def log_densities(self, deviations: jax.Array) -> jax.Array:
        """Shaped like `index`. Only their sum has a meaning."""
        white = self.left_inverse @ (deviations / self.units) @ self.right_inverse.T / self.scale
        return -0.5 * (white**2 + math.log(2 * math.pi)) - self.log_determinant / self.index.size


@pytree
class GaussianPrior:
    """Independent outside its blocks. Its arrays are arguments of compiled code, so the next update reuses that."""

    loc: Any
    scale: Any  # each weight's standard deviation
    blocks: list[Correlated]
    correlated: tuple[str, ...] = static()  # the sites that have weights in a block
    kept: tuple[str, ...] = static()  # the sites that keep the model's own prior

    @classmethod
    def of(
        cls,
        model: Model,
        loc: np.ndarray,
        scale: np.ndarray,
        blocks: list[tuple[Correlated, np.ndarray]],
        kept: tuple[str, ...] = (),
    ) -> GaussianPrior:
        """`scale` is read only outside the `blocks`, which are as `Correlated.of` returns them."""
        scale, in_block = np.array(scale, float), np.zeros(model.size, bool)
        for block, deviations in blocks:
            scale[block.index], in_block[block.index] = deviations, True
        correlated = tuple(name for name, site in model.sites.items() if in_block[site.span].any())
        prior = cls(loc, scale, [block for block, _ in blocks], correlated, kept)
        return jax.tree.map(lambda a: np.asarray(a, np.int32 if a.dtype.kind == "i" else model.numerics.dtype), prior)

    def start(self, model: Model, start: Start) -> Start:
        """`start`, moved to this prior."""
        is_own = np.concatenate([np.full(site.size, name in self.kept) for name, site in model.sites.items()])
        return replace(
            start,
            centre=self.loc,
            prior_spread=np.where(is_own, start.prior_spread, self.scale),
            spread=np.where(is_own, start.spread, np.minimum(self.scale, start.spread)),
        )

    def applied_to(self, program: Program) -> Program:
        """`program` under this prior. Its model's `factor` terms go too: the earlier posterior has counted them."""
        own, model = program.model, copy.copy(program.model)
        vectors = {name: own.prior.inputs[name].aval for name in (WEIGHTS, PARAMS)}
        model.prior = Graph(lambda inputs: inputs[_PRIOR]._outputs(own, inputs), {**vectors, _PRIOR: self})
        return _UpdatedProgram(**{**vars(program), "model": model}, prior=jax.device_put(self))

    def _outputs(self, model: Model, inputs: dict[str, Any]) -> dict[str, Any]:
        """Those of `Model.prior`. Independent sites show as Normals, so that their KL has its closed form."""
        own = model.prior.evaluate(model.prior.outputs, model.prior.bind(inputs))
        weights = inputs[WEIGHTS]
        densities = dist.Normal(self.loc, self.scale, validate_args=False).log_prob(weights)
        for block in self.blocks:
            found = block.log_densities(weights[block.index] - self.loc[block.index])
            densities = densities.at[block.index].set(found, unique_indices=True)

        # A lowered Pyro prior that NumPyro lacks has its density in a term of its own.
        terms = {name: term for name, term in own["terms"].items() if name.removesuffix(" (density)") in self.kept}
        priors = {name: prior for name, prior in own["priors"].items() if name in self.kept}
        for name, site in model.sites.items():
            if name not in self.kept:
                terms[name] = densities[site.span].sum()
                if name not in self.correlated and site.free_shape == site.shape:
                    moments = (vector[site.span].reshape(site.shape) for vector in (self.loc, self.scale))
                    priors[name] = dist.Normal(*moments, validate_args=False)
        total = sum(terms.values(), jnp.zeros(()))
        return {"values": own["values"], "log_prior": total, "terms": terms, "priors": priors}


@pytree
class _UpdatedProgram(Program):
    prior: GaussianPrior | None = None

    @property
    def has_own_prior(self) -> bool:
        return False

    def _of_prior(self, output: str, weights: jax.Array) -> Any:
        return self.model.prior(output, {WEIGHTS: weights, PARAMS: self.params, _PRIOR: self.prior})
