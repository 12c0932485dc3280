"""scikit-learn estimators for tables."""

from bnnppl.estimators.classifier import BNNClassifier
from bnnppl.estimators.regressor import BNNRegressor

__all__ = ["BNNClassifier", "BNNRegressor"]
