"""From a network's last layer to the distribution of the target, and which targets each distribution accepts."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnnppl.errors import DataError


class Noise(NamedTuple):
    scale: float  # of its prior
    least: float  # where it depends on the input


def _normal(output: jax.Array, noise: Noise) -> dist.Distribution:
    return dist.Normal(_per_target(output), _sample_noise(output, noise.scale))


def _heteroscedastic(output: jax.Array, noise: Noise) -> dist.Distribution:
    mean, raw_noise = jnp.split(output, 2, axis=-1)
    # Squareplus falls off as 1/|x|. Under softplus's exponential fall, the noise collapses on rows that repeat.
    shape = jax.nn.squareplus(_per_target(raw_noise))
    return dist.Normal(_per_target(mean), noise.least + _sample_noise(mean, noise.scale) * shape)


def _student_t(output: jax.Array, noise: Noise) -> dist.Distribution:
    # More than two degrees of freedom, so that predictions have a standard deviation.
    df = 2 + numpyro.sample("df_minus_2", dist.Gamma(2.0, 0.1))
    return dist.StudentT(df, _per_target(output), _sample_noise(output, noise.scale))


def _sample_noise(output: jax.Array, scale: float) -> jax.Array:
    shape = () if output.shape[-1] == 1 else output.shape[-1:]
    return numpyro.sample("noise", dist.HalfNormal(scale).expand(shape).to_event(len(shape)))


def _per_target(output: jax.Array) -> jax.Array:
    """(rows, 1) becomes (rows,), the shape of a single target."""
    return output[:, 0] if output.shape[-1] == 1 else output


# Each takes the last layer's output, (rows, units).
LIKELIHOODS: dict[str, Callable[[jax.Array, Noise], dist.Distribution]] = {
    "normal": _normal,
    "heteroscedastic": _heteroscedastic,
    "student-t": _student_t,
    "bernoulli": lambda output, _: dist.Bernoulli(logits=_per_target(output)),
    "categorical": lambda output, _: dist.Categorical(logits=output),
    "poisson": lambda output, _: dist.Poisson(jnp.exp(_per_target(output))),
}


def count_classes(y: np.ndarray, classes: int | None) -> int:
    """Check that the labels run from 0 to K - 1, and return K: `classes` if given, or else what the labels imply.

    Implied labels must start at 0. A few may be absent, as rare classes are from a training split.
    """
    labels = _distinct(y)
    valid = _are_counts(labels)
    if classes is None:
        valid = valid and labels[0] == 0 and 1 < len(labels) > labels[-1] / 2
    else:
        valid = valid and labels[-1] < classes
    if not valid:
        wanted = "0, 1, ..., K - 1 for K ≥ 2 classes" if classes is None else _listed(np.arange(classes))
        raise DataError(
            f"Class labels must be {wanted}, but y holds {_listed(labels)}. "
            "Recode them with np.unique(y, return_inverse=True)[1]."
        )
    return int(labels[-1]) + 1 if classes is None else classes


def check_counts(y: np.ndarray) -> None:
    """Refuse targets that a Poisson distribution cannot give."""
    if not _are_counts(values := _distinct(y)):
        if values.dtype.kind in "iuf":
            values = values[(values < 0) | (values % 1 != 0)]
        raise DataError(f"A Poisson likelihood needs whole numbers from 0 up, but y holds {_listed(values)}.")


def _distinct(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind not in "biuf":
        return np.unique(y.astype(str))
    return np.unique(y[np.isfinite(y)]).astype(float)  # fitting reports NaN and infinity, with their rows


def _are_counts(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and len(values) > 0 and values[0] >= 0 and not np.any(values % 1)


def _listed(values: np.ndarray) -> str:
    shown = [repr(value) if isinstance(value, str) else f"{value:g}" for value in values[:10].tolist()]
    return (", ".join(shown) or "no finite value") + (", ..." if len(values) > 10 else "")
