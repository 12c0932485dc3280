"""The estimator for labels."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from bnnppl.errors import DataError
from bnnppl.estimators.base import TableEstimator, name_of
from bnnppl.tables import Target
from bnnppl.tables.features import as_labels


class BNNClassifier(ClassifierMixin, TableEstimator):
    """A Bayesian neural network for classification on a table. Labels may be text, numbers or booleans.

    The settings are those of `TableEstimator`. Class k of `predict_distribution` is `classes_[k]`, and its
    `log_prob` takes k, not the label.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to one label for each row."""
        if isinstance(y, pd.Series) and y.isna().any():
            raise DataError(f"y has no label in row {y.index[y.isna()][0]}. Leave such rows out.")
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"y holds {len(classes)} class, but at least two are needed.")
        self._fit(X, numbers, Target(name_of(y), tuple(as_labels(pd.Series(classes)))))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(row, class): the probabilities, averaged over the posterior."""
        return self.predict_distribution(X).probs

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
