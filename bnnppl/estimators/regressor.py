"""The estimator for a real-valued target."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from bnnppl.estimators.base import TableEstimator, name_of
from bnnppl.tables import Target


class BNNRegressor(RegressorMixin, TableEstimator):
    """A Bayesian neural network for regression on a table, which answers in the target's own units.

    The settings are those of `TableEstimator`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to one number for each row."""
        self._fit(X, validate_data(self, y=y, y_numeric=True).astype(float), Target(name_of(y)))
        return self

    def predict(self, X: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, if asked for, the standard deviation of a new observation."""
        prediction = self.predict_distribution(X)
        return (prediction.mean, prediction.std) if return_std else prediction.mean
