"""Whether a posterior predicts better when it is made colder than Bayes' rule has it (Wenzel et al., 2020)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bnnppl.errors import InferenceError
from bnnppl.evaluate.priors.infinite_width import resolve
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.evaluate.priors.validation import standard_errors_needed, validate
from bnnppl.methods import Method

_SETTINGS = ("temperature", "likelihood_temperature")


@dataclass(frozen=True, eq=False, repr=False)
class TemperatureSweep(Outcome):
    """`table` has a row for each temperature, with the columns of `compare_models`. Differences are from T = 1."""

    log_probs: pd.DataFrame  # the held-out log density of each row at each temperature
    best: float  # the best of the temperatures that beat 1 beyond chance, or else 1

    @property
    def has_cold_effect(self) -> bool:
        """Whether the best temperature is below 1, beyond chance."""
        return self.best < 1


def temperature_sweep(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    temperatures: Sequence[float] = (0.03, 0.1, 0.3, 1.0, 2.0),
    *,
    method: str | Method = "mclmc",
    setting: str = "temperature",
    cv: int = 5,
    test: tuple[Any, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> TemperatureSweep:
    """Fit at each temperature, and compare held-out log-likelihoods with that at 1, row by row.

    Args:
        temperatures: 1 is added if it is missing. The held-out likelihood is never tempered.
        method: Any that has the setting.
        setting: "temperature" raises the whole posterior to 1/T, and "likelihood_temperature" the likelihood alone.
        cv, test, options: As in `compare_models`.
    """
    method = resolve(method)
    if setting not in _SETTINGS:
        raise ValueError(f"setting must be one of {_SETTINGS}, not {setting!r}.")
    if not hasattr(method, setting):
        raise ValueError(f"{type(method).__name__} has no {setting}. Use a sampler or a variational method.")
    tempered = {float(value): replace(method, **{setting: value}) for value in (*temperatures, 1.0)}
    if len(tempered) < 2:
        raise ValueError("temperatures must hold at least one other than 1.")
    candidates = {value: (model, tempered[value]) for value in sorted(tempered)}
    found = validate(candidates, x, y, cv, test, seed=seed, progress=progress, **options)
    if 1.0 not in found.log_probs:
        raise InferenceError(f"The fit at temperature 1 failed: {found.table.at[1.0, 'error']}")
    table = found.against(1.0).rename_axis(setting)
    margin = standard_errors_needed(len(table) - 1, len(found.log_probs))
    better = table[table["difference"] > margin * table["difference_se"]]
    best = float(better["difference"].idxmax()) if len(better) else 1.0
    sentences = [_headline(table, best), *found.caveats("T = {:g}".format)]
    return TemperatureSweep(table, " ".join(sentences), found.log_probs, best)


def _headline(table: pd.DataFrame, best: float) -> str:
    def gain(temperature: float) -> str:
        change, error = table.loc[temperature, ["difference", "difference_se"]]
        return f"T = {temperature:g} changes the log-likelihood per row by {change:+.3f} ± {error:.3f}"

    if best < 1:
        return (
            f"There is a cold-posterior effect: {gain(best)}. Suspect a prior that does not suit the data, a "
            "likelihood with too much noise, data augmentation or an inexact method."
        )
    if best > 1:
        return f"A warmer posterior predicts best: {gain(best)}. The model or the method is overconfident."
    cold = table["difference"][table.index < 1].dropna()
    if cold.empty:
        return "No temperature predicts better than T = 1 beyond chance, but none below it was scored."
    return f"No cold-posterior effect shows beyond chance. At best, {gain(cold.idxmax())}."
