"""Networks as users write them in plain NumPyro, shared by the benchmarks. None of them uses bnnppl."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from benchmarks.networks import Network

classifier = Network((784, 100, 10)).in_numpyro


def weight(name: str, shape: tuple[int, ...], scale: float = 1.0) -> jax.Array:
    return numpyro.sample(name, dist.Normal(0, scale).expand(shape).to_event(len(shape)))


def observe(h: jax.Array, y: Any, binary: bool = False) -> None:
    f = h @ weight("w_out", h.shape[1:], h.shape[1] ** -0.5)
    likelihood = dist.Bernoulli(logits=f) if binary else dist.Normal(f, numpyro.sample("noise", dist.HalfNormal(1)))
    numpyro.deterministic("mean", likelihood.mean)
    with numpyro.plate("rows", len(f)):
        numpyro.sample("y", likelihood, obs=y)


def mlp(x: Any, y: Any = None, hidden: tuple[int, ...] = (50,), activation: str = "tanh", binary: bool = False) -> None:
    """Unit Normal priors in the first layer, and fan-in scaling after it."""
    h = x
    for index, units in enumerate(hidden):
        scale = h.shape[1] ** -0.5 if index else 1.0
        h = getattr(jax.nn, activation)(
            h @ weight(f"w{index}", (h.shape[1], units), scale) + weight(f"b{index}", (units,))
        )
    observe(h, y, binary)


def gated(x: Any, y: Any = None, units: int = 16) -> None:
    """A gated unit with a skip connection: not a chain of layers, so the fused kernel does not apply."""
    shape = (x.shape[1], units)
    value = jnp.tanh(x @ weight("w_value", shape) + weight("b_value", (units,)))
    gate = jax.nn.sigmoid(x @ weight("w_gate", shape) + weight("b_gate", (units,)))
    observe(jnp.concatenate([value * gate, x], axis=1), y)


class ScaledLikelihood(numpyro.primitives.Messenger):
    """Multiplies a batch's likelihood by N / B."""

    def __init__(self, model: Callable, factor: float) -> None:
        super().__init__(model)
        self.factor = factor

    def process_message(self, site: dict[str, Any]) -> None:
        if site["name"] == "y":
            site["scale"] = self.factor


class Problem(NamedTuple):
    table: str
    model: Callable
    most_rows: int | None = None
    classes: bool = False


PROBLEMS = {
    "concrete, 50 tanh": Problem("concrete", mlp),
    "wine, 20 ReLU": Problem("wine", partial(mlp, hidden=(20,), activation="relu")),
    "power (1,000 rows), 16-16 SiLU": Problem("power", partial(mlp, hidden=(16, 16), activation="silu"), 1000),
    "ionosphere, 16-16-16 GELU": Problem(
        "ionosphere", partial(mlp, hidden=(16, 16, 16), activation="gelu", binary=True), classes=True
    ),
    "wine, gated": Problem("wine", gated),
}
