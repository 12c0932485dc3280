"""The axes that a plot draws on."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes


def grid(
    axes: Any, count: int, columns: int, size: tuple[float, float], footer: float = 0, **sharing: Any
) -> tuple[Any, list[Axes]]:
    """A figure and its `count` panels: the given axes, or new ones of `size` inches above a `footer` of inches."""
    if axes is not None:
        if len(panels := list(np.ravel(np.asarray(axes, dtype=object)))) != count:
            raise ValueError(f"This plot has {count} panels, but axes holds {len(panels)}.")
        return panels[0].figure, panels
    import matplotlib.pyplot as plt

    rows = math.ceil(count / columns)
    inches = (size[0] * columns, size[1] * rows + footer)
    figure, new = plt.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **sharing)
    for unused in new.flat[count:]:
        unused.remove()
    return figure, list(new.flat[:count])
