"""Which entries of a model are weights, and which are hyperparameters: the scales of priors and the noise.

The joint density rewards a scale for shrinking with its weights, and the noise for vanishing once the network passes
through every row. So the two kinds are fitted differently. This family works on one *vector*: the flat weights followed
by the flat `param` sites.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import jax
import numpy as np

from bnnppl.methods.trained.outputs import row_parameters
from bnnppl.program import Model


@dataclass(frozen=True, eq=False)
class Roles:
    """Masks over the vector."""

    is_scale: np.ndarray  # shapes the prior of other sites, or multiplies a layer's weights
    is_noise: np.ndarray  # shapes the likelihood about its centre
    is_real: np.ndarray  # has units; the rest are logarithms or logits
    is_latent: np.ndarray  # not a `param`

    @property
    def is_hyper(self) -> np.ndarray:
        return self.is_scale | self.is_noise

    @property
    def is_weight(self) -> np.ndarray:
        """Latent, and no hyperparameter: what a Gaussian approximation covers."""
        return self.is_latent & ~self.is_hyper


@lru_cache(maxsize=16)
def find_roles(model: Model) -> Roles:
    sizes = {name: site.size for name, site in model.sites.items()}
    sizes |= {name: sum(a.size for a in jax.tree.leaves(tree)) for name, tree in sorted(model.param_shapes.items())}
    constrained = {name for name, site in model.sites.items() if not site.is_real}
    scales = _parents(model) | _multipliers(model, sizes, constrained)

    def mask(names: set[str]) -> np.ndarray:
        return np.repeat([name in names for name in sizes], list(sizes.values()))

    return Roles(mask(scales), mask(_noises(model, constrained) - scales), ~mask(constrained), mask(set(model.sites)))


def _parents(model: Model) -> set[str]:
    """The sites that another site's prior depends on."""
    graph, found = model.prior, set()
    values = {name: jax.tree.leaves(tree) for name, tree in graph.outputs["values"].items()}
    for child in model.sites:
        others = {id(atom): name for name, atoms in values.items() if name != child for atom in atoms}
        given = [atom for atoms in values.values() for atom in atoms]
        for op in graph.operations_between(given, graph.outputs["terms"][child]):
            found |= {others[id(atom)] for atom in op.invars if id(atom) in others}
    return found


def _multipliers(model: Model, sizes: dict[str, int], constrained: set[str]) -> set[str]:
    """Where one site fills a layer's weight or bias, the others that enter it, as in a non-centred prior."""
    found, filling = set(), set()
    for layer in model.layers:
        for names, size in ((layer.sites, math.prod(layer.shape)), (layer.bias_sites, layer.shape[-1])):
            if full := [name for name in model.sites if name in names and sizes[name] >= size]:
                filling.add(max(reversed(full), key=lambda name: (name not in constrained, sizes[name])))
                found |= {name for name in names if name in constrained or sizes[name] == 1 < size}
    return found - filling


def _noises(model: Model, constrained: set[str]) -> set[str]:
    """The sites outside the layers that do not move the likelihood's centre."""
    graph = model.probe
    distribution = graph.outputs["distribution"]
    by_row = {id(atom) for atom in row_parameters(model, graph, graph.outputs["terms"].aval.shape[0])}
    shared = graph.sources([atom for atom in jax.tree.leaves(distribution) if id(atom) not in by_row])
    if (loc := vars(distribution).get("loc")) is not None:
        spreading = graph.sources(distribution) - graph.sources(loc)
    else:
        spreading = graph.sources(distribution) & constrained
    in_layers = {name for layer in model.layers for name in layer.sites | layer.bias_sites}
    return set(shared | spreading) - in_layers
