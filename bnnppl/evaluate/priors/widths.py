"""How far a network's posterior is from that of its infinite-width limit, as it widens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from bnnppl import metrics
from bnnppl.errors import ModelError
from bnnppl.evaluate import monte_carlo
from bnnppl.evaluate.holdout import inputs_like
from bnnppl.evaluate.priors.infinite_width import InfiniteWidth, resolve
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.evaluate.priors.validation import fit_whole
from bnnppl.methods import Method
from bnnppl.nn import MLP
from bnnppl.posterior import Posterior
from bnnppl.posterior.far import far_inputs
from bnnppl.program import rows
from bnnppl.program.rows import Inputs

_ROWS = 64  # of the fitted inputs, and as many again far from them
_LIMIT_DRAWS = 4000


@dataclass(frozen=True, eq=False, repr=False)
class WidthSweep(Outcome):
    """`table` has a row for each width: `w2` from the limit, the range `w2_low` to `w2_high` in which endless draws
    would put it, `mean_error`, `std_ratio`, `seconds` and `status`, all as in `compare`."""


def width_sweep(
    model: MLP | Callable[[int], Callable[..., Any]],
    x: Any,
    y: Any,
    widths: Sequence[int] = (2, 8, 32, 128),
    *,
    method: str | Method = "mclmc",
    at: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> WidthSweep:
    """Fit a network at several widths, and measure each posterior's distance from the NNGP's.

    Args:
        model: A `bnnppl.nn.mlp`, all of whose hidden layers take each width in turn, or a function from a width to a
            model, such as `lambda width: partial(model, hidden=width)`.
        at: The inputs at which to measure. By default, some of `x` and as many between and beyond them.
    """
    if not len(widths) or not all(isinstance(width, int | np.integer) and width > 0 for width in widths):
        raise ValueError(f"widths must be whole numbers from 1 up, not {widths!r}.")
    method, at = resolve(method), probe_inputs(x, at, seed)
    table = {}
    for width in sorted(set(widths)):
        network = _of_width(model, int(width))
        limit = _draws(fit_whole(network, x, y, InfiniteWidth(draws=_LIMIT_DRAWS), seed=seed), at)
        posterior = fit_whole(network, x, y, method, seed=seed + 1, progress=progress)
        draws, distance = _draws(posterior, at), metrics.wasserstein2
        gap = monte_carlo.measure_gap(draws, limit, distance, monte_carlo.sampling_error(limit, distance))
        table[width] = {
            "w2": gap.value,
            "w2_low": gap.low,
            "w2_high": gap.high,
            "mean_error": metrics.mean_error(draws, limit),
            "std_ratio": metrics.std_ratio(draws, limit),
            "seconds": posterior.seconds,
            "status": posterior.diagnose().status,
        }
    frame = pd.DataFrame.from_dict(table, "index").rename_axis("width")
    return WidthSweep(frame, _verdict(frame))


def probe_inputs(x: Any, at: Any, seed: int) -> Inputs:
    """`at`, checked against `x`; or else some rows of `x` and as many far from them."""
    if at is not None:
        return inputs_like(at, x, "at")
    x = rows.as_inputs(x)
    near = rows.take(x, np.random.default_rng(seed).permutation(rows.count(x))[:_ROWS])
    return jax.tree.map(lambda *parts: np.concatenate(parts), near, far_inputs(x, _ROWS, seed))


def _of_width(model: Any, width: int) -> Callable[..., Any]:
    if isinstance(model, MLP):
        return replace(model, hidden=(width,) * len(model.hidden))
    wanted = "model must be a bp.nn.mlp or a function from a width to a model, as `lambda n: partial(model, hidden=n)`."
    try:
        network = model(width)
    except Exception as error:
        raise ModelError(f"{wanted} Given {width}, it fails with {type(error).__name__}: {error}") from error
    if not callable(network):
        raise ModelError(wanted)
    return network


def _draws(posterior: Posterior, at: Inputs) -> np.ndarray:
    draws = posterior.predict(at).draws
    return draws.reshape(-1, *draws.shape[2:])


def _verdict(table: pd.DataFrame) -> str:
    first, last = table.iloc[0], table.iloc[-1]
    sentences = []
    if len(table) > 1:
        change = "falls" if last.w2_high < first.w2_low else "rises" if last.w2_low > first.w2_high else None
        sentences.append(
            f"From width {first.name} to {last.name}, the distance from the infinite-width limit "
            + (f"{change} from {first.w2:.3g} to {last.w2:.3g}." if change else "stays within Monte Carlo error.")
        )
    sentences.append(
        f"At width {last.name} the posterior {'differs' if last.w2_low else 'cannot be told'} from the limit."
    )
    if len(unsure := table.index[table.status.isin(["unconverged", "multimodal"])]):
        sentences.append(f"The fit has not converged at width {', '.join(map(str, unsure))}.")
    return " ".join(sentences)
