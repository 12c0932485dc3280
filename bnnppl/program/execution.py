"""Running a NumPyro program under effect handlers. No other module does."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bnnppl.program.rows import count

type Message = dict[str, Any]
type Trace = dict[str, Message]


class _Supply(Messenger):
    """Give every unobserved site its value, and make every plate cover all that it is given."""

    def __init__(self, value_of: Callable[[Message], Any], rows: int, row_plate: str | None) -> None:
        super().__init__()
        self.value_of, self.rows, self.row_plate = value_of, rows, row_plate

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "plate":
            size, subsample_size = msg["args"]
            size = self.rows if msg["name"] == self.row_plate or subsample_size == self.rows else size
            msg["args"], msg["value"] = (size, size), jnp.arange(size)
        elif msg["type"] == "subsample":
            msg["kwargs"] = {}  # without an `event_dim`, plates leave the value whole
        elif msg["type"] == "param":
            msg["value"] = self.value_of(msg)
        elif msg["type"] == "sample" and not msg["is_observed"]:
            if sample_shape := msg["kwargs"].pop("sample_shape", ()):
                msg["fn"] = msg["fn"].expand_by(sample_shape)
            msg["value"] = self.value_of(msg)


def execute(
    function: Callable[..., Any],
    x: Any,
    y: Any,
    key: jax.Array,
    value_of: Callable[[Message], Any],
    row_plate: str | None = None,
) -> Trace:
    """Every site of `function(x, y)`. Unobserved and `param` sites get `value_of(site)`, unless that is None."""
    with handlers.trace() as trace, handlers.seed(rng_seed=key), _Supply(value_of, count(x), row_plate):
        function(x, y)
    return trace


def is_factor(site: Message) -> bool:
    return isinstance(innermost(site["fn"]), dist.Unit)


def innermost(distribution: Any) -> Any:
    """A distribution without the wrappers that only expand, mask or regroup it."""
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        distribution = distribution.base_dist
    return distribution


def is_real(support: Any) -> bool:
    """Whether a support is the whole real line in every coordinate."""
    while isinstance(support, dist.constraints.independent):
        support = support.base_constraint
    return isinstance(support, type(dist.constraints.real))


def placeholder(site: Message) -> jax.Array:
    """Some valid value for a site."""
    support = site["fn"].support
    zeros = jnp.zeros(site["fn"].shape())
    return zeros.astype(int) if support.is_discrete else support.feasible_like(zeros)
