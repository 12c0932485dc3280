"""`compare_models`: priors and architectures against each other, by cross-validation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bnnppl.evaluate.priors.infinite_width import resolve
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.evaluate.priors.validation import standard_errors_needed, validate
from bnnppl.methods import Method


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Outcome):
    """`table` has a row for each model, best first; see docs/prior-checks.md for the columns."""

    log_probs: pd.DataFrame  # the held-out log density of each row under each model
    tied: list[str]  # the best model, and those that cannot be told from it

    @property
    def best(self) -> str:
        """The model with the highest held-out log-likelihood. `tied` has those within chance of it."""
        return self.tied[0]


def compare_models(
    models: Mapping[str, Callable[..., Any]],
    x: Any,
    y: Any,
    *,
    method: str | Method = "mclmc",
    cv: int = 5,
    test: tuple[Any, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> ModelComparison:
    """Score each model on rows that it was not fitted to, and say which differences are beyond chance.

    All models see the same folds, so a difference's standard error is that of the rows' own differences: much less
    than the error of either score.

    Args:
        models: Programs `(x, y=None)` by name.
        cv: The number of folds. They are random, and stratified for a classifier.
        test: `(x_test, y_test)`, to fit once to all of `x` and score on these instead.
        options: For `fit`, such as `dtype` and `augment`.
    """
    if not isinstance(models, Mapping) or len(named := {str(name): models[name] for name in models}) < 2:
        raise ValueError('models must be a dict of two or more by name, such as {"wide": a, "sparse": b}.')
    method = resolve(method)
    candidates = {name: (model, method) for name, model in named.items()}
    found = validate(candidates, x, y, cv, test, seed=seed, progress=progress, **options)
    best = found.log_probs.mean().idxmax()
    table = found.against(best).sort_values("log_likelihood", ascending=False, kind="stable").rename_axis("model")
    # The best is only known afterwards, so every pair counts as a comparison.
    margin = standard_errors_needed(len(named) * (len(named) - 1) // 2, len(found.log_probs))
    tied = list(table.index[-table["difference"] <= margin * table["difference_se"]])
    if len(tied) > 1:
        headline = f"{best} predicts best, but cannot be told from {' or '.join(tied[1:])}."
    elif len(found.log_probs.columns) == 1:
        headline = f"Only {best} could be fitted."
    else:
        second = table.iloc[1]
        headline = (
            f"{best} predicts best: ahead of {second.name} by {-second['difference']:.3f} ± "
            f"{second['difference_se']:.3f} in log-likelihood per row."
        )
    return ModelComparison(table, " ".join([headline, *found.caveats(str)]), found.log_probs, tied)
