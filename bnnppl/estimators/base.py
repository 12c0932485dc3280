"""What the two estimators share: their settings, the encoding of `X`, and the fit."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bnnppl import defaults
from bnnppl.errors import ModelError
from bnnppl.fitting import fit
from bnnppl.methods import Method, resolve
from bnnppl.posterior import Prediction
from bnnppl.program.build import regression_likelihood
from bnnppl.storage import load
from bnnppl.tables import Encoding, Schema, Target


class TableEstimator(BaseEstimator):
    """`X` is a DataFrame of numbers, text and dates, or an array of numbers. Either may have gaps.

    Args:
        model: A NumPyro or Pyro program, which is given the encoded columns. None: a network that suits the table.
        method: A method or its name. None: one that suits the table's size.
        random_state: The seed. None takes one from NumPy's global generator.
        progress: Show a progress bar on standard error.

    Attributes:
        posterior_: The fit, to diagnose or to save. Its `table.encoding` says how each column was used.
    """

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        method: str | Method | None = None,
        *,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool = False,
    ) -> None:
        self.model, self.method, self.random_state, self.progress = model, method, random_state, progress

    def predict_distribution(self, X: Any) -> Prediction:
        """The whole predictive distribution. A DataFrame's columns are matched by name, and others are ignored."""
        check_is_fitted(self, "posterior_")
        if self._columns is None or not isinstance(X, pd.DataFrame):
            X = self._as_frame(X, reset=False)
        return self.posterior_.predict(X)

    def _fit(self, X: Any, y: np.ndarray, target: Target) -> None:
        """`y` holds floats, or class numbers."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, skip_check_array=True)
            self._columns: list[Any] | None = list(X.columns)
        else:
            self._columns = None
            X = self._as_frame(X, reset=True)
        check_consistent_length(X, y)
        encoding = Encoding.fit(X, keeps_constants=self.model is not None)
        x = encoding.apply(X)
        classes = None if target.classes is None else len(target.classes)
        if classes and self.model is not None and (likelihood := regression_likelihood(self.model, x, y)):
            raise ModelError(
                f"A classifier's model needs a Bernoulli or Categorical likelihood, not a {likelihood}. "
                "Give a `bnnppl.nn` network likelihood='categorical'."
            )
        method = defaults.method(x) if self.method is None else resolve(self.method)
        model = defaults.network(x, classes, method) if self.model is None else self.model
        posterior = fit(model, x, y, method, seed=self._seed(), progress=self.progress)
        self.posterior_ = replace(posterior, table=Schema.of(encoding, target, x))

    def _as_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        least = 2 if reset else 1
        X = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=least)
        return pd.DataFrame(X, columns=self._columns or [f"x{i}" for i in range(X.shape[1])], copy=False)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """scikit-learn copies estimators between processes. A posterior travels as the bytes of its saved file."""
        state = dict(super().__getstate__())
        if "posterior_" in state:
            with TemporaryDirectory() as folder:
                self.posterior_.save(path := Path(folder, "fit.nc"))
                state["posterior_"] = path.read_bytes(), self.posterior_.model
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "posterior_" in state:
            saved, model = state["posterior_"]
            with TemporaryDirectory() as folder:
                (path := Path(folder, "fit.nc")).write_bytes(saved)
                self.posterior_ = load(path, model)


def name_of(y: Any) -> str:
    name = getattr(y, "name", None)
    return "y" if name is None else str(name)
