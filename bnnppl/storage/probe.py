"""Whether a model computes what the saved one did: one draw's outputs on made-up inputs must come out the same.

A digest of the traced graph could not decide that, since it changes with JAX's version and with harmless rewrites.
"""

import warnings
from dataclasses import replace

import jax
import numpy as np

from bnnppl import kernels
from bnnppl.errors import DataError, ModelError
from bnnppl.posterior import MomentDraws, Posterior, Prediction, Predictor
from bnnppl.posterior.normalised import with_held_statistics
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs, count, take
from bnnppl.storage.draws import centre_of, is_distribution
from bnnppl.storage.records import Probe

_ROWS, _INSPECTED_ROWS = 16, 100
# Outputs may differ by these shares of their range and of their size; off the CPU, where products may have only ten
# bits, by a multiple of that.
_OF_RANGE, _OF_SIZE, _OFF_CPU = 5e-4, 1e-4, 40


def made_up_inputs(x: Inputs) -> Inputs:
    """Rows that the model can take, made without copying any: each entry is random, within its column's range.

    Later rows lie nearer the mean, since outliers could otherwise saturate the network on all of them.
    """
    rng = np.random.default_rng(0)

    def like(part: np.ndarray) -> np.ndarray:
        low, high, some = part.min(0), part.max(0), part[:: -(-len(part) // _INSPECTED_ROWS)].astype(float)
        share = rng.random((_ROWS, *low.shape))
        reach = np.geomspace(1, 0.05, _ROWS).reshape(-1, *(1,) * low.ndim)
        values = reach * ((1 - share) * low + share * high) + (1 - reach) * some.mean(0)
        values = np.where((some == some.round()).all(0), values.round(), values).clip(low, high).astype(part.dtype)
        if part.ndim == 1 and part.dtype.kind != "f":  # an index, from whose largest value a model may take a shape
            values[0] = high
        return values

    return jax.tree.map(like, x)


def repeated(x: Inputs, rows: int) -> Inputs:
    return take(x, np.arange(rows) % count(x))


def take_probe(posterior: Posterior, inputs: Inputs, rows: int) -> Probe:
    """`rows` is the number of fitted rows."""
    fit = posterior.predictor
    probe = Probe(inputs, _outputs(posterior, _last(fit), inputs, rows), kernels.on_cpu())
    if not is_distribution(fit):
        return probe
    return replace(probe, noise=_noise(fit), centre_outputs=_outputs(posterior, centre_of(fit), inputs, rows))


def check_probe(posterior: Posterior, probe: Probe, rows: int) -> None:
    fit, slack = posterior.predictor, 1 if probe.on_cpu and kernels.on_cpu() else _OFF_CPU

    def at_centre() -> str | None:
        assert probe.centre_outputs is not None
        return _differing(_outputs(posterior, centre_of(fit), probe.inputs, rows), probe.centre_outputs, slack)

    differing = _differing(_outputs(posterior, _last(fit), probe.inputs, rows), probe.outputs, slack)
    if isinstance(fit, MomentDraws):  # its draws go around the model's activations
        differing = differing or at_centre()
    if differing and probe.noise is not None and not np.allclose(_noise(fit), probe.noise, atol=1e-3):
        cause = "Here the fit's seeds give other random numbers than where it was saved"
        if posterior.batch_statistics:
            raise DataError(f"{cause}, so the statistics of its batch norms do not belong to its draws.")
        if not (differing := at_centre()):
            warnings.warn(f"{cause}, so it makes other draws from the same distribution.", stacklevel=4)
    if differing:
        raise ModelError(
            f"It has the same sites, but computes another {differing} from them. Look for another activation, "
            "likelihood, support or constant."
        )


def _last(fit: Predictor) -> Predictor:
    return replace(fit, draws=jax.tree.map(lambda leaf: leaf[-1:, -1:], fit.draws))


def _outputs(posterior: Posterior, draw: Predictor, inputs: Inputs, rows: int) -> dict[str, np.ndarray]:
    """On the model's own scale, where a shift of the target cannot hide a difference."""
    traced = posterior.traced
    assert traced is not None
    statistics = jax.tree.map(lambda leaf: leaf[-1:, -1:], posterior.batch_statistics)
    prediction = Prediction(
        replace(traced, scaling=replace(traced.scaling, target=None)),
        with_held_statistics(draw, statistics),
        repeated(inputs, rows) if traced.model.coupling else inputs,
    )
    found = {"mean": prediction.draws} | ({} if prediction.is_classification else {"noise": prediction.noise_draws})
    return {name: values[0, 0, :_ROWS] for name, values in found.items()}


def _differing(found: dict[str, np.ndarray], wanted: dict[str, np.ndarray], slack: float) -> str | None:
    if {name: a.shape for name, a in found.items()} != {name: a.shape for name, a in wanted.items()}:
        return "kind of prediction"
    for name, values in wanted.items():
        finite = values[np.isfinite(values)]
        allowed = _OF_RANGE * np.ptp(finite) + _OF_SIZE * np.abs(finite).max() if finite.size else 0
        if not np.allclose(found[name], values, rtol=0, atol=slack * allowed, equal_nan=True):
            return name
    return None


def _noise(distribution: Predictor) -> np.ndarray:
    with jax.enable_x64(centre_of(distribution).draws.dtype == np.float64):
        return np.asarray(_normals(distribution.draws[-1, -1]))


@compiled(quick=True)
def _normals(seed: jax.Array) -> jax.Array:
    return jax.random.normal(jax.random.wrap_key_data(seed, impl="threefry2x32"), (4,))
