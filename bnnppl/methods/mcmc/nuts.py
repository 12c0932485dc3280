"""The No-U-Turn sampler."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import build_tree

from bnnppl.methods.mcmc.hamiltonian import (
    MAX_ENERGY_ERROR,
    Hamiltonian,
    Point,
    State,
    Transition,
    kinetic_energy,
    leapfrog,
)
from bnnppl.program import Program

_TREE_LEVELS = 5  # a typical tree keeps at least 2^5 leaves


@dataclass(frozen=True, kw_only=True)
class NUTS(Hamiltonian):
    """The No-U-Turn sampler (Hoffman & Gelman 2014), with multinomial sampling (Betancourt 2017). The gold standard.

    A network's trajectories are hundreds of steps long, and the tree costs as much per leaf as a fused gradient. So
    a leaf here is 2^k leapfrog steps, with k fixed in warm-up. That map is reversible and preserves volume, as a
    single step does, so the sampler stays exact.

    Args:
        chains: Run side by side, on all cores.
        warmup: Transitions spent on tuning the step size and a diagonal metric.
        draws: Kept in each chain.
        thin: Transitions for each draw kept.
        step_size: None adapts it to `target_acceptance`.
        max_tree_depth: A trajectory has fewer than 2^max_tree_depth steps.
        temperature: The density over unconstrained weights is raised to 1/temperature.
        likelihood_temperature: The same for the likelihood alone.
    """

    name = "nuts"

    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("max_tree_depth", self.max_tree_depth in range(1, 25), "a whole number from 1 to 24")

    def move(self, program: Program, state: State, key: jax.Array) -> tuple[Point, Transition]:
        levels = jnp.round(jnp.log2(state.typical_steps)).astype(jnp.int32)
        joined = jnp.maximum(jnp.minimum(levels, self.max_tree_depth) - _TREE_LEVELS, 0)
        depth = self.max_tree_depth - joined
        tree = build_tree(
            partial(leapfrog, program, 1 << joined),
            kinetic_energy,
            state.point,
            state.inverse_mass,
            state.search.step_size,
            key,
            MAX_ENERGY_ERROR,
            (depth, self.max_tree_depth),
        )
        point = Point(tree.z_proposal, state.point.momentum, tree.z_proposal_pe, tree.z_proposal_grad)
        acceptance = tree.sum_accept_probs / tree.num_proposals
        cut_short = (tree.depth >= depth) & ~tree.turning & ~tree.diverging
        return point, Transition(
            tree.z_proposal_energy, acceptance, tree.diverging, tree.num_proposals << joined, cut_short
        )
