"""What `compare` uses when it is not told: a network small enough for the reference to converge."""

import bnnppl as bp
from bnnppl.tables import Dataset


def model(dataset: Dataset) -> bp.nn.MLP:
    """The network for a table. It depends on the table's shape and classes, never on the targets' values."""
    classes = dataset.target.classes
    if classes is None:
        return bp.nn.mlp(hidden=(50,))
    if len(classes) == 2:
        return bp.nn.mlp(hidden=(50,), likelihood="bernoulli")
    return bp.nn.mlp(hidden=(50,), likelihood="categorical", classes=len(classes))
