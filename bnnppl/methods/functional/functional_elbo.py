"""The functional ELBO of independent Gaussians over the weights, on random measurement sets."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from bnnppl.gp.stein import whitened_score
from bnnppl.methods.functional.functions import function_at
from bnnppl.methods.functional.measurement import Box
from bnnppl.methods.functional.process import GaussianProcess, ImplicitProcess
from bnnppl.methods.training import AdamObjective
from bnnppl.methods.variational.base import Parameters, gentle, kl_share, params_stride
from bnnppl.program import Batch, Program
from bnnppl.program.rows import count
from bnnppl.pytree import pytree, static
from bnnppl.runner import Tick

# In nats. Random measurement sets make the loss so noisy that a gain must be this much larger than usual to count.
LOSS_UNIT = 10.0
_FLOOR_STIFFNESS = 10.0  # the likelihood then pulls the noise at most 5% below its floor


@pytree
class NegativeFunctionalElbo(AdamObjective):
    """-E log p(y | f) + kl_weight · KL(q(f) ‖ p(f)) on the batch and some random inputs.

    Sites that the function does not depend on, such as the noise, keep their priors and their ordinary KL.
    """

    process: GaussianProcess | ImplicitProcess
    box: Box
    jitter: Any  # (outputs,): added to both q's functions and the prior's, so that both have a density
    kl_weight: Any
    least_noise: Any  # (outputs,) for a Normal likelihood, or None
    reach: Any  # (size,): a typical move of each mean
    sites: tuple[str, ...] = static()  # that the function depends on
    random_inputs: int = static()
    functions: int = static()
    warmup: int = static()

    def gradient(self, program: Program, parameters: Parameters, tick: Tick) -> tuple[jax.Array, Parameters]:
        """The KL's gradient is ∇f · (score of q - score of p). Its value is that of a Gaussian with q's moments."""
        batch = tick.batch
        assert batch is not None
        x = self.box.added_to(batch.x, ndtr(tick.normal((self.random_inputs, self.box.columns), 1)))
        rows = len(batch.y)
        measured = Batch(x, batch.y[np.arange(count(x)) % rows])  # one pass gives both the function and the fit
        noise = tick.normal((self.functions, program.size))
        others = [site.span for name, site in program.sites.items() if name not in self.sites]

        def terms(parameters: Parameters) -> tuple[jax.Array, jax.Array]:
            loc, log_scale, params = parameters
            current = program if params is None else program.with_params(params)

            def of_draw(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
                fit = batch.factor * current.row_log_likelihood(weights, measured)[:rows].sum()
                kept = [term for name, term in current.prior_terms(weights).items() if name not in self.sites]
                if self.least_noise is not None:
                    kept.append(-self._below_floor(current, weights, batch))
                return sum(kept, fit / program.likelihood_temperature), function_at(current, weights, x)

            log_joint, values = jax.vmap(of_draw)(loc + jnp.exp(log_scale) * noise)
            entropy = sum((log_scale[span] + 0.5 * math.log(2 * math.pi * math.e)).sum() for span in others)
            return -log_joint.mean() / program.temperature - entropy, values.transpose(2, 0, 1)

        (rest, functions), pull_back = jax.vjp(terms, parameters)
        cross_entropy, slope, jitter = self.process.cross_entropy(tick.key, x, functions, self.jitter)
        jittered = functions + jitter[:, None, None] * tick.normal(functions.shape, 2)
        scores, log_density = jax.vmap(whitened_score)(jittered)
        divergence = cross_entropy / program.temperature + log_density.mean(1).sum()
        slope = slope / program.temperature + scores / self.functions
        (gradient,) = pull_back((jnp.ones(()), kl_share(tick, self.warmup) * self.kl_weight * slope))
        return (rest + self.kl_weight * divergence) / LOSS_UNIT, gradient

    def _below_floor(self, program: Program, weights: jax.Array, batch: Batch) -> jax.Array:
        """A penalty on the root mean square of the noise over the batch."""
        scale = jnp.broadcast_to(program.likelihood(weights, batch).scale, (len(batch.y), *program.model.site_shape))
        shortfall = jnp.log(self.least_noise) - jnp.log(jnp.mean(scale**2, 0)).ravel() / 2
        return _FLOOR_STIFFNESS * program.rows * jnp.sum(jax.nn.relu(shortfall) ** 2)

    def strides(self, parameters: Parameters, decay: jax.Array) -> Parameters:
        return Parameters(decay * self.reach, gentle(decay), params_stride(parameters.params, decay))
