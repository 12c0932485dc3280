"""Draws to and from ArviZ's schema."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bnnppl.errors import ModelError
from bnnppl.program.rows import as_numpy

if TYPE_CHECKING:
    from xarray import DataTree

SLASH = "∕"  # stands in for "/", which a DataTree rejects in names


def to_datatree(groups: Mapping[str, Mapping[str, np.ndarray]], attrs: Mapping[str, Any]) -> DataTree:
    from arviz_base import from_dict  # slow to import

    named = {
        group: {name.replace("/", SLASH): values for name, values in arrays.items()}
        for group, arrays in groups.items()
        if arrays
    }
    tree = from_dict(named, sample_dims=["chain", "draw"], check_conventions=False)
    tree.attrs.update(attrs)
    return tree


def read_samples(samples: Any) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Draws and sampler statistics, each {name: (chain, draw, ...)}, from such a dict or from ArviZ data."""

    def arrays(dataset: Any) -> dict[str, np.ndarray]:
        return {
            str(n).replace(SLASH, "/"): v.transpose("chain", "draw", ...).values for n, v in dataset.data_vars.items()
        }

    stats = arrays(samples.sample_stats) if hasattr(samples, "sample_stats") else {}
    source = getattr(samples, "posterior", samples)
    draws = arrays(source) if hasattr(source, "data_vars") else {name: as_numpy(v) for name, v in source.items()}
    shapes = {name: values.shape[:2] for name, values in draws.items()}
    if len(set(shapes.values())) != 1 or any(len(shape) < 2 for shape in shapes.values()):
        raise ModelError(
            f"Samples must all start with the axes (chain, draw), but start with {shapes}. "
            "From NumPyro, use `get_samples(group_by_chain=True)`."
        )
    return draws, stats
